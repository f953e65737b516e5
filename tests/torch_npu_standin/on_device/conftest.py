import pytest
import torch
import torch_npu  # noqa: F401  Shows that the option takes effect before any conftest.py is read.

from jax_ascend.torch_npu import install


@pytest.fixture(autouse=True)
def _fresh_chip_and_seed():
    install("ascend950")
    torch.manual_seed(0)

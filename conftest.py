import importlib.util

import jax
import pytest

from jax_ascend.native.choice import compiling_for
from validation import collect_garbage_rarely

collect_garbage_rarely()

# Strict modes expose accidental upcasts and broadcasts, and users may have them on.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

# Looking for doctests imports each module, and these import torch.
collect_ignore = [] if importlib.util.find_spec("torch") else ["jax_ascend/torch_npu"]
# The first of these is for a card, and the second imports vLLM.
collect_ignore += ["jax_ascend/probe/run.py", "jax_ascend/torch_npu/vllm/trial/start_up.py"]
# Several share that name, which would clash if they were searched for doctests too.
collect_ignore_glob = ["*/conftest.py"]


def pytest_addoption(parser):
    choices = ["native", "x86-64", "x86-64-v3"]
    parser.addoption("--processor", choices=choices, help="what to compile row kernels for")


@pytest.fixture(autouse=True, scope="session")
def _processor(request):
    with compiling_for(request.config.getoption("--processor")):
        yield

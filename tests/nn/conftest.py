import pytest

from jax_ascend.calling.call import shapes_only


@pytest.fixture
def no_kernels():
    """Operators make their checks and trace nothing, for the tests that read no values."""
    with shapes_only(True):
        yield

import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """Tiny models spend nearly all their time in the compiler."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)

"""Each identity changes the compiled program as it claims, and no value."""

import jax
import jax.numpy as jnp
import numpy as np
from support import BF16, F32, assert_same, every_value, normal

from jax_ascend.numerics.guards import materialised, opaque

X = normal((256, 1024), F32)


def temporary_bytes(function, *args):
    return jax.jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_no_value_changes():
    x = every_value(BF16).reshape(256, 256)
    for identity in (opaque, materialised):
        assert_same(jax.jit(identity)(x).view(np.uint16), x.view(np.uint16))


def test_an_opaque_copy_keeps_two_passes_from_sharing_a_stored_value():
    def two_passes(first, second):
        return jnp.sqrt(first).astype(jnp.int8), jnp.sqrt(second).astype(jnp.int16)

    assert temporary_bytes(lambda x: two_passes(x, x), X) >= X.nbytes
    assert temporary_bytes(lambda x: two_passes(x, opaque(x)), X) < X.nbytes / 10


def test_a_materialised_value_is_computed_outside_the_loop():
    def scaled(x, scale, keep):
        return x * keep(scale + 1)[:, None]

    assert temporary_bytes(lambda x, s: scaled(x, s, lambda v: v), X, X[:, 0]) == 0
    assert temporary_bytes(lambda x, s: scaled(x, s, materialised), X, X[:, 0]) >= X[:, 0].nbytes


def test_materialising_reaches_no_other_platform():
    for platform in ("cpu", "cuda", "tpu"):
        text = jax.jit(materialised).trace(X).lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.divide" in text) == (platform == "cpu")

"""Each identity changes the compiled program as it claims, and no value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, F32, assert_same, every_value, normal

from jax_ascend.numerics.xla_hints import (
    branch_per_row,
    fresh_copies,
    materialised,
    not_unrolled,
    opaque,
)

X = normal((256, 1024), F32)


def temporary_bytes(function, *args):
    return jax.jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_no_value_changes():
    x = every_value(BF16).reshape(256, 256)
    for identity in (opaque, materialised, lambda a: branch_per_row(a[:, 0] > 0, lambda _: a)):
        assert_same(jax.jit(identity)(x).view(np.uint16), x.view(np.uint16))


def test_fresh_copies_keep_two_passes_from_sharing_a_stored_value():
    def two_passes(first, second):
        return jnp.sqrt(first).astype(jnp.int8), jnp.sqrt(second).astype(jnp.int16)

    assert temporary_bytes(lambda x: two_passes(x, x), X) >= X.nbytes
    assert temporary_bytes(lambda x: two_passes(x, next(fresh_copies(x))), X) < X.nbytes / 10


def test_a_materialised_value_is_computed_outside_the_loop():
    def scaled(x, scale, keep):
        return x * keep(scale + 1)[:, None]

    assert temporary_bytes(lambda x, s: scaled(x, s, lambda v: v), X, X[:, 0]) == 0
    assert temporary_bytes(lambda x, s: scaled(x, s, materialised), X, X[:, 0]) >= X[:, 0].nbytes


def test_a_branch_picks_rows_without_storing_both_sides():
    def picked(x, is_rare):
        return branch_per_row(is_rare, lambda rare: -x if rare else jnp.abs(x))

    is_rare = np.arange(len(X)) % 3 == 0
    assert_same(jax.jit(picked)(X, is_rare), np.where(is_rare[:, None], -X, np.abs(X)))
    assert temporary_bytes(picked, X, is_rare) < X.nbytes / 10


def test_ballast_changes_no_word_and_is_not_stored():
    words = X.view(np.int16).reshape(-1, 32)
    assert_same(jax.jit(not_unrolled)(words), words)
    assert temporary_bytes(lambda w: not_unrolled(w).max(-1), words) == 0


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (materialised, "divide"),
        (lambda x: branch_per_row(x[:, 0] > 0, lambda rare: -x if rare else x), "gather"),
        (lambda x: not_unrolled(x.astype(jnp.int32)), "iota"),
    ],
)
def test_hints_for_the_cpu_reach_no_other_platform(function, operation):
    for platform in ("cpu", "cuda", "tpu"):
        text = jax.jit(function).trace(X).lower(lowering_platforms=(platform,)).as_text()
        assert (f"stablehlo.{operation}" in text) == (platform == "cpu")

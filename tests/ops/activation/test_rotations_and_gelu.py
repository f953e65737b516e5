"""The rotations of a serving step, which round in three ways, and `fast_gelu`."""

import jax
import numpy as np
import pytest
from support import BF16, F16, F32, assert_same, every_value, normal, shaped

import jax_ascend as ja
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for
from validation import oracle

A2, A5 = "ascend910b", "ascend950"


def first_element(op, a, b, cos, sin, dtype, soc, table_dtype=None):
    """`a * cos - b * sin`, as `op` computes it."""
    x, at = np.repeat([[a, b]], 32, 1).astype(dtype), np.int64([0])
    table = np.repeat([[cos, sin]], 32, 1).astype(table_dtype or dtype)
    if op == "apply_rotary_pos_emb":
        tables = (np.full((1, 1, 64), value, dtype) for value in (cos, sin))
        y, _ = ja.apply_rotary_pos_emb(x[None], x[None], *tables, "TND", soc=soc)
    elif op == "mrope":
        y, _ = ja.mrope(at, x, x, table, 64, soc=soc)
    else:
        y, _ = ja.rotary_embedding(at, x, x, 64, table, True, soc=soc)
    return np.asarray(y).flat[0]


@pytest.mark.parametrize(
    ("op", "soc", "table_dtype", "rounds_products"),
    [
        ("mrope", A2, F16, False),
        ("rotary_embedding", A2, F16, True),
        ("rotary_embedding", A2, F32, False),
        ("rotary_embedding", A5, F16, False),
        ("apply_rotary_pos_emb", "ascend310p", F16, True),
        ("apply_rotary_pos_emb", A5, F16, False),
    ],
)
def test_float16_products_are_rounded_or_not(op, soc, table_dtype, rounds_products):
    """45 * 47 is 2115, which float16 rounds to 2116."""
    assert first_element(op, 45, 2112, 47, 1, F16, soc, table_dtype) == 3 + rounds_products


def test_a_float32_table_is_not_rounded():
    assert first_element("rotary_embedding", 1, 1, 2049, 2048, F16, A2, F32) == 1


@pytest.mark.parametrize(
    ("op", "soc", "want"),
    [("apply_rotary_pos_emb", A2, 258), ("apply_rotary_pos_emb", A5, 256), ("mrope", A2, 256)],
)
def test_a_bfloat16_tie_goes_away_from_zero_or_to_even(op, soc, want):
    for sign in (1, -1):
        assert first_element(op, 256 * sign, -sign, 1, 1, BF16, soc) == want * sign


@pytest.mark.parametrize("path", [NATIVE, PLAIN])
def test_elements_that_do_not_turn_keep_every_bit(path):
    x = np.hstack([np.zeros((2048, 32), BF16), every_value(BF16).reshape(-1, 32)])
    with compiling_for(path):
        y, _ = ja.mrope(np.zeros(2048, np.int64), x, x, np.ones((1, 32), BF16), 64)
    assert np.asarray(y)[:, 32:].tobytes() == every_value(BF16).tobytes()


def test_positions_outside_the_table_are_clamped_and_get_no_verdict():
    x, table = normal((3, 32), F16), normal((4, 32), F16)
    wild, clamped = np.int64([-1, 4, 2**32]), np.int64([0, 3, 3])
    got = ja.mrope(wild, x, x, table, 32)
    assert ja.compare("mrope", clamped, x, x, table, 32, actual=got).identical
    with pytest.raises(ValueError, match="`positions` holds -1"):
        ja.compare("mrope", wild, x, x, table, 32, actual=got)


def test_a_long_table_is_not_copied():
    x, table = shaped(BF16, 2, 256), shaped(BF16, 131072, 128)
    rotate = jax.jit(lambda at, x, table: ja.mrope(at, x, x, table, 128))
    program = rotate.lower(shaped(np.int32, 2), x, table).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**16


def test_a_plan_says_what_an_older_chip_ignores_or_once_refused():
    def notes(layout, shape, mode):
        return ja.plan(
            "apply_rotary_pos_emb", *[shaped(F16, *shape)] * 4, layout, mode, soc=A2
        ).notes

    assert notes("BSH", (1, 2, 1, 128), "half") == ()
    assert "ignores `rotary_mode`" in notes("BSND", (1, 2, 1, 128), "interleave")[0]
    assert "Earlier CANN" in notes("TND", (2, 1, 128), "half")[0]


AT, ROWS, HEADS = shaped(np.int64, 2), shaped(F16, 2, 96), shaped(F16, 1, 2, 1, 64)


@pytest.mark.parametrize(
    ("op", "args", "argument"),
    [
        ("mrope", (AT, ROWS, ROWS, shaped(F16, 4, 32), 48), "head_size"),
        ("mrope", (AT, ROWS, ROWS, shaped(F16, 4, 16), 32), "cos_sin_cache"),
        ("rotary_embedding", (AT, ROWS, ROWS, 2, shaped(F16, 4, 32), False), "head_size"),
        ("apply_rotary_pos_emb", (HEADS, HEADS, *[shaped(F16, 1, 2, 1, 32)] * 2), "cos"),
    ],
)
def test_what_is_not_implemented(op, args, argument):
    with pytest.raises(NotImplementedError) as caught:
        ja.plan(op, *args)
    assert caught.value.argument == argument


@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_fast_gelu_of_every_value(dtype, soc):
    x = every_value(dtype)
    got, want = ja.fast_gelu(x, soc=soc), oracle.fast_gelu(x, soc=soc)
    assert_same(got, want, {"codes": 0.001, "as": np.dtype(dtype).name})

"""A few rows are multiplied by the weight where it lies, however it is stored."""

import platform

import jax
import numpy as np
import pytest
from catalogued import case
from ops.matmul.product_data import FP4, exponents, mx, powers, scale_words, small, words
from support import BF16, E2M1, E4M3, E5M2, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend.core.storage_formats import Tiles
from jax_ascend.native.choice import PLAIN, compiling_for
from validation import oracle

K, N = 1352, 1608  # No multiple of a band or a block, so that both have a tail.
PER_WORD = {"int8": 1, "int4": 8, "fp8": 1, "mxfp8": 1, "mxfp4": 2}
WORD = {"int8": np.int8, "int4": np.int32, "fp8": E4M3, "mxfp8": E4M3, "mxfp4": np.uint8}
LAYOUTS = ("plain", "transposed", "nz", "nz transposed")


@jax.jit(static_argnums=1)
def stored(weight, layout):
    """The same values, as a `Tensor` in one of the `LAYOUTS`."""
    matrix = jax.lax.bitcast_convert_type(weight, f"int{8 * weight.itemsize}")
    matrix = matrix.T if "transposed" in layout else matrix
    storage = (
        Tiles("FRACTAL_NZ", matrix.shape, matrix.itemsize).laid_out(matrix)
        if "nz" in layout
        else matrix
    )
    format = "NZ" if "nz" in layout else "ND"
    tensor = ja.Tensor(storage.view(weight.dtype), shape=matrix.shape, format=format)
    return tensor.T if "transposed" in layout else tensor


def call(kind, along, m, k=K, n=N, make=None):
    count = PER_WORD[kind]
    make = make or (small if WORD[kind] == E4M3 else words)
    shape = (k // count, n) if along == "K" else (k, n // count)
    arguments = {
        "x1": make(WORD[kind], m, k // count),
        "x2": make(WORD[kind], *shape),
        "scale": normal(n, F32, 1, 0.01),
        "pertoken_scale": normal(m, F32, 2),
        "output_dtype": "bfloat16" if "int" in kind else "float32",
    }
    return arguments | (mx(m, k, n) if "mx" in kind else {}) | (FP4 if kind == "mxfp4" else {})


def cases(quick):
    """Every way to store a weight, for one row and for several. The default run takes `quick`."""
    every = [
        (kind, along, layout, rows)
        for kind, count in PER_WORD.items()
        for along in ("KN" if count > 1 else "N")
        for layout in LAYOUTS
        for rows in (1, 5)
    ]
    assert set(quick) <= set(every)
    return [case(*each, id="-".join(map(str, each)), slow=each not in quick) for each in every]


EACH_PATH = [
    ("int8", "N", "plain", 1),
    ("int8", "N", "nz transposed", 5),
    ("int4", "K", "transposed", 1),
    ("int4", "N", "nz", 5),
    ("mxfp8", "N", "nz", 1),
    ("mxfp4", "K", "transposed", 1),
    ("mxfp4", "N", "plain", 5),
]


@pytest.mark.parametrize(("kind", "along", "layout", "rows"), cases(EACH_PATH))
def test_a_stored_weight_matches_the_oracle(kind, along, layout, rows):
    arguments = call(kind, along, rows)
    got = ja.quant_matmul(**arguments | {"x2": stored(arguments["x2"], layout)})
    assert_same(got, oracle.quant_matmul(**arguments))


@pytest.mark.parametrize(("kind", "along", "layout", "rows"), cases(EACH_PATH[1::3]))
def test_the_plain_path_matches_the_oracle_too(kind, along, layout, rows):
    arguments = call(kind, along, rows, 328, 216)
    with compiling_for(PLAIN):
        got = ja.quant_matmul(**arguments | {"x2": stored(arguments["x2"], layout)})
    assert_same(got, oracle.quant_matmul(**arguments))


@pytest.mark.parametrize(("kind", "along", "layout", "rows"), cases(EACH_PATH[::2]))
def test_the_machine_code_keeps_to_its_buffers(kind, along, layout, rows, driver):
    arguments, before = call(kind, along, rows, 328, 216), driver.launches
    weight = stored(arguments["x2"], layout)
    with driver.installed():
        got = ja.quant_matmul(**arguments | {"x2": weight})
    assert_same(got, oracle.quant_matmul(**arguments))
    assert driver.launches > before


@pytest.mark.parametrize("dtype", [E4M3, E5M2, "hifloat8"], ids=str)
def test_every_code_has_its_value(dtype):
    codes = np.zeros((320, 256), np.uint8)
    codes[7] = np.arange(256)
    x = np.zeros((1, 320), np.uint8)
    x[0, 7] = 0x38
    scale = np.ones(1, F32)
    types = {"x1_dtype": dtype, "x2_dtype": dtype} if dtype == "hifloat8" else {}
    operands = (x, codes) if types else (x.view(dtype), codes.view(dtype))
    arguments = {"pertoken_scale": scale, "output_dtype": "float32"} | types
    assert_same(
        ja.quant_matmul(*operands, scale, **arguments),
        oracle.quant_matmul(*operands, scale, **arguments),
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("rows", [1, 5])
def test_a_float_sum_does_not_depend_on_the_processor(rows):
    x, weight = normal((rows, 328), BF16), words(np.int8, 328, 216)
    scale = normal(216, BF16, 1)
    want = ja.weight_quant_batchmatmul(x, weight, scale)
    with compiling_for("x86-64"):
        assert_same(ja.weight_quant_batchmatmul(x, weight, scale), want)


def traced(kind, along, layout, rows):
    def shape_only(dtype, *shape):
        return shaped(jax.numpy.dtype(dtype), *shape)

    arguments = call(kind, along, rows, 8192, 8192, shape_only)
    tensors = {name: arguments.pop(name) for name in ("x1", "x2", "scale", "pertoken_scale")}
    tensors["x2"] = stored.eval_shape(tensors["x2"], layout)
    return jax.jit(lambda tensors: ja.quant_matmul(**tensors, **arguments)).trace(tensors)


@pytest.mark.parametrize(("kind", "along", "layout", "rows"), cases(EACH_PATH))
def test_the_weight_is_neither_expanded_nor_copied(kind, along, layout, rows):
    memory = traced(kind, along, layout, rows).lower().compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.5 * memory.argument_size_in_bytes


def test_other_platforms_and_many_rows_get_one_product():
    def text(rows, platform):
        program = traced("int4", "K", "transposed", rows)
        return program.lower(lowering_platforms=(platform,)).as_text()

    assert "custom_call @jax_ascend" in text(64, "cpu")
    assert "dot_general" not in text(64, "cpu")
    for whole in (text(65, "cpu"), text(1, "cuda"), text(64, "tpu")):
        assert "while" not in whole
        assert "custom_call" not in whole
        assert whole.count("dot_general") == 1


def test_single_rows_under_vmap_share_one_product():
    arguments = call("int8", "N", 16)
    x1, row_scale = arguments.pop("x1"), arguments.pop("pertoken_scale")

    def one(row, scale, x2):
        return ja.quant_matmul(row[None], pertoken_scale=scale[None], **arguments | {"x2": x2})[0]

    program = jax.jit(jax.vmap(one, (0, 0, None))).lower(x1, row_scale, arguments["x2"])
    assert program.as_text().count("custom_call @jax_ascend") == 1
    assert "while" not in program.as_text()
    want = oracle.quant_matmul(x1, pertoken_scale=row_scale, **arguments)
    assert_same(program.compile()(x1, row_scale, arguments["x2"]), want)


def sliced_sums(rows):
    """The forms that go through K slice by slice, or expand the weight."""
    k, n, common = 2048, 1280, {"output_dtype": "bfloat16", "group_sizes": [0, 0, 256]}
    row_scale = normal((rows, 1), F32)
    blocks = {
        "scale": powers(11, 13),
        "pertoken_scale": powers(rows, 11),
        "group_sizes": [1, 128, 128],
    }
    return {
        "blocks": ("quant_matmul", small(E4M3, rows, K), small(E4M3, K, N), common | blocks),
        "int8 by int4": (
            "quant_matmul",
            words(np.int8, rows, k),
            words(np.int32, k, n // 8),
            common
            | {
                "scale": scale_words(8, n),
                "offset": normal(n, F32),
                "pertoken_scale": row_scale,
                "soc": "ascend910b",
            },
        ),
        "int4 in groups": (
            "quant_matmul",
            words(np.int32, rows, k // 8),
            words(np.int32, k // 8, n),
            common
            | {
                "scale": normal((8, n), F32),
                "offset": normal((8, n), F16),
                "pertoken_scale": row_scale,
            },
        ),
        "weight-only int4": (
            "weight_quant_batchmatmul",
            small(BF16, rows, K),
            words(np.int32, K // 8, N),
            {
                "antiquant_scale": powers(15, N).astype(BF16),
                "antiquant_offset": small(BF16, 15, N),
                "antiquant_group_size": 96,
            },
        ),
        "weight-only int8": (
            "weight_quant_batchmatmul",
            small(F16, rows, K),
            words(np.int8, K, N),
            {"antiquant_scale": powers(N).astype(F16)},
        ),
        "weight-only fp4": (
            "weight_quant_batchmatmul",
            small(F16, rows, K),
            words(np.int32, K, N // 8).view(F32),
            {"antiquant_scale": exponents(43, N), "antiquant_group_size": 32, "weight_dtype": E2M1},
        ),
    }


QUICK = {("int8 by int4", "nz", 1), ("weight-only int4", "transposed", 3)}
OTHER_FORMS = ["blocks", "int8 by int4", "int4 in groups"]
OTHER_FORMS += [f"weight-only {dtype}" for dtype in ("int4", "int8", "fp4")]
SLICED = [
    case(form, layout, rows, id=f"{form}-{layout}-{rows}", slow=(form, layout, rows) not in QUICK)
    for form in OTHER_FORMS
    for layout, rows in (("plain", 3), ("transposed", 1), ("transposed", 3), ("nz", 1))
    # In NZ, no chip takes groups that are packed along K.
    if (form, layout) != ("weight-only int4", "nz")
]


@pytest.mark.parametrize(("form", "layout", "rows"), SLICED)
def test_the_other_sums_match_the_oracle(form, layout, rows):
    name, x, weight, others = sliced_sums(rows)[form]
    got = getattr(ja, name)(x, stored(weight, layout), **others)
    assert_same(got, getattr(oracle, name)(x, weight, **others))

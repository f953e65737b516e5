import platform

import jax
import numpy as np
import pytest
from support import (
    BF16,
    E1M2,
    E2M1,
    E4M3,
    E5M2,
    F16,
    F32,
    assert_matches_oracle,
    assert_same,
    finish,
    normal,
    planted,
    start_python,
)

import jax_ascend as ja
from validation import oracle

FLAGSHIP = "add_rms_norm_dynamic_mx_quant"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def two_terms(shape, dtype=BF16):
    """Special values meet ordinary ones in most rows, and each other in the rest."""
    x1, x2 = planted(shape, dtype), planted(shape, dtype, seed=1)
    is_tiny = np.abs(x1.astype(F32)).max(-1) < 1e-30
    x2[is_tiny] = np.roll(x1[is_tiny], 1, -1)
    return x1, x2


@pytest.mark.parametrize(
    ("shape", "dtype", "weights", "options"),
    [
        ((151, 5120), BF16, BF16, {"dst_type": E4M3}),
        ((151, 5120), F16, F32, {"dst_type": E2M1, "round_mode": "round"}),
        ((7, 43, 1010), BF16, F32, {"dst_type": E1M2, "round_mode": "floor"}),
        ((200, 77), BF16, BF16, {"dst_type": E5M2, "scale_alg": 1}),
    ],
)
def test_the_fused_quantisers_with_special_values(shape, dtype, weights, options):
    x1, x2 = two_terms(shape, dtype)
    gamma, beta = normal(shape[-1], weights, 2), normal(shape[-1], weights, 3)
    plain, shifted = ({**options, "output_rstd": True, "beta": b} for b in (None, beta))
    assert_matches_oracle(FLAGSHIP, x1, x2, gamma, **(plain if dtype == BF16 else shifted))
    assert_matches_oracle(
        "rms_norm_dynamic_mx_quant", x1, gamma, **(shifted if dtype == BF16 else plain)
    )


def test_subnormal_and_huge_weights_together():
    x1, x2 = two_terms((64, 256))
    sizes = np.repeat(F32([1e-39, 1e-36, 1, 1e38]), 64)
    gamma, beta = ((normal(256, F32, seed) * sizes).astype(BF16) for seed in (2, 3))
    options = {"dst_type": E5M2, "scale_alg": 1, "output_rstd": True}
    assert_matches_oracle(FLAGSHIP, x1, x2, gamma, beta=beta, **options)


def test_the_flagship_normalises_the_unrounded_sum():
    x1, x2, gamma = normal((64, 256)), normal((64, 256), seed=1), normal(256, seed=2)
    y, x, _, rstd = ja.add_rms_norm_dynamic_mx_quant(x1, x2, gamma, dst_type=E4M3)
    rounded_first = oracle.rms_norm_dynamic_mx_quant(np.asarray(x), gamma, dst_type=E4M3)[0]
    assert rstd.shape == (0,)
    assert 0 < np.mean(np.asarray(y).view(np.uint8) != rounded_first.view(np.uint8)) < 0.1


@pytest.mark.parametrize("shape", [(4, 0), (0, 64)])
def test_the_flagship_on_empty_input(shape):
    x = normal(shape)
    assert_matches_oracle(FLAGSHIP, x, x, normal(shape[-1]), output_rstd=True)


@pytest.mark.parametrize(
    ("soc", "dtype", "weights"),
    [("ascend950", BF16, F32), ("ascend910", F16, F16), ("ascend310p", F16, F16)],
)
def test_rms_norm(soc, dtype, weights):
    x = planted((301, 2048), dtype).reshape(301, 8, 256)
    assert_matches_oracle("rms_norm", x, normal((8, 256), weights), 1e-5, soc=soc)


@pytest.mark.parametrize(
    ("soc", "dtype", "shape"),
    [
        ("ascend950", BF16, (151, 5120)),
        ("ascend910b", BF16, (48, 2048)),
        ("ascend910b", BF16, (49, 2048)),
        ("ascend910_93", BF16, (20, 12320)),
        ("ascend310p", F16, (100, 333)),
    ],
)
def test_add_rms_norm_rounds_where_each_kernel_does(soc, dtype, shape):
    assert_matches_oracle(
        "add_rms_norm", *two_terms(shape, dtype), normal(shape[-1], dtype), soc=soc
    )


def test_add_rms_norm_in_float32():
    x1, x2 = normal((50, 700), F32), normal((50, 700), F32, 1)
    assert_matches_oracle("add_rms_norm", x1, x2, normal(700, F32, 2), soc="ascend910b")


def test_a_chip_with_fewer_cores_changes_kernel_sooner():
    x1, x2, gamma = normal((44, 2048)), normal((44, 2048), seed=1), normal(2048, seed=2)
    got = ja.add_rms_norm(x1, x2, gamma, soc="Ascend910B3")
    options = {"soc": "ascend910b", "rstd": np.asarray(got[1])}
    assert_same(got, oracle.add_rms_norm(x1, x2, gamma, vector_cores=40, **options))
    assert not np.array_equal(got[0], oracle.add_rms_norm(x1, x2, gamma, **options)[0])


def rstd_of(total, soc):
    """With the sum rounded once, as the kernels have it, and each chip's order for the root."""
    squares = (total.astype(np.float64) ** 2).sum(-1, keepdims=True).astype(F32)
    mean = squares * (F32(1) / F32(total.shape[-1])) + F32(1e-6)
    return np.sqrt(1 / mean) if soc == "ascend950" else 1 / np.sqrt(mean)


@pytest.mark.parametrize(
    ("soc", "y_dtype", "mask"),
    [("ascend950", E4M3, None), ("ascend910b", "int4", None), ("ascend950", "int8", [False, True])],
)
def test_add_rms_norm_dynamic_quant(soc, y_dtype, mask):
    x1, x2 = normal((301, 2048)), normal((301, 2048), seed=1)
    x1[:3, 5], x1[3], x2[3] = (np.nan, np.inf, 1e-40), 0, 0
    gamma, beta, smooth1, smooth2 = normal((4, 2048), seed=2)
    options = {"beta": beta, "smooth_scale2": smooth2, "output_mask": mask, "y_dtype": y_dtype}
    options |= {"smooth_scale1": None if mask else smooth1, "soc": soc}
    rstd = rstd_of(x1.astype(F32) + x2.astype(F32), soc)
    want = oracle.add_rms_norm_dynamic_quant(x1, x2, gamma, rstd=rstd, **options)
    assert_same(ja.add_rms_norm_dynamic_quant(x1, x2, gamma, **options), want)


@pytest.mark.parametrize(
    ("op", "soc", "width", "rstd"),
    [
        ("rms_norm", "ascend950", 8, 999.99994),
        ("add_rms_norm", "ascend910b", 8, 999.99994),
        ("add_rms_norm", "ascend950", 16384, 1000),
        ("add_rms_norm", "ascend950", 16385, 999.99994),
        (FLAGSHIP, "ascend950", 64, 1000),
    ],
)
def test_the_rstd_of_a_zero_row_shows_the_kind_of_root(op, soc, width, rstd):
    arrays = [*np.zeros((1 if op == "rms_norm" else 2, 1, width), F16), np.ones(width, F16)]
    options, index = ({"output_rstd": True}, 3) if op == FLAGSHIP else ({}, 1)
    ours = jax.jit(lambda *arrays: getattr(ja, op)(*arrays, soc=soc, **options)[index])(*arrays)
    assert ours.item() == getattr(oracle, op)(*arrays, soc=soc, **options)[index] == F32(rstd)


def test_float32_rows_of_every_size_keep_their_subnormals():
    sizes = np.exp2(np.arange(-150.0, 70.0))[:, None]
    x1, x2 = ((normal((len(sizes), 64), F32, seed) * sizes).astype(F32) for seed in range(2))
    x1[:, 0], x2[:, 0] = 2.0**-63, -np.nextafter(F32(2.0**-63), F32(0))
    for smallest in (1, 2.0**-20, 2.0**-39, 2.0**-100):
        gamma = normal(64, F32, 2)
        gamma[0] = smallest
        assert_matches_oracle("add_rms_norm", x1, x2, gamma)


_PRINT_A_DIGEST = """
import hashlib, numpy as np, jax_ascend as ja
x = np.random.default_rng(0).standard_normal((256, 4100), np.float32)
results = ja.rms_norm(x, x[0])[1], ja.swiglu(x)
print(hashlib.sha256(b"".join(np.asarray(result).tobytes() for result in results)).hexdigest())
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86's flags")
def test_results_depend_neither_on_the_vector_width_nor_on_fma():
    flags = ("--xla_cpu_prefer_vector_width=512", "--xla_cpu_max_isa=SSE4_2")
    outputs = [finish(start_python("-c", _PRINT_A_DIGEST, XLA_FLAGS=flag)) for flag in flags]
    assert len({output.split()[-1] for output in outputs}) == 1

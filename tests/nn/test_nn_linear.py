"""`linear` and `prepare`, and the methods behind them."""

import dataclasses
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import serving
from serving import A2, A5, INFERENCE, SCHEMES, assert_same_result, error
from support import BF16, E4M3, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend import nn
from jax_ascend.nn.fitting import fit, schemes_of
from jax_ascend.nn.methods import method_of
from validation import oracle

slow = pytest.mark.slow


def layer(inputs=160, outputs=24, dtype=BF16, batch=(2, 3)):
    shapes = [(*batch, inputs), (inputs, outputs), (outputs,)]
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("name", "soc", "dtype", "loss"),
    [
        ("bf16", A2, BF16, 0.003),
        ("w8a8", A2, BF16, 0.012),
        ("mxfp4", A5, BF16, 0.2),
        pytest.param("w8a16", A2, BF16, 0.009, marks=slow),
        pytest.param("w8a8", INFERENCE, F16, 0.012, marks=slow),
        pytest.param("w4a4", A2, BF16, 0.2, marks=slow),
        pytest.param("w8a8", A5, F16, 0.012, marks=slow),
        pytest.param("fp8", A5, BF16, 0.045, marks=slow),
        pytest.param("hif8", A5, F16, 0.045, marks=slow),
        pytest.param("mxfp8", A5, BF16, 0.05, marks=slow),
        pytest.param("w4a8-mx", A5, BF16, 0.14, marks=slow),
        pytest.param("w8a16", INFERENCE, F16, 0.009, marks=slow),
        pytest.param("w4a8", A2, BF16, 0.14, marks=slow),
        pytest.param("w4a16", A5, BF16, 0.12, marks=slow),
        pytest.param("w4a16-mx", A5, F16, 0.14, marks=slow),
        pytest.param("fp8-block", A5, BF16, 0.045, marks=slow),
    ],
)
def test_it_gives_the_bytes_of_the_operator_calls(name, soc, dtype, loss):
    x, w, bias = layer(dtype=dtype)

    @jax.jit
    def run(x, w, bias):
        weights = nn.prepare(w, SCHEMES[name])
        return nn.linear(x, weights, bias=bias, soc=soc), weights.dequantize()

    y, restored = run(x, w, bias)
    want = serving.linear(name, x.reshape(6, -1), w, bias, soc)
    assert_same_result(name, y, want.reshape(2, 3, -1))
    assert error(y, x.astype(float) @ w.astype(float) + bias.astype(float)) < loss
    assert error(restored, w) < loss


@slow
def test_float32_is_rounded_to_the_16_bit_type():
    x, w, bias = layer(dtype=F32, batch=())
    want = serving.linear("w8a8", *(a.astype(BF16) for a in (x[None], w, bias)), A5)
    assert_same(nn.linear(x, w, "W8A8", bias=bias), want[0].astype(F32))


@pytest.mark.parametrize(
    ("name", "format", "options"),
    [
        ("w4a4", "int4", {"axis": 0}),
        pytest.param("w4a8-mx", "mxfp4", {"axis": 0}, marks=slow),
        pytest.param("hif8", "hif8", {"axis": 0}, marks=slow),
        pytest.param("w4a8", "int4", {"axis": 0}, marks=slow),
        pytest.param("fp8-block", "fp8", {"block_size": (128, 128)}, marks=slow),
    ],
)
def test_a_quantized_array_serves_as_weights(name, format, options):
    @jax.jit
    def run(w):
        return [nn.prepare(v, SCHEMES[name]) for v in (w, nn.quantize(w, format, **options))]

    first, second = run(layer(inputs=131)[1])
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert_same(tuple(jax.tree.leaves(second)), tuple(jax.tree.leaves(first)))
    assert first.shape == (131, 24)


@slow
@pytest.mark.parametrize("name", ["w4a4", "w4a8-mx"])
def test_packed_schemes_pad_k_with_zeros(name):
    x, w, bias = layer(inputs=13, batch=(4,))
    want = serving.linear(name, np.pad(x, [(0, 0), (0, 3)]), np.pad(w, [(0, 3), (0, 0)]), bias, A5)
    assert_same_result(name, nn.linear(x, w, name, bias=bias), want)


@slow
def test_stacked_weights_keep_their_size_and_can_be_scanned():
    x, w = normal((4, 32)), normal((3, 32, 32), scale=0.2)

    @jax.jit
    def run(x, w):
        step = lambda x, weights: (nn.linear(x, weights), None)  # noqa: E731
        return jax.lax.scan(step, x, nn.prepare(w, "w8a8"))[0]

    want = x
    for matrix in w:
        want = serving.linear("w8a8", want, matrix, np.zeros(32, BF16), A5)
    assert_same(run(x, w), want)
    weights = jax.eval_shape(lambda w: nn.prepare(w, "mxfp4"), shaped(F32, 3, 128, 16))
    assert repr(weights) == "Weights([3, 128, 16] for mxfp4, 3,264 bytes)"


@pytest.mark.parametrize(("dtype", "soc"), [(BF16, A2), pytest.param(F16, INFERENCE, marks=slow)])
def test_the_static_method_takes_a_checkpoints_tensors(dtype, soc):
    x, rng = normal((6, 64), dtype), np.random.default_rng(0)
    codes, bias = rng.integers(-127, 128, (8, 64), np.int8), rng.integers(-999, 999, 8, np.int32)
    scale, step, offset = rng.uniform(1e-4, 2e-4, 8).astype(F32), F32([0.0317]), F32([-9])
    scheme = nn.Scheme("static", "int8", "int8", static=True, dtype=dtype)

    with ja.use_soc(soc):
        y = jax.jit(lambda x, *stored: method_of(scheme).arrange(scheme, *stored)(x))(
            x, codes, scale, bias, step, offset
        )
    factors = (np.full(64, a.item()).astype(dtype) for a in (1 / F32(step.astype(dtype)), offset))
    q = oracle.quantize(x, *factors, "int8", -1, False, soc=soc)
    name = np.dtype(dtype).name
    assert_same(y, oracle.quant_matmul(q, codes.T, scale, bias=bias, output_dtype=name, soc=soc))


@slow
def test_a_static_scheme_is_calibrated():
    x, w, bias = layer(dtype=F32)
    x = np.abs(x) + 1  # A range that leaves out zero.

    @jax.jit
    def run(x, w, bias):
        weights = nn.prepare(w, SCHEMES["static"], calibration=x)
        return nn.linear(x, weights, bias=bias), weights.dequantize()

    y, restored = run(x, w, bias)
    assert error(y, x @ w + bias) < 0.012
    assert error(restored, w) < 0.012


@slow
def test_w4a8_takes_a_checkpoints_tensors():
    w, scheme = normal((2, 16, 8)), dataclasses.replace(SCHEMES["w4a8"], dtype="bfloat16")
    packed, words, shift = serving.stored_w4a8(w)
    pairs = np.ascontiguousarray(packed).view(np.int8).mT
    weights = method_of(scheme).arrange(scheme, pairs, words.astype("u4").view(F32), None, shift)
    assert_same(tuple(jax.tree.leaves(weights)), tuple(jax.tree.leaves(nn.prepare(w, "w4a8"))))


@pytest.mark.parametrize(
    ("name", "soc", "fused"),
    [
        ("w8a8", A2, "add_rms_norm_dynamic_quant"),
        ("mxfp8", A5, "add_rms_norm_dynamic_mx_quant"),
        ("w8a8", INFERENCE, None),
        ("hif8", A5, None),
    ],
)
@pytest.mark.usefixtures("no_kernels")
def test_the_norm_is_fused_where_the_chip_can(name, soc, fused):
    scheme = fit(SCHEMES[name], soc)

    def run(x):
        return method_of(scheme).prepare(scheme, x).add_norm(x, x, x[0], 1e-6)

    norm = fused or "add_rms_norm"
    with ja.use_soc(soc), mock.patch.object(ja, norm, wraps=getattr(ja, norm)) as operator:
        jax.eval_shape(run, shaped(scheme.dtype, 256, 256))
    operator.assert_called_once()
    assert scheme.fuse_norm == bool(fused)


@slow
@pytest.mark.parametrize("name", ["w8a8", "hif8", "mxfp4", "w8a16"])
def test_norm_and_product_agree_with_floats(name):
    scheme, (x, w, _) = fit(SCHEMES[name], A5), layer(batch=(8,))
    residual, gamma = normal(x.shape, seed=5), normal(160, seed=6)
    weights = method_of(scheme).prepare(scheme, w.T)
    inputs, total = weights.add_norm(x, residual, gamma, 1e-6)
    assert_same(total, x + residual)
    normed = oracle.add_rms_norm(x, residual, gamma, soc=A5)[0]
    assert error(weights.product(inputs), weights(normed)) < (0.05 if name == "mxfp4" else 0.01)


@pytest.mark.parametrize("name", ["w8a8", pytest.param("mxfp4", marks=slow)])
def test_gradients_are_those_of_the_dequantised_product(name):
    x, w, bias = layer(inputs=21, dtype=F32, batch=(5,))
    cotangent = normal((5, 24), F32, seed=9)

    @jax.jit
    def run(x, w, bias):
        return jax.vjp(lambda x, w, b: nn.linear(x, w, name, bias=b), x, w, bias)[1](cotangent)

    def restored(rows, **options):
        rows = np.pad(rows, [(0, 0), (0, 3)]).astype(BF16)
        if name == "w8a8":
            codes, scale = oracle.dynamic_quant(rows, soc=A5)
            return (codes * scale[:, None])[:, :21]
        codes, scale = oracle.dynamic_mx_quant(rows, soc=A5, **options)
        return oracle.anti_mx_quant(codes, scale, src_type="float4_e2m1fn", soc=A5)[:, :21]

    dx, dw, dbias = run(x, w, bias)
    # The gradients see the scales after their rounding to bfloat16.
    assert error(dx, cotangent @ restored(w.T).astype(F32)) < 0.003
    assert error(dw, restored(x, round_mode="round").astype(F32).T @ cotangent) < 0.003
    assert error(dbias, cotangent.sum(0)) < 1e-6


@pytest.mark.usefixtures("no_kernels")
def test_prepared_weights_pass_a_gradient_but_have_none():
    def loss(x, w):
        return nn.linear(x, nn.prepare(w, "w8a8")).sum()

    x, w = shaped(F32, 5, 21), shaped(F32, 21, 24)
    assert jax.eval_shape(jax.grad(loss), x, w).shape == x.shape
    with pytest.raises(TypeError, match="already quantised, so it has no gradient"):
        jax.eval_shape(jax.grad(loss, 1), x, w)


@pytest.mark.parametrize(
    ("soc", "names"),
    [
        ("ascend910", []),
        (INFERENCE, ["w8a8", "w8a16"]),
        (A2, ["bf16", "w8a8", "w4a4", "w8a16", "w4a8"]),
    ],
)
def test_a_chip_without_the_scheme_refuses_it(soc, names):
    assert [scheme.name for scheme in schemes_of(soc)] == names
    x, w, _ = layer(dtype=F32)
    way_out = f"Choose from {', '.join(names)}, or" if names else "Choose another chip"
    for name in nn.SCHEMES.keys() - set(names):
        with pytest.raises(ja.AclnnError, match=f"{soc} lacks the scheme {name}. {way_out}"):
            nn.linear(x, w, name, soc=soc)


def test_a_chip_without_the_type_says_so():
    x, w, _ = layer()
    with ja.use_soc(INFERENCE), pytest.raises(ja.AclnnError, match=r"in bfloat16\. Use float16"):
        nn.linear(x, w, "w8a8")


@pytest.mark.usefixtures("no_kernels")
def test_an_unfitted_scheme_is_taken_literally():
    scheme = dataclasses.replace(SCHEMES["w8a8"], dtype="float16", scale_dtype="float16")
    with ja.use_soc(A2), pytest.raises(ja.AclnnError, match="`scale` is float16"):
        jax.eval_shape(lambda x: method_of(scheme).prepare(scheme, x)(x), shaped(F16, 64, 64))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x, w: nn.linear(x, w.T, "w8a8"), "Transpose a weight"),
        (lambda x, w: nn.linear(x, w, "w8a8", bias=w[:2, 0]), r"must be \[12\]"),
        (lambda x, w: nn.linear(x, w), "`scheme` is needed"),
        (lambda x, w: nn.linear(x, w, "w3a3"), "no scheme 'w3a3'"),
        (lambda x, w: nn.linear(x, nn.prepare(w, "bf16"), "fp8"), "prepared for bf16"),
        (lambda x, w: nn.linear(x, nn.prepare(w, "bf16"), nn.Scheme("bf16", dtype=F32)), "another"),
        (lambda x, w: nn.linear(x, w, SCHEMES["static"]), "calibration=x"),
        (lambda x, w: nn.prepare(w, "w8a8", calibration=x), "is not static"),
        (lambda x, w: nn.prepare(w[0], "w8a8"), r"must be \[..., K, N\]"),
        (lambda x, w: nn.prepare(w, "w4a8"), "Pad them to 16"),
        (lambda x, w: nn.prepare(nn.quantize(w, "int8"), "w8a8"), r"w, 'int8', axis=-2\)"),
        (lambda x, w: nn.prepare(nn.quantize(w, "int8"), "bf16"), "takes float weights"),
        (lambda x, w: nn.prepare(w, nn.Scheme("s", E4M3, mx=True)), "only float4_e2m1fn"),
        (lambda x, w: nn.Scheme("s", None, "int8"), "Give `weights` too"),
        (lambda x, w: nn.Scheme("s", "int8", static=True), "needs `activations`"),
        (lambda x, w: nn.Scheme("s", E4M3, E4M3, mx=True, block_size=128), "Give one"),
    ],
)
@pytest.mark.usefixtures("no_kernels")
def test_misuse_is_named(call, words):
    with pytest.raises(ValueError, match=words):
        jax.eval_shape(call, shaped(BF16, 4, 32), shaped(BF16, 32, 12))


def test_float64_is_not_narrowed():
    with pytest.raises(TypeError, match=r"`w` must be .* but is float64"):
        nn.linear(jnp.ones(3), np.ones((3, 2)), "w8a8")

"""`quantize`, `Quantized` and `fake_quantize`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from serving import A2, A5, HIF8, error
from support import BF16, E1M2, E2M1, E4M3, E5M2, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend import nn
from validation import oracle
from validation.oracle.codecs import load

FLOAT_SCALED = {"int8": "int8", "int4": "int4", "fp8": E4M3, "fp8-e5m2": E5M2, "hif8": HIF8}
MX = {"mxfp8": E4M3, "mxfp8-e5m2": E5M2, "mxfp4": E2M1, "mxfp4-e1m2": E1M2}


def cases(quick, *choices):
    """Every combination, of which only those in `quick` are not marked slow."""
    every = list(itertools.product(*choices))
    assert set(quick) <= set(every)
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.slow) for case in every]


def round_trip(x, name, **options):
    """One program for both, since compiling is what takes the time."""

    def both(x):
        q = nn.quantize(x, name, **options)
        return q, q.dequantize()

    return jax.jit(both)(x)


def padded(x, multiple):
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % multiple)])


@pytest.mark.parametrize(
    ("name", "axis"),
    cases([("int4", 0), ("hif8", -1)], FLOAT_SCALED, [-1, 0, None]),
)
def test_float_scales_are_dynamic_quants(name, axis):
    x, element = normal((5, 3, 13)), FLOAT_SCALED[name]
    q, restored = round_trip(x, name, axis=axis)

    last = -1 if axis is None else axis
    rows = np.moveaxis(x, last, -1)
    codes, scale = oracle.dynamic_quant(
        padded(rows, 8 if name == "int4" else 1),
        dst_type=element,
        dst_type_max=15.0 * (name == "hif8"),
        quant_mode="pertensor" if axis is None else "pertoken",
        soc=A5,
    )
    assert_same((q.codes, q.scale), (np.moveaxis(codes, -1, last), scale))
    product = load(codes, element)[..., : rows.shape[-1]] * scale[..., None]
    assert_same(restored, np.moveaxis(product, -1, last).astype(BF16))
    assert (q.shape, q.dtype, q.nbytes) == (x.shape, BF16, codes.nbytes + scale.nbytes)


@pytest.mark.parametrize(
    ("name", "axis", "block"), cases([("mxfp4", 0, 64)], MX, [-1, 0], [32, 64])
)
def test_mx_is_dynamic_mx_quant(name, axis, block):
    x, element = normal((131, 2, 69), F16), MX[name]
    q, restored = round_trip(x, name, axis=axis, block_size=block)

    whole = padded(x, 2 if "4" in name else 1)
    codes, scale = oracle.dynamic_mx_quant(
        whole, axis=axis, dst_type=element, block_size=block, soc=A5
    )
    assert_same((q.codes, q.scale), (codes, scale))
    pairs = np.moveaxis(scale, axis % 3, -2)
    exponents = pairs.reshape(*pairs.shape[:-2], -1).repeat(block, -1)[..., : whole.shape[axis]]
    product = load(codes, element) * np.exp2(np.moveaxis(exponents, -1, axis) - 127.0)
    np.testing.assert_array_equal(restored, product[..., :69].astype(F16), strict=True)
    assert q.shape == x.shape


@pytest.mark.parametrize(
    ("name", "block"),
    cases([("fp8", (64, 128))], ["int8", "fp8", "fp8-e5m2", "hif8"], [64, (64, 128)]),
)
def test_blocks_are_dynamic_block_quants(name, block):
    x, element = normal((2, 2, 70, 130)), FLOAT_SCALED[name]
    q, restored = round_trip(x, name, block_size=block)

    height, width = (1, block) if isinstance(block, int) else block
    options = {"round_mode": "round", "dst_type_max": 15.0} if name == "hif8" else {}
    options |= {"row_block_size": height, "col_block_size": width, "dst_type": element}
    codes, scale = oracle.dynamic_block_quant(x.reshape(4, 70, 130), **options, soc=A5)
    codes, scale = (a.reshape(2, 2, *a.shape[1:]) for a in (codes, scale))
    assert_same((q.codes, q.scale), (codes, scale))
    spread = scale.repeat(height, -2).repeat(width, -1)[..., :70, :130]
    assert_same(restored, (load(codes, element) * spread).astype(BF16))


@pytest.mark.slow
def test_each_int4_block_is_a_row_of_dynamic_quant():
    x = normal((43, 3))
    q, restored = round_trip(x, "int4", axis=0, block_size=16, soc=A2)
    codes, scale = oracle.dynamic_quant(padded(x.T, 16).reshape(3, 3, 16), dst_type="int4", soc=A2)
    assert_same((q.codes, q.scale), (codes.reshape(3, 6).T, scale.T))
    product = (load(codes, "int4") * scale[..., None]).reshape(3, 48)[:, :43]
    assert_same(restored, product.T.astype(BF16))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("int4", (1,), {}),
        ("int8", (7,), {"axis": None}),
        ("fp8", (7,), {"block_size": 128}),
        ("int8", (2, 3, 4, 5), {"axis": 1, "block_size": 64}),
        ("mxfp4", (7,), {}),
        ("mxfp4", (3, 0), {}),
        ("int4", (0, 5), {}),
    ],
)
@pytest.mark.usefixtures("no_kernels")
def test_odd_shapes_come_back(name, shape, options):
    q, restored = jax.eval_shape(lambda x: round_trip(x, name, **options), shaped(F32, *shape))
    assert (q.shape, restored.shape, restored.dtype) == (shape, shape, F32)


@pytest.mark.slow
def test_float32_is_rounded_only_for_an_operator_that_needs_it():
    x = normal((40, 64), F32)
    as_it_is = oracle.dynamic_mx_quant(x, dst_type=E4M3, scale_alg=1, soc=A5)
    assert_same(tuple(jax.tree.leaves(nn.quantize(x, "MXFP8", scale_alg=1))), as_it_is)
    with ja.use_soc("ascend310p"):
        q = nn.quantize(x, "int8")
    assert_same((q.codes, q.scale), oracle.dynamic_quant(x.astype(F16), soc="ascend310p"))


def test_fake_quantize_is_the_round_trip_with_the_identitys_gradient():
    x, cotangent = normal((4, 9), F32), normal((4, 9), F32, seed=1)

    @jax.jit
    def run(x):
        y, pull_back = jax.vjp(lambda x: nn.fake_quantize(x, "int8"), x)
        return y, *pull_back(cotangent)

    codes, scale = oracle.dynamic_quant(x.astype(BF16), soc=A5)
    assert_same(run(x), (codes * scale[:, None], cotangent))


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.usefixtures("no_kernels")
def test_the_round_trip_in_two_steps_gives_no_silent_zero_gradient(dtype):
    with pytest.raises(NotImplementedError, match=r"no gradient.*nn\.fake_quantize"):
        jax.eval_shape(
            jax.grad(lambda x: nn.quantize(x, "int8").dequantize().sum()), shaped(dtype, 4, 9)
        )


@pytest.mark.parametrize("name", ["int4", "mxfp4"])
@pytest.mark.slow
def test_scan_and_vmap_change_the_leading_axes(name):
    x = normal((3, 37, 5))

    @jax.jit
    def run(x):
        stacked = jax.vmap(lambda layer: nn.quantize(layer, name, axis=0))(x)
        return stacked.dequantize(), jax.lax.map(nn.Quantized.dequantize, stacked)

    whole, by_layer = run(x)
    assert_same(by_layer, whole)
    assert error(whole, x) < 0.15


def test_orbax_restores_it(tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint")
    w = normal((40, 64), F32)
    tree = {"q": nn.quantize(w, "mxfp8"), "w": nn.prepare(w, "bf16")}
    with orbax.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "step", tree)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "step", jax.tree.map(jnp.zeros_like, tree))
    assert jax.tree.structure(restored) == jax.tree.structure(tree)
    assert_same(*(tuple(jax.tree.leaves(each)) for each in (restored, tree)))


def test_a_traced_option_is_named():
    with pytest.raises(TypeError, match="`axis` is traced"):
        jax.jit(nn.quantize, static_argnums=1)(normal((2, 8)), "int8", axis=0)


@pytest.mark.usefixtures("no_kernels")
def test_repr():
    q = jax.eval_shape(lambda x: nn.quantize(x, "int4", axis=0), shaped(BF16, 1001, 64))
    assert repr(q) == "Quantized(bfloat16[1001, 64] as int4, axis=-2, 32,512 bytes)"
    assert repr(jax.tree.map(lambda _: "leaf", q)) == "Quantized(int4, codes='leaf', scale='leaf')"


@pytest.mark.parametrize(
    ("name", "options", "kind", "words"),
    [
        ("int3", {}, ValueError, "no format 'int3'. Choose from int8, int4"),
        ("int8", {"axis": 2}, ValueError, "quantize: axis 2 is out of bounds"),
        ("int8", {"round_mode": "floor"}, ValueError, "are for the MX formats"),
        ("mxfp4", {"axis": None}, ValueError, "blocks need an `axis`"),
        ("mxfp4", {"block_size": (32, 32)}, ValueError, "A pair needs"),
        ("fp8", {"block_size": (128, 128), "axis": 0}, ValueError, "A pair needs"),
        ("fp8", {"block_size": 0}, ValueError, "positive integer"),
        ("fp8", {"block_size": 64.0}, ValueError, "positive integer"),
        ("int4", {"block_size": 12}, ValueError, "Pass a multiple of 8"),
        ("fp8", {"block_size": 32}, ja.AclnnError, "col_block_size"),
        ("mxfp4", {"block_size": 48}, ja.AclnnError, "multiple of 32"),
        ("mxfp8", {"soc": A2}, ja.AclnnError, "accepted on ascend950"),
        ("fp8", {"soc": A2}, ja.AclnnError, "accepted on ascend950"),
        ("int4", {"soc": "ascend310p"}, ja.AclnnError, "`dst_type` is int4"),
    ],
)
def test_refusals(name, options, kind, words):
    for function in (nn.quantize, nn.fake_quantize):
        with pytest.raises(kind, match=words):
            function(normal((2, 64), F16), name, **options)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.ones(3), "but is float64"),
        (np.ones(3, np.int8), "but is int8"),
        ([1.0], "but is list"),
        (ja.Tensor(np.ones(3, F16)), r"Pass `x.dense\(\)`"),
    ],
)
def test_only_floats_are_taken(x, words):
    with pytest.raises(TypeError, match=words):
        nn.quantize(x, "int8")

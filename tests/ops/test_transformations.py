"""Every operator composes with JAX's transformations, and gives the same bytes under them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from calls import NAMES, calls
from support import BF16, E4M3, F32, assert_same, normal, shaped

import jax_ascend as ja


@pytest.mark.parametrize("name", NAMES)
def test_vmap_inside_scan_with_x64_on(name):
    call = calls(6)[name]
    flipped = jax.tree.map(lambda a: a[::-1], call.rows)
    batch = jax.tree.map(lambda *pair: np.stack(pair)[None], call.rows, flipped)

    def step(shared, rows):
        return shared, jax.vmap(call, (0, None))(rows, shared)

    with jax.enable_x64(True):
        _, results = jax.lax.scan(step, call.shared, batch)
    for index, rows in enumerate([call.rows, flipped]):
        got = jax.tree.map(lambda a, i=index: np.asarray(a)[0, i], results)
        assert_same(got, call(rows, call.shared))


@pytest.mark.parametrize("name", NAMES)
def test_lowers_for_accelerators_with_no_custom_call(name):
    call = calls(256)[name]
    traced = jax.jit(call).trace(call.rows, call.shared)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "func.func public @main" in text
        assert "custom_call" not in text


@pytest.mark.parametrize("name", ["dynamic_quant", "add_rms_norm_dynamic_mx_quant", "addcdiv"])
def test_one_export_serves_every_platform(name):
    call = calls(6)[name]
    export = jax.export.export(jax.jit(call), platforms=("cpu", "cuda", "tpu"))
    assert_same(export(call.rows, call.shared).call(call.rows, call.shared), call.run())


@pytest.mark.parametrize(
    "name", ["dynamic_quant moe int4", "dynamic_quant_asymmetric", "swiglu", "quantize"]
)
def test_the_accelerator_arithmetic_gives_the_cpu_bytes(name, monkeypatch):
    call = calls(64)[name]
    want = call.run()
    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *a, cpu, default: default(*a))
    try:
        assert_same(call.run(), want)
    finally:
        jax.clear_caches()


@pytest.mark.parametrize("name", ["quantize", "dynamic_quant_asymmetric", "add_rms_norm"])
def test_weights_that_are_constants_are_not_folded_into_other_steps(name):
    call = calls(64)[name]
    assert_same(jax.jit(lambda rows: call(rows, call.shared))(call.rows), call.run())


def test_a_missing_gradient_is_an_error_but_a_straight_through_estimator_works():
    x = normal((4, 64), F32)

    def round_trip(x):
        return ja.anti_mx_quant(*ja.dynamic_mx_quant(x, dst_type=E4M3), dst_type=F32)

    with pytest.raises(NotImplementedError, match="anti_mx_quant has no gradient"):
        jax.grad(lambda x: round_trip(x).sum())(x)
    through = jax.grad(lambda x: (x + jax.lax.stop_gradient(round_trip(x) - x)).sum())(x)
    assert_same(through, np.ones_like(x))


def test_symbolic_sizes_export_unless_a_tiling_needs_them():
    x = shaped(BF16, *jax.export.symbolic_shape("rows, 64"))
    exported = jax.export.export(jax.jit(lambda a: ja.roll(a, 1, 1)))(x)
    assert_same(exported.call(normal((3, 64))), np.roll(normal((3, 64)), 1, 1))
    with pytest.raises(TypeError, match=r"`input` has shape \(rows, 64\).*concrete sizes"):
        jax.eval_shape(ja.dynamic_quant, x)


def temporary_share(function, *args):
    memory = jax.jit(function).lower(*args).compile().memory_analysis()
    return memory.temp_size_in_bytes / (args[0].size * args[0].dtype.itemsize)


@pytest.mark.parametrize("shape", [(2048, 4096), (2047, 4304)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, _, __: ja.dynamic_quant(x),
        lambda x, _, g: ja.dynamic_quant_asymmetric(x, smooth_scales=g, dst_type="int4"),
        lambda x, _, __: ja.dynamic_quant(x, quant_mode="perchannel"),
        lambda x, y, g: ja.dynamic_quant(x, smooth_scales=y[:8], group_index=g[:8].astype("int32")),
        lambda x, _, __: ja.dynamic_mx_quant(x),
        lambda x, _, __: ja.dynamic_mx_quant(x, axis=0, dst_type=E4M3),
        lambda x, _, g: ja.rms_norm_dynamic_mx_quant(x, g),
        lambda x, y, g: ja.add_rms_norm_dynamic_mx_quant(x, y, g, beta=-g, dst_type=E4M3),
        lambda x, y, g: ja.add_rms_norm_dynamic_quant(x, y, g),
        lambda x, _, __: ja.roll(x, (5, 77), (0, 1)),
    ],
)
def test_temporaries_stay_under_a_tenth_of_the_input(function, shape):
    x = shaped(BF16, *shape)
    assert temporary_share(function, x, x, shaped(BF16, shape[-1])) < 0.1


def test_the_kernel_is_mapped_over_the_blocks_of_the_tiling():
    x = jnp.ones((192, 64), BF16)
    assert ja.plan(ja.dynamic_quant, x).tiling.split.rows_per_block == 3
    assert "f32[64,3,64]" in str(jax.make_jaxpr(ja.dynamic_quant)(x))

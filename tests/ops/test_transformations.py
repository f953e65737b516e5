"""Every operator composes with JAX's transformations, and gives the same bytes under them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogued import SMALL, assert_as_bare, case, sample_names
from support import BF16, E4M3, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend.native.choice import PLAIN, compiling_for
from validation.catalogue import calls, entries

TALL = calls(256)

# It is part of jit's cache key, so what is traced under it is traced afresh and kept apart.
pretended_platform = jax.make_user_context(default_value=None)


def vmap_inside_scan(call, batch, shared):
    def step(shared, rows):
        return shared, jax.vmap(call, (0, None))(rows, shared)

    return jax.lax.scan(step, shared, batch)[1]


def assert_lowers_for_accelerators(traced):
    text = traced.lower(lowering_platforms=("cuda", "tpu")).as_text()
    assert "func.func public @main" in text
    assert "custom_call" not in text


@pytest.mark.parametrize("name", sample_names())
def test_vmap_inside_scan_with_x64_on(name):
    call = SMALL[name]
    flipped = jax.tree.map(lambda a: a[::-1], call.rows)
    batch = jax.tree.map(lambda *pair: np.stack(pair)[None], call.rows, flipped)
    with jax.enable_x64(True):
        results = vmap_inside_scan(call, batch, call.shared)
    for index, rows in enumerate([call.rows, flipped]):
        assert_as_bare(call, jax.tree.map(lambda a, i=index: np.asarray(a)[0, i], results), rows)


@pytest.mark.parametrize("name", entries())
def test_vmap_inside_scan_lowers_for_accelerators(name):
    call = SMALL[name]
    batch = jax.tree.map(lambda a: np.stack([a, a])[None], call.rows)
    function = jax.jit(vmap_inside_scan, static_argnums=0)
    assert_lowers_for_accelerators(function.trace(call, batch, call.shared))


@pytest.mark.slow
@pytest.mark.parametrize("name", TALL)
def test_many_rows_lower_for_accelerators(name):
    assert_lowers_for_accelerators(jax.jit(TALL[name]).trace(*TALL[name].shapes))


@pytest.mark.parametrize("name", sample_names())
def test_one_export_serves_every_platform(name):
    call = SMALL[name]
    export = jax.export.export(jax.jit(call), platforms=("cpu", "cuda", "tpu"))
    assert_as_bare(call, export(call.rows, call.shared).call(call.rows, call.shared))


@pytest.mark.parametrize("platform", ["cuda", case("tpu", id="tpu", slow=True)])
@pytest.mark.parametrize("name", sample_names())
def test_the_arithmetic_for_accelerators_gives_the_same_bytes(name, platform, monkeypatch):
    call, branches_taken = TALL[name], []

    def take_branch(*operands, default=None, **branches):
        branches_taken.append(branches.get(platform, default))
        return branches_taken[-1](*operands)

    with monkeypatch.context() as patch, pretended_platform(object()), compiling_for(PLAIN):
        patch.setattr(jax.lax, "platform_dependent", take_branch)
        lowered = jax.jit(call).lower(call.rows, call.shared)
    assert branches_taken
    got = lowered.compile()(call.rows, call.shared)
    call.assert_agrees(got)
    if not call.entry.lend:  # Another platform may sum the squares in another way.
        assert_as_bare(call, got)


@pytest.mark.parametrize("name", sample_names())
def test_weights_that_are_constants_are_not_folded_into_other_steps(name):
    call = TALL[name]
    assert_as_bare(call, jax.jit(lambda rows: call(rows, call.shared))(call.rows))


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


LEAN = [name for name, call in SMALL.items() if call.sample.lean]


@pytest.mark.parametrize("shape", [case((2048, 4096), id="even", slow=True), (2047, 4304)])
@pytest.mark.parametrize("name", LEAN)
def test_temporaries_stay_under_a_twentieth_of_the_input(name, shape):
    call = calls(*shape)[name]
    memory = jax.jit(call).lower(*call.shapes).compile().memory_analysis()
    largest = max(a.size * a.dtype.itemsize for a in jax.tree.leaves(call.shapes))
    assert memory.temp_size_in_bytes < 0.05 * largest


def test_the_kernel_is_mapped_over_the_blocks_of_the_tiling():
    x = jnp.ones((192, 64), BF16)
    assert ja.plan(ja.dynamic_quant, x).tiling.split.rows_per_block == 3
    traced = jax.jit(ja.dynamic_quant).trace(x)
    assert "tensor<64x3x64xf32>" in traced.lower(lowering_platforms=("cuda",)).as_text()

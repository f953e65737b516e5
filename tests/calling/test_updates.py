"""An operator writes into a cache bit for bit and in place, at slots that are only data."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, E4M3, E5M2, F16, F32

import jax_ascend as ja
from jax_ascend.calling import OPERATORS, Out, Recipe, Result, Updated, dispatch, operator
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for
from validation.catalogue import calls

BLOCKS, SIZE, WIDTH = 64, 4, 259
in_rows = functools.partial(ja.scatter_pa_kv_cache, cache_mode="Norm")


def store(rows, keys, values, slots):
    return in_rows(rows, rows, keys, values, slots)


def words(array):
    return np.asarray(array).view(f"u{array.dtype.itemsize}")


def any_bits(dtype, *shape, seed=0):
    """Random bit patterns, of which about half have the exponent of a NaN."""
    bits = 8 * np.dtype(dtype).itemsize
    random = np.random.default_rng(seed)
    drawn = (
        random.integers(2**bits, size=shape) | random.integers(2, size=shape) * 0x7FC << bits >> 12
    )
    return drawn.astype(f"u{bits // 8}").view(dtype)


def tensors(dtype, count):
    caches = [any_bits(dtype, BLOCKS, SIZE, 1, WIDTH, seed=seed) for seed in (1, 2)]
    return any_bits(dtype, count, 1, WIDTH), *caches


def stored(cache, rows, slots):
    flat = words(cache).reshape(-1, WIDTH).copy()
    for row, slot in zip(words(rows), slots, strict=True):
        if 0 <= slot < len(flat):
            flat[slot] = row
    return flat.reshape(cache.shape)


def assert_stored(results, rows, keys, values, slots):
    for result, cache in zip(results, (keys, values), strict=True):
        np.testing.assert_array_equal(words(result), stored(cache, rows, slots))


@pytest.mark.parametrize("path", [NATIVE, PLAIN])
@pytest.mark.parametrize("dtype", [BF16, F16, E4M3, E5M2, F32, np.int8])
def test_every_bit_is_kept_and_the_last_row_for_a_slot_wins(dtype, path):
    slots = np.int32([5, -1, 0, 5, BLOCKS * SIZE - 1, BLOCKS * SIZE, 2**31 - 1, -(2**31)])
    given = tensors(dtype, len(slots))
    with compiling_for(path):
        assert_stored(store(*given, slots), *given, slots)


def test_a_64_bit_slot_does_not_wrap_into_the_cache():
    slots, given = np.int64([2**34 + 1, 3]), tensors(BF16, 2)
    assert_stored(store(*given, slots), *given, slots)


SAMPLES = {name: call for name, call in calls(2).items() if "cache" in call.op.__module__}
WRITING = [
    pytest.param(name, marks=[pytest.mark.slow] * (name == "kv_rmsnorm_rope_cache unpaged"))
    for name in SAMPLES
    if not name.startswith("gather")
]


@pytest.mark.parametrize("steps", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WRITING)
def test_a_donated_cache_is_updated_in_place(name, steps):
    call = SAMPLES[name]
    written = OPERATORS[call.entry.name].updates.values()
    caches = jax.tree.map(jnp.array, {name: call.arguments[name] for name in written})
    others = {name: x for name, x in (call.rows | call.shared).items() if name not in written}

    def step(caches, others):
        results = call(caches, others)
        return dict(zip(written, results if len(written) > 1 else [results], strict=False))

    def loop(caches, others):
        # The slots change with each step but the last, so that XLA cannot hoist the write.
        def body(count, caches):
            def moved(x):
                return x - (steps - 1 - count) * 2**20 if x.dtype == np.int32 else x

            results = step(caches, jax.tree.map(moved, others))
            return jax.tree.unflatten(jax.tree.structure(caches), jax.tree.leaves(results))

        return jax.lax.fori_loop(0, steps, body, caches)

    jitted = jax.jit(step if steps == 1 else loop, donate_argnums=0)
    program, leaves = jitted.lower(caches, others).compile(), jax.tree.leaves(caches)
    assert program.memory_analysis().alias_size_in_bytes == sum(x.nbytes for x in leaves)
    # A conversion in place needs no temporary, but would still visit every element.
    for shape in (",".join(map(str, x.shape)) for x in leaves):
        makers = re.findall(rf"= \w+\[{shape}\]\S* ([\w-]+)\(", program.as_text())
        assert set(makers) == {"parameter", "get-tuple-element"}
    got = program(caches, others)
    for name, want in step({name: call.arguments[name] for name in written}, others).items():
        assert np.asarray(got[name]).tobytes() == np.asarray(want).tobytes()


def test_a_cache_that_is_not_donated_is_left_alone():
    rows, keys, values = tensors(BF16, 1)
    on_device, before = jnp.array(values), words(keys).copy()
    store(rows, keys, on_device, np.int32([3]))[0].block_until_ready()
    np.testing.assert_array_equal(words(keys), before)
    np.testing.assert_array_equal(words(on_device), words(values))


def test_one_value_as_both_caches_and_used_again():
    slots, (rows, cache, _) = np.int32([7, 2]), tensors(BF16, 2)

    @jax.jit
    def program(bits):
        dying, surviving = (~bits).view(BF16), (~bits[::-1]).view(BF16)
        return [
            in_rows(rows, rows[::-1], dying, dying, slots),
            store(rows, surviving, surviving, slots),
            surviving,
        ]

    (keys, values), second, survivor = program(~words(cache))
    np.testing.assert_array_equal(words(keys), stored(cache, rows, slots))
    np.testing.assert_array_equal(words(values), stored(cache, rows[::-1], slots))
    assert_stored(second, rows, cache[::-1], cache[::-1], slots)
    np.testing.assert_array_equal(words(survivor), words(cache[::-1]))


def test_a_call_without_rows_keeps_the_caches():
    given = tensors(BF16, 0)
    assert_stored(store(*given, np.int32([])), *given, [])


def test_an_update_goes_through_a_view():
    rows, keys, values = tensors(BF16, 2)
    both = np.stack([keys, values], 1)
    updated, _ = store(rows, ja.Tensor(both)[:, 1], values, np.int32([9, 1]))
    want = np.stack([words(keys), stored(values, rows, [9, 1])], 1)
    np.testing.assert_array_equal(words(updated.storage), want)


def test_vmap_gives_each_member_its_own_slots():
    slots, given = np.int32([[5, -1], [0, 9]]), tensors(BF16, 2)
    results = jax.vmap(store, (None, None, None, 0))(*given, slots)
    for member, own in enumerate(slots):
        assert_stored([np.asarray(result)[member] for result in results], *given, own)


def test_new_slots_compile_nothing():
    given, slots = tensors(BF16, 2), np.int32([9, -1])
    store(*given, np.int32([0, 1]))
    with jax.no_tracing(True):
        results = store(*given, slots)
    assert_stored(results, *given, slots)


def test_a_write_cannot_be_declared_and_then_lost():
    def clear(x: Updated[Out], *, soc: str | None = None) -> Out:
        return dispatch(clear, {"x": x, "soc": soc})

    def contract(soc, args):
        return Recipe({"x": Result.values((2,), "float32")})

    with pytest.raises(TypeError, match=r"clear writes \['x'\], but its results update \{\}"):
        operator(contract, "y")(clear)
    operator(contract, "x")(clear)
    try:
        with pytest.raises(TypeError, match=r"`x` is float32\[2\], so it cannot update"):
            clear(np.ones(3, F32))
    finally:
        del OPERATORS["clear"]

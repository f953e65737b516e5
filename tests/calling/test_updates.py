"""An operator writes into a cache bit for bit and in place, at slots that are only data."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from calling import toy_cache
from support import BF16, E4M3, E5M2, F16, F32

import jax_ascend as ja
from jax_ascend.calling import OPERATORS, Out, Recipe, Result, Updated, dispatch, operator
from jax_ascend.cli import main
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for

BLOCKS, SIZE, WIDTH = 64, 4, 259


@pytest.fixture(scope="module")
def store():
    yield toy_cache.declare()
    del OPERATORS["store"]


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
    caches = [any_bits(dtype, BLOCKS, SIZE, WIDTH, seed=seed) for seed in (1, 2)]
    return any_bits(dtype, count, WIDTH), *caches


def stored(cache, rows, slots):
    flat = words(cache).reshape(-1, WIDTH).copy()
    for row, slot in zip(words(rows), slots, strict=True):
        if 0 <= slot < len(flat):
            flat[slot] = row
    return flat.reshape(cache.shape)


def assert_stored(results, rows, keys, values, slots):
    np.testing.assert_array_equal(words(results[0]), stored(keys, rows, slots))
    np.testing.assert_array_equal(words(results[2]), stored(values, rows, slots[::-1]))


@pytest.mark.parametrize("path", [NATIVE, PLAIN])
@pytest.mark.parametrize("dtype", [BF16, F16, E4M3, E5M2, F32, np.int8])
def test_every_bit_is_kept_and_the_last_row_for_a_slot_wins(store, dtype, path):
    slots = [5, -1, 0, 5, BLOCKS * SIZE - 1, BLOCKS * SIZE, 2**31 - 1]
    given = tensors(dtype, len(slots))
    with compiling_for(path):
        assert_stored(store(*given, slots), *given, slots)


def test_a_64_bit_slot_does_not_wrap_into_the_cache(store):
    slots, given = np.int64([2**34 + 1, 3]), tensors(BF16, 2)
    assert_stored(store(*given, slots), *given, slots)


def in_a_loop(store):
    def steps(rows, keys, values, slots):
        def step(index, caches):
            return store(rows, *caches, slots)[::2]

        keys, values = jax.lax.fori_loop(0, slots[0], step, (keys, values))
        return keys, None, values

    return steps


@pytest.mark.parametrize("around", [lambda store: store, in_a_loop], ids=["alone", "in a loop"])
@pytest.mark.parametrize("dtype", [BF16, E4M3, E5M2, F32])
def test_a_donated_cache_is_updated_in_place(store, dtype, around):
    slots, (rows, *originals) = np.int32([5, -1, 0]), tensors(dtype, 3)
    caches = [jax.jit(lambda bits: bits.view(dtype))(words(cache).copy()) for cache in originals]
    jitted = jax.jit(around(store), donate_argnums=(1, 2))
    program = jitted.lower(rows, *caches, slots).compile()
    memory = program.memory_analysis()
    assert memory.alias_size_in_bytes == 2 * caches[0].nbytes
    assert memory.temp_size_in_bytes < caches[0].nbytes / 10
    # A conversion in place needs no temporary, but would still visit every element.
    makers = re.findall(rf"= \w+\[{BLOCKS},{SIZE},{WIDTH}\]\S* ([\w-]+)\(", program.as_text())
    assert set(makers) == {"parameter", "get-tuple-element"}
    assert_stored(program(rows, *caches, slots), rows, *originals, slots)


def test_one_value_as_both_caches_and_used_again(store):
    slots, (rows, cache, _) = [7, 2], tensors(BF16, 2)

    @jax.jit
    def program(bits):
        dying, surviving = (~bits).view(BF16), (~bits[::-1]).view(BF16)
        return store(rows, dying, dying, slots), store(rows, surviving, surviving, slots), surviving

    first, second, survivor = program(~words(cache))
    assert_stored(first, rows, cache, cache, slots)
    assert_stored(second, rows, cache[::-1], cache[::-1], slots)
    np.testing.assert_array_equal(words(survivor), words(cache[::-1]))


def test_a_call_without_rows_keeps_the_caches(store):
    given = tensors(BF16, 0)
    assert_stored(store(*given, []), *given, [])


def test_an_update_goes_through_a_view(store):
    rows, keys, values = tensors(BF16, 2)
    both = np.stack([keys, values], 1)
    updated, *_ = store(rows, ja.Tensor(both)[:, 1], values, [9, 1])
    want = np.stack([words(keys), stored(values, rows, [9, 1])], 1)
    np.testing.assert_array_equal(words(updated.storage), want)


def test_vmap_gives_each_member_its_own_slots(store):
    slots, given = np.int32([[5, -1], [0, 9]]), tensors(BF16, 2)
    results = jax.vmap(store, (None, None, None, 0))(*given, slots)
    for member, own in enumerate(slots):
        assert_stored([np.asarray(result)[member] for result in results], *given, own)


def test_new_slots_compile_nothing_however_they_are_passed(store):
    given = tensors(BF16, 5)
    store(*given, [0, 1, 2, 3, 4])
    traced = len(toy_cache.traces)
    slots = [9, 8, -1, 6, 0]
    for spelling in (list, tuple, np.int32, jnp.int32):
        assert_stored(store(*given, spelling(slots)), *given, slots)
    assert len(toy_cache.traces) == traced
    assert_stored(ja.plan(store, *given, [0] * 5)(slots=slots), *given, slots)
    for spelling in (list, np.int32):
        assert_stored(jax.jit(store)(*given, spelling(slots)), *given, slots)


def test_values_are_checked_in_every_call_that_knows_them(store):
    given = tensors(BF16, 2)
    store(*given, [0, -1])
    for spelling in (list, np.int32, jnp.int32):
        with pytest.raises(ja.AclnnError, match=r"store on ascend950: `slots` holds a number"):
            store(*given, spelling([0, -2]))
    assert_stored(jax.jit(store)(*given, [0, -2]), *given, [0, -2])


@pytest.mark.parametrize("slots", [[0, 1.0], [0, True], [0, 2**31], [0, [1]], 3])
def test_a_list_that_is_not_of_32_bit_integers_is_named(store, slots):
    given = tensors(BF16, 2)
    store(*given, [0, 1])
    with pytest.raises(TypeError, match="`slots` must be a list of integers that fit 32 bits"):
        store(*given, slots)


def test_compare_and_the_commands_take_a_list(store, capsys):
    given = tensors(F32, 2)
    assert ja.compare(store, *given, [3, 1], actual=store(*given, [3, 1])).identical
    call = ["check", "store", "f32[2,8]", "f32[4,4,8]", "f32[4,4,8]"]
    assert [main([*call, slots, "--soc", "a5"]) for slots in ("[3,1]", "[3,-2]")] == [0, 1]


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

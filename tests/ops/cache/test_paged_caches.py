"""Where tokens land in a paged cache, worked out by hand, and what comes back out."""

import jax
import numpy as np
import pytest
from support import BF16, F16, assert_same, normal, shaped

import jax_ascend as ja
from validation import oracle

A2, A5 = "ascend910b", "ascend950"
SLOTS = np.int32([5, -1, 0])


def by_slices(key, value, key_cache, value_cache, slots, soc):
    return [
        np.asarray(
            ja.scatter_nd_update_(cache.reshape(-1, 2, 16), slots[:, None], tokens, soc=soc)
        ).reshape(cache.shape)
        for tokens, cache in ((key, key_cache), (value, value_cache))
    ]


def in_rows(*tensors, soc):
    return ja.scatter_pa_kv_cache(*tensors, cache_mode="Norm", soc=soc)


@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize("write", [in_rows, ja.reshape_and_cache, by_slices])
def test_a_padding_slot_touches_nothing(write, soc):
    """JAX's own indexing would take -1 for the last slot."""
    key, value = normal((2, 3, 2, 16), F16)
    caches = normal((2, 2, 4, 2, 16), F16, seed=1)
    want = caches.copy()
    for cache, tokens in zip(want, (key, value), strict=True):
        cache[1, 1], cache[0, 0] = tokens[0], tokens[2]
    assert_same(tuple(write(key, value, *caches, SLOTS, soc=soc)), tuple(want))


def test_every_spelling_of_tiles_has_the_same_bytes():
    key, slots = np.arange(1, 129, dtype=F16).reshape(2, 2, 32), np.int32([21, 2])
    plain, want = np.zeros((2, 2, 4, 16, 16), F16)
    for token, slot in zip(key, slots, strict=True):
        for c, element in enumerate(token.ravel()):
            want[slot // 16, c // 16, slot % 16, c % 16] = element
    by_head, labelled = plain.reshape(2, 2, 2, 16, 16), ja.format_cast(plain, "NZ", soc=A2)
    tiled = ja.reshape_and_cache(key, key, labelled, labelled, slots, soc=A2)[0]
    assert (tiled.format, tiled.shape) == ("FRACTAL_NZ", plain.shape)
    for got in (
        tiled.storage,
        ja.scatter_pa_kv_cache(key, key, plain, plain, slots)[0],
        ja.scatter_pa_kv_cache(key, key, by_head, by_head, slots)[1],
        ja.reshape_and_cache(key, key, plain, plain, slots, soc="ascend310p")[1],
    ):
        assert np.asarray(got).tobytes() == want.tobytes()


def test_the_label_decides_where_a_shape_fits_both_layouts():
    key, cache, slots = normal((1, 16, 16), F16), np.zeros((1, 16, 16, 16), F16), np.int32([3])
    labelled = ja.format_cast(cache, "NZ", soc=A2)
    rows, _ = ja.reshape_and_cache(key, key, cache, cache, slots, soc=A2)
    tiles, _ = ja.reshape_and_cache(key, key, labelled, labelled, slots, soc=A2)
    assert_same((rows[0, 3], tiles.dense()[0, :, 3]), (key[0], key[0]))
    assert_same(tiles, oracle.reshape_and_cache(key, key, cache, cache, slots, labelled=True)[0])


NUMBERED = np.arange(1, 13, dtype=F16).reshape(3, 4, 1, 1) * np.ones(16, F16)


def gather_call(tables, lengths, rows, offsets=None):
    out = np.full((rows, 1, 16), -1, F16)
    tensors = NUMBERED, NUMBERED[:2], np.int32(tables), np.int32(lengths), out, out
    return tensors, {"seq_offset": offsets and np.int32(offsets)}


@pytest.mark.parametrize(
    ("call", "keys", "values"),
    [
        (([[1, 0], [0, 0]], [5, 1], 7), [5, 6, 7, 8, 1, 1, -1], None),
        (([[1, 0], [1, 0]], [2, 2], 4, [3, 7]), [5, 6, 1, 2], None),
        (([[2], [-1], [3]], [2, 1, 1], 4), [9, 10, 0, 0], [0, 0, 0, 0]),
        (([[1]], [5], 5), [5, 6, 7, 8, 0], None),
        (([[0], [1], [1]], [-3, 2**31 - 1, 2**31 - 1], 3), [5, 6, 7], None),
    ],
    ids=["spare rows", "offsets", "outside a cache", "past the table", "wild lengths"],
)
def test_gathering(call, keys, values):
    tensors, options = gather_call(*call)
    got = ja.gather_pa_kv_cache(*tensors, **options)
    assert [each[:, 0, 0].tolist() for each in got] == [keys, values or keys]


def test_what_a2_reads_out_of_bounds_is_not_compared():
    tensors, _ = gather_call([[1], [7]], [2, 1], 4)
    dump = np.array(ja.gather_pa_kv_cache(*tensors)[0])
    dump[2] = 99
    passes = [
        ja.compare("gather_pa_kv_cache", *tensors, actual=dump, soc=s).passed for s in (A2, A5)
    ]
    assert passes == [True, False]


@pytest.mark.slow
def test_long_sequences_come_back_as_they_were_written():
    lengths, table = np.int32([1000, 0, 129, 2048]), np.random.default_rng(0).permutation(64)
    table = table.reshape(4, 16).astype(np.int32)
    places = [(i, t) for i, length in enumerate(lengths) for t in range(length)]
    slots = np.int32([table[i, t // 128] * 128 + t % 128 for i, t in places])
    key, value = normal((2, len(slots), 2, 64))
    empty = np.full((64, 128, 2, 64), np.nan, BF16)
    caches = in_rows(key, value, empty, empty, slots, soc=A2)
    assert_same(ja.gather_pa_kv_cache(*caches, table, lengths, -key, -value, soc=A2), (key, value))


@pytest.mark.parametrize(
    ("slots", "soc", "fault"),
    [
        ([3, -1, -1], A2, None),
        ([8, 8, 0], A5, None),
        ([1, 2, 3, 3, 99], A2, None),
        ([8, 1, 0], A2, "holds 8, but the cache has only 8 slots"),
        ([2, 7, 2], A5, "gives slot 2 to several tokens"),
    ],
)
def test_compare_gives_no_verdict_on_slots_that_race_or_overrun(slots, soc, fault):
    key, cache = normal((3, 1, 16), F16), np.zeros((2, 4, 1, 16), F16)
    tensors = key, key, cache, cache, np.int32(slots)
    call = {"actual": in_rows(*tensors, soc=soc), "cache_mode": "Norm", "soc": soc}
    if fault is None:
        assert ja.compare("scatter_pa_kv_cache", *tensors, **call).identical
    else:
        with pytest.raises(ValueError, match=fault):
            ja.compare("scatter_pa_kv_cache", *tensors, **call)


@pytest.mark.parametrize(
    ("indices", "soc", "fault"),
    [
        ([[1], [-1]], A5, None),
        ([[1], [-1]], A2, r"holds \[-1\], which is outside \[4\]"),
        ([[1, 0], [1, 4]], A5, r"holds \[1, 4\]"),
        ([[1, 0], [1, 0]], A5, r"holds \[1, 0\] more than once"),
    ],
)
def test_compare_gives_no_verdict_on_tuples_that_race_or_miss(indices, soc, fault):
    indices = np.int32(indices)
    tensors = np.zeros((4, 4), F16), indices, np.ones((2, 4)[: 3 - indices.shape[1]], F16)
    call = {"actual": oracle.scatter_nd_update_(*tensors), "soc": soc}
    if fault is None:
        assert ja.compare("scatter_nd_update_", *tensors, **call).identical
    else:
        with pytest.raises(ValueError, match=fault):
            ja.compare("scatter_nd_update_", *tensors, **call)


TOKENS, ROWS, INDEX = shaped(F16, 4, 1, 16), shaped(F16, 2, 16, 1, 16), shaped(np.int32, 4)
BYTES, TABLE = shaped(np.int8, 4, 1, 32), shaped(np.int32, 4, 2)
LABELLED = ja.Tensor(shaped(F16, 2, 1, 1, 1, 16, 16), shape=(2, 1, 16, 16), format="NZ")
NARROW_ROWS, NARROW_TOKENS = shaped(F16, 2, 16, 1, 8), shaped(F16, 4, 1, 8)


@pytest.mark.parametrize(
    ("op", "tensors", "options", "argument"),
    [
        (
            "scatter_pa_kv_cache",
            (TOKENS, TOKENS, ROWS, ROWS, INDEX),
            {"seq_lens": INDEX},
            "seq_lens",
        ),
        ("scatter_pa_kv_cache", (TOKENS, shaped(F16), ROWS, shaped(F16), INDEX), {}, "value"),
        ("reshape_and_cache", (TOKENS, TOKENS, LABELLED, LABELLED, INDEX), {}, "key_cache"),
        ("reshape_and_cache", (*[BYTES] * 4, INDEX), {"soc": "ascend310p"}, "key"),
        ("gather_pa_kv_cache", (LABELLED, LABELLED, TABLE, INDEX, TOKENS, TOKENS), {}, "key_cache"),
        (
            "gather_pa_kv_cache",
            (ROWS, NARROW_ROWS, TABLE, INDEX, TOKENS, NARROW_TOKENS),
            {"soc": A2},
            "value",
        ),
    ],
)
def test_what_is_not_implemented(op, tensors, options, argument):
    with pytest.raises(NotImplementedError) as caught:
        ja.plan(op, *tensors, **options)
    assert caught.value.argument == argument


def test_reading_a_few_tokens_copies_no_cache():
    cache = shaped(BF16, 512, 128, 1, 512)
    tensors = cache, cache, TABLE, INDEX, *[shaped(BF16, 4, 1, 512)] * 2
    program = jax.jit(ja.gather_pa_kv_cache).lower(*tensors).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**16

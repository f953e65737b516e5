"""The machine code of attention, held to its twin in XLA."""

import platform

import jax
import numpy as np
import pytest
from catalogued import case
from support import BF16, F16, F32, assert_same, normal, shaped

from jax_ascend.kernels.attention import Band, Context, Pages, Scoring, Spans, attend
from jax_ascend.native import machine
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for

PAGES, SLOTS, KEY_HEADS = 9, 24, 2
TABLE = np.int32([[4, 1, 7, 2], [3, 0, 0, 0], [8, 6, 5, 0]])
KEYS = np.int32([90, 0, 67])
# The queries of each sequence, the heads of a group, the head sizes, and what else there is.
FORMS = {
    "decode": ([1, 1, 1], 4, (64, 64), BF16, ()),
    "prefill": ([40, 2, 29], 3, (20, 7), F16, ("window", "mask", "bias")),
    "one head": ([1, 0, 1], 1, (48, 16), F16, ("tiles", "half")),
    "odd sizes": ([2, 1, 2], 3, (6, 10), BF16, ("mask", "window")),
    "seven heads": ([1, 1, 1], 7, (32, 32), BF16, ("bias",)),
    "latent": ([1, 1, 1], 40, (32, 32), BF16, ("rope",)),
    "latent, few heads": ([1, 1, 1], 2, (32, 32), F16, ("rope", "tiles")),
    "int8": ([1, 1, 1], 2, (32, 32), BF16, ("int8", "tiles")),
    "int8 prefill": ([9, 9, 9], 2, (32, 16), BF16, ("int8",)),
    "float32": ([70, 0, 3], 1, (16, 16), F32, ()),
}
EVERY_FORM = [case(name, id=name, slow=name not in ("decode", "prefill")) for name in FORMS]


def attention(name):
    """A function of the lengths and the table, which has spare rows of queries."""
    queries, group, sizes, dtype, extras = FORMS[name]
    heads, rope = KEY_HEADS * group, 16 * ("rope" in extras)

    def pages(size, seed):
        token = KEY_HEADS * size
        shape = (PAGES, token // 16, SLOTS, 16) if "tiles" in extras else (PAGES, 1, SLOTS, token)
        if "int8" not in extras:
            return Pages(normal(shape, dtype, seed))
        factors = normal(token, dtype, seed + 1, 0.05), normal(token, dtype, seed + 2)
        return Pages(normal(shape, F32, seed, 20).astype(np.int8), *factors)

    @jax.jit
    def run(arrays, queries, keys, table):
        query, of_keys, of_values, of_rope, entries = arrays
        context = Context.paged(of_keys, of_values, table, keys, of_rope)
        scoring = Scoring(0.125, in_float16="half" in extras)
        band = Band.causal(35 if "window" in extras else None)
        return attend(query, Spans.packed(queries, len(query)), context, scoring, band, **entries)

    entries = {"mask": normal((3, 1, 40, 96), F32) > 0.5, "bias": normal((1, heads, 1, 96), dtype)}
    arrays = (
        normal((sum(queries) + (queries[0] > 1), heads, sizes[0] + rope), dtype),
        pages(sizes[0], 1),
        pages(sizes[1], 4),
        pages(rope, 7) if rope else None,
        {key: value for key, value in entries.items() if key in extras},
    )
    usual = {"queries": np.int32(queries), "keys": KEYS, "table": TABLE}
    return lambda **changes: run(arrays, **usual | changes)


def assert_close(got, want):
    step = max(float(jax.numpy.finfo(want.out.dtype).eps), 1e-5)
    assert_same(got.out, want.out, {"rtol": step, "atol": step})
    # In float16, a score's distance from the largest so far is rounded too.
    rtol = 1e-3 if want.out.dtype == F16 else 1e-5
    assert_same(got[1:], want[1:], {"rtol": rtol, "atol": 1e-5})


@pytest.mark.parametrize("name", EVERY_FORM)
def test_both_paths_agree(name):
    run = attention(name)
    with compiling_for(PLAIN):
        want = run()
    assert np.asarray(want.out).any()
    assert_close(run(), want)


@pytest.mark.parametrize("name", EVERY_FORM)
def test_the_machine_code_keeps_to_its_buffers_whatever_the_lengths(name, driver):
    run, before = attention(name), driver.launches
    wild = np.int32([2**31 - 1, -5, 2**31 - 1])
    for changes in ({}, {"queries": wild, "keys": wild, "table": TABLE * 1000 - 3000}):
        want = run(**changes)
        with driver.installed():
            assert_close(run(**changes), want)
    assert driver.launches > before


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("name", [case(n, id=n, slow=n != "decode") for n in list(FORMS)[:3]])
def test_older_processors_give_the_same_bytes(name):
    run = attention(name)
    want = run()
    for processor in ["x86-64", *["x86-64-v3"] * machine.target_named(NATIVE).has("avx2")]:
        with compiling_for(processor):
            assert_same(tuple(run()), tuple(want))


def test_a_sequence_has_the_same_bytes_wherever_it_lies():
    run = attention("prefill")
    assert_same(run(queries=np.int32([40, 0, 0])).out[:40], run().out[:40])


@pytest.mark.slow
@pytest.mark.parametrize("path", [NATIVE, PLAIN])
def test_a_vmap_over_the_lengths_inside_one_over_the_table(path):
    run, keys = attention("decode"), np.stack([KEYS, KEYS // 2], 1)
    inner = jax.vmap(lambda keys, table: run(keys=keys, table=table), (1, None))
    with compiling_for(path):
        mapped = jax.vmap(inner, (None, 0))(keys, np.stack([TABLE[::-1], TABLE]))
    assert_close(jax.tree.map(lambda x: x[1, 1], mapped), run(keys=KEYS // 2))


def test_pages_are_read_where_they_lie():
    @jax.jit
    def decode(query, keys, values, table, lengths):
        context = Context.paged(Pages.of_rows(keys), Pages.of_rows(values), table, lengths)
        return attend(query, Spans.padded(2, 1), context, Scoring(1.0)).out

    cache, integers = shaped(BF16, 512, 128, 8, 128), (shaped("i4", 2, 256), shaped("i4", 2))
    compiled = decode.lower(shaped(BF16, 2, 32, 128), cache, cache, *integers).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < cache.size / 32

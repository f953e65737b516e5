"""What attention gives: values worked out by hand, torch's, and those of reported faults."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogued import case
from ops.checked_calls import check, slow
from support import BF16, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for
from validation.catalogue.attention import inference_calls
from validation.catalogue.attention.calls import CAUSAL, mask
from validation.catalogue.attention.inference_calls import call, int8
from validation.catalogue.notation import A2, ASCEND310P, ASCEND950, bf16, f16, filled, i8, i32

fia = ja.fused_infer_attention_score
BOTH_PATHS = [NATIVE, case(PLAIN, id=PLAIN, slow=True)]
LARGEST = np.finfo(F32).max


def rows(values, size=64, dtype=F16):
    """`[len(values), 1, size]`."""
    return np.tile(np.array(values, dtype)[:, None, None], size)


@pytest.mark.parametrize(("scale", "want"), [({}, 0.99966), ({"scale": 1 / 8}, 0.7311)])
def test_the_scale_is_one_by_default(scale, want):
    arrays = (rows(values).swapaxes(0, 1) for values in ([0.25], [0.5, 0], [1, 0]))
    assert_same(fia(*arrays, **scale)[0], np.full((1, 1, 64), want, F16), {"ulp": 1})


@pytest.mark.parametrize("soc", [A2, ASCEND950])
def test_packed_lengths_are_running_totals(soc):
    ends = {"actual_seq_lengths": [5, 8], "actual_seq_lengths_kv": [5, 8], "input_layout": "TND"}
    out, _ = fia(rows([0] * 8), normal((8, 1, 64), F16), rows(range(8)), **ends, soc=soc)
    assert_same(out, rows([2] * 5 + [6] * 3))


def test_a_mask_does_not_broadcast_along_the_queries():
    query, key = f16(1, 2, 4, 64), f16(1, 2, 8, 64)
    with pytest.raises(ja.AclnnError, match="does not broadcast"):
        ja.plan(ja.fusion_attention, query, key, key, 2, "BNSD", atten_mask=mask(1, 2, 1, 8))


def test_causal_from_the_end_leaves_the_first_queries_no_key():
    query, value = rows([0] * 4), rows([1, 3])
    out, maxima, sums, *_ = ja.fusion_attention(
        query, 0 * value, value, 1, "SBH", atten_mask=CAUSAL, sparse_mode=3
    )
    assert_same(out, rows([0, 0, 1, 2]))
    assert_same(maxima[0, 0, :, 0], F32([-LARGEST, -LARGEST, 0, 0]))
    assert_same(sums[0, 0, :, 0], F32([LARGEST, LARGEST, 1, 2]))


@pytest.mark.parametrize(("inner_precise", "want"), [(0, 2), case(2, 0, id="2", slow=True)])
def test_in_training_a_query_that_a_mask_blinds_averages_the_values(inner_precise, want):
    options = {"atten_mask": np.array([[1, 1], [0, 1]], bool), "inner_precise": inner_precise}
    out = ja.fusion_attention(rows([1, 1]), rows([0, 5]), rows([1, 3]), 1, "SBH", **options)[0]
    assert_same(out, rows([want, 1]))


@pytest.mark.parametrize(("soc", "want"), [(A2, [7, 9, 9]), (ASCEND950, [9, 7, 9])])
def test_on_a2_a_sequence_without_keys_takes_no_row(soc, want):
    cache, table = rows([5] * 16 + [7] * 16).reshape(2, 16, 1, 64), np.int32([[0], [1], [0]])
    out = ja.paged_attention(
        rows([0] * 3), cache, cache, 1, 1, 1.0, table, [0, 3, 0], rows([9] * 3), soc=soc
    )
    assert_same(out, rows(want))


@pytest.mark.parametrize(("soc", "want"), [(A2, 0.5), (ASCEND950, 1 / (1 + np.exp(-0.25)))])
def test_before_ascend950_float16_scores_lose_their_last_bits(soc, want):
    """The scores are 1024.25 and 1024."""
    query, key = np.ones((2, 1, 2), F16), F16([[[1024, 0.25]], [[1024, 0]]])
    out = ja.flash_attention_unpad(query, key, rows([1, 0], 2), [2], 1.0, 1, 1, query, soc=soc)
    assert_same(out, rows([want] * 2, 2), {"ulp": 1})


def test_a_bias_is_scaled_only_in_training():
    zeros, value, bias = np.zeros((1, 1, 2, 64), F16), rows([1, 0])[None, None, :, 0], F16([2, 0])
    arrays, bias = (zeros[:, :, :1], zeros, value), bias.reshape(1, 1, 1, 2)
    served = fia(*arrays, pse_shift=bias, scale=0.5, input_layout="BNSD")[0]
    trained = ja.fusion_attention(*arrays, 1, "BNSD", bias, scale=0.5)[0]
    got = np.stack([served[0, 0, 0, 0], trained[0, 0, 0, 0]])
    assert_same(got, F16(1 / (1 + np.exp([-2, -1]))), {"ulp": 1})


@pytest.mark.parametrize(
    ("mode", "queries", "keys"),
    [
        (3, 70, 150),
        *(case(*each, id=str(each), slow=True) for each in [(2, 90, 60), (4, 700, 900)]),
    ],
)
def test_against_torch(mode, queries, keys):
    torch = pytest.importorskip("torch")
    arguments = filled(call(queries=queries, keys=keys, heads=6))
    band = {"sparse_mode": mode, "pre_tokens": 100, "next_tokens": 3}
    out, lse = fia(**arguments, atten_mask=CAUSAL, **band, softmax_lse_flag=True)

    query, key, value = (torch.tensor(F32(arguments[n])) for n in ("query", "key", "value"))
    seen, shift = torch.ones(queries, keys, dtype=torch.bool), (keys - queries) * (mode > 2)
    seen = seen.tril(shift + 3).triu(shift - 100) if mode == 4 else seen.tril(shift)
    want = torch.nn.functional.scaled_dot_product_attention(
        query, key, value, seen, scale=arguments["scale"], enable_gqa=True
    )
    scores = query @ key.repeat_interleave(3, 1).mT * arguments["scale"]
    assert_same(F32(out), want.numpy(), {"rtol": 2**-8, "atol": 2**-6})
    want_lse = scores.masked_fill(~seen, -torch.inf).logsumexp(-1, keepdim=True)
    assert_same(lse, want_lse.numpy(), {"rtol": 1e-5, "atol": 1e-5})


def test_parts_merge_into_the_whole():
    arguments = filled(call("TND", batch=1, keys=40, softmax_lse_flag=True))
    whole, lse = fia(**arguments)

    def part(start, count):
        own = {name: np.roll(arguments[name], -start, 0) for name in ("key", "value")}
        out, lse = jax.jit(lambda n: fia(**arguments | own | {"actual_seq_lengths_kv": n}))(count)
        return lse.ravel(), out.reshape(-1, 64)

    lses, outs = zip(*(part(s, np.int32([n])) for s, n in [(0, 15), (0, 0), (15, 25)]), strict=True)
    merged, merged_lse = ja.attention_update(lses, outs, 1)
    assert_same(merged, whole.reshape(-1, 64), {"rtol": 2**-7, "atol": 2**-5})
    assert_same(merged_lse, lse.ravel(), {"rtol": 1e-6, "atol": 0})


@pytest.mark.parametrize("path", BOTH_PATHS)
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_garbage_past_a_length_reaches_no_result(garbage, path):
    lengths = {"actual_seq_lengths": [2, 3], "actual_seq_lengths_kv": [17, 3]}
    clean = filled(call(cache_rank=4, softmax_lse_flag=True, **lengths))
    clean["block_table"] = np.int32([[3, 1], [2, 0]])
    dirty = clean | {name: clean[name].copy() for name in ("query", "key", "value")}
    dirty["query"][0, :, 2:], dirty["block_table"] = garbage, np.int32([[3, 1], [2, -(2**31)]])
    for cache in (dirty["key"], dirty["value"]):
        cache[0] = cache[4] = cache[1, :, 1:] = cache[2, :, 3:] = garbage
    with compiling_for(path):
        assert_same(fia(**dirty), check("fused_infer_attention_score", **clean))


@pytest.mark.parametrize("path", BOTH_PATHS)
@pytest.mark.parametrize("name", ["key", "value"])
def test_a_nan_stays_in_its_own_sequence(name, path):
    arguments = filled(call("TND", actual_seq_lengths=[1, 6]))
    with compiling_for(path):
        want = np.array(fia(**arguments)[0])
        arguments[name][19], want[0] = np.nan, np.nan
        assert_same(fia(**arguments)[0], want)


def test_new_lengths_and_tables_compile_nothing(caplog):
    arguments = filled(call("TND", cache_rank=3))
    data = ("actual_seq_lengths", "actual_seq_lengths_kv", "block_table")
    step = jax.jit(lambda *given: fia(**arguments | dict(zip(data, given, strict=True))))
    step(*(np.int32(arguments[name]) for name in data))
    fia(**arguments)
    later = [1, 6], [31, 5], np.int32([[0, 2], [4, -1]])
    with jax.log_compiles():
        traced = step(*map(np.int32, later))
        listed = check(
            "fused_infer_attention_score", **arguments | dict(zip(data, later, strict=True))
        )
    assert not caplog.records
    assert_same(traced, listed)


@pytest.mark.parametrize("path", BOTH_PATHS)
def test_memory_is_linear_in_the_length(path):
    arguments = call("TND", batch=1, queries=2**15, keys=2**15, atten_mask=CAUSAL, sparse_mode=3)
    tensors = {name: arguments.pop(name) for name in ("query", "key", "value")}
    with compiling_for(path):
        compiled = jax.jit(functools.partial(fia, **arguments)).lower(**tensors).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 2 * tensors["query"].size


@pytest.mark.parametrize("wrong", [~CAUSAL, np.triu(np.ones_like(CAUSAL)), np.zeros_like(CAUSAL)])
def test_a_compressed_mask_with_other_contents_is_pointed_out(wrong):
    with pytest.raises(NotImplementedError, match="exactly the keys above its diagonal"):
        fia(**filled(call()), atten_mask=jnp.asarray(wrong), sparse_mode=2)


def test_traced_lengths_skip_the_checks_by_value():
    arguments = call("TND", actual_seq_lengths=[3, 7])
    with pytest.raises(ja.AclnnError, match="ends at 7"):
        ja.plan(fia, **arguments)
    ja.plan(fia, **arguments | {"actual_seq_lengths": i32(2)})


@slow
@pytest.mark.parametrize("soc", [A2, ASCEND950])
def test_a2_ignores_the_mode_and_the_query_lengths_of_single_tokens(soc):
    options = {"atten_mask": mask(2, 1, 20), "next_tokens": 2, "actual_seq_lengths": [0, 1]}
    out, _ = check("fused_infer_attention_score", **filled(call(queries=1, **options)), soc=soc)
    assert np.asarray(out[0]).any() == (soc == A2)


@slow
def test_a_labelled_mask_is_read_in_strips():
    query, key, value, hidden = *normal((3, 40, 2, 16), F16), normal((1, 48, 48), F16)
    tiles = ja.format_cast(hidden.reshape(1, 48, 3, 16).swapaxes(1, 2), "NZ", soc=ASCEND310P)
    labelled, plain = (
        ja.flash_attention(query, key, value, each, [5, 35], 0.25, 2, 2, query, soc=ASCEND310P)
        for each in (tiles, hidden)
    )
    assert_same(labelled, plain)


def in_training(layout="BNSD", **changes):
    tensors = dict.fromkeys(["query", "key", "value"], bf16(2, 2, 4, 16))
    return tensors | {"head_num": 2, "input_layout": layout} | changes


SINK = {"learnable_sink": bf16(4), "soc": A2}
NOT_IMPLEMENTED = [
    (fia, call(soc=ASCEND310P), "on ascend310p"),
    (fia, call(input_layout="NSD"), "layout NSD"),
    (fia, call(sparse_mode=9), "tree masks"),
    (fia, call(query=i8(2, 4, 3, 64)), "a query in int8"),
    (fia, call(cache_dtype="float8_e4m3fn"), "float8_e4m3fn"),
    (fia, call(quant_scale2=shaped(F32, 1)), "a quantised result"),
    (fia, call(kv_padding_size=shaped("i8", 1)), "padding on the left"),
    (fia, call(key_shared_prefix=bf16(1, 2, 4, 64)), "a shared prefix"),
    (fia, call("TND", pse_shift=bf16(1, 4, 3, 20)), "`pse_shift`"),
    (fia, call(pse_shift=bf16(1, 4, 1, 20)), "one row"),
    (fia, call(cache_rank=5, size=96), "rank 5"),
    (fia, call(queries=1, atten_mask=mask(2048, 2048), soc=A2), "2048 rows"),
    (fia, int8(key_antiquant_mode=1), "`key_antiquant_mode` 1"),
    (fia, int8(queries=2), "several queries"),
    (ja.fused_infer_attention_score_v2, inference_calls.in_second_names(call(**SINK)), "a sink"),
    (ja.fusion_attention, in_training(keep_prob=0.5), "dropout"),
    (ja.fusion_attention, in_training(sparse_mode=5), "sparse mode 5"),
    (ja.fusion_attention, in_training("bnsd"), "lower case"),
    (ja.fusion_attention, in_training(key=shaped(BF16, 2, 2, 0, 16)), "an empty `key`"),
]


@pytest.mark.parametrize(
    ("op", "arguments", "feature"), NOT_IMPLEMENTED, ids=[each[2] for each in NOT_IMPLEMENTED]
)
def test_what_is_not_implemented_is_named(op, arguments, feature):
    with pytest.raises(NotImplementedError, match=feature):
        ja.plan(op, **arguments)


def test_without_keys_every_row_is_empty():
    out, lse = fia(**filled(call(keys=0)), softmax_lse_flag=True)
    assert_same((out, lse), (np.zeros((2, 4, 3, 64), BF16), np.full((2, 4, 3, 1), np.inf, F32)))

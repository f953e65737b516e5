"""`kv_rmsnorm_rope_cache`, where its arithmetic differs from that of its parts."""

import jax
import numpy as np
import pytest
from support import BF16, F16, F32, assert_same, normal

import jax_ascend as ja
from validation import oracle

A2, A5 = "ascend910b", "ascend950"


def arguments(tokens, dtype=F16, cache_dtype=None, **changes):
    """The latents are small integers, so their sum of squares is the same in any order."""
    cos, sin = normal((2, tokens, 1, 1, 64), dtype, seed=2)
    return {
        "kv": np.rint(normal((tokens, 1, 1, 576), F32, scale=20)).astype(dtype),
        "gamma": normal(512, dtype, seed=1),
        "cos": cos,
        "sin": sin,
        "index": np.arange(tokens, dtype=np.int64),
        "k_cache": np.zeros((8, 32, 1, 64), cache_dtype or dtype),
        "ckv_cache": np.zeros((8, 32, 1, 512), cache_dtype or dtype),
        "cache_mode": "PA",
        "is_output_kv": True,
    } | changes


def test_it_divides_where_rms_norm_multiplies():
    call = arguments(256)
    got = ja.kv_rmsnorm_rope_cache(**call)
    assert_same(got, oracle.kv_rmsnorm_rope_cache(**call))
    assert_same(got[2], ja.interleave_rope(call["kv"][..., 512:], call["cos"], call["sin"]))
    multiplied, _ = oracle.rms_norm(call["kv"][..., :512], call["gamma"], 1e-5)
    assert 0 < np.mean(multiplied != got[3]) < 0.001


@pytest.mark.parametrize("soc", [A2, pytest.param(A5, marks=pytest.mark.slow)])
def test_codes_come_from_unrounded_values_and_a2_ignores_offsets(soc):
    vectors = {"c_kv_scale": np.full(512, 30, F32), "k_rope_scale": np.ones(64, F32)}
    call = arguments(8, BF16, np.int8, **vectors, c_kv_offset=np.full(512, 3, F32), soc=soc)
    got = ja.kv_rmsnorm_rope_cache(**call)
    assert_same(got, oracle.kv_rmsnorm_rope_cache(**call))
    rounded_first = np.clip(np.rint(30 * F32(got[3][:, 0]) + 3 * (soc == A5)), -128, 127)
    assert np.abs(F32(got[1][0, :8]) - rounded_first).max() == 1
    assert bool(ja.plan("kv_rmsnorm_rope_cache", **call).notes) == (soc == A2)


def test_an_index_stays_within_its_batch_entry():
    kv, one = normal((2, 1, 2, 4), F16), np.ones((2, 1, 1, 2), F16)
    cache, index = np.zeros((2, 1, 3, 2), F16), np.int64([[3, 1], [-1, 1]])
    tensors = kv, one[0, 0, 0], one, 0 * one, index, cache, cache
    got = ja.kv_rmsnorm_rope_cache(*tensors, is_output_kv=True)
    want = cache.copy()
    want[:, 0, 1] = kv[:, 0, 1, 2:]
    assert_same(got[0], want)
    report = ja.compare("kv_rmsnorm_rope_cache", *tensors, is_output_kv=True, actual=got)
    assert (report.identical, set(report.not_compared)) == (True, {"k_rope", "c_kv"})


def test_int32_indices_stand_for_int64_only_while_x64_is_off():
    call = arguments(1, index=np.int32([0]))
    ja.plan("kv_rmsnorm_rope_cache", **call)
    with jax.enable_x64(True), pytest.raises(ja.AclnnError, match="must be int64"):
        ja.plan("kv_rmsnorm_rope_cache", **call)


@pytest.mark.parametrize("change", [{"v": np.ones(1, F16)}, {"cache_mode": "PA_BLK_NZ"}])
def test_what_is_not_implemented(change):
    with pytest.raises(NotImplementedError) as caught:
        ja.plan("kv_rmsnorm_rope_cache", **arguments(1, **change))
    assert caught.value.argument in change


@pytest.mark.slow
def test_compare_allows_each_cached_token_its_own_order_of_summing():
    tokens = 19  # It does not divide the cache's slots.
    slots = 13 * np.arange(tokens, dtype=np.int64)[::-1] // 4
    call = arguments(tokens, index=slots)
    x = F32(call["kv"][:, 0, :, :512])
    roots = np.sqrt(np.square(x).mean(-1, keepdims=True) + F32(1e-5))
    roots.view(np.int32)[:, 0, 0] += np.resize(np.int32([12, -12]), tokens)
    dump = call["ckv_cache"].copy()
    dump.reshape(-1, 1, 512)[slots] = x / roots * call["gamma"]

    def causes():
        report = ja.compare("kv_rmsnorm_rope_cache", **call, actual={"ckv_cache": dump})
        return [explanation.faults for explanation in report.explanations]

    assert causes() == [("sum_order",)]
    dump[0, 0, 0, 0] += 1
    assert not any("sum_order" in faults for faults in causes())

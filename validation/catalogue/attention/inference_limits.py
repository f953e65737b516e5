"""Both sides of each limit of `fused_infer_attention_score`."""

import functools
from typing import Any

from validation.catalogue.attention.calls import mask
from validation.catalogue.attention.inference_calls import (
    call,
    in_second_names,
    int8,
    int8_tiles,
    latent_decode,
    scaled,
)
from validation.catalogue.entry import Limit
from validation.catalogue.notation import (
    A2,
    ASCEND910,
    ASCEND950,
    Arguments,
    Pair,
    bf16,
    f16,
    i32,
    tensor,
)

_950_OR_A2, _A2_OR_950 = Pair(ASCEND950, A2), Pair(A2, ASCEND950)
_COMPRESSED, _FULL = mask(2048, 2048), mask(1, 3, 20)
_tiling = functools.partial(Limit, "tiling")


def _in_mode(mode: Any, **counts: Any) -> Arguments:
    return {"sparse_mode": mode, "atten_mask": _COMPRESSED} | counts


_TENSORS = [
    Limit("aclnn", "does not have", **call(), soc=Pair(A2, ASCEND910)),
    Limit("torch", "at least 1", **call("BSH", heads=1, key_heads=1, num_heads=Pair(1, 0))),
    Limit("torch", "`input_layout` is", **call("BSH", input_layout=Pair("BSH", "SBH"))),
    Limit("torch", "in layout BSH", **call(input_layout=Pair("BNSD", "BSH"))),
    Limit(
        "torch", "paged cache", **call(cache_rank=3, value=Pair(bf16(5, 16, 128), bf16(80, 128)))
    ),
    _tiling("dtype float32", **call(dtype=Pair("float16", "float32"))),
    _tiling("`key` has dtype float16", **call(cache_dtype=Pair("bfloat16", "float16"))),
    _tiling("`atten_mask` has dtype", **call(atten_mask=tensor(Pair("int8", "float16"), 1, 3, 20))),
    _tiling("int32", **call(cache_rank=3, block_table=tensor(Pair("int32", "int64"), 2, 2))),
    _tiling("`inner_precise`", **call(inner_precise=Pair(3, 4))),
    _tiling("`sparse_mode`", **call(**_in_mode(Pair(4, 5)))),
    _tiling("must divide", **call(key_heads=Pair(4, 3))),
    _tiling("`value` has shape", **call(value=bf16(2, 2, Pair(20, 19), 64))),
    _tiling("sequences", **call(batch=Pair(65536, 65537))),
]
_KINDS = [
    _tiling("at most 512", **call(size=Pair(512, 513))),
    _tiling("partner", **call(size=128, rope=64, key_rope=Pair(bf16(2, 2, 20, 64), None))),
    _tiling("`query_rope` has shape", **call(size=128, rope=Pair(64, 32))),
    _tiling("with rope", **call(size=Pair(128, 64), rope=64)),
    _tiling("192 and 128", **call(size=Pair(192, 256), value_size=128)),
    _tiling("must be equal", **call(size=128, value_size=64), soc=_950_OR_A2),
    _tiling("at most 128", **call(size=Pair(128, 129), value_size=64)),
    _tiling("`input_layout`", **call("NTD", size=Pair(128, 96))),
    _tiling("`input_layout`", **latent_decode(Pair("BNSD_NBSD", "BNSD_BSND"))),
    _tiling("`num_key_value_heads`", **latent_decode(key_heads=Pair(1, 2))),
    _tiling("latent heads", **latent_decode(heads=Pair(128, 129))),
    _tiling("multiple of 16", **call("BNSD_BSND", size=Pair(16, 24))),
    _tiling("multiple of 16", **call(size=24, queries=Pair(1, 2)), soc=A2),
    _tiling("multiple of 16", **call(size=24), soc=_950_OR_A2),
    _tiling("64, 128 or 192", **call("TND", size=Pair(256, 272)), soc=A2),
    _tiling("64, 128 or 192", **call("TND", size=96, inner_precise=Pair(0, 1)), soc=A2),
    _tiling("64, 128 or 192", **call("TND", size=96, **_in_mode(Pair(3, 2))), soc=A2),
    _tiling("64, 128 or 192", **call("TND", size=96, cache_rank=3, block=Pair(512, 640)), soc=A2),
]
_LENGTHS = [
    _tiling("is missing", **call("TND", actual_seq_lengths=Pair([3, 6], []))),
    _tiling("is missing", **call(cache_rank=3, actual_seq_lengths_kv=Pair([20], None))),
    _tiling("2 entries", **call(batch=3, actual_seq_lengths=Pair([1, 2, 3, 99], [1, 2]))),
    _tiling("3 entries", **call("TND", actual_seq_lengths_kv=[20, 40, 40]), soc=_A2_OR_950),
    _tiling("negative", **call(actual_seq_lengths_kv=[Pair(0, -1)])),
    _tiling("decreases", **call("TND", actual_seq_lengths=[Pair(6, 7), 6])),
    _tiling("ends at 5", **call("TND", actual_seq_lengths=[3, 5]), soc=_A2_OR_950),
    _tiling("ends at 7", **call("TND", actual_seq_lengths=[3, Pair(6, 7)]), soc=A2),
    _tiling("holds 4", **call(actual_seq_lengths=[Pair(3, 4)])),
    _tiling("holds 4", **call(actual_seq_lengths=[4], queries=1), soc=_A2_OR_950),
    _tiling("holds 33", **call(cache_rank=3, actual_seq_lengths_kv=[Pair(32, 33)])),
    _tiling("3 rows", **call("TND", cache_rank=3, block_table=i32(3, 2)), soc=_A2_OR_950),
    _tiling("multiple of 16", **call(cache_rank=3, block=Pair(16, 24))),
    _tiling("up to 1024", **call(cache_rank=3, block=Pair(1024, 1040))),
    _tiling("multiple of 128", **call(cache_rank=3, size=96, block=Pair(128, 192))),
    _tiling("multiple of 128", **call("TND", cache_rank=3, size=96, queries=Pair(1, 2))),
    _tiling("up to 512", **call(cache_rank=3, size=96, queries=1, block=Pair(512, 528))),
    _tiling("65535", **call(cache_rank=Pair(4, 3), heads=512, key_heads=512, size=128)),
]
_MASKS = [
    _tiling("needs one", **call(sparse_mode=Pair(0, 3))),
    _tiling("needs one", **call(sparse_mode=3, queries=1), soc=_A2_OR_950),
    _tiling("latent decode", **latent_decode(**_in_mode(Pair(3, 2)))),
    _tiling("these head sizes", **call(value_size=32, **_in_mode(Pair(3, 4)))),
    _tiling("negative", **call(**_in_mode(4, pre_tokens=2, next_tokens=Pair(-2, -3)))),
    _tiling("negative", **call(atten_mask=Pair(None, _FULL), pre_tokens=0, next_tokens=-1)),
    _tiling("no mask", **call("TND", atten_mask=_FULL, key_heads=Pair(4, 2)), soc=A2),
    _tiling("2048", **call(sparse_mode=2, atten_mask=mask(Pair(1, 2), 1, 2048, 2048))),
    _tiling("rank", **call(atten_mask=mask(3, 20)), soc=_A2_OR_950),
    _tiling("all heads share", **call(atten_mask=mask(2, Pair(1, 4), 3, 20))),
    _tiling("rows", **call(atten_mask=mask(1, Pair(3, 1), 20))),
    _tiling("rows", **call("TND", atten_mask=mask(1, Pair(3, 2), 20))),
    _tiling("columns", **call(atten_mask=mask(1, 3, Pair(9, 8)), actual_seq_lengths_kv=[9])),
    _tiling("needs 32", **call(cache_rank=3, atten_mask=mask(1, 3, Pair(32, 31)))),
    _tiling("power of two", **latent_decode(heads=Pair(4, 6), atten_mask=_FULL)),
    _tiling("like `query`", **call(pse_shift=tensor(Pair("bfloat16", "float16"), 1, 4, 3, 20))),
    _tiling("query heads", **call(pse_shift=bf16(1, Pair(4, 1), 3, 20))),
    _tiling("columns", **call(pse_shift=bf16(1, 4, 3, Pair(20, 19)), actual_seq_lengths_kv=[9])),
    _tiling("256", **call(size=256, queries=1, heads=257, key_heads=257), soc=_950_OR_A2),
]
_INT8 = [
    _tiling("need scales", **int8(**scaled(Pair(bf16(1), None)))),
    _tiling("no such tensor", **int8(key_antiquant_offset=Pair(None, bf16(1)))),
    _tiling("not int8", **int8(cache_dtype=Pair("int8", "bfloat16"))),
    _tiling("like `query`", **int8(**scaled(Pair(bf16(1), f16(1))))),
    _tiling("shape", **int8(value_antiquant_scale=Pair(bf16(1), bf16(1, 128)))),
    _tiling("multiple of 32", **int8(cache_rank=3, block=Pair(32, 48))),
    _tiling("up to 512", **int8(cache_rank=3, block=Pair(512, 544))),
    _tiling("rank 4", **int8(Pair("BNSD", "BSND"), cache_rank=4)),
    _tiling("at most 64", **int8(key_heads=1, heads=Pair(64, 65)), soc=A2),
    _tiling("`inner_precise`", **int8(inner_precise=Pair(1, 2)), soc=A2),
    _tiling("each sequence", **int8(atten_mask=mask(1, 1, 20)), soc=_950_OR_A2),
    _tiling("holds 2", **int8(actual_seq_lengths=[1, 2]), soc=_A2_OR_950),
    _tiling("does not have", **int8(**scaled(None), antiquant_scale=bf16(2)), soc=_A2_OR_950),
    _tiling("at most 16", **int8_tiles(queries=Pair(16, 17), **_in_mode(3))),
    _tiling("`sparse_mode`", **int8_tiles(queries=2, **_in_mode(Pair(3, 2)))),
    _tiling("`block_size`", **int8_tiles(block=Pair(512, 256))),
    _tiling("`inner_precise`", **int8_tiles(inner_precise=Pair(1, 0))),
    _tiling("takes no mask", **int8_tiles(atten_mask=Pair(None, mask(2, 1, 128)))),
    _tiling("no `lse`", **int8_tiles(softmax_lse_flag=Pair(False, True)), soc=A2),
    _tiling("in BNSD", **int8_tiles(**scaled(Pair(bf16(2, 1, 128), bf16(2, 128)))), soc=A2),
]
LIMITS = [*_TENSORS, *_KINDS, *_LENGTHS, *_MASKS, *_INT8]


def _with_sink(layout: Any = "BNSD", dtype: str = "bfloat16", **changes: Any) -> Arguments:
    return in_second_names(call(layout, dtype, **{"learnable_sink": bf16(4)} | changes))


_HALF_OR_BFLOAT = Pair(f16(4), bf16(4))
SINK_LIMITS = [
    _tiling("query heads", **_with_sink(learnable_sink=bf16(Pair(4, 2)))),
    _tiling("like `query`", **_with_sink(dtype="float16", learnable_sink=_HALF_OR_BFLOAT)),
    _tiling("with a sink", **_with_sink(inner_precise=Pair(0, 1))),
    _tiling("with a sink", **_with_sink(size=Pair(128, 96))),
    _tiling("cannot go with", **_with_sink(pse_shift=Pair(None, bf16(1, 4, 3, 20)))),
    _tiling("like `query`", **_with_sink("TND", "float16", size=Pair(64, 128)), soc=A2),
    _tiling("bfloat16", **_with_sink(Pair("TND", "NTD"), "float16", learnable_sink=f16(4)), soc=A2),
    _tiling("`actual_seq_qlen` ends", **_with_sink("TND", actual_seq_lengths=[3, Pair(6, 7)])),
]

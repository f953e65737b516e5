"""Calls of `fused_infer_attention_score`, and of its relatives by other names."""

from typing import Any

from validation.catalogue.attention.calls import (
    CAUSAL,
    laid_out,
    mask,
    on_both_sides,
    table,
    totals,
)
from validation.catalogue.drawing import Draw
from validation.catalogue.notation import HALVES, Arguments, bf16, tensor

_BLOCKS = 5
_SECOND_NAMES = {
    "actual_seq_lengths": "actual_seq_qlen",
    "actual_seq_lengths_kv": "actual_seq_kvlen",
    "num_heads": "num_query_heads",
    "scale": "softmax_scale",
    "softmax_lse_flag": "return_softmax_lse",
    "key_antiquant_scale": "dequant_scale_key",
    "key_antiquant_offset": "dequant_offset_key",
    "value_antiquant_scale": "dequant_scale_value",
    "value_antiquant_offset": "dequant_offset_value",
}


@on_both_sides
def call(
    layout: str = "BNSD",
    dtype: str = "bfloat16",
    *,
    batch: int = 2,
    queries: int = 3,
    keys: int = 20,
    heads: int = 4,
    key_heads: int = 2,
    size: int = 64,
    value_size: int = 0,
    rope: int = 0,
    cache_rank: int = 0,
    block: int = 16,
    cache_dtype: str = "",
    **changes: Any,
) -> Arguments:
    """Sequences of equal lengths. With a `cache_rank`, the keys are paged."""

    def of_keys(size: int, dtype: str) -> Any:
        width = 32 if dtype == "int8" else 16
        block_shapes = {
            3: (block, key_heads * size),
            4: (key_heads, block, size),
            5: (key_heads, size // width, block, width),
        }
        if cache_rank:
            return tensor(dtype, _BLOCKS, *block_shapes[cache_rank])
        return laid_out(layout, dtype, batch, keys, key_heads, size)

    arguments = {
        "query": laid_out(layout, dtype, batch, queries, heads, size),
        "key": of_keys(size, cache_dtype or dtype),
        "value": of_keys(value_size or size, cache_dtype or dtype),
        "input_layout": layout,
        "num_heads": heads,
        "num_key_value_heads": key_heads,
        "scale": size**-0.5 / 4,
    }
    if rope:
        arguments["query_rope"] = laid_out(layout, dtype, batch, queries, heads, rope)
        arguments["key_rope"] = of_keys(rope, dtype)
    if "T" in layout:
        arguments["actual_seq_lengths"] = totals(batch, queries)
        arguments["actual_seq_lengths_kv"] = totals(batch, keys)
    if cache_rank:
        arguments["block_table"] = table(batch, -(-keys // block), _BLOCKS)
        arguments |= {"block_size": block, "actual_seq_lengths_kv": [keys] * batch}
    return arguments | changes


def latent_decode(layout: Any = "BNSD", **changes: Any) -> Arguments:
    return call(layout, **{"queries": 1, "key_heads": 1, "size": 512, "rope": 64} | changes)


def scaled(scale: Any) -> Arguments:
    return {"key_antiquant_scale": scale, "value_antiquant_scale": scale}


def int8(layout: Any = "BNSD", **changes: Any) -> Arguments:
    usual = {"queries": 1, "cache_dtype": "int8", "block": 32, "scale": 2e-4}
    return call(layout, **usual | scaled(bf16(1)) | changes)


def int8_tiles(**changes: Any) -> Arguments:
    """The int8 cache of vllm-ascend."""
    usual = {"cache_rank": 5, "size": 128, "block": 128, "inner_precise": 1}
    return int8(**usual | scaled(bf16(2, 1, 128)) | changes)


def in_second_names(arguments: Arguments) -> Arguments:
    return {_SECOND_NAMES.get(name, name): value for name, value in arguments.items()}


def random_sizes(draw: Draw) -> Arguments:
    key_heads = draw.choice([2, 1])
    return {
        "dtype": draw.choice(HALVES),
        "batch": draw.choice([2, 1, 3]),
        "queries": draw.choice([3, 1, 18]),
        "keys": draw.choice([20, 2, 300]),
        "key_heads": key_heads,
        "heads": key_heads * draw.choice([2, 1, 3]),
        "size": draw.choice([64, 128, 48, 20]),
    }


def random_masking(draw: Draw, sizes: Arguments) -> Arguments:
    mode = draw.choice([0, 3, 1, 2, 4])
    full = mask(draw.choice([1, sizes["batch"]]), sizes["queries"], 320)
    masks = {"atten_mask": CAUSAL if mode > 1 else full if mode else draw.maybe(full)}
    return masks | {"sparse_mode": mode} | draw.some(pre_tokens=[2, 0, -1], next_tokens=[1, 0, -1])


def random_lengths(draw: Draw, batch: int, most: int) -> list[int]:
    return [draw.choice([most, most // 2, 0]) for _ in range(batch)]


def random_call(draw: Draw) -> Arguments:
    layout, sizes = draw.choice(["BNSD", "TND", "BSH", "BSND", "NTD_TND"]), random_sizes(draw)
    dtype, batch, cache_rank = sizes["dtype"], sizes["batch"], draw.choice([0, 3, 4, 5])
    options: Arguments = {"cache_rank": cache_rank, "softmax_lse_flag": draw.one_in(2)}
    if cache_rank or "T" not in layout:
        options["actual_seq_lengths_kv"] = random_lengths(draw, batch, sizes["keys"])
    if "T" not in layout:
        options["actual_seq_lengths"] = draw.maybe(random_lengths(draw, batch, sizes["queries"]))
    kind = draw.choice(["ordinary", "ordinary", "bias", "rope", "uneven", "int8"])
    if kind == "int8":
        factors = tensor(dtype, 1, sizes["key_heads"], sizes["size"])
        offsets = dict.fromkeys(["key_antiquant_offset", "value_antiquant_offset"], factors)
        options |= scaled(factors) | (draw.maybe(offsets) or {})
        return int8(layout, **sizes | options | {"queries": 1})
    options |= {
        "bias": {"pse_shift": tensor(dtype, 1, sizes["heads"], sizes["queries"], 320)},
        "rope": {"rope": 64, "size": 128},
        "uneven": {"size": draw.choice([192, 96]), "value_size": 128},
    }.get(kind, {})
    return call(layout, **sizes | options | random_masking(draw, sizes))

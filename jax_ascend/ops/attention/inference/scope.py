"""The first checks: torch_npu's own, and those for what is not implemented."""

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import TORCH, not_implemented
from jax_ascend.core.dtypes import FP4, FP8, HIFLOAT8
from jax_ascend.ops.attention import rules
from jax_ascend.ops.attention.inference.chips import Rules
from jax_ascend.ops.attention.inference.request import TILED_RANK, USUAL_HEAD_SIZES, Request

_TREE_MASK_MODE = 9
_NARROW_FLOATS = (*FP8, HIFLOAT8)
# By what they ask for, the arguments of all four operators that must be left out.
_FEATURES = {
    "a quantised query": (
        *("dequant_scale1", "dequant_scale2", "deq_scale1", "deq_scale2", "dequant_scale_query"),
        *("quant_scale1", "quant_scale_p"),
    ),
    "a quantised result": ("quant_scale2", "quant_offset2", "quant_scale_out", "quant_offset_out"),
    "padding on the left": ("query_padding_size", "kv_padding_size"),
    "a shared prefix": ("key_shared_prefix", "value_shared_prefix", "actual_shared_prefix_len"),
    "a quantised `key_rope`": ("key_rope_antiquant_scale", "dequant_scale_key_rope"),
}


def check_ranks(call: Request) -> None:
    rank, layout = call.axes.rank, f"in layout {call.layout}"
    remedy = "Pass the `input_layout` that names its axes"
    TORCH.rank(call.query, rank, rank, layout, remedy)
    if call.table:
        TORCH.rank(call.value, 3, TILED_RANK, "as a paged cache")
    else:
        TORCH.rank(call.value, rank, rank, layout, remedy)


def check_features(call: Request, args: Arguments) -> None:
    given = vars(args)
    for feature, names in _FEATURES.items():
        rules.refuse_to_compute(feature, map(given.get, names))
    for name, value in given.items():
        if name.endswith("_dtype") and value is not None:
            not_implemented(
                name, f"another type for a tensor, which `{name}` asks for,", "Pass None"
            )
    if given.get("query_quant_mode"):
        not_implemented("query_quant_mode", "a quantised query", "Pass 0")
    if call.query.dtype in ("int8", *_NARROW_FLOATS):
        not_implemented(call.query, f"a query in {call.query.dtype}", "Keep it in 16 bits")
    for cache in (call.key, call.value):
        if cache.dtype in ("int4", "int32", *_NARROW_FLOATS, *FP4):  # int32 words hold int4.
            not_implemented(cache, f"a `{cache.name}` in {cache.dtype}", "Use int8, or 16 bits")
    for part in (call.key, call.value, call.key_rope):
        if call.table and part and not part.is_contiguous:
            not_implemented(part, f"a paged `{part.name}` that is not contiguous", "Copy it")


def check_even_heads(call: Request) -> None:
    if call.key.shape[-1:] != call.value.shape[-1:] and not call.is_ordinary:
        not_implemented(call.value, "a `value` of another head size", "Pad the heads with zeros")


def check_combinations(call: Request, chip: Rules) -> None:
    if call.mode == _TREE_MASK_MODE:
        not_implemented(
            "sparse_mode", "sparse mode 9, for tree masks,", "Pass a full mask in mode 1"
        )
    if call.bias and not (call.is_ordinary and (call.is_plain or call.layout == "BNSD_BSND")):
        not_implemented(
            call.bias,
            f"`pse_shift` with these head sizes in layout {call.layout}",
            "Use BSH, BSND or BNSD, with keys and values of one head size and no rope",
        )
    is_usual_sink = call.axes.is_packed and call.value_size <= 128
    if call.sink and not (chip.has_general_sinks or is_usual_sink):
        not_implemented(
            call.sink,
            "a sink on this chip in a padded layout, or with a value head size above 128,",
            "Use TND",
        )
    is_usual_size = call.head_size in USUAL_HEAD_SIZES or call.is_fast_tnd
    if call.has_tiled_cache and call.is_ordinary and not (call.is_int8 or is_usual_size):
        not_implemented(
            call.key,
            f"a cache of rank 5 with a head size of {call.head_size}",
            "Use a cache of rank 3 or 4",
        )

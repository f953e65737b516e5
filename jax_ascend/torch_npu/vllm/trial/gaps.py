"""Gets a trial past kernels that the stand-in lacks, and keeps their names.

One that only writes into its arguments is skipped, as every Triton kernel can be. A few that return
tensors return zeros of the documented shape. Neither kind makes a card's checks.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.llm.deployment.servers import SERVERS
from jax_ascend.torch_npu import backend, chip, missing
from jax_ascend.torch_npu.vllm import custom_operators, importing, triton

_MX_PAIR = 64
_MX_MODE = 4

met: dict[str, None] = {}


def take_the_paths_of_triton() -> None:
    """A card's vllm-ascend has Triton, so it never makes the calls that it falls back on here."""
    from vllm import triton_utils

    if not SERVERS[chip.current().arch].has_triton:
        return
    triton_utils.HAS_TRITON = True
    vars(triton_utils.tl).update(constexpr=lambda value: value, __getattr__=_any_name)
    missing.add_module("torch_npu._inductor")
    cores = chip.current().vector_cores
    importing.replace(
        "vllm_ascend.ops.triton.triton_utils", _NUM_VECTORCORE=cores, _NUM_AICORE=cores // 2
    )
    importing.replace("vllm_ascend.model_executor.warmup.kernel_warmup", HAS_TRITON=False)


def _any_name(name: str) -> str:
    """The language's types and functions are only passed on to kernels."""
    if name.startswith("_"):
        raise AttributeError(name)
    return name


def bridge() -> None:
    """An operator that the stand-in has is left as it is."""
    import torch_npu

    backend.wrap(triton, "launch", _launch)
    backend.wrap(triton, "rotate", functools.partial(_noted, "_triton_rope"))
    for namespace, outlines in (
        (torch_npu, _OF_TORCH_NPU),
        (getattr(torch.ops, custom_operators.NAMESPACE), _OF_VLLM_ASCEND),
    ):
        for name, outline in outlines.items():
            if not hasattr(namespace, name):
                setattr(namespace, name, functools.partial(_noted, name, outline))


def _launch(original: Callable[..., None], name: str, /, *args: Any, **kwargs: Any) -> None:
    if name in triton.KERNELS:
        original(name, *args, **kwargs)
    else:
        met[name] = None


def _noted(name: str, outline: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    met[name] = None
    return outline(*args, **kwargs)


def _only_writes(*args: Any, **kwargs: Any) -> None:
    pass


def _dispatch(
    x: Tensor,
    expert_ids: Tensor,
    *,
    moe_expert_num: int,
    ep_world_size: int,
    global_bs: int,
    quant_mode: int,
    y_dtype: torch.dtype = torch.int8,
    **_: Any,
) -> tuple[Tensor, ...]:
    """There is room for every rank's tokens, at each of this rank's experts that one can choose."""
    experts, width = moe_expert_num // ep_world_size, x.shape[1]
    rows = (global_bs or len(x) * ep_world_size) * min(experts, expert_ids.shape[1])
    scales = x.new_zeros(rows, dtype=torch.float32)
    if quant_mode == _MX_MODE:
        scales = x.new_zeros(rows, 2 * ceil_div(width, _MX_PAIR), dtype=torch.uint8)
    if y_dtype not in (torch.int8, torch.float8_e4m3fn):  # Two values of four bits in a byte.
        y_dtype, width = torch.uint8, width // 2
    tokens = x.new_zeros(rows, width, dtype=y_dtype if quant_mode else x.dtype)
    for_combine = x.new_zeros(1, dtype=torch.int32)
    counts = x.new_zeros(experts, dtype=torch.int64)
    return tokens, scales, for_combine, counts, for_combine, for_combine, for_combine


def _combine(expand_x: Tensor, expert_ids: Tensor, **_: Any) -> Tensor:
    return expand_x.new_zeros(len(expert_ids), expand_x.shape[1])


def _mla_prolog(
    *, token_x: Tensor, weight_uk: Tensor, rope_cos: Tensor, rmsnorm_gamma_cq: Tensor, **_: Any
) -> tuple[Tensor | None, ...]:
    """The queries' latent and rotary parts, and the normalised queries, each with no scale."""
    tokens, (heads, rank) = token_x.shape[:-1], weight_uk.shape[::2]
    shapes = (heads, rank), (heads, rope_cos.shape[-1]), rmsnorm_gamma_cq.shape
    latent, rotary, normalised = (rope_cos.new_zeros(*tokens, *shape) for shape in shapes)
    return latent, rotary, None, normalised, None


def _indexer(*, query: Tensor, sparse_count: int, **_: Any) -> tuple[Tensor, None]:
    return query.new_zeros(len(query), 1, sparse_count, dtype=torch.int32), None


def _swiglu_to_mx(x: Tensor, *, dst_type: torch.dtype, **_: Any) -> tuple[Tensor, Tensor, None]:
    rows, width = len(x), x.shape[1] // 2
    scales = x.new_zeros(rows, ceil_div(width, _MX_PAIR), 2, dtype=torch.uint8)
    return x.new_zeros(rows, width, dtype=dst_type), scales, None


def _experts_of_310p(*, x: Tensor, weight_scale: Tensor, **_: Any) -> Tensor:
    return x.new_zeros(len(x), weight_scale.shape[1])


def _like_query(*, query: Tensor, **_: Any) -> Tensor:
    return torch.zeros_like(query)


def _like_value(*, value: Tensor, **_: Any) -> Tensor:
    return torch.zeros_like(value)


def _delta_rule(
    query: Tensor, key: Tensor, value: Tensor, *, initial_state: Tensor, **_: Any
) -> tuple[Tensor, Tensor]:
    return torch.zeros_like(value), torch.zeros_like(initial_state)


_OF_TORCH_NPU: dict[str, Callable[..., Any]] = {
    "npu_moe_distribute_dispatch_v2": _dispatch,
    "npu_moe_distribute_combine_v2": _combine,
    "npu_mla_prolog_v3": _mla_prolog,
    "npu_lightning_indexer": _indexer,
    "npu_quant_grouped_matmul_dequant": _experts_of_310p,
    "npu_chunk_gated_delta_rule": _delta_rule,
}
_OF_VLLM_ASCEND: dict[str, Callable[..., Any]] = {
    "npu_lightning_indexer": _indexer,
    "npu_sparse_flash_attention": _like_query,
    "npu_recurrent_gated_delta_rule": _like_value,
    "npu_swiglu_group_quant": _swiglu_to_mx,
    "npu_causal_conv1d_custom": _only_writes,
    "batch_matmul_transpose": _only_writes,
    "mla_preprocess": _only_writes,
    "inplace_partial_rotary_mul": _only_writes,
    "npu_scatter_nd_update_v2": _only_writes,
    "store_kv_block": _only_writes,
}

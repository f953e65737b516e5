"""The two forms of ATB's attention that ascend310p serves with, each made of the plain form.

So they have its refusals and last bits, which the real ones may not share. Without them
vllm-ascend could not continue a prompt, and would build a square mask of the longest request.
"""

import sys
from typing import Any

import torch
from torch import Tensor

_atb = torch.ops.atb


def register() -> None:
    vars(sys.modules["torch_npu"]).update(
        _npu_flash_attention_v3=flash_attention,
        _npu_paged_attention_splitfuse_v2=chunked_attention,
    )


def flash_attention(*, mask: Tensor, mask_type: int, seq_len: Tensor, **others: Any) -> None:
    """`mask` is tiled. It holds one value above its diagonal: 0 for an encoder."""
    size = max(128, 1 << (int(seq_len.max()) - 1).bit_length())  # Each new size compiles.
    whole = mask[0, 0, 0, 1].expand(1, size, size).triu(1)
    _atb._npu_flash_attention(mask=whole, seq_len=seq_len, **others)


def chunked_attention(
    *,
    mask: Tensor,
    mask_type: int,
    seq_len: Tensor,
    context_lens: Tensor,
    block_table: Tensor,
    **others: Any,
) -> None:
    """Causal attention of each sequence's last `seq_len` tokens, as a decode step for each."""
    counts = seq_len.to(block_table.device)
    sequences = torch.repeat_interleave(counts)
    later = counts.cumsum(0)[sequences] - 1 - torch.arange(len(sequences), device=counts.device)
    lengths = (context_lens[sequences] - later).to(context_lens.dtype)
    _atb._npu_paged_attention(block_table=block_table[sequences], context_lens=lengths, **others)

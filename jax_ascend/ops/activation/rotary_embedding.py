"""`rotary_embedding`."""

import math
from typing import NamedTuple

from jax_ascend.calling import (
    Arguments,
    InTorch,
    Operand,
    Out,
    Recipe,
    Updated,
    dispatch,
    each,
    operator,
)
from jax_ascend.core import atb
from jax_ascend.core.checks import TORCH, not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.activation.positions import TableRotation
from jax_ascend.kernels.activation.rotary import Rotation
from jax_ascend.ops.activation.rotary_rules import WIDEST_ON_950, by_table, check_tokens


class _Chip(NamedTuple):
    head_sizes: range = range(16, 4096 + 1)
    width_multiple: int = 16
    computes_in_float16: bool = True  # Unless the table is float32, which only such a chip takes.
    needs_one_layout: bool = False  # For `query` and `key`.


_CHIPS = {
    Arch.ASCEND910: _Chip(),
    Arch.ASCEND310P: _Chip(),
    Arch.A2: _Chip(),
    Arch.ASCEND950: _Chip(range(2, WIDEST_ON_950 + 1), 1, False, needs_one_layout=True),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    positions, query, key, table = args.positions, args.query, args.key, args.cos_sin_cache
    chip = _CHIPS[soc.arch]
    TORCH.dtype(positions, ["int32", "int64"])
    atb.check_written(query, key)
    atb.check_not_empty(positions, query, key, table)
    atb.check_plain(query, key, table)
    atb.MIX.dtype(query, ["float16", "bfloat16"])
    atb.MIX.same_dtype(key, query)
    may_be_wider = chip.computes_in_float16 and query.dtype == "float16"
    atb.MIX.dtype(table, [query.dtype, *["float32"] * may_be_wider], "beside this `query`")
    atb.check_bfloat16(soc, query)
    for tensor in (query, key):
        atb.RANK.require(
            tensor.rank in (2, 4),
            tensor,
            f"`{tensor.name}` has rank {tensor.rank} (shape {list(tensor.shape)}), "
            "but needs rank 2 or 4",
            f"Reshape `{tensor.name}` to [tokens, heads * head_size]",
        )
    atb.RANK.rank(table, 2, 2)
    tokens = _tokens(query)
    check_tokens(atb.SIZE, key, _tokens(key), tokens)
    check_tokens(atb.SIZE, positions, positions.size, tokens)
    _check_heads(args, chip)

    mode = "half" if args.is_neox_style else "interleave"
    is_fused = not (chip.computes_in_float16 and table.dtype == "float16")
    rotation = TableRotation(Rotation(mode, is_fused, query.dtype), table.shape[1])
    return by_table(rotation, args, tokens, ("query", "key"), ("IndexSelect", "Rope"))


def _tokens(tensor: Spec) -> int:
    return math.prod(tensor.shape[: tensor.rank // 2])


def _check_heads(args: Arguments, chip: _Chip) -> None:
    query, key, table = args.query, args.key, args.cos_sin_cache
    size, sizes = table.shape[1], chip.head_sizes
    atb.SIZE.multiple(table, 1, 2, "to hold cosines and sines")
    atb.SIZE.require(
        size in sizes,
        table,
        f"`cos_sin_cache` has width {size}, but needs one from {sizes[0]} to {sizes[-1]}",
        "Use `rotary_mul`",
    )
    query_width, key_width = (tensor.size // _tokens(tensor) for tensor in (query, key))
    for tensor, width, factor, reason in (
        (query, query_width, chip.width_multiple, "on this chip"),
        (key, key_width, chip.width_multiple, "on this chip"),
        (key, key_width, size, "for heads as wide as the table"),
        (query, query_width, key_width, "as that is the width of `key`"),
    ):
        atb.SIZE.require(
            width % factor == 0,
            tensor,
            f"a token of `{tensor.name}` has {width} elements, "
            f"but needs a multiple of {factor} {reason}",
            "Pass only the elements that turn, with a whole number of query heads to a key head",
        )
    if not args.is_neox_style:
        if args.head_size in (2, 4):
            not_implemented("head_size", "a `head_size` of 2 or 4", "Use `rotary_mul`")
        atb.KERNEL.one_of("head_size", args.head_size, [size], "like the table's width")
    if chip.needs_one_layout:
        atb.KERNEL.rank(key, query.rank, query.rank, "like `query`")
        leading = query.shape[: query.rank // 2]
        atb.KERNEL.shape(key, leading + key.shape[len(leading) :], when="for the tokens of `query`")


@operator(
    _contract,
    "query",
    "key",
    atb="Rope",
    look_alikes=each(is_neox_style=(True, False)),
    in_torch=InTorch(returns_updated=False),
)
def rotary_embedding(
    positions: Operand[Out],
    query: Updated[Out],
    key: Updated[Out],
    head_size: int,
    cos_sin_cache: Operand[Out],
    is_neox_style: bool,
    *,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """ATB's way to rotate queries and keys by their positions. Returns both, updated.

    Before ascend950, float16 with a float16 table is rounded after each product and after the sum.
    Everything else is rounded once.

    Args:
      positions: N int32 or int64, in any shape.
      query: float16, or from A2 on bfloat16. `[N, width]`, or of rank 4 with N in the first two
        axes. It is cut into heads of size R, whatever `head_size` says.
      key: likewise. Its width divides that of `query`.
      head_size: R. It is ignored with `is_neox_style`.
      cos_sin_cache: `[L, R]`: for each position, R/2 cosines and then R/2 sines. It has the dtype
        of `query`, or before ascend950 also float32 beside float16.
      is_neox_style: whether element j is paired with j + R/2, and not with its neighbour.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x, table = jnp.float16([[1, 2, 3, 4]]), jnp.float16([[1, 1, 0, 0], [0, 0, 1, 1]])
    >>> rotary_embedding(jnp.array([1]), x, x, 4, table, True)[0].tolist()
    [[-3.0, -4.0, 1.0, 2.0]]
    """
    return dispatch(rotary_embedding, locals())

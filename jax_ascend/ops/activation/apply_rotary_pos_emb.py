"""`apply_rotary_pos_emb`."""

from collections.abc import Callable
from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    Kernel,
    Operand,
    Out,
    Recipe,
    Result,
    Updated,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.core.checks import TILING, TORCH, Shape, not_implemented, refused_earlier
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.activation.rotary import Rotation
from jax_ascend.ops.activation.rotary_rules import WIDEST_ON_950, check_width

_MODES = ("half", "interleave", "quarter")
_LAYOUTS = ("BSND", "TND", "SBND", "BNSD")
_MOST_HEADS = 255


class _Chip(NamedTuple):
    has_first_kernel: bool = True  # It rounds in its own way, and has the tighter limits.
    cores: int | None = None  # For the tiler's choice, where it does not go by the chip's own.


_CHIPS = {
    Arch.ASCEND910: _Chip(cores=48),
    Arch.ASCEND310P: _Chip(cores=48),
    Arch.A2: _Chip(),
    Arch.ASCEND950: _Chip(has_first_kernel=False),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    query, key, chip = args.query, args.key, _CHIPS[soc.arch]
    layout = args.layout if args.layout in _LAYOUTS else "BSND"
    TORCH.one_of("rotary_mode", args.rotary_mode, _MODES)
    TILING.dtype(query, soc.floats)
    for tensor in (key, args.cos, args.sin):
        TILING.same_dtype(tensor, query)
    if chip.has_first_kernel:
        TILING.one_of("layout", layout, _LAYOUTS[:2], remedy="Transpose the tensors to BSND")
    _check_shapes(args, layout, shares_batch=not chip.has_first_kernel)

    notes = []
    if chip.has_first_kernel:
        _check_first_kernel(query, key, soc.ub_bytes, chip.cores or soc.vector_cores)
        is_fused, ties_away = query.dtype != "float16", query.dtype == "bfloat16"
        rotation = Rotation("half", is_fused, query.dtype, ties_away=ties_away)
        if args.rotary_mode != "half":
            notes.append("This chip ignores `rotary_mode`, and rotates in mode half.")
        if (layout, query.shape[-1]) != ("BSND", 128):
            notes.append(refused_earlier("all but BSND with heads of 128", "the tiler of 2025"))
    else:
        multiple = 4 if args.rotary_mode == "quarter" else 2
        TILING.multiple(query, -1, multiple, f"for mode {args.rotary_mode}")
        check_width(query, WIDEST_ON_950)
        rotation = Rotation(args.rotary_mode, True, query.dtype)

    def kernel(rotate: Callable[..., jax.Array]) -> Kernel:
        return lambda arrays: {
            name: rotate(getattr(arrays, name), arrays.cos, arrays.sin) for name in ("query", "key")
        }

    return Recipe(
        {tensor.name: Result.values(tensor.shape, tensor.dtype) for tensor in (query, key)},
        kernel(rotation.exact),
        launch("ApplyRotaryPosEmb", query, key, args.cos, args.sin, outputs=2),
        notes=tuple(notes),
        formula=kernel(rotation.plain),
    )


def _check_shapes(args: Arguments, layout: str, shares_batch: bool) -> None:
    query, key, cos, sin, when = args.query, args.key, args.cos, args.sin, f"in layout {layout}"

    def shape(**sizes: int) -> Shape:
        return tuple(sizes.get(axis, n) for axis, n in zip(layout, query.shape, strict=True))

    for tensor in (query, key, cos, sin):
        TILING.rank(tensor, len(layout), len(layout), when)
        TILING.not_empty(tensor)
    TILING.shape(key, shape(N=key.shape[layout.index("N")]), when=f"like `query` {when}")
    TILING.same_shape(sin, cos)
    width = min(cos.shape[-1], query.shape[-1])
    shared = [shape(N=1, B=1, D=width)] if shares_batch else []
    TILING.shape(cos, shape(N=1, D=width), *shared, when=f"for this `query` {when}")
    if width < query.shape[-1]:
        not_implemented(cos, "a table narrower than a head", "Pass only the elements that turn")


def _check_first_kernel(query: Spec, key: Spec, buffer_bytes: int, cores: int) -> None:
    size, heads = query.shape[-1], query.shape[-2] + key.shape[-2]
    TILING.require(
        size in (64, 128),
        query,
        f"a head of `query` has size {size}, but must have 64 or 128",
        "Use `rotary_mul`",
    )
    fewer = "Rotate the heads in several calls"
    TILING.require(
        heads <= _MOST_HEADS,
        query,
        f"`query` and `key` have {heads} heads together, but may have at most {_MOST_HEADS}",
        fewer,
    )
    token = size * heads * (2 if query.dtype == "float16" else 4)
    tables = 2 * size * query.storage_dtype.itemsize
    widened_tables = 8 * size * (query.dtype == "bfloat16")
    has_a_core_each = query.size // (query.shape[-2] * size) <= cores
    needed = widened_tables + (4 * token + tables if has_a_core_each else 5 * token + 2 * tables)
    TILING.require(
        needed <= buffer_bytes,
        query,
        f"a token of {heads} heads needs {needed} bytes, but the chip's buffer has {buffer_bytes}",
        fewer,
    )


@operator(
    _contract, "query", "key", aclnn=["ApplyRotaryPosEmbV2"], look_alikes=each(rotary_mode=_MODES)
)
def apply_rotary_pos_emb(
    query: Updated[Out],
    key: Updated[Out],
    cos: Operand[Out],
    sin: Operand[Out],
    layout: str = "BSND",
    rotary_mode: str = "half",
    *,
    soc: str | None = None,
) -> tuple[Out, Out]:
    """`rotary_mul` of queries and keys at once. Returns both, updated.

    ascend950 rounds once. The other chips round float16 after each product and after the sum, and
    bfloat16 once, with ties away from zero.

    Args:
      query: float16, bfloat16 or float32. Before ascend950, a head has 64 or 128 elements.
      key: like `query`, with any number of heads.
      cos: like `query`, with one head. On ascend950 it may also have a batch of 1.
      sin: like `cos`.
      layout: the axes, with N for heads: "BSND" or "TND", and on ascend950 "SBND" or "BNSD". Any
        other string means "BSND".
      rotary_mode: "half", "interleave" or "quarter". Chips before ascend950 always rotate halves.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x = jnp.array([[[1.0, 2.0, 3.0, 4.0]]])
    >>> apply_rotary_pos_emb(x, 2 * x, 0 * x, jnp.ones_like(x), "TND")[1].tolist()
    [[[-6.0, -8.0, 2.0, 4.0]]]
    """
    return dispatch(apply_rotary_pos_emb, locals())

"""`mrope`."""

from collections.abc import Sequence

from jax_ascend.calling import Arguments, Operand, Out, Recipe, dispatch, each, launch, operator
from jax_ascend.core.checks import ACLNN, LOOKUP, TILING, TORCH, not_implemented
from jax_ascend.core.dtypes import count_dtype
from jax_ascend.core.soc import FROM_A2, Soc
from jax_ascend.kernels.activation.positions import TableRotation
from jax_ascend.kernels.activation.rotary import Rotation
from jax_ascend.ops.activation.rotary_rules import by_table, check_tokens

_MODES, _CACHE_MODES = ("half", "interleave"), ("default", "interleave")
_SECTIONS = ([16, 24, 24], [24, 20, 20], [8, 12, 12], [11, 11, 10], [16, 16, 16, 16])
_RESULTS = ("query_out", "key_out")
_HEAD_BYTES = 64  # Each half of a head fills whole blocks of 32 bytes.


def _contract(soc: Soc, args: Arguments) -> Recipe:
    positions, query, key, table = args.positions, args.query, args.key, args.cos_sin_cache
    mode = "half" if args.rotary_mode is None else args.rotary_mode
    TORCH.one_of("rotary_mode", mode, _MODES)
    if args.cache_mode is not None:
        TORCH.one_of("cache_mode", args.cache_mode, _CACHE_MODES)
    LOOKUP.chip(soc, FROM_A2)
    ACLNN.dtype(positions, ["int64", count_dtype()])
    ACLNN.dtype(query, soc.floats)
    for tensor in (key, table):
        ACLNN.same_dtype(tensor, query)
    for tensor in (query, key, table):
        ACLNN.rank(
            tensor, 2, 2, remedy=f"Pass `{tensor.name}` as a matrix, with heads side by side"
        )
    for tensor in (positions, query, key, table):
        ACLNN.not_empty(tensor)
    check_tokens(ACLNN, key, key.shape[0], query.shape[0])
    sections = _checked_sections(args)
    _check_heads(args)

    axes = _axis_of_column(sections, args.cache_mode == "interleave")
    rotation = TableRotation(Rotation(mode, True, query.dtype), args.head_size, axes)
    steps = launch("RopeWithSinCosCache", positions, query, key, table, outputs=2)
    return by_table(rotation, args, query.shape[0], _RESULTS, steps)


def _checked_sections(args: Arguments) -> list[int]:
    """There are none if each token has one position."""
    sections = [0, 0, 0] if args.mrope_section is None else list(args.mrope_section)
    tokens, width = args.query.shape[0], args.cos_sin_cache.shape[1]
    ACLNN.require(
        len(sections) in (3, 4) and min(sections) >= 0,
        "mrope_section",
        f"`mrope_section` is {sections}, but must be 3 or 4 sizes, none of them negative",
        "Pass None if each token has one position",
    )
    if sections[0] == 0:
        ACLNN.shape(args.positions, (tokens,), when="without sections")
        return []
    ACLNN.shape(args.positions, (len(sections), tokens), when="for a row to each section")
    ACLNN.require(
        2 * sum(sections) == width,
        "mrope_section",
        f"`mrope_section` adds up to {sum(sections)}, but must be half the table's width, {width}",
        "Count the cosines of each section, and not the sines",
    )
    other = "For other sections, look up the angles yourself, and call `rotary_mul`"
    ACLNN.one_of("mrope_section", sections, _SECTIONS, remedy=other)
    return sections


def _check_heads(args: Arguments) -> None:
    size, width = args.head_size, args.cos_sin_cache.shape[1]
    ACLNN.require(
        size > 0, "head_size", f"`head_size` is {size}, but must be positive", "Pass a head's size"
    )
    if len(args.mrope_section or ()) == 4 and args.cache_mode is not None:
        TILING.one_of("cache_mode", args.cache_mode, ["default"], "with four sections")
    TILING.require(
        width <= size,
        "cos_sin_cache",
        f"`cos_sin_cache` has width {width}, which is more than `head_size`, {size}",
        "Give it one cosine and one sine for each pair of elements",
    )
    for tensor in (args.query, args.key):
        TILING.multiple(tensor, 1, size, "to be cut into heads", "Correct `head_size`")
    step = _HEAD_BYTES // args.query.storage_dtype.itemsize
    for name, what, value in (("head_size", "head", size), ("cos_sin_cache", "table", width)):
        if value % step:
            not_implemented(
                name, f"a {what} of width {value}, no multiple of {step},", "Use `rotary_mul`"
            )


def _axis_of_column(sections: list[int], is_interleaved: bool) -> tuple[int, ...]:
    if is_interleaved:
        return tuple(j % 3 if j < 3 * sections[1] else 0 for j in range(sum(sections)))
    return tuple(axis for axis, size in enumerate(sections) for _ in range(size))


@operator(
    _contract,
    *_RESULTS,
    aclnn=["RopeWithSinCosCache"],
    look_alikes=each(rotary_mode=_MODES, cache_mode=_CACHE_MODES),
)
def mrope(
    positions: Operand[Out],
    query: Operand[Out],
    key: Operand[Out],
    cos_sin_cache: Operand[Out],
    head_size: int,
    *,
    mrope_section: Sequence[int] | None = None,
    rotary_mode: str | None = "half",
    cache_mode: str | None = "default",
    soc: str | None = None,
) -> tuple[Out, Out]:
    """Rotates queries and keys by their positions, from A2 on. The results are rounded once.

    Args:
      positions: int64, or int32 while x64 is off. `[N]`, or with sections one such row for each.
      query: `[N, heads * head_size]` in float16, bfloat16 or float32.
      key: likewise, with any number of heads.
      cos_sin_cache: `[L, R]` in the same dtype: for each position, R/2 cosines and then R/2 sines.
        The first R elements of each head turn, and the rest are copied.
      head_size: like R, a multiple of 32, or in float32 of 16.
      mrope_section: how many of the angles follow each row of `positions`. `None`, or a list that
        starts with 0, means that there is one row.
      rotary_mode: "half" pairs element j with j + R/2, and "interleave" pairs neighbours.
      cache_mode: "default" if the sections follow each other, or "interleave" if they alternate.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> x = jnp.arange(1.0, 17.0)[None]
    >>> quarter_turn = jnp.repeat(jnp.array([[0.0, 1.0]]), 8, axis=1)
    >>> query, key = mrope(jnp.array([0]), x, x, quarter_turn, 16)
    >>> query[0, 6:10].tolist()
    [-15.0, -16.0, 1.0, 2.0]
    """
    return dispatch(mrope, locals())

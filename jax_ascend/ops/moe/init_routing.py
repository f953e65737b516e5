"""`moe_init_routing_v2`."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    DType,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.calling.domains import exponent_codes, picks_among
from jax_ascend.core.checks import LOOKUP, Shape
from jax_ascend.core.dtypes import E8M0, count_dtype
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.moe.quantizers import Quantized, quantize_tokens
from jax_ascend.kernels.moe.routing import NOWHERE, Sorting, places_of, take_rows
from jax_ascend.ops.moe import init_routing_rules as rules
from jax_ascend.ops.moe import routing_modes as modes
from jax_ascend.ops.moe.rules import copied_rows


def _contract(soc: Soc, args: Arguments) -> Recipe:
    rules.check_in_torch(args)
    LOOKUP.chip(soc, rules.CHIPS)
    if args.x.shape[0] == 0:
        return Recipe(_Routing(soc, args).results)
    rules.check_on_chip(soc, args)
    routing = _Routing(soc, args)
    inputs = args.x, args.expert_idx, args.scale, args.offset
    steps = launch(
        "MoeInitRoutingV2" if routing.is_older else "MoeInitRoutingV3", *inputs, outputs=4
    )
    domains = {"expert_idx": picks_among(args.expert_num), "scale": exponent_codes}
    if not args.scale or args.scale.dtype == "float32":
        del domains["scale"]
    return Recipe(routing.partly_defined_results(), routing.kernel, steps, domains=domains)


class _Routing:
    """The results and the kernel of one call."""

    def __init__(self, soc: Soc, args: Arguments) -> None:
        self.soc, self.args = soc, args
        self.is_older = rules.CHIPS[soc.arch].runs_older_operator
        self.is_padded = args.drop_pad_mode == 1
        self.returns_order = args.row_idx_type == 1 and not self.is_older
        self.count_form = rules.RUNNING_SUM if self.is_older else args.expert_tokens_num_type
        self.experts = rules.active_experts(args)
        self.mode = modes.find_mode(soc, args.quant_mode)
        self.picks = args.expert_idx.shape[1]
        self.positions = args.x.shape[0] * self.picks
        self.results = self._describe()

    def _leading_shape(self) -> Shape:
        args = self.args
        if self.is_padded:
            return max(args.expert_num, 0), max(args.expert_capacity, 0)
        return (min(args.active_num, self.positions) if args.active_num > 0 else self.positions,)

    def _describe(self) -> dict[str, Result]:
        args, leading = self.args, self._leading_shape()
        rows, width = math.prod(leading), args.x.shape[1]
        x, scale = self.mode.results(rows, width) if self.mode else self._describe_copies(rows)
        if self.is_padded:
            shape = (*leading, x.spec.shape[-1])
            x = dataclasses.replace(x, spec=copied_rows(x.spec, shape).spec)
        as_pairs = self.count_form == rules.PAIRS
        count_shape = (max(args.expert_num, 0), 2) if as_pairs else (len(self.experts),)
        counts = Result.index(count_shape, count_dtype()).defined_if(args.expert_tokens_num_flag)
        if self.is_older:
            counts = Result.index(count_shape)
            scale = counts.defined_if(False)
        return {
            "expanded_x": x,
            "expanded_row_idx": Result.index((self.positions,)),
            "expert_tokens": counts,
            "expanded_scale": scale,
        }

    def _describe_copies(self, rows: int) -> tuple[Result, Result]:
        x, scale, held = self.args.x, self.args.scale, rules.held_dtype(self.args)
        copies = copied_rows(x if held == x.dtype else Spec.new(x.shape, held), (rows, x.shape[1]))
        if not scale:
            return copies, modes.no_scales(rows)
        dtype = E8M0 if scale.dtype in (E8M0, "uint8") else "float32"
        return copies, Result(Spec.new((rows, *scale.shape[1:]), dtype), Role.COPY)

    def partly_defined_results(self) -> dict[str, Result]:
        """A chip writes nothing for the picks whose expert is out of range."""

        def is_active(length: int, arrays: Arguments) -> jax.Array:
            return Sorting.of(arrays.expert_idx, self.experts).order[:length] != NOWHERE

        def is_listed(length: int, arrays: Arguments) -> jax.Array:
            """The busy experts, and one row of zeros after them."""
            counts = Sorting.of(arrays.expert_idx, self.experts).counts
            return jnp.arange(length) <= jnp.count_nonzero(counts)

        parts = {
            "expanded_x": not self.is_padded and is_active,
            "expanded_row_idx": self.returns_order and is_active,
            "expert_tokens": self.count_form == rules.PAIRS and is_listed,
            "expanded_scale": not self.is_padded and is_active,
        }
        return {
            name: result.defined_where(functools.partial(part, result.spec.shape[0]))
            if (part := parts[name]) and result.is_defined
            else result
            for name, result in self.results.items()
        }

    def kernel(self, arrays: Arguments) -> dict[str, jax.Array | None]:
        sorting, leading = Sorting.of(arrays.expert_idx, self.experts), self._leading_shape()
        order = sorting.slots(self.args.expert_capacity) if self.is_padded else sorting.order
        x, scale = self._rows(arrays, order[: math.prod(leading)])
        indices = sorting.whole_order if self.returns_order else places_of(order, self.positions)
        return {
            "expanded_x": x.reshape(*leading, x.shape[-1]),
            "expanded_row_idx": indices,
            "expert_tokens": self._counts(sorting),
            "expanded_scale": None if self.is_older else scale,
        }

    def _rows(self, arrays: Arguments, positions: jax.Array) -> Quantized:
        """The codes and scales at `positions`, with zeros for `NOWHERE`."""
        x, scale, tokens = arrays.x, arrays.scale, positions // max(self.picks, 1)
        if self.mode is None:
            is_e8m0 = scale is not None and scale.dtype == E8M0
            per_token = x, scale.view(jnp.uint8) if is_e8m0 else scale
            return jax.tree.map(lambda rows: take_rows(rows, tokens), per_token)
        specs = [result.spec for result in self.mode.results(len(tokens), x.shape[1])]
        if x.size == 0 or tokens.size == 0:
            no_codes, no_scales = (jnp.zeros(spec.shape, spec.storage_dtype) for spec in specs)
            return no_codes, no_scales
        experts = take_rows(arrays.expert_idx.reshape(-1), positions) - self.experts.start
        codes, scales = quantize_tokens(
            self.mode.quantize,
            RowSplit.balanced(len(tokens), self.soc.vector_cores),
            x,
            tokens,
            experts,
            where=positions != NOWHERE,
            scale=scale,
            offset=arrays.offset,
        )
        if scales is None:
            return codes, None
        return codes, scales.view(specs[1].storage_dtype).reshape(specs[1].shape)

    def _counts(self, sorting: Sorting) -> jax.Array | None:
        result = self.results["expert_tokens"]
        if not result.is_defined:
            return None
        if self.count_form == rules.PAIRS:
            counts = sorting.busy_experts(self.experts.start, self.args.expert_num)
        else:
            counts = sorting.counts if self.count_form == rules.COUNTS else sorting.bounds[1:]
        return counts.astype(result.spec.storage_dtype)


@operator(
    _contract,
    "expanded_x",
    "expanded_row_idx",
    "expert_tokens",
    "expanded_scale",
    aclnn=["MoeInitRoutingV3", "MoeInitRoutingV2"],
    look_alikes=each(row_idx_type=(0, 1), expert_tokens_num_type=(0, 1)),
)
def moe_init_routing_v2(
    x: Operand[Out],
    expert_idx: Operand[Out],
    *,
    scale: Operand[Out] | None = None,
    offset: Operand[Out] | None = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] = (),
    row_idx_type: int = 0,
    x_dtype: DType | None = None,
    soc: str | None = None,
) -> tuple[Out, Out, Out, Out]:
    """Copies each token once for each of its experts, sorts the copies by expert, and counts them.

    The sort is stable. A pick whose expert is out of range gets no row, so as many rows at the end
    are undefined on a chip, and zero here. ascend910 lacks the operator. ascend310p only copies,
    and always gives int32 running sums and `row_idx_type` 0.

    Args:
      x: `[tokens, width]`.
      expert_idx: int32 `[tokens, picks]`. A pick has the position `token * picks + pick`.
      scale: without quantisation, each token's scales, which are routed with it. In modes 1 and
        13, float32 factors `[experts or 1, width]` for smoothing. In modes 0 and 7, float32 `[1]`.
      offset: float32 `[1]`, for mode 0.
      active_num: if positive, the most rows to return.
      expert_capacity: with `drop_pad_mode` 1, the rows of each expert.
      expert_num: the number of experts, which must be given.
      drop_pad_mode: 1 drops each expert's rows past its capacity, and pads the rest with zeros.
      expert_tokens_num_type: 0 for running sums, 1 for counts, 2 for pairs of expert and count.
      expert_tokens_num_flag: whether to count. ascend950 needs it.
      quant_mode: -1 copies, and 1 gives int8 with a scale for each row. docs/moe.md has the others.
      active_expert_range: `[start, end]` of the experts on this card. Empty means all.
      row_idx_type: 0 gives each position's row, or -1. 1 gives each row's position, and then the
        positions that have no row.
      x_dtype: hifloat8 or float4_e2m1fn, if a uint8 `x` holds that. The quantising modes ignore
        it, except that mode 1 refuses int4, and mode 13 any other type.
      soc: the chip.

    Returns:
      The rows, the indices, the counts (int64, or int32 while x64 is off) and the rows' scales.

    >>> x, experts = jnp.array([[1.0], [2.0]]), jnp.array([[2, 0], [0, 1]], jnp.int32)
    >>> rows, indices, counts, _ = moe_init_routing_v2(
    ...     x, experts, expert_num=3, expert_tokens_num_type=1, expert_tokens_num_flag=True
    ... )
    >>> rows.tolist(), indices.tolist(), counts.tolist()
    ([[1.0], [2.0], [2.0], [1.0]], [3, 0, 1, 2], [2, 1, 1])
    """
    return dispatch(moe_init_routing_v2, locals())

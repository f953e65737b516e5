"""The router of a mixture of experts."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.soc import Arch
from jax_ascend.nn.methods.float_inputs import float_product
from jax_ascend.nn.operands import (
    ArrayOrWrapper,
    as_rows,
    choose_soc,
    compiled_without_gradient,
    current_arch,
    float_array,
    rounded,
    with_leading_axes,
)
from jax_ascend.nn.quantized import ANY_FORMAT_SOC
from jax_ascend.numerics import exact

_NORM_TYPES = {"softmax": 0, "sigmoid": 1}
_HAVING_ONLY_THE_OLDER_GATE = (Arch.ASCEND310P,)


@dataclasses.dataclass(frozen=True)
class Router:
    """How tokens pick their experts.

    Qwen3-MoE's is `Router(8)`. DeepSeek-V3's is
    `Router(8, scoring="sigmoid", groups=8, top_groups=4, scale=2.5)`.

    Attributes:
      top_k: how many experts each token picks.
      scoring: what turns logits into scores: "softmax" or "sigmoid".
      renormalize: whether a token's weights are divided by their sum.
      groups: the experts form this many equal runs, each scored by the sum of its best two. With
        sigmoids that are not renormalised, it is by its best alone.
      top_groups: how many of them a token may pick from.
      scale: multiplies the weights last.
    """

    top_k: int
    _: dataclasses.KW_ONLY
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    renormalize: bool = True
    groups: int = 1
    top_groups: int = 1
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.scoring not in _NORM_TYPES:
            raise UserValueError(f"`scoring` is {self.scoring!r}, but must be softmax or sigmoid.")


class Routing(NamedTuple):
    """Each token's picks, best first.

    Attributes:
      weights: `[..., top_k]`, what each expert's output is multiplied by.
      experts: int32 `[..., top_k]`. In `moe`, a number that is no expert's adds nothing.
    """

    weights: jax.Array
    experts: jax.Array


def route(
    x: ArrayOrWrapper,
    gate: ArrayOrWrapper,
    router: Router,
    *,
    bias: ArrayOrWrapper | None = None,
    soc: str | None = None,
) -> Routing:
    """Picks experts with `moe_gating_top_k`, from the float32 logits `x @ gate`.

    Args:
      x: `[..., width]`. The weights that come back have its dtype.
      gate: `[width, experts]`.
      router: the rule.
      bias: `[experts]`, DeepSeek's correction. It steers the choice, and is no part of the weights.
      soc: the chip.

    >>> routing = route(jnp.array([1.0, 0.0, 1.0]), jnp.eye(3), Router(2))
    >>> routing.experts.tolist(), routing.weights.tolist()
    ([0, 2], [0.5, 0.5])
    """
    x, gate = float_array("route", "x", x), float_array("route", "gate", gate)
    if not isinstance(router, Router):
        raise UserTypeError(
            f"route: `router` is {router!r}, but must be a Router such as Router(8)."
        )
    if gate.ndim != 2 or x.shape[-1:] != gate.shape[:1]:
        raise UserValueError(
            f"route: `x` has shape {list(x.shape)} and `gate` has shape {list(gate.shape)}, but "
            "they must be [..., H] and [H, E]. Transpose a gate that is stored as [E, H]."
        )
    bias = None if bias is None else float_array("route", "bias", bias)
    return _route(router, choose_soc(soc), x, gate, bias)


@compiled_without_gradient("nn.route", static=2)
def _route(
    router: Router, soc: str, x: jax.Array, gate: jax.Array, bias: jax.Array | None
) -> Routing:
    logits = float_product(as_rows(x), gate.T)
    is_plain = router.scoring == "softmax" and router.groups == 1 and bias is None
    with ja.use_soc(soc):
        if is_plain and current_arch() in _HAVING_ONLY_THE_OLDER_GATE:
            weights, experts = _select_in_float16(router, logits)
        else:
            weights, experts = _select(router, logits, None if bias is None else exact.widen(bias))
    return Routing(with_leading_axes(rounded(weights, x.dtype), x), with_leading_axes(experts, x))


def _select(router: Router, logits: jax.Array, bias: jax.Array | None) -> Routing:
    if router.scoring == "sigmoid" and not router.renormalize:
        return _select_in_torch(router, logits, bias)
    weights, experts, _ = ja.moe_gating_top_k(
        logits,
        router.top_k,
        bias=bias,
        k_group=router.top_groups,
        group_count=router.groups,
        group_select_mode=1,
        renorm=int(router.renormalize and router.scoring == "softmax"),
        norm_type=_NORM_TYPES[router.scoring],
        routed_scaling_factor=router.scale,
    )
    return Routing(weights, experts)


def _select_in_torch(router: Router, logits: jax.Array, bias: jax.Array | None) -> Routing:
    """The operator renormalises all sigmoids, so for plain ones a server selects in torch.

    That code runs on any chip, and scores a group by its best expert. The operator can do the same.
    """
    _, experts, scores = ja.moe_gating_top_k(
        logits,
        router.top_k,
        bias=bias,
        k_group=router.top_groups,
        group_count=router.groups,
        group_select_mode=0,
        norm_type=_NORM_TYPES["sigmoid"],
        out_flag=True,
        soc=ANY_FORMAT_SOC,
    )
    return Routing(exact.multiply(jnp.take_along_axis(scores, experts, 1), router.scale), experts)


def _select_in_float16(router: Router, logits: jax.Array) -> Routing:
    """ascend310p has only the older operator, so the serving stack does the rest in torch."""
    picked, experts, _ = ja.moe_gating_top_k_softmax(rounded(logits, "float16"), k=router.top_k)
    weights = exact.widen(picked)
    if router.renormalize:
        total = exact.round_to(weights.sum(1, keepdims=True), jnp.float16)
        weights = exact.round_to(exact.divide(weights, total), jnp.float16)
    return Routing(exact.multiply(weights, router.scale), experts)

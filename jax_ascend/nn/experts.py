"""`moe`: send tokens to their experts, run each expert's MLP, and add up the results."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend.core.dtypes import count_dtype
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.nn.fitting import lacking, settled, trace_layer
from jax_ascend.nn.methods import Weights, method_of
from jax_ascend.nn.operands import (
    ArrayOrWrapper,
    as_rows,
    choose_soc,
    compiled_without_gradient,
    float_array,
    rounded,
    with_leading_axes,
)
from jax_ascend.nn.preparing import (
    AnyWeights,
    WeightsLike,
    as_weights,
    describe_weights,
    scheme_for,
)
from jax_ascend.nn.routing import Routing
from jax_ascend.nn.schemes import Scheme


def moe(
    x: ArrayOrWrapper,
    routing: Routing,
    gate_up: WeightsLike,
    down: WeightsLike,
    scheme: str | Scheme | None = None,
    *,
    soc: str | None = None,
) -> jax.Array:
    """The weighted sum of each token's experts, by the calls that a serving stack makes.

    Each expert computes `swiglu(x @ gate_up[expert]) @ down[expert]`. Types are as in `linear`. The
    routing is data, so a new one compiles nothing. There is no gradient.

    Args:
      x: `[..., width]`.
      routing: the result of `route`, or any weights and expert numbers `[..., top_k]`.
      gate_up: `[experts, width, 2 * inner]`, with the gate's columns first. Floats, or prepared.
      down: `[experts, inner, width]`, likewise.
      scheme: a name in `SCHEMES`, or a `Scheme`. Prepared weights know theirs.
      soc: the chip. One that lacks the scheme raises `AclnnError`.
    """
    x, soc = float_array("moe", "x", x), choose_soc(soc)
    gate_up = describe_weights("moe", "gate_up", gate_up)
    down = describe_weights("moe", "down", down)
    routing = _checked_routing(x, *routing)
    _check_shapes(x, gate_up, down)
    chosen = settled(scheme_for("moe", scheme, x.dtype, gate_up), soc)
    other = settled(scheme_for("moe", scheme, x.dtype, down), soc)
    if chosen != other:
        raise UserValueError(
            f"moe: `gate_up` is for {chosen.name} in {chosen.dtype}, but `down` is for "
            f"{other.name} in {other.dtype}. Prepare both alike."
        )
    return _moe(chosen, soc, x, routing, gate_up, down)


def run_experts(x: jax.Array, routing: Routing, gate_up: Weights, down: Weights) -> jax.Array:
    """The operator calls, for `x` of shape `[M, H]` and of the scheme's dtype."""
    gate_up, down, count = gate_up.for_experts(), down.for_experts(), gate_up.shape[0]
    rows, places, ends, scale = ja.moe_init_routing_v2(
        x,
        routing.experts,
        active_num=routing.experts.size,
        expert_num=count,
        expert_tokens_num_type=0,  # Running sums, which are all that ascend310p gives.
        expert_tokens_num_flag=True,
        quant_mode=gate_up.routing_mode,
        active_expert_range=[0, count],
    )
    ends = ends.astype(count_dtype())
    hidden = gate_up.grouped_swiglu(gate_up.routed(rows, scale), ends)
    outputs = rounded(down.grouped_product(hidden, ends), x.dtype)
    return ja.moe_token_unpermute(outputs, places, rounded(routing.weights, x.dtype))


@functools.cache
def fit_experts(scheme: Scheme, soc: str) -> Scheme:
    """The scheme as this chip runs it for experts. Refuses one that it lacks."""
    scheme = settled(scheme, soc)
    with lacking(scheme, soc, _trace, " for experts"):
        _trace(scheme, soc)
    return scheme


@compiled_without_gradient("nn.moe", static=2)
def _moe(
    scheme: Scheme, soc: str, x: jax.Array, routing: Routing, gate_up: AnyWeights, down: AnyWeights
) -> jax.Array:
    rows, routing = jax.tree.map(as_rows, (x, routing))
    gate_up, down = as_weights(scheme, gate_up), as_weights(scheme, down)
    if gate_up.padding or down.padding:
        raise UserValueError(
            f"moe: `down` has shape {list(down.shape)}, but {scheme.name} packs its weights, so "
            "8 must divide its last two axes. Pad them."
        )
    try:
        with ja.use_soc(soc):
            y = run_experts(rounded(rows, scheme.dtype), routing, gate_up, down)
    except ja.AclnnError:
        fit_experts(scheme, soc)  # It says so if the scheme is at fault, and not these sizes.
        raise
    return with_leading_axes(rounded(y, x.dtype), x)


def _trace(scheme: Scheme, soc: str) -> None:
    def layer(x: jax.Array) -> jax.Array:
        prepare = method_of(scheme).prepare
        gate_up, down = (prepare(scheme, w[None], None, x) for w in (jnp.vstack([x, x]), x))
        return run_experts(x, Routing(x[:, :1], jnp.zeros((len(x), 1), jnp.int32)), gate_up, down)

    trace_layer(layer, scheme, soc)


def _checked_routing(x: jax.Array, weights: ArrayOrWrapper, experts: object) -> Routing:
    weights = float_array("moe", "routing.weights", weights)
    if not isinstance(experts, jax.Array | np.ndarray) or experts.dtype != np.int32:
        given = getattr(experts, "dtype", type(experts).__name__)
        raise UserTypeError(f"moe: `routing.experts` must be an array of int32, but is {given}.")
    if weights.shape != experts.shape or (weights.ndim, weights.shape[:-1]) != (
        x.ndim,
        x.shape[:-1],
    ):
        raise UserValueError(
            f"moe: `routing` has shapes {list(weights.shape)} and {list(experts.shape)}, but both "
            f"must be [..., top_k], with the leading axes of `x`, which is {list(x.shape)}."
        )
    return Routing(weights, jnp.asarray(experts))


def _check_shapes(x: jax.Array, gate_up: AnyWeights, down: AnyWeights) -> None:
    count, inner, width = down.shape if len(down.shape) == 3 else (0, 0, -1)
    if x.shape[-1:] != (width,) or gate_up.shape != (count, width, 2 * inner):
        raise UserValueError(
            f"moe: `x`, `gate_up` and `down` have shapes {list(x.shape)}, {list(gate_up.shape)} "
            f"and {list(down.shape)}, but must be [..., width], [experts, width, 2 * inner] and "
            "[experts, inner, width]."
        )

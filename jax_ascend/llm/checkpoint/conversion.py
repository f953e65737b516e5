"""From a float `Model` to one that is stored by a plan, one layer or one expert at a time."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import not_implemented
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.model.stacked_weights import Apart, Stack, stacked
from jax_ascend.llm.progress import track
from jax_ascend.nn.methods import Weights, method_of
from jax_ascend.nn.methods.static import Static
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.schemes import Scheme
from jax_ascend.numerics import exact

# Gives a projection's weight `[N, K]` and bias, by its key, its layer and any expert.
Floats = Callable[..., tuple[np.ndarray, np.ndarray | None]]


class Adjustment(NamedTuple):
    """What calibration adds to a projection's weights. Leading axes are layers, then experts.

    Attributes:
      inputs: `[..., K]`, the factor on each column.
      outputs: `[..., N]`, the factor on each row and on its bias.
      bounds: `[..., 2]`, the least and the greatest input, for a static scheme.
    """

    inputs: Any
    outputs: Any
    bounds: Any

    def at(self, *index: Any) -> "Adjustment":
        return Adjustment(*(array[index] for array in self))

    @property
    def scales(self) -> bool:
        return bool((self.inputs != 1).any() or (self.outputs != 1).any())


@jax.jit(static_argnums=0)
def converted(scheme: Scheme, weight: Any, bias: Any, adjustment: Adjustment | None) -> Weights:
    """One float weight `[N, K]` under a fitted scheme, as it is once it is saved and loaded."""
    if adjustment:
        scaled = exact.widen(weight) * adjustment.inputs[None] * adjustment.outputs[:, None]
        weight = rounded(scaled, scheme.dtype)
        bias = None if bias is None else exact.widen(bias) * adjustment.outputs
    weights = method_of(scheme).prepare(scheme, weight, bias, adjustment and adjustment.bounds)
    if isinstance(weights, Static) and bias is not None:
        return weights.with_bias_in_sums()
    return weights


def convert_model(
    model: Model,
    plan: StoragePlan,
    floats: Floats,
    adjustments: Mapping[str, Adjustment],
    progress: bool,
) -> Model:
    """It shares the model's tables, and any of its projections that nothing changes."""

    def stack(key: str) -> Stack:
        experts, adjustment = plan.config.projections[key].experts, adjustments.get(key)
        inner, kinds = (experts,) if experts else (), plan.layers_by_scheme(key)
        is_changed = any(s.quantises for s in kinds) or (adjustment and adjustment.scales)
        if key in model.projections and not is_changed:
            return model.projections[key]

        def weights(scheme: Scheme, layers: list[int]) -> Iterator[Weights]:
            for layer in track(layers, f"{key} to {scheme.name}, layers", len(layers), progress):
                for expert in np.ndindex(inner):
                    own = adjustment and adjustment.at(layer, *expert)
                    yield converted(scheme, *floats(key, layer, *expert), own)

        arrays = (stacked(weights(*kind), (len(kind[1]), *inner)) for kind in kinds.items())
        kind_of = {layer: kind for kind, layers in enumerate(kinds.values()) for layer in layers}
        return Stack(tuple(arrays), tuple(map(kind_of.get, range(plan.config.layers))))

    stacks, scheme = {key: stack(key) for key in plan.config.projections}, plan.commonest_scheme
    return dataclasses.replace(
        model, projections=stacks, scheme=scheme if scheme.quantises else model.scheme
    )


def floats_of_model(model: Model) -> Floats:
    """On a CPU they are views of its own memory."""
    stacks = jax.device_get(model.projections)

    def floats(key: str, *index: int) -> tuple[np.ndarray, np.ndarray | None]:
        weights = stacks[key].of_layer(*index)
        return weights.weight, weights.bias

    return floats


def floats_of_checkpoint(checkpoint: Checkpoint, dtype: str) -> Floats:
    """Those of the model that it loads as, with no need to hold that."""

    def floats(key: str, *index: int) -> tuple[np.ndarray, np.ndarray | None]:
        projection = checkpoint.config.projections[key]

        def joined(suffix: str) -> np.ndarray:
            parts = [checkpoint.read(f"{name}.{suffix}") for name in projection.names(*index)]
            return np.concatenate([part.astype(jnp.dtype(dtype), copy=False) for part in parts])

        return joined("weight"), joined("bias") if projection.has_bias else None

    return floats


def require_floats(model: Model) -> None:
    if not isinstance(model, Model):
        raise UserTypeError(
            f"`model` is a {type(model).__name__}, but must be a Model. Use `llm.load_model`."
        )
    if model.is_quantised:
        raise UserValueError(
            f"{model} is already quantised. Start from the float checkpoint, loaded with no scheme."
        )
    for key, projection in model.config.projections.items():
        kinds = model.projections[key].kinds
        if any(isinstance(k, Apart) or (k.bias is None) == projection.has_bias for k in kinds):
            not_implemented(
                None,
                f"Quantising {projection.parts[0][0]} with biases that config.json does not state",
                "Set `attention_bias` or `mlp_bias` there, or delete those tensors",
            )

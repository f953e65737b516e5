"""`smooth`: factors that move the range of each input channel into the weights."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend.core.dtypes import count_dtype
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.checkpoint.conversion import (
    Adjustment,
    converted,
    floats_of_model,
    require_floats,
)
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER, Channels, Config
from jax_ascend.llm.model.decoder import Model, Origin
from jax_ascend.llm.model.scanned_layer import ScannedLayer
from jax_ascend.llm.progress import track
from jax_ascend.llm.quantising.calibration import Calibration, require_made_from
from jax_ascend.llm.quantising.mixing import FOUR_BITS, Mix, SchemeLike
from jax_ascend.llm.quantising.sites import Site, sites_of
from jax_ascend.nn.methods.float_inputs import float_product
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.quantized import STATIC
from jax_ascend.nn.schemes import Scheme
from jax_ascend.numerics import exact

# NaN stands for no smoothing. It comes first, so that it wins a tie.
_CANDIDATES = (np.nan, *(tenths / 10 for tenths in range(1, 10)))
# A search judges this many outputs of each linear layer, and this many of a layer's experts.
_JUDGED_OUTPUTS, _JUDGED_EXPERTS = 256, 8
# Within these, a factor takes no usual weight or activation out of float16's range.
_LEAST_FACTOR, _GREATEST_FACTOR = 2.0**-4, 2.0**8
# Every later token attends to the first, and four bits are coarse enough to undo what makes it so.
_VOTES_OF_FIRST_TOKEN = 33


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Smoothing:
    """What `smooth` chose, as a pytree for `apply_scheme`.

    Attributes:
      factors: by projection, `[layers, K]`: its inputs are divided by them, and its weights
        multiplied. The experts' last projection has `[layers, experts, K]`.
      strengths: by projection, `[layers]`, with NaN where there is no smoothing.
    """

    factors: dict[str, Any]
    strengths: dict[str, Any]
    config: Config = dataclasses.field(metadata=STATIC)
    origin: Origin | None = dataclasses.field(metadata=STATIC)

    def by_layer(self) -> dict[str, float]:
        """The strength at each smoothed input, by the first linear layer that reads it."""
        return {
            projection.names(layer)[0]: float(self.strengths[key][layer])
            for layer in range(self.config.layers)
            for key, projection in self.config.projections_of(layer).items()
            if key in self.strengths and not np.isnan(self.strengths[key][layer])
        }

    def __repr__(self) -> str:
        return f"Smoothing({len(self.by_layer())} inputs in {self.config.layers} layers)"


def smooth(
    model: Model,
    calibration: Calibration,
    scheme: SchemeLike,
    strength: str | float = "auto",
    *,
    layers: Mapping[str, SchemeLike] | None = None,
    skip: str | Sequence[str] = (),
    progress: bool = False,
) -> Smoothing:
    """Finds factors for the inputs of the layers that a scheme would quantise.

    At strength `a`, a channel's factor goes as `input_peak ** a / weight_peak ** (1 - a)`.

    Args:
      model: from `load_model`, with no scheme.
      calibration: that model's.
      scheme: as for `apply_scheme`, like `layers` and `skip`.
      strength: from 0 to 1, "none", or "auto". That tries none and 0.1 to 0.9 on each input, in the
        chip's arithmetic, and keeps the one that gives the layers' outputs the least error.
      layers: patterns, each with the scheme of the layers that it matches.
      skip: patterns of the layers to leave unquantised.
      progress: whether to show progress on stderr.
    """
    require_floats(model)
    require_made_from(model, "calibration", calibration, Calibration)
    strengths = read_strengths(strength)
    plan = Mix.of(scheme, layers, skip).plan(model.config, model.embedding.dtype.name, model.soc)
    return smooth_for(model, calibration, plan, strengths, progress)


def read_strengths(strength: str | float) -> tuple[float, ...]:
    """Those to choose among."""
    if isinstance(strength, str) and strength in ("auto", "none"):
        return _CANDIDATES if strength == "auto" else ()
    if isinstance(strength, bool) or not (
        isinstance(strength, numbers.Real) and 0 <= strength <= 1
    ):
        raise UserValueError(
            f"The strength of smoothing is {strength!r}, but must be auto, none, or from 0 to 1."
        )
    return (float(strength),)


def smooth_for(
    model: Model,
    calibration: Calibration,
    plan: StoragePlan,
    strengths: tuple[float, ...],
    progress: bool,
) -> Smoothing:
    config, sites = model.config, sites_of(model.config)
    search = _Search(model, jax.device_get(calibration), plan, np.array(strengths))
    factors = {key: np.ones_like(search.peaks[key]) for key in sites}
    chosen = {key: np.full(config.layers, np.nan) for key in sites}
    for layer in track(range(config.layers), "smoothing, layers", config.layers, progress):
        for key in sites.keys() & plan.parts[layer].keys() if strengths else ():
            if plan.scheme_of(layer, key).quantises:
                factors[key][layer], chosen[key][layer] = search.best(layer, sites[key])
    return Smoothing(factors, chosen, config, model.origin)


class _Search:
    def __init__(
        self, model: Model, calibration: Calibration, plan: StoragePlan, strengths: np.ndarray
    ) -> None:
        self._model, self._calibration, self._plan = model.anonymous, calibration, plan
        self._floats, self._strengths = floats_of_model(model), strengths
        sites = sites_of(model.config).items()
        self.peaks = {key: calibration.statistics[site.seen_by].peak for key, site in sites}

    def best(self, layer: int, site: Site) -> tuple[np.ndarray, float]:
        """The factors, and their strength."""
        inputs = self.peaks[site.readers[0]][layer]
        weights = [self._floats(key, layer)[0] for key in site.readers if key != ROUTER]
        columns = np.concatenate([_column_peaks(w.reshape(-1, *w.shape[-2:])) for w in weights])
        columns = columns if inputs.ndim > 1 else columns.max(0)
        inputs, columns = (_shared(peaks, site.producer) for peaks in (inputs, columns))
        candidates = _factors(inputs, columns, self._strengths)
        if len(candidates) == 1:
            return candidates[0], self._strengths[0]
        errors = np.sum(list(self._errors(layer, site, candidates)), axis=0)
        best = np.where(np.isfinite(errors), errors, np.inf).argmin()
        return candidates[best], self._strengths[best]

    def _errors(self, layer: int, site: Site, candidates: np.ndarray) -> Iterator[jax.Array]:
        """For each linear layer that is judged."""
        low, high, *_ = self._calibration.statistics[site.seen_by]
        for key in site.readers:
            projection, scheme = (
                self._plan.config.projections[key],
                self._plan.scheme_of(layer, key),
            )
            for expert, x, is_counted in self._samples(layer, key) if scheme.quantises else ():
                own = expert if candidates.ndim > 2 else ()
                extremes = np.stack([low[layer][own], high[layer][own]])
                factors = candidates[:, own[0]] if own else candidates
                for part in np.split(self._floats(key, layer, *expert)[0], projection.splits):
                    rows = part[np.arange(_JUDGED_OUTPUTS) * len(part) // _JUDGED_OUTPUTS]
                    how = scheme, self._model.soc, bool(expert)
                    yield _errors(*how, x, is_counted, extremes, rows, factors)

    def _samples(self, layer: int, key: str) -> Iterator[tuple[tuple[int, ...], Any, np.ndarray]]:
        """Any expert's index, inputs, and which of them it gets. The busiest stand for all."""
        x = self._calibration.samples[ROUTER if key in EXPERT_MLP else key][layer]
        if key not in EXPERT_MLP:
            yield (), x, np.ones(len(x), bool)
            return
        chosen = np.asarray(_routed(self._model, np.int32(layer), x))
        experts, counts = np.unique(chosen, return_counts=True)
        for expert in experts[np.argsort(-counts, kind="stable")[:_JUDGED_EXPERTS]].tolist():
            gate_up, _ = self._floats(EXPERT_MLP[0], layer, expert)
            inputs = x if key == EXPERT_MLP[0] else _activated(x, gate_up)
            yield (expert,), inputs, (chosen == expert).any(1)


def _shared(peaks: np.ndarray, producer: str | Channels) -> np.ndarray:
    """Channels that are made from one output, as grouped heads are, must share a factor."""
    if isinstance(producer, str):
        return peaks
    assert producer.outputs is not None
    by_output = np.zeros((producer.outputs.max() + 1, *peaks.shape[:-1]), peaks.dtype)
    np.maximum.at(by_output, producer.outputs, peaks.T)
    return by_output[producer.outputs].T


def _factors(inputs: np.ndarray, weights: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """`[strengths, ..., K]`, with a geometric mean of 1. A channel that is all zeros gets 1."""
    is_live = (inputs > 0) & (weights > 0)
    x, w = (np.log(np.where(is_live, own, 1)) for own in (inputs, weights))
    logs = np.multiply.outer(strengths, x) - np.multiply.outer(1 - strengths, w)
    logs -= logs.sum(-1, keepdims=True) / np.maximum(is_live.sum(-1, keepdims=True), 1)
    logs = np.where(is_live & ~np.isnan(logs), logs, 0)
    return np.exp(logs).clip(_LEAST_FACTOR, _GREATEST_FACTOR).astype(np.float32)


@jax.jit
def _column_peaks(weights: jax.Array) -> jax.Array:
    """Of `[matrices, N, K]`. Each row has scales of its own, so it counts as if its peak were 1."""

    def of_matrix(weight: jax.Array) -> jax.Array:
        sizes = jnp.abs(exact.widen(weight))
        return jnp.where(sizes > 0, sizes / sizes.max(1, keepdims=True), 0).max(0)

    return jax.lax.map(of_matrix, weights)


@jax.jit(static_argnums=(0, 1, 2))
def _errors(
    scheme: Scheme,
    soc: str,
    is_expert: bool,
    x: jax.Array,
    is_counted: jax.Array,
    extremes: jax.Array,
    weight: jax.Array,
    candidates: jax.Array,
) -> jax.Array:
    """For each candidate, the sum over tokens of the output's noise over its signal.

    As ratios, neither a token with huge activations nor a layer with large outputs drowns the rest.
    """
    wanted = float_product(x, weight)
    signal = (wanted * wanted).sum(1)
    votes = np.ones(len(x), np.float32)
    votes[0] = _VOTES_OF_FIRST_TOKEN if scheme.activations in FOUR_BITS else 1

    def error(factors: jax.Array) -> jax.Array:
        bounds = jnp.stack([(extremes[0] / factors).min(), (extremes[1] / factors).max()])
        adjustment = Adjustment(factors, jnp.ones(len(weight), jnp.float32), bounds)
        weights = converted(scheme, weight, None, adjustment)
        inputs = weights.quantize(rounded(exact.widen(x) / factors[None], x.dtype))
        if is_expert:
            alone = jax.tree.map(lambda leaf: leaf[None], weights).for_experts()
            y = alone.grouped_product(inputs, jnp.full(1, len(x), count_dtype()))
        else:
            y = weights.product(inputs)
        noise = ((exact.widen(y) - wanted) ** 2).sum(1)
        return jnp.where(is_counted & (signal > 0), votes * noise / signal, 0).sum()

    with ja.use_soc(soc):
        return jax.vmap(error)(candidates)


@jax.jit
def _routed(model: Model, layer: jax.Array, x: jax.Array) -> jax.Array:
    with ja.use_soc(model.soc):
        return ScannedLayer(model, layer).route(x).experts


@jax.jit
def _activated(x: jax.Array, gate_up: jax.Array) -> jax.Array:
    gate, up = jnp.split(float_product(x, gate_up), 2, axis=1)
    return rounded(jax.nn.silu(gate) * up, x.dtype)

"""`calibrate`: what each linear layer of a float model gets as input, over a text."""

import dataclasses
import functools
import hashlib
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.conversion import require_floats
from jax_ascend.llm.evaluation.tokens import Text, TokenFile
from jax_ascend.llm.model.config import HEAD, Config
from jax_ascend.llm.model.decoder import Model, Origin, Scanned, forward
from jax_ascend.llm.model.single_layers import place_of
from jax_ascend.llm.progress import track
from jax_ascend.llm.quantising.input_probe import InputProbe
from jax_ascend.nn.quantized import STATIC
from jax_ascend.numerics import exact

SAMPLED_TOKENS = 128


class Statistics(NamedTuple):
    """A linear layer's inputs over a text. All are zero for an expert that no token reached.

    Attributes:
      low: each channel's least value, or 0 if that is less.
      high: its greatest value, or 0 if that is more.
      squares: the sum of its squares.
      tokens: how many tokens the layer got.
    """

    low: Any
    high: Any
    squares: Any
    tokens: Any

    @property
    def peak(self) -> np.ndarray:
        """Each channel's largest magnitude."""
        return np.maximum(-np.asarray(self.low), self.high)

    @property
    def rms(self) -> np.ndarray:
        """Each channel's root mean square."""
        return np.sqrt(self.squares / np.maximum(self.tokens, 1)[..., None])


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """What `calibrate` saw, as a pytree. `calibration[name]` is a linear layer's `Statistics`.

    Attributes:
      statistics: by projection, stacked by layer and then by expert.
      samples: by dense projection, the inputs `[layers, 128, K]` of tokens from all over the text.
      tokens: how many tokens were read.
      digest: the SHA-256 of their ids.
    """

    statistics: dict[str, Statistics]
    samples: dict[str, Any]
    tokens: int = dataclasses.field(metadata=STATIC)
    window: int = dataclasses.field(metadata=STATIC)
    digest: str = dataclasses.field(metadata=STATIC)
    config: Config = dataclasses.field(metadata=STATIC)
    origin: Origin | None = dataclasses.field(metadata=STATIC)

    def __getitem__(self, name: str) -> Statistics:
        if name == HEAD:
            return self.statistics[HEAD]
        place = place_of(self.config, name)
        return Statistics(*(array[place.indices] for array in self.statistics[place.key]))

    def __repr__(self) -> str:
        return f"Calibration({self.config.layers} layers, {self.tokens} tokens)"


def calibrate(
    model: Model,
    *,
    text: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
    window: int = 512,
    progress: bool = False,
) -> Calibration:
    """Runs a float model over a text once, in memory that does not grow with the text.

    Args:
      model: from `load_model`, with no scheme.
      text: as for `evaluate`, like the next three.
      encoding: that of the text file.
      max_tokens: how many tokens to take from the start.
      window: the length of the windows, each of which has no earlier context.
      progress: whether to show progress on stderr.
    """
    require_floats(model)
    with Text(text, encoding, max_tokens, window).tokens(Checkpoint.behind(model)) as tokens:
        return calibrate_on(model, tokens, progress)


def calibrate_on(model: Model, tokens: TokenFile, progress: bool) -> Calibration:
    places, digest, start = _sampled_places(tokens.count), hashlib.sha256(), 0
    totals: dict[str, Statistics] = {}
    samples: dict[str, np.ndarray] = {}
    for ids, length in track(tokens, "calibrating, windows", len(tokens), progress):
        rows = np.clip(places - start, 0, length - 1)
        readings = jax.device_get(_read_window(model.anonymous, ids, length, rows))
        is_here = rows == places - start
        for key, (own, sample) in readings.items():
            totals[key] = _together(totals.get(key), own)
            if sample is not None:
                whole = samples.setdefault(key, np.empty_like(sample))
                np.copyto(whole, sample, where=is_here[:, None])
        digest.update(ids[:length].astype("<i4").tobytes())
        start += int(length)
        del readings, sample
    _require_finite(model.config, totals)
    return Calibration(
        totals, samples, tokens.count, tokens.window, digest.hexdigest(), model.config, model.origin
    )


def require_made_from(model: Model, argument: str, value: Any, kind: type) -> None:
    """The statistics of one model would give another wrong scales, and no error."""
    if not isinstance(value, kind):
        raise UserTypeError(
            f"`{argument}` is a {type(value).__name__}, but must be a {kind.__name__}."
        )
    if (value.config, value.origin) != (model.config, model.origin):  # type: ignore[attr-defined]
        raise UserValueError(
            f"`{argument}` was made from another model, or from this one before it was smoothed. "
            "Make it again from this one."
        )


def _sampled_places(count: int) -> np.ndarray:
    """The first token is among them, since models give it their largest activations."""
    drawn = np.random.default_rng(0).choice(count - 1, min(count, SAMPLED_TOKENS) - 1, False)
    return np.resize(np.append(0, 1 + drawn), SAMPLED_TOKENS)


@jax.jit
def _read_window(
    model: Model, ids: jax.Array, length: jax.Array, sampled: jax.Array
) -> dict[str, tuple[Statistics, jax.Array | None]]:
    config, positions = model.config, jnp.arange(len(ids), dtype=jnp.int32)

    def measure(key: str, rows: jax.Array, owners: jax.Array) -> tuple[Statistics, Any]:
        values = jnp.where(owners[:, None] >= 0, exact.widen(rows), 0)
        projection = config.projections.get(key)
        if projection and projection.experts:
            return _by_expert(values, owners, projection.experts), None
        extremes = values.min(0, initial=0), values.max(0, initial=0)
        statistics = Statistics(*extremes, (values * values).sum(0), length)
        return statistics, rows[sampled] if projection else None

    with_cache = config.with_int8_cache().has_int8_cache
    probe = InputProbe(model, positions < length, measure, with_cache)
    hidden, _, readings = forward(Scanned(model, probe), ids, positions)
    return functools.reduce(dict.__or__, readings.values(), {HEAD: probe.dense(HEAD, hidden)})


def _by_expert(values: jax.Array, owners: jax.Array, experts: int) -> Statistics:
    """A segment's reduction drops the rows whose owner is negative."""
    return Statistics(
        jnp.minimum(jax.ops.segment_min(values, owners, experts), 0),
        jnp.maximum(jax.ops.segment_max(values, owners, experts), 0),
        jax.ops.segment_sum(values * values, owners, experts),
        jax.ops.segment_sum(jnp.ones_like(owners), owners, experts),
    )


def _together(total: Statistics | None, new: Statistics) -> Statistics:
    total = total or Statistics(new.low, new.high, np.float64(0), np.int64(0))
    return Statistics(
        np.minimum(total.low, new.low),
        np.maximum(total.high, new.high),
        total.squares + new.squares.astype(np.float64),
        total.tokens + new.tokens.astype(np.int64),
    )


def _require_finite(config: Config, totals: dict[str, Statistics]) -> None:
    places = [
        (projection.names(layer)[0], totals[key].squares[layer])
        for layer in range(config.layers)
        for key, projection in config.projections_of(layer).items()
    ]
    for name, squares in [*places, (HEAD, totals[HEAD].squares)]:
        if not np.isfinite(squares).all():
            raise UserValueError(
                f"The float model gives {name} inputs that are not finite, so it cannot be "
                "calibrated. Check the weights before that layer, or use bfloat16 for float16."
            )

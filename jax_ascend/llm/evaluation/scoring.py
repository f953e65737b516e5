"""The sums behind the figures, for one window of tokens and for a window on each device."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_ascend.llm.evaluation.layer_snr import EnergyProbe
from jax_ascend.llm.model.decoder import Model, Scanned, forward
from jax_ascend.llm.model.indexing import take_rows
from jax_ascend.nn.methods.float_inputs import float_product
from jax_ascend.numerics import exact

# Logits exist for this many tokens of the vocabulary at a time.
_VOCABULARY_BLOCK = 4096
_WINDOWS = "windows"
# Neighbouring tokens err alike, so the uncertainty treats a run of this many as one sample.
_RUN = 32


class Sums(NamedTuple):
    """Sums over tokens.

    Attributes:
      runs: how many runs of predictions there are.
      moments: the sums over runs of d * d, d * n and n * n, for n predictions of divergence d.
      energy: signal and noise per projection, as `[layers, 2, parts]`.
    """

    predictions: Any
    reference_loss: Any
    loss: Any
    divergence: Any
    agreements: Any
    runs: Any
    moments: Any
    energy: dict[str, Any]

    def perplexity(self, loss: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(loss / self.predictions))

    def divergence_error(self) -> float:
        return standard_error(self.divergence, self.predictions, self.runs, self.moments)


def by_run(per_token: jax.Array, length: jax.Array) -> jax.Array:
    """The sums of a figure over each run of a window's predictions."""
    counted = jnp.where(jnp.arange(len(per_token)) < length - 1, per_token.astype(jnp.float32), 0)
    return jnp.pad(counted, (0, -len(counted) % _RUN)).reshape(-1, _RUN).sum(1)


def moments(sums: Any, counts: Any) -> list[Any]:
    return [(a * b).sum() for a, b in ((sums, sums), (sums, counts), (counts, counts))]


def standard_error(total: float, predictions: float, runs: int, moments: np.ndarray) -> float:
    """That of a figure's mean over the predictions. A single run gives NaN."""
    if runs < 2:
        return math.nan
    mean = total / predictions
    squares = np.maximum(moments @ [1, -2 * mean, mean**2], 0)
    return float(np.sqrt(squares * runs / (runs - 1)) / predictions)


class Windows(NamedTuple):
    """Token ids `[windows, T]`, of which the first `lengths` are text and the rest padding."""

    tokens: Any
    lengths: Any


def score(
    reference: Model,
    model: Model | None,
    batches: Iterable[Windows],
    devices: Sequence[jax.Device],
    probes: bool,
) -> Iterator[Sums]:
    """The sums of each window, in float64. A batch has one window for each device."""
    mesh = Mesh(np.array(devices), (_WINDOWS,))
    pair = reference.anonymous, model and model.anonymous
    models = jax.device_put(pair, NamedSharding(mesh, PartitionSpec()))
    for batch in batches:
        sharded = jax.device_put(batch, NamedSharding(mesh, PartitionSpec(_WINDOWS)))
        sums = jax.device_get(_score_batch(mesh, probes, models, sharded))
        sums = jax.tree.map(lambda total: total.astype(np.float64), sums)
        for window in np.flatnonzero(batch.lengths):
            yield jax.tree.map(operator.itemgetter(window), sums)


@jax.jit(static_argnums=(0, 1))
def _score_batch(
    mesh: Mesh, probes: bool, models: tuple[Model, Model | None], batch: Windows
) -> Sums:
    def on_device(models: tuple[Model, Model | None], own: Windows) -> Sums:
        sums = _score_window(*models, own.tokens[0], own.lengths[0], probes)
        return jax.tree.map(lambda total: total[None], sums)

    split = PartitionSpec(_WINDOWS)
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )(models, batch)


def _score_window(
    reference: Model, model: Model | None, tokens: jax.Array, length: jax.Array, probes: bool
) -> Sums:
    """Padding comes last and attention is causal, so it changes no token that counts."""
    positions = jnp.arange(len(tokens), dtype=jnp.int32)
    probe = EnergyProbe(reference, model, positions < length) if model and probes else None
    hidden, _, energy = forward(Scanned(reference, probe), tokens, positions)
    readouts = [(hidden, reference.head)]
    if model is not None:
        readouts.append((forward(model, tokens, positions).hidden, model.head))
    losses, best, divergence = read_out(readouts, jnp.roll(tokens, -1))
    agrees = (best[0] == best[-1]) & ~jnp.isnan(losses[-1])
    reference_loss, loss, kl, agreements = (
        by_run(values, length).sum() for values in (losses[0], losses[-1], divergence, agrees)
    )
    sums, counts = by_run(divergence, length), by_run(jnp.ones_like(divergence), length)
    runs, products = (counts > 0).sum(), jnp.stack(moments(sums, counts))
    return Sums(length - 1, reference_loss, loss, kl, agreements, runs, products, energy)


class _Softmax(NamedTuple):
    """A softmax over the blocks of the vocabulary seen so far, for each token."""

    peak: jax.Array
    mass: jax.Array  # The sum of exp(logit - peak).
    best: jax.Array

    def including(self, logits: jax.Array, start: jax.Array) -> "_Softmax":
        top = logits.max(1)
        peak = jnp.maximum(self.peak, top)
        mass = self.mass * jnp.exp(self.peak - peak) + jnp.exp(logits - peak[:, None]).sum(1)
        best = jnp.where(top > self.peak, start + lax.argmax(logits, 1, jnp.int32), self.best)
        return _Softmax(peak, mass, best)


def read_out(
    readouts: Sequence[tuple[jax.Array, jax.Array]], targets: jax.Array
) -> tuple[list[jax.Array], list[jax.Array], jax.Array]:
    """Each (hidden, head) pair's loss and best token, and the KL divergence of first from last."""
    vocabulary = len(readouts[0][1])
    size = min(_VOCABULARY_BLOCK, vocabulary)

    def add_block(carry: tuple[list[_Softmax], jax.Array], first: jax.Array) -> tuple[Any, None]:
        before, gap = carry
        # The last block moves back to fit, and masks what the one before it covered.
        start = jnp.minimum(first, vocabulary - size)
        is_new = (start + jnp.arange(size, dtype=jnp.int32) >= first)[None]
        logits = [float_product(hidden, take_rows(head, start, size)) for hidden, head in readouts]
        masked = [jnp.where(is_new, block, -jnp.inf) for block in logits]
        after = [seen.including(block, start) for seen, block in zip(before, masked, strict=True)]
        weights = jnp.exp(masked[0] - after[0].peak[:, None])
        gap *= jnp.exp(before[0].peak - after[0].peak)
        return (after, gap + (weights * (logits[0] - logits[-1])).sum(1)), None

    zeros = jnp.zeros(len(targets), jnp.float32)
    empty = _Softmax(zeros - jnp.inf, zeros, jnp.zeros(len(targets), jnp.int32))
    firsts = jnp.arange(0, vocabulary, size, dtype=jnp.int32)
    (softmaxes, gap), _ = lax.scan(add_block, ([empty] * len(readouts), zeros), firsts)
    log_sums = [softmax.peak + jnp.log(softmax.mass) for softmax in softmaxes]
    losses = [
        log_sum - (exact.widen(hidden) * exact.widen(head[targets])).sum(1)
        for log_sum, (hidden, head) in zip(log_sums, readouts, strict=True)
    ]
    divergence = gap / softmaxes[0].mass - (log_sums[0] - log_sums[-1])
    return losses, [softmax.best for softmax in softmaxes], jnp.maximum(divergence, 0)

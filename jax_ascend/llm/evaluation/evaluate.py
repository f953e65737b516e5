"""`evaluate`: a float model under each scheme, or a quantised checkpoint, on one text."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.checkpoint import chip_fitting
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.loading import checkpoint_of, refuse_requantising, soc_of
from jax_ascend.llm.checkpoint.skip_patterns import select, skipped_names
from jax_ascend.llm.evaluation import layer_snr, scheme_comparison, scoring, smoothing_detection
from jax_ascend.llm.evaluation.report import Report, SchemeResult
from jax_ascend.llm.evaluation.scoring import Sums
from jax_ascend.llm.evaluation.tokens import Text, TokenFile
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.progress import track
from jax_ascend.nn.schemes import SCHEMES, Scheme


def evaluate(
    model: str | os.PathLike[str] | Model,
    *,
    text: str | os.PathLike[str] | None = None,
    schemes: str | Scheme | Sequence[str | Scheme] | None = None,
    soc: str | None = None,
    max_tokens: int | None = None,
    window: int = 512,
    skip: str | Sequence[str] = (),
    devices: Sequence[jax.Device] | None = None,
    progress: bool = True,
    encoding: str | None = None,
    reference: str | os.PathLike[str] | Model | None = None,
    revision: str | None = None,
) -> Report:
    """Measures what quantising costs a model. docs/models.md defines the figures.

    A float model is scored under each scheme, against bf16. A quantised one is scored as it
    is stored, against `reference`. A named scheme that the chip lacks raises `AclnnError` before
    any file is read or downloaded.

    Args:
      model: a Hub name or a folder, as for `load_model`, or a `Model`.
      text: a string, or the `pathlib.Path` of a file. The default is a short built-in text.
      schemes: names in `SCHEMES`, or `Scheme`s. The default is all that the chip and model allow.
      soc: the chip; by default that of the `Model` or of `use_soc`, or ascend950.
      max_tokens: how many tokens to take from the start. The default is all.
      window: the tokens are cut into windows of this length, each scored with no earlier context.
      skip: patterns of the linear layers to leave unquantised, such as "down_proj" or "layers.0.*".
      devices: the JAX devices that share the windows. The default is all local ones.
      progress: whether to show progress on stderr.
      encoding: that of the text file, such as "gbk". UTF-8, UTF-16 and UTF-32 need none.
      reference: the float checkpoint or `Model` that a quantised `model` was made from. Without
        it only the perplexity is measured, unless `model` is a `Model` that knows its source.
      revision: a branch, tag or commit of `model` on the Hub.
    """
    source, chip = Text(text, encoding, max_tokens, window), soc_of(model, soc)
    named = None if schemes is None else scheme_comparison.named_schemes(schemes, chip)
    if named is None:  # Every chip that runs a model at all has this one.
        chip_fitting.fit_scheme(SCHEMES["w8a8"], chip)
    checkpoint, held = checkpoint_of(model, revision), model if isinstance(model, Model) else None
    config = checkpoint.config
    if (held or checkpoint).is_quantised or (held and reference is not None):
        refuse_requantising(str(held or checkpoint.name), named is not None or bool(skip))
        comparison = scheme_comparison.against_source(checkpoint, reference, chip, held)
    elif reference is None:
        skipped = select(config, skip)
        comparison = scheme_comparison.among_schemes(checkpoint, named, chip, skipped, held)
    else:
        raise UserValueError(
            f"{checkpoint.name} is not quantised, so it is its own reference. Leave `reference` "
            "out, or name the quantised checkpoint first."
        )

    with source.tokens(checkpoint, progress) as tokens:
        results = _Scorer(tokens, devices or jax.local_devices(), progress).results(comparison)

    comparison.notes.extend(scheme_comparison.unserved_notes(comparison, chip))
    comparison.notes.extend(
        f"{name} gives infinities or NaN: a weight or an activation is not finite in its type. "
        "Leave the layers with the worst SNR unquantised."
        for name, result in results.items()
        if not math.isfinite(result.perplexity)
    )
    return Report(
        checkpoint.name,
        chip,
        tokens.count,
        tokens.count - len(tokens),
        int(window),
        results,
        skipped_names(config, select(config, skip)),
        tuple(comparison.notes),
    )


def _head_notes(checkpoint: Checkpoint, model: Model) -> Iterator[str]:
    if model.config.tied_head and model.untied_head is not None:
        yield (
            f"{checkpoint.name} is tied, yet stores another head, which is scored. A server would "
            "use the embedding, unless `tie_word_embeddings` is set to false."
        )


@dataclasses.dataclass(frozen=True)
class _Scorer:
    tokens: TokenFile
    devices: Sequence[jax.Device]
    progress: bool

    def results(self, comparison: scheme_comparison.Comparison) -> dict[str, SchemeResult]:
        """The first is the baseline's."""
        name, loader = comparison.baseline
        baseline = loader.load(self.progress)
        results, sums = {}, None
        comparison.notes.extend(_head_notes(loader.checkpoint, baseline))
        for rival_name, rival in comparison.rivals.items():
            sibling = baseline if rival.checkpoint is loader.checkpoint else None
            model = rival.load(self.progress, sibling)
            comparison.notes.extend([] if sibling else _head_notes(rival.checkpoint, model))
            obstacle = None if sibling else smoothing_detection.why_incomparable(baseline, model)
            if obstacle:
                comparison.notes.append(
                    f"This checkpoint's layers cannot be compared one by one: {obstacle}. If "
                    f"{loader.checkpoint.name} is its source, the logits' figures still hold."
                )
            sums = self._sums(rival_name, baseline, model, probes=not obstacle)
            results[rival_name] = SchemeResult(
                sums.perplexity(sums.loss),
                float(sums.divergence / sums.predictions),
                float(sums.agreements / sums.predictions),
                model.weight_bytes,
                layer_snr.layer_snr(model, sums.energy),
                sums.divergence_error(),
            )
            del model  # So that no more than two models are in memory.
        sums = sums or self._sums(name, baseline, None, probes=False)
        # With no float model to compare it with, a quantised one has only a perplexity.
        kl, top1 = (math.nan, math.nan) if loader.checkpoint.is_quantised else (0.0, 1.0)
        perplexity = sums.perplexity(sums.reference_loss)
        return {name: SchemeResult(perplexity, kl, top1, baseline.weight_bytes, {}, kl)} | results

    def _sums(self, name: str, baseline: Model, model: Model | None, probes: bool) -> Sums:
        devices = self.devices[: len(self.tokens)]
        batches = self.tokens.batches(len(devices))
        scored = scoring.score(baseline, model, batches, devices, probes)
        # Adding on the host, in the text's order, makes the figures independent of the devices.
        return functools.reduce(
            functools.partial(jax.tree.map, np.add),
            track(scored, f"{name}, windows", len(self.tokens), self.progress),
        )

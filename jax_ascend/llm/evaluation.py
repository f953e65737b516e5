"""`evaluate`: each scheme against bf16, on one text."""

import functools
import math
import numbers
import os
import tempfile
from collections.abc import Sequence

import jax
import numpy as np

from jax_ascend.core.errors import AclnnError
from jax_ascend.core.soc import DEFAULT_SOC, resolve_soc
from jax_ascend.llm import scoring, support
from jax_ascend.llm.checkpoint import Checkpoint
from jax_ascend.llm.config import Config
from jax_ascend.llm.decoder import Model
from jax_ascend.llm.loading import build_model
from jax_ascend.llm.progress import track
from jax_ascend.llm.report import Report, SchemeResult
from jax_ascend.llm.schemes import REFERENCE, SCHEMES, Scheme, find_scheme
from jax_ascend.llm.scoring import Sums
from jax_ascend.llm.selection import Selection, select, skipped_names
from jax_ascend.llm.text import read_text
from jax_ascend.llm.tokens import TokenFile, tokenise


def evaluate(
    model: str | os.PathLike[str],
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
) -> Report:
    """Measures what each scheme costs a model, against bf16. docs/models.md defines the figures.

    A scheme that the chip lacks raises `AclnnError` before any file is read or downloaded.

    Args:
      model: a Hub name or a folder, as for `load_model`.
      text: a string, or the `pathlib.Path` of a file. The default is a short built-in text.
      schemes: names in `SCHEMES`, or `Scheme`s. The default is all that the chip and model allow.
      soc: the chip; by default that of `use_soc`, or ascend950.
      max_tokens: how many tokens to take from the start. The default is all.
      window: the tokens are cut into windows of this length, each scored with no earlier context.
      skip: patterns of the linear layers to leave unquantised, such as "down_proj" or "layers.0.*".
      devices: the JAX devices that share the windows. The default is all local ones.
      progress: whether to show progress on stderr.
      encoding: that of the text file, such as "gbk". UTF-8, UTF-16 and UTF-32 need none.
    """
    _check_count("window", window)
    if max_tokens is not None:
        _check_count("max_tokens", max_tokens)
    chip, notes = support.choose_soc(soc), list[str]()
    chosen = _choose_schemes(schemes, chip)
    pieces = read_text(text, encoding)
    checkpoint = Checkpoint(model)
    config = checkpoint.config
    selection = select(config, skip)
    reference_chip = chip if resolve_soc(chip).has_bfloat16 else DEFAULT_SOC.name
    support.check_widths(REFERENCE, reference_chip, config, selection)
    chosen = _fitting_widths(chosen, chip, config, selection, notes if schemes is None else None)
    if reference_chip != chip:
        notes.append(
            f"{chip} has no bfloat16, so its schemes run in float16, and the bf16 reference is "
            f"that of {reference_chip}."
        )

    with tempfile.TemporaryFile() as file:
        runs = tokenise(checkpoint.tokenizer(), track(pieces, "text, pieces", None, progress))
        tokens = TokenFile.write(file, runs, max_tokens, config.vocabulary)
        runs.close()
        reference = build_model(checkpoint, REFERENCE, reference_chip, selection, progress)
        measure = functools.partial(
            _measure, reference, tokens, window, devices or jax.local_devices(), progress
        )
        # One scheme at a time, so that no more than two models are in memory.
        measured = {
            scheme.name: measure(
                build_model(checkpoint, scheme, chip, selection, progress, sibling=reference)
            )
            for scheme in chosen
        }
        sums, _ = next(iter(measured.values())) if measured else measure(reference)

    baseline = SchemeResult(
        _perplexity(sums.reference_loss, sums), 0.0, 1.0, reference.weight_bytes, {}
    )
    results = {REFERENCE.name: baseline} | {name: result for name, (_, result) in measured.items()}
    notes += [
        f"{name} gives infinities or NaN: a weight or an activation is not finite in its type. "
        "Skip the layers with the worst SNR."
        for name, result in results.items()
        if not math.isfinite(result.perplexity)
    ]
    return Report(
        checkpoint.name,
        chip,
        tokens.count,
        int(sums.predictions),
        int(window),
        results,
        skipped_names(config, selection),
        tuple(notes),
    )


def _check_count(argument: str, value: int) -> None:
    if not isinstance(value, numbers.Integral) or value < 2:
        raise ValueError(
            f"`{argument}` is {value!r}, but must be an integer of 2 or more: the first token "
            "is not predicted."
        )


def _choose_schemes(
    schemes: str | Scheme | Sequence[str | Scheme] | None, soc: str
) -> list[Scheme]:
    """The schemes to compare with the reference, fitted to the chip."""
    if schemes is None:
        # A chip that has none is refused with the reason for the commonest.
        schemes = support.schemes_of(soc) or [SCHEMES["w8a8"]]
    elif isinstance(schemes, str | Scheme):
        schemes = schemes.split(",") if isinstance(schemes, str) else [schemes]
    if not schemes:
        raise ValueError(f"No scheme is named. Choose from {', '.join(SCHEMES)}.")
    found = dict.fromkeys(map(find_scheme, schemes))
    names = [scheme.name for scheme in {REFERENCE, *found}]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two different schemes are named {repeated[0]}. Rename one.")
    fitted = [support.fit(scheme, soc) for scheme in found]
    return [scheme for scheme in fitted if scheme.name != REFERENCE.name]


def _fitting_widths(
    schemes: list[Scheme], soc: str, config: Config, selection: Selection, notes: list[str] | None
) -> list[Scheme]:
    """Refuses a scheme that does not fit the model or, given `notes`, leaves it out with a note."""
    fitting = []
    for scheme in schemes:
        try:
            support.check_widths(scheme, soc, config, selection)
        except AclnnError as error:
            if notes is None:
                raise
            notes.append(str(error).splitlines()[0])
        else:
            fitting.append(scheme)
    return fitting


def _measure(
    reference: Model,
    tokens: TokenFile,
    window: int,
    devices: Sequence[jax.Device],
    progress: bool,
    model: Model,
) -> tuple[Sums, SchemeResult]:
    windows = math.ceil(tokens.count / window)
    devices = devices[:windows]
    batches = tokens.batches(min(window, tokens.count), len(devices))
    scored = scoring.score(reference, model, batches, devices)
    # Adding on the host, in the text's order, makes the figures independent of the devices.
    sums = functools.reduce(
        functools.partial(jax.tree.map, np.add),
        track(scored, f"{model.scheme.name}, windows", windows, progress),
    )
    return sums, SchemeResult(
        _perplexity(sums.loss, sums),
        float(sums.divergence / sums.predictions),
        float(sums.agreements / sums.predictions),
        model.weight_bytes,
        _layer_snr(model, sums),
    )


def _perplexity(loss: float, sums: Sums) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(loss / sums.predictions))


def _layer_snr(model: Model, sums: Sums) -> dict[str, float]:
    ratios: dict[str, float] = {}
    for key, projection in model.config.projections.items():
        for layer in np.flatnonzero(model.projections[key].is_quantised):
            signal, noise = sums.energy[key][layer]
            with np.errstate(divide="ignore", invalid="ignore"):
                decibels = np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))
            ratios.update(zip(projection.names(int(layer)), decibels.tolist(), strict=True))
    # NaN is the worst of all.
    return dict(sorted(ratios.items(), key=lambda item: (not math.isnan(item[1]), item[1])))

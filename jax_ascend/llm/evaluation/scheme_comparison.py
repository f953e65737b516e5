"""Which models an evaluation compares, settled before any weight is read."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jax_ascend.core.errors import AclnnError, UnfitSchemeError, UserValueError
from jax_ascend.core.soc import DEFAULT_SOC, resolve_soc
from jax_ascend.llm.checkpoint import chip_fitting
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.loading import Loader, checkpoint_of
from jax_ascend.llm.checkpoint.served_labels import why_unserved
from jax_ascend.llm.checkpoint.skip_patterns import Skipped
from jax_ascend.llm.checkpoint.storage_plan import is_for_experts
from jax_ascend.llm.evaluation.held_models import AsItIs, converting
from jax_ascend.llm.model.decoder import Model
from jax_ascend.nn.operands import accepts
from jax_ascend.nn.schemes import REFERENCE, SCHEMES, Scheme, find_scheme

STORED = "stored"


class Comparison(NamedTuple):
    """A baseline and the models to compare with it, each by its name in the report."""

    baseline: tuple[str, Loader]
    rivals: dict[str, Loader]
    notes: list[str]


def named_schemes(schemes: str | Scheme | Sequence[str | Scheme], soc: str) -> list[Scheme]:
    """The schemes to compare with bf16, fitted to the chip."""
    if isinstance(schemes, str | Scheme):
        schemes = schemes.split(",") if isinstance(schemes, str) else [schemes]
    if not schemes:
        raise UserValueError(f"No scheme is named. Choose from {', '.join(SCHEMES)}.")
    found = dict.fromkeys(map(find_scheme, schemes))
    names = [scheme.name for scheme in {REFERENCE, *found}]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserValueError(f"Two different schemes are named {repeated[0]}. Rename one.")
    fitted = [chip_fitting.fit_scheme(scheme, soc) for scheme in found]
    return [scheme for scheme in fitted if scheme.name != REFERENCE.name]


def among_schemes(
    checkpoint: Checkpoint,
    named: list[Scheme] | None,
    soc: str,
    skipped: Skipped,
    held: Model | None = None,
) -> Comparison:
    """A scheme that does not fit the model is refused if named, and otherwise left with a note."""
    reference_chip = soc if resolve_soc(soc).has_bfloat16 else DEFAULT_SOC.name
    baseline = converting(held, Loader.by_scheme(checkpoint, REFERENCE, reference_chip, skipped))
    comparison = Comparison((REFERENCE.name, baseline), {}, [])
    for scheme in _usual_schemes(checkpoint, soc) if named is None else named:
        try:
            loader = Loader.by_scheme(checkpoint, scheme, soc, skipped)
            comparison.rivals[scheme.name] = converting(held, loader)
        except (AclnnError, UnfitSchemeError) as error:
            if named is not None:
                raise
            comparison.notes.append(f"{error.rule}. {error.remedy}.")
    if reference_chip != soc:
        comparison.notes.append(
            f"{soc} has no bfloat16, so its schemes run in float16, and the bf16 reference is "
            f"that of {reference_chip}."
        )
    return comparison


def against_source(
    checkpoint: Checkpoint,
    source: str | os.PathLike[str] | Model | None,
    soc: str,
    held: Model | None,
) -> Comparison:
    """A quantised checkpoint, or the model `held`, and its float source in the same 16-bit type."""

    def as_stored() -> Loader:
        return AsItIs.of(held, checkpoint) if held else Loader.as_stored(checkpoint, soc)

    if source is None and checkpoint.is_quantised:
        note = "Name the float checkpoint as the reference to see what quantising cost."
        return Comparison((STORED, as_stored()), {}, [note])
    original = Checkpoint(*checkpoint.origin[:2]) if source is None else checkpoint_of(source, None)
    floats = source if isinstance(source, Model) else None
    if (floats or original).is_quantised:
        raise UserValueError(
            f"The reference {original.name} is quantised. Name the float checkpoint that "
            f"{checkpoint.name} was made from."
        )
    mine, theirs = vars(checkpoint.config), vars(original.config)
    fields = (field.name for field in dataclasses.fields(checkpoint.config))
    # A tool that smooths or rotates may untie the head, and declare the biases that it adds.
    compared = (name for name in fields if name != "tied_head" and not name.endswith("_bias"))
    if name := next((name for name in compared if mine[name] != theirs.get(name)), None):
        raise UserValueError(
            f"{checkpoint.name} and {original.name} are different models: `{name}` is "
            f"{mine[name]!s:.80} in one and {theirs.get(name)!s:.80} in the other. Name the "
            "checkpoint that it was made from as the reference."
        )
    stored = as_stored()
    is_bfloat16 = stored.plan.dtype == REFERENCE.dtype
    scheme = REFERENCE if is_bfloat16 else Scheme("f16", dtype="float16")
    baseline = converting(floats, Loader.by_scheme(original, scheme, soc, frozenset()))
    return Comparison((scheme.name, baseline), {STORED: stored}, [])


def unserved_notes(comparison: Comparison, soc: str) -> Iterator[str]:
    """The operators can run more than vllm-ascend has methods for."""
    chip = resolve_soc(soc)
    for name, loader in (comparison.baseline, *comparison.rivals.items()):
        projections = loader.plan.config.projections
        faults = (
            why_unserved(part.layout, projections[key], chip)
            for _, key, parts in loader.plan
            for part in parts
        )
        if fault := next(filter(None, faults), None):
            what = "this checkpoint" if name == STORED else name
            yield f"vllm-ascend cannot serve {what} on {soc}, although it runs here. {fault[0]}"


def _usual_schemes(checkpoint: Checkpoint, soc: str) -> list[Scheme]:
    return [
        chip_fitting.fit_scheme(scheme, soc)
        for scheme in SCHEMES.values()
        if scheme.quantises
        and (checkpoint.config.mixture or not is_for_experts(scheme))
        and accepts(chip_fitting.fit_scheme, scheme, soc)
    ]

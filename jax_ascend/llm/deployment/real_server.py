"""The real server as a judge: what it gets of a checkpoint, and the verdict on what it did."""

import dataclasses
import fnmatch
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jax_ascend.core.errors import UnimplementedError, UserValueError
from jax_ascend.core.soc import Soc
from jax_ascend.files import safetensors_file
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.contents import (
    DESCRIPTION,
    INDEX,
    USUAL_WEIGHTS,
    Checkpoint,
    WeightFiles,
)
from jax_ascend.llm.checkpoint.repository import CONFIG
from jax_ascend.llm.checkpoint.skip_patterns import patterns_in
from jax_ascend.llm.checkpoint.storage_plan import is_for_experts
from jax_ascend.llm.deployment import servers, trials
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.report import Verdict, size_text
from jax_ascend.llm.deployment.trials import Labelling, Outcome, Stage, Trial
from jax_ascend.llm.model import limits
from jax_ascend.llm.model.settings import Settings
from jax_ascend.llm.problems import Problem
from jax_ascend.nn.quantized import MX_BLOCK
from jax_ascend.nn.schemes import SCHEMES, Scheme

_INDEX = USUAL_WEIGHTS + INDEX
_NEVER_CHECKED = (
    "the products of unquantised layers, and batches other than the largest and one short request",
    "memory for the operators' workspaces and for communication",
    "any rank but the first, communication between cards, and graph compilation",
    "the tensors' values, and the tokenizer",
)
_LEFT_AFTER = {
    Stage.NOTHING: "anything after the configuration",
    Stage.CONFIGURATION: "the rest of the loading, and all that follows",
    Stage.LOADING: "the rest of the largest batch, and a prefill and a decode step",
    Stage.CACHE_SIZING: "a prefill and a decode step, and perhaps some of the activations' memory",
    Stage.PREFILL: "the rest of the decode step",
}
_MORE_MEMORY = (
    "Use more cards, or fewer bits. If your cards have more memory, say so with --memory."
)


def judge(
    checkpoint: Checkpoint,
    budgets: Mapping[Soc, int],
    split: Split,
    dtype: str | None,
    scheme: Scheme | None,
    skip: str | Sequence[str],
) -> tuple[dict[str, Verdict], list[str]]:
    """The verdicts by chip, and what was not checked."""
    served = [chip for chip in budgets if chip.arch in servers.SERVERS]
    labelling = labelling_of(scheme, skip)
    with tempfile.TemporaryDirectory(prefix="jax_ascend_") as scratch:
        folder = Path(scratch)
        has_headers = write_outline(checkpoint, folder, scheme)
        dtype = dtype or (scheme.dtype if scheme else None)
        wanted = [Trial(folder, c.name, split, dtype, budgets[c], labelling) for c in served]
        outcomes = dict(zip(served, trials.run(wanted) if wanted else [], strict=True))
    for outcome in outcomes.values():
        _refuse_unusable(checkpoint, outcome)
    verdicts = {
        chip.name: verdict(outcomes[chip], memory)
        if chip in outcomes
        else Verdict((servers.why_no_server(chip),), (), None, memory)
        for chip, memory in budgets.items()
    }
    by_name = {chip.name: outcome for chip, outcome in outcomes.items()}
    return verdicts, [*_unchecked(by_name, has_headers), *_NEVER_CHECKED]


def labelling_of(scheme: Scheme | None, skip: str | Sequence[str] = ()) -> Labelling | None:
    if scheme is None or not scheme.quantises:
        return None
    if scheme.block_size:
        raise UserValueError(
            f"No description has a label for the scheme {scheme.name}, whose scales are in blocks. "
            "Check a checkpoint that is stored so, with no scheme."
        )
    dense = SCHEMES["w8a8"] if is_for_experts(scheme) else scheme
    own, beside_experts = (layouts.quantised_on_loading(each).label for each in (scheme, dense))
    return Labelling(own, beside_experts, tuple(patterns_in(skip)))


def write_outline(checkpoint: Checkpoint, folder: Path, scheme: Scheme | None) -> bool:
    """Writes all that the server gets, which is data only. Returns whether that has headers."""
    settings, files = checkpoint.settings, checkpoint.files
    _check_limits(settings)
    config, contents = dict(settings.values), {}
    if scheme:
        config.pop("quantization_config", None)
        if scheme.quantises:
            contents[DESCRIPTION] = {"version": "1.0.0", "group_size": MX_BLOCK * scheme.mx}
    elif checkpoint.description_name == DESCRIPTION:
        contents[DESCRIPTION] = dict(files.settings(DESCRIPTION).values)
    weight_files = [] if scheme else _weight_files(checkpoint)
    if weight_files and files.has(_INDEX):
        contents[_INDEX] = dict(files.settings(_INDEX).values)
    for name, values in (contents | {CONFIG: config}).items():
        (folder / name).write_text(json.dumps(values))
    for name in weight_files:
        tensors = checkpoint.tensors_in(WeightFiles([name], {}))
        (folder / name).write_bytes(safetensors_file.header_alone(tensors))
    return bool(weight_files)


def _weight_files(checkpoint: Checkpoint) -> list[str]:
    """Those that the server may read. None, if one that it needs cannot be shown to it."""
    files = checkpoint.files
    names = set(fnmatch.filter(files.filenames, "*.safetensors"))
    # Mistral's repositories hold each model twice, and vLLM reads only one copy.
    names -= set(fnmatch.filter(names, "consolidated*"))
    if not files.is_listed:
        try:
            names |= set(checkpoint.weight_files.names)
        except OSError:
            return []
        if not all(map(files.has, names)):  # A mirror or a cache may have only the small files.
            return []
    indexed = checkpoint.indexed(_INDEX).names if names and files.has(_INDEX) else []
    return sorted(names) if all(Path(name).name == name for name in [*names, *indexed]) else []


def _check_limits(settings: Settings) -> None:
    """The server would take hours, or all memory, to find such a size absurd."""
    for section in (settings, *map(settings.section, _nested(settings))):
        for key in limits.SIZES:
            if type(section.get(key)) is int:
                section.size(key, least=-1)


def _nested(settings: Settings) -> list[str]:
    return [key for key, value in settings.values.items() if isinstance(value, Mapping)]


def _refuse_unusable(checkpoint: Checkpoint, outcome: Outcome) -> None:
    if outcome.unused_patterns:
        raise UserValueError(
            f"The skip pattern {outcome.unused_patterns[0]!r} matches no linear layer. Try "
            "'down_proj' or 'layers.0.*'."
        )
    if outcome.needs_own_code:
        raise UnimplementedError(
            f"vLLM needs code from the repository of {checkpoint.name} to build it, and no such "
            "code is run here. If you trust it, serve the model under `jax-ascend launch`, with "
            "vLLM's --trust-remote-code."
        )


def verdict(outcome: Outcome, memory: int) -> Verdict:
    problems = [outcome.refusal] if outcome.refusal else []
    warnings = list(outcome.warnings)
    if gap := outcome.gap:
        warnings.append(dataclasses.replace(gap, reason=f"This was not checked: {gap.reason}"))
    weights, room, tokens = outcome.weight_bytes, outcome.cache_bytes, outcome.cache_tokens
    if weights is not None and (weights > memory or tokens == 0 or (room or 0) < 0):
        problems.append(
            Problem(
                f"The weights take {size_text(weights)} on a card, which leaves nothing of its "
                f"{size_text(memory)} of memory for the KV cache.",
                _MORE_MEMORY,
            )
        )
    elif tokens is not None and not outcome.holds_context:
        warnings.append(
            Problem(
                f"The KV cache cannot hold one request of the model's {outcome.context:,} tokens, "
                "so the server starts only with a shorter context.",
                "Give the server --max-model-len auto, or use more cards.",
            )
        )
    return Verdict(tuple(problems), tuple(warnings), weights, memory, str(outcome.reached), tokens)


def _unchecked(outcomes: Mapping[str, Outcome], has_headers: bool) -> Iterator[str]:
    chips: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        if outcome.reached < Stage.DECODE:
            chips.setdefault(_LEFT_AFTER[outcome.reached], []).append(name)
        if outcome.unchecked:
            skipped = f"the kernels that were skipped: {', '.join(sorted(outcome.unchecked))}"
            chips.setdefault(skipped, []).append(name)
    for text, names in chips.items():
        yield text if len(names) == len(outcomes) else f"on {', '.join(names)}, {text}"
    if any(outcome.is_multimodal for outcome in outcomes.values()):
        yield "any input but text, and its memory. The encoders' weights are counted"
    if has_headers:
        yield "whether a tensor is missing or of another type, which a server seldom notices"
    else:
        yield "the stored tensors' names and shapes, since no weight file was read"

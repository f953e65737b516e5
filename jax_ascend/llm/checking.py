"""`check_model`: whether vllm-ascend would start a model on a chip, from headers alone."""

import dataclasses
import numbers
import os
from collections.abc import Sequence

from jax_ascend.core.soc import FAMILIES, resolve_soc
from jax_ascend.llm import layouts, mistakes
from jax_ascend.llm.blueprint import Blueprint
from jax_ascend.llm.checkpoint import Checkpoint
from jax_ascend.llm.config import HEAD
from jax_ascend.llm.inventory import Inventory
from jax_ascend.llm.judging import judge
from jax_ascend.llm.labels import read_labels
from jax_ascend.llm.problems import Problems
from jax_ascend.llm.selection import select
from jax_ascend.llm.splitting import Split
from jax_ascend.llm.verdicts import ModelCheck
from jax_ascend.nn.schemes import Scheme, find_scheme

_NEVER_CHECKED = (
    "the attention kernels, and the products of unquantised dense layers",
    "memory for the KV cache and the activations",
    "communication between cards, expert load balancing and graph compilation",
    "the tensors' values, and the tokenizer",
)


def check_model(
    model: str | os.PathLike[str],
    *,
    soc: str | None = None,
    tp: int = 1,
    expert_parallel: bool = False,
    scheme: str | Scheme | None = None,
    skip: str | Sequence[str] = (),
    revision: str | None = None,
) -> ModelCheck:
    """Says whether vllm-ascend would start a model on each chip, and if not, why.

    It reads config.json, the description and the tensors' headers, and no weights. A model that
    would not start is a result; only unusable input raises.

    Args:
      model: a Hub name or a folder.
      soc: the chip. The default is one of each family.
      tp: how many cards share the model by tensor parallelism.
      expert_parallel: whether each card holds whole experts, and not a slice of each.
      scheme: checks the model as if quantised by this scheme, from config.json alone.
      skip: with `scheme`, patterns of the linear layers to leave unquantised.
      revision: a branch, tag or commit on the Hub.
    """
    if isinstance(tp, bool) or not isinstance(tp, numbers.Integral) or tp < 1:
        raise ValueError(f"`tp` is {tp!r}, but must be the number of cards: 1 or more.")
    if skip and scheme is None:
        raise ValueError("`skip` is given without a scheme. Name one, or leave `skip` out.")
    chips = FAMILIES.values() if soc is None else [resolve_soc(soc)]
    chosen = None if scheme is None else find_scheme(scheme)
    checkpoint = Checkpoint(model, revision, headers_only=True)
    findings, split = _Findings(), Split(int(tp), bool(expert_parallel))
    if chosen:
        blueprint = _as_if_quantised(checkpoint, chosen, skip, findings)
    else:
        blueprint = _as_stored(checkpoint, findings)
    split.report(blueprint, findings.problems, findings.warnings)
    mistakes.find_in_labels(blueprint, findings.problems, findings.warnings)
    verdicts = {
        chip.name: judge(blueprint, split, chip, findings.problems, findings.warnings)
        for chip in chips
    }
    name = chosen and chosen.name
    return ModelCheck(
        checkpoint.name,
        name,
        split.cards,
        split.expert_parallel,
        verdicts,
        tuple(findings.unchecked),
    )


@dataclasses.dataclass
class _Findings:
    problems: Problems = dataclasses.field(default_factory=Problems)
    warnings: Problems = dataclasses.field(default_factory=Problems)
    unchecked: list[str] = dataclasses.field(default_factory=lambda: list(_NEVER_CHECKED))


def _as_if_quantised(
    checkpoint: Checkpoint, scheme: Scheme, skip: str | Sequence[str], findings: _Findings
) -> Blueprint:
    config = checkpoint.config
    dtype = scheme.dtype or ("float16" if checkpoint.stated_dtype == "float16" else "bfloat16")
    findings.unchecked.append(
        "how the model is stored now: only the sizes in config.json were read"
    )
    typed = dataclasses.replace(scheme, dtype=dtype)
    return Blueprint.of_scheme(config, typed, select(config, skip)).with_layouts(
        lambda layout, _: layouts.BY_LABEL.get(layout.label) or layouts.unreadable(layout.label)
    )


def _as_stored(checkpoint: Checkpoint, findings: _Findings) -> Blueprint:
    config, labels = checkpoint.config, read_labels(checkpoint)
    inventory = Inventory(checkpoint, Blueprint.of_labels(config, checkpoint.dtype, labels), labels)
    findings.problems = inventory.problems
    if checkpoint.is_quantised:
        mistakes.find_in_files(checkpoint, labels, findings.problems)
    findings.unchecked += [f"what `{key}` announces" for key in labels.extras[:1]]
    if (labels.layout_of(HEAD) or layouts.FLOAT) != layouts.FLOAT:
        findings.unchecked.append(f"the quantised {HEAD}, which is counted as floats")
    return inventory.blueprint

"""`check_model`: whether vllm-ascend would start a model on a chip, from headers alone."""

import dataclasses
import math
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence

from jax_ascend.core.errors import MissingExtraError, UnimplementedError, UserValueError
from jax_ascend.core.soc import FAMILIES, Soc, resolve_soc
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.checkpoint.skip_patterns import select
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.deployment import card_memory, config_rules, real_server, servers
from jax_ascend.llm.deployment.chip_rules import judge
from jax_ascend.llm.deployment.dtype_rules import find_in_dtype, read_dtype
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.report import ModelCheck, Verdict
from jax_ascend.llm.deployment.tensor_rules import StoredModel
from jax_ascend.llm.model import limits
from jax_ascend.llm.model.architectures import read_config, server_traits
from jax_ascend.llm.model.config import HEAD, Config
from jax_ascend.llm.problems import Problems, Unstartable
from jax_ascend.nn.schemes import Scheme, find_scheme

_NEVER_CHECKED = (
    "the products of unquantised dense layers",
    "memory for the KV cache and the activations",
    "communication between cards, expert load balancing and graph compilation",
    "the tensors' values, and the tokenizer",
)


def check_model(
    model: str | os.PathLike[str],
    *,
    soc: str | None = None,
    tp: int = 1,
    dp: int = 1,
    expert_parallel: bool = False,
    dtype: str | None = None,
    memory: float | None = None,
    scheme: str | Scheme | None = None,
    skip: str | Sequence[str] = (),
    revision: str | None = None,
    server: bool = False,
) -> ModelCheck:
    """Says whether vllm-ascend would start a model on each chip, and if not, why.

    It reads config.json, the description and the tensors' headers, and no weights. A model that
    would not start is a result; only unusable input raises.

    Args:
      model: a Hub name or a folder.
      soc: the chip. The default is one of each family.
      tp: how many cards share the model by tensor parallelism.
      dp: how many such groups of cards run by data parallelism. All of them share the experts.
      expert_parallel: whether each card holds whole experts, and not a slice of each.
      dtype: "float16" or "bfloat16", the type to serve it in. The default is its own.
      memory: the GB that the weights may take on a card. The default is nine tenths of the chip's.
      scheme: checks the model as if quantised by this scheme, from config.json alone.
      skip: with `scheme`, patterns of the linear layers to leave unquantised.
      revision: a branch, tag or commit on the Hub.
      server: asks the real vLLM and vllm-ascend, in a process of their own, and not jax_ascend's
        rules. A model for which there are no such rules is always judged so.
    """
    split = Split(_card_count("tp", tp), bool(expert_parallel), _card_count("dp", dp))
    dtype, memory_bytes = read_dtype(dtype), _in_bytes(memory)
    if skip and scheme is None:
        raise UserValueError("`skip` is given without a scheme. Name one, or leave `skip` out.")
    chips = FAMILIES.values() if soc is None else [resolve_soc(soc)]
    budgets = {chip: memory_bytes or card_memory.usable_memory(chip) for chip in chips}
    chosen = None if scheme is None else find_scheme(scheme)
    checkpoint = Checkpoint(model, revision, headers_only=True)
    lacking = None if server else _why_no_rules(checkpoint)
    server = bool(server or lacking)
    try:
        judge_by = real_server.judge if server else _judge_by_rules
        verdicts, unchecked = judge_by(checkpoint, budgets, split, dtype, chosen, skip)
    except MissingExtraError as error:
        if not lacking:
            raise
        raise MissingExtraError(f"{lacking}, so only vLLM can judge it. {error}") from None
    return ModelCheck(
        checkpoint.name,
        chosen.name if chosen else None,
        split.cards,
        split.expert_parallel,
        verdicts,
        tuple(unchecked),
        split.copies,
        dtype,
        server,
    )


def _why_no_rules(checkpoint: Checkpoint) -> str | None:
    try:
        read_config(checkpoint.settings)
    except UnimplementedError as error:
        return f"{error.rule} by jax_ascend's own rules"
    except Unstartable:
        pass
    return None


def _judge_by_rules(
    checkpoint: Checkpoint,
    budgets: Mapping[Soc, int],
    split: Split,
    dtype: str | None,
    scheme: Scheme | None,
    skip: str | Sequence[str],
) -> tuple[dict[str, Verdict], list[str]]:
    try:
        candidate = _Candidate(checkpoint, split, dtype, scheme, skip)
    except Unstartable as error:
        stopped = {c.name: Verdict((error.problem,), (), None, size) for c, size in budgets.items()}
        return stopped, ["all the rest, since config.json describes no model"]
    return {c.name: candidate.verdict(c, size) for c, size in budgets.items()}, candidate.unchecked


class _Candidate:
    """A model as a server would build it, with the findings that hold on every chip."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        split: Split,
        dtype: str | None,
        scheme: Scheme | None,
        skip: str | Sequence[str],
    ) -> None:
        settings, config = checkpoint.settings, checkpoint.config
        if not server_traits(settings).has_output_bias:
            config = dataclasses.replace(config, output_bias=False)
        problems, warnings = Problems(), Problems()
        self._split, self._stored = split, None
        if scheme:
            own = "float16" if checkpoint.stated_dtype == "float16" else "bfloat16"
            typed = dataclasses.replace(scheme, dtype=dtype or scheme.dtype or own)
            self._plan = _as_if_quantised(config, typed, skip)
        else:
            dtype = dtype or checkpoint.dtype
            self._stored = StoredModel(checkpoint, config, dtype, split, problems, warnings)
            self._plan = self._stored.plan
        # With a scheme, the config.json that will be served is yet to be written.
        config_rules.find_absent_keys(settings, config, warnings if scheme else problems)
        config_rules.find_in_config(settings, config, problems, warnings)
        config_rules.find_in_labels(self._plan, problems)
        self._problems, self._warnings = tuple(problems), tuple(warnings)
        self.unchecked = [*_NEVER_CHECKED, *_also_unchecked(checkpoint, self._stored)]

    def verdict(self, chip: Soc, memory: int) -> Verdict:
        if chip.arch not in servers.SERVERS:
            return Verdict((servers.why_no_server(chip),), (), None, memory)
        problems, stored = Problems(), self._stored
        find_in_dtype(self._plan, stored, chip, problems)
        if stored:
            stored.find_on_chip(chip, problems)
        own = judge(self._plan, self._split, chip, memory, stored.file_bytes if stored else 0)
        return dataclasses.replace(
            own,
            problems=(*self._problems, *problems, *own.problems),
            warnings=(*self._warnings, *own.warnings),
        )


def _as_if_quantised(config: Config, scheme: Scheme, skip: str | Sequence[str]) -> StoragePlan:
    return StoragePlan.of_scheme(config, scheme, select(config, skip)).with_layouts(
        lambda layout, _: layouts.BY_LABEL.get(layout.label) or layouts.unreadable(layout.label)
    )


def _also_unchecked(checkpoint: Checkpoint, stored: StoredModel | None) -> Iterator[str]:
    if not checkpoint.settings.get("architectures"):
        yield "`architectures`, which config.json lacks and a server needs to generate text"
    if stored is None:
        yield "how the model is stored now: only config.json was read"
        return
    yield from (f"what `{key}` announces" for key in stored.labels.extras[:1])
    if (stored.labels.layout_of(HEAD) or layouts.FLOAT) != layouts.FLOAT:
        yield f"the quantised {HEAD}, which is counted as floats"
    if checkpoint.config.tied_head and f"{HEAD}.weight" in stored.tensors:
        yield f"whether the stored {HEAD} equals the embedding, which a server uses in its place"
    if not checkpoint.files.is_listed:
        yield "any other files beside the weights, since the Hub gave no list"


def _card_count(argument: str, value: int) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_integer and 1 <= value <= limits.CARDS):
        raise UserValueError(
            f"`{argument}` is {value!r}, but must be an integer from 1 to {limits.CARDS}."
        )
    return int(value)


def _in_bytes(memory: float | None) -> int | None:
    if memory is None:
        return None
    is_number = isinstance(memory, numbers.Real) and not isinstance(memory, bool)
    if not (is_number and 0 < memory <= limits.CARD_GIGABYTES):
        raise UserValueError(
            f"`memory` is {memory!r}, but must be a number of GB, such as 64: above 0, and at most "
            f"{limits.CARD_GIGABYTES}."
        )
    return math.ceil(memory * card_memory.GIGABYTE)

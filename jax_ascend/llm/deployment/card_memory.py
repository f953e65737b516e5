"""The bytes of weights on one card, and whether they fit its memory."""

import collections
from collections.abc import Iterator

import jax.numpy as jnp

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import Soc
from jax_ascend.llm.checkpoint.layouts import Unreadable
from jax_ascend.llm.checkpoint.refused_steps import abstract_weights
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.report import size_text
from jax_ascend.llm.deployment.servers import SERVERS
from jax_ascend.llm.model import limits
from jax_ascend.llm.problems import Problems
from jax_ascend.nn.quantized import stored_bytes

GIGABYTE = 10**9
# The driver, the buffers for communication and the activations take about a tenth.
_SHARE_FOR_WEIGHTS = 0.9
_NEARLY_FULL = 0.8


def usable_memory(chip: Soc) -> int:
    return round(chip.gigabytes * GIGABYTE * _SHARE_FOR_WEIGHTS)


def weight_bytes(plan: StoragePlan, split: Split, chip: Soc) -> int | None:
    """On the fullest card. `None` if the split fails, or some layer's storage is not known."""
    if not split.divides(plan.config):
        return None
    config, total = split.on_card(plan.config), 0
    counts = collections.Counter((key, parts) for _, key, parts in plan)
    for (key, parts), count in counts.items():
        if any(isinstance(part.layout, Unreadable) for part in parts):
            return None
        try:
            total += count * stored_bytes(abstract_weights(config.projections[key], parts))
        except UserValueError:  # Its widths cannot be packed.
            return None
    tables = (1 if config.tied_head else 2) * config.vocabulary * config.width
    tables *= SERVERS[chip.arch].copies_of_tables
    norms = config.width + config.layers * sum(config.norms.values())
    return total + (tables + norms) * jnp.dtype(plan.dtype).itemsize


def report(
    plan: StoragePlan,
    split: Split,
    chip: Soc,
    size: int,
    memory: int,
    problems: Problems,
    warnings: Problems,
) -> None:
    """Adds a problem if `size` bytes of weights exceed `memory`, and a warning if they near it."""
    if size <= _NEARLY_FULL * memory:
        return
    taken = f"The weights take {size_text(size)} on a card"
    usable = f"the {size_text(memory)} of memory that they can have"
    way_out = _way_out(plan, split, chip, size, memory)
    if size > memory:
        problems.add(f"{taken}, which is more than {usable}.", way_out)
    else:
        warnings.add(f"{taken}, out of {usable}. Little is left for the KV cache.", way_out)


def _way_out(plan: StoragePlan, split: Split, chip: Soc, size: int, memory: int) -> str:
    room, advice = _NEARLY_FULL * memory, "Use more cards, or fewer bits"
    for wider in _wider_splits(split, plan.config.mixture is not None):
        could_fit = size * split.all_cards <= room * wider.all_cards and wider.suits(plan)
        if could_fit and (own := weight_bytes(plan, wider, chip)) and own <= room:
            copies = f" --dp {wider.copies}" * (wider.copies > 1)
            experts = " --expert-parallel" * wider.expert_parallel
            advice = f"Use --tp {wider.cards}{copies}{experts}, or fewer bits"
            break
    return f"{advice}. If your cards have more memory, say so with --memory."


def _wider_splits(split: Split, has_experts: bool) -> Iterator[Split]:
    """Doubles the cards again and again. Experts stay whole, as slices soon get too narrow."""
    factor = 2
    while split.all_cards * factor <= limits.CARDS:
        yield Split(split.cards * factor, has_experts, split.copies)
        if has_experts:
            yield Split(split.cards, True, split.copies * factor)
        factor *= 2

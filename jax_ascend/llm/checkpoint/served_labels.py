"""Which labels vllm-ascend has a method for, on each chip."""

from typing import NamedTuple

from jax_ascend.core.soc import FAMILIES, FROM_310P, FROM_A2, ON_310P, ON_950, ON_A2, Arch, Soc
from jax_ascend.llm.checkpoint.labels import COMPRESSED_TENSORS
from jax_ascend.llm.checkpoint.layouts import (
    BLOCK_FP8,
    FLOAT_LABEL,
    Layout,
)
from jax_ascend.llm.model.config import Projection


class Served(NamedTuple):
    """The chips that have a method for a label, in dense layers and in routed experts."""

    dense: tuple[Arch, ...] = ()
    experts: tuple[Arch, ...] = ()


SERVED = {
    FLOAT_LABEL: Served(FROM_310P, FROM_310P),
    "W8A8_DYNAMIC": Served(FROM_310P, FROM_310P),
    "W8A8": Served(FROM_310P),
    "W8A8_MIX": Served(FROM_A2),
    "W8A16": Served(FROM_A2),
    "W4A4_DYNAMIC": Served(FROM_A2),
    "W4A4_FLATQUANT_DYNAMIC": Served(FROM_A2),
    "W4A8_DYNAMIC": Served(experts=ON_A2),
    f"W4A16 of {COMPRESSED_TENSORS}": Served(experts=FROM_A2),
    "W8A8_MXFP8": Served(ON_950, ON_950),
    "W4A4_MXFP4": Served(ON_950, ON_950),
    "W4A8_MXFP": Served(ON_950, ON_950),
    "W8A8FP8_DYNAMIC": Served(ON_950, ON_950),
    "W4A4_MXFP4_FLATQUANT": Served(ON_950),
    "W4A16_MXFP4": Served(experts=ON_950),
    "W8A8S": Served(ON_310P),
    "W8A8SC": Served(ON_310P),
    BLOCK_FP8.label: Served(FROM_310P, FROM_310P),
}
# The releases that served a label in dense layers, which today's does not.
_FORMER_RELEASES = {"W4A8_DYNAMIC": "0.18 to 0.26"}
_SPELLINGS = {"WFP8AFP8_DYNAMIC": "W8A8FP8_DYNAMIC"}


def why_unserved(layout: Layout, projection: Projection, chip: Soc) -> tuple[str, str] | None:
    """The reason, and the way out."""
    if projection.stays_float and layout.label not in (FLOAT_LABEL, BLOCK_FP8.label):
        return (
            f"These layers are {layout}, but vllm-ascend reads their weights as floats.",
            "Leave them out when you quantise.",
        )
    place = "routed experts" if projection.experts else "dense layers"

    def chips_for(label: str) -> tuple[Arch, ...]:
        served = SERVED.get(label, Served())
        return served.experts if projection.experts else served.dense

    chips = () if layout.group_size else chips_for(layout.label)
    if chip.arch in chips:
        return None
    others = [label for label in SERVED if label != FLOAT_LABEL and chip.arch in chips_for(label)]
    way_out = f"Quantise them as {' or '.join(others[:2])}"
    if chips:
        names = " or ".join(name for name, other in FAMILIES.items() if other.arch in chips)
        reason = f"vllm-ascend has no method for {layout} in {place} on {chip.name}."
        return reason, f"{way_out}, or use {names}."
    if spelling := _SPELLINGS.get(layout.label):
        way_out = f"In the description, rename it to {spelling}, which ascend950 serves"
    reason = f"vllm-ascend has no method for {layout} in {place}."
    if not projection.experts and (releases := _FORMER_RELEASES.get(layout.label)):
        reason += f" That depends on the release: {releases} have one."
        way_out += ", or use one of those releases on ascend910b or ascend910_93"
    return reason, f"{way_out}."

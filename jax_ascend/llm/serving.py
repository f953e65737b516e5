"""Which labels vllm-ascend serves on each chip, and how it calls the operators for them."""

import dataclasses
from typing import NamedTuple

from jax_ascend.core.soc import FAMILIES, Arch, Soc
from jax_ascend.llm.config import Projection
from jax_ascend.llm.labels import COMPRESSED_TENSORS
from jax_ascend.llm.layouts import FLOAT_LABEL, Layout, Unreadable
from jax_ascend.nn.fitting import settled

_310P, _950 = (Arch.ASCEND310P,), (Arch.ASCEND950,)
_SINCE_A2 = (Arch.A2, Arch.ASCEND950)
CHIPS = _310P + _SINCE_A2


class Served(NamedTuple):
    """The chips that have a method for a label, in dense layers and in routed experts."""

    dense: tuple[Arch, ...] = ()
    experts: tuple[Arch, ...] = ()


SERVED = {
    FLOAT_LABEL: Served(CHIPS, CHIPS),
    "W8A8_DYNAMIC": Served(CHIPS, CHIPS),
    "W8A8": Served(CHIPS),
    "W8A8_MIX": Served(_SINCE_A2),
    "W8A16": Served(_SINCE_A2),
    "W4A4_DYNAMIC": Served(_SINCE_A2),
    "W4A4_FLATQUANT_DYNAMIC": Served(_SINCE_A2),
    "W4A8_DYNAMIC": Served(experts=_SINCE_A2),
    f"W4A16 of {COMPRESSED_TENSORS}": Served(experts=_SINCE_A2),
    "W8A8_MXFP8": Served(_950, _950),
    "W4A4_MXFP4": Served(_950, _950),
    "W4A8_MXFP": Served(_950, _950),
    "W8A8FP8_DYNAMIC": Served(_950, _950),
    "W4A4_MXFP4_FLATQUANT": Served(_950),
    "W4A16_MXFP4": Served(experts=_950),
    "W8A8S": Served(_310P),
    "W8A8SC": Served(_310P),
}
# What is known of these experts' methods stops short of ascend950.
_UNKNOWN_ON_950 = ("W4A8_DYNAMIC", f"W4A16 of {COMPRESSED_TENSORS}")
_SPELLINGS = {"WFP8AFP8_DYNAMIC": "W8A8FP8_DYNAMIC"}
# These pass a bias as it was loaded, in a form that the operator may refuse.
_PASSING_PLAIN_BIAS = ("W8A16", "W4A8_MXFP")


def why_unserved(layout: Layout, projection: Projection, chip: Soc) -> tuple[str, str] | None:
    """The reason, and the way out."""
    if projection.stays_float and layout.label != FLOAT_LABEL:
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
    return f"vllm-ascend has no method for {layout} in {place}.", f"{way_out}."


def why_untraced(layout: Layout, projection: Projection, chip: Soc) -> str | None:
    """Why the operator calls of a served label cannot be checked, if they cannot."""
    if layout.label in _UNKNOWN_ON_950 and chip.arch == Arch.ASCEND950:
        return f"It is not known whether vllm-ascend serves {layout} experts on {chip.name}."
    has_own_kernel = projection.experts and layout.scheme.quantises and chip.arch == Arch.ASCEND310P
    if has_own_kernel or isinstance(layout, Unreadable):
        return f"The operators for {layout} in these layers were not checked."
    return None


def as_served(layout: Layout, dtype: str, chip: Soc) -> Layout:
    """The layout with vllm-ascend's own calls, even where a chip refuses them."""
    scheme = dataclasses.replace(layout.scheme, dtype=dtype, fuse_norm=False)
    if chip.arch == Arch.ASCEND310P:  # It has methods of its own.
        scheme = settled(scheme, chip.name)
    elif scheme.scale_dtype != "float32":
        scheme = dataclasses.replace(scheme, scale_dtype=dtype)
    if layout.label in _PASSING_PLAIN_BIAS:
        scheme = dataclasses.replace(scheme, bias="vector")
    return dataclasses.replace(layout, scheme=scheme)

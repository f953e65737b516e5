"""Which labels vllm-ascend serves on each chip, and how it calls the operators for them."""

import dataclasses
from typing import NamedTuple

from jax_ascend.core.soc import FAMILIES, Arch, Soc
from jax_ascend.llm.checkpoint.labels import COMPRESSED_TENSORS
from jax_ascend.llm.checkpoint.layouts import (
    BLOCK_FP8,
    BY_LABEL,
    FLOAT,
    FLOAT_LABEL,
    Layout,
    Unreadable,
)
from jax_ascend.llm.checkpoint.storage_plan import Blueprint, Part, Parts
from jax_ascend.llm.model.config import Projection
from jax_ascend.nn.fitting import settled

_310P, _A2, _950 = (Arch.ASCEND310P,), (Arch.A2,), (Arch.ASCEND950,)
_SINCE_A2 = (Arch.A2, Arch.ASCEND950)


class Server(NamedTuple):
    """What vllm-ascend does on one kind of chip, whatever the label.

    Attributes:
      has_own_methods: whether the chip has a registry and expert kernels of its own. That registry
        reads neither compressed-tensors nor the labels of the embedding and the head.
      block_fp8_as: what it turns block FP8 into on loading, if it takes that.
      fails_fused: the labels of experts whose fused first half it calls wrongly.
      doubted: the labels of experts for which what is known stops short of this chip.
      casts_down: the labels that it serves as float16 although they were made in bfloat16.
    """

    has_own_methods: bool = False
    block_fp8_as: Layout | None = None
    fails_fused: tuple[str, ...] = ()
    doubted: tuple[str, ...] = ()
    casts_down: tuple[str, ...] = (FLOAT_LABEL,)


SERVERS = {
    Arch.ASCEND310P: Server(has_own_methods=True, casts_down=(FLOAT_LABEL, "W8A8_DYNAMIC")),
    Arch.A2: Server(block_fp8_as=FLOAT),
    Arch.ASCEND950: Server(
        block_fp8_as=BY_LABEL["W8A8_MXFP8"],
        fails_fused=("W8A8_DYNAMIC",),
        doubted=(f"W4A16 of {COMPRESSED_TENSORS}",),
    ),
}
CHIPS = tuple(SERVERS)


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
    "W4A8_DYNAMIC": Served(experts=_A2),
    f"W4A16 of {COMPRESSED_TENSORS}": Served(experts=_SINCE_A2),
    "W8A8_MXFP8": Served(_950, _950),
    "W4A4_MXFP4": Served(_950, _950),
    "W4A8_MXFP": Served(_950, _950),
    "W8A8FP8_DYNAMIC": Served(_950, _950),
    "W4A4_MXFP4_FLATQUANT": Served(_950),
    "W4A16_MXFP4": Served(experts=_950),
    "W8A8S": Served(_310P),
    "W8A8SC": Served(_310P),
    BLOCK_FP8.label: Served(_SINCE_A2, _SINCE_A2),
}
# The releases that served a label in dense layers, which today's does not.
_FORMER_RELEASES = {"W4A8_DYNAMIC": "0.18 to 0.26"}
_SPELLINGS = {"WFP8AFP8_DYNAMIC": "W8A8FP8_DYNAMIC"}
# These pass a bias as it was loaded, in a form that the operator may refuse.
_PASSING_PLAIN_BIAS = ("W8A16", "W4A8_MXFP")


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


def why_fusion_fails(layout: Layout, projection: Projection, chip: Soc) -> tuple[str, str] | None:
    """The reason and the way out, for a label that is served only with a setting changed."""
    if not (projection.experts and layout.label in SERVERS[chip.arch].fails_fused):
        return None
    return (
        f"On {chip.name}, vllm-ascend by default runs {layout} experts through a fused call "
        "with keywords that the operator lacks.",
        "Set `fusion_ops_gmmswigluquant` to false in the server's additional config.",
    )


def why_untraced(layout: Layout, projection: Projection, chip: Soc) -> str | None:
    """Why the operator calls of a served label cannot be checked, if they cannot."""
    server = SERVERS[chip.arch]
    if layout.label in server.doubted:
        return f"It is not known whether vllm-ascend serves {layout} experts on {chip.name}."
    has_own_kernel = projection.experts and layout.scheme.quantises and server.has_own_methods
    if has_own_kernel or isinstance(layout, Unreadable):
        return f"The operators for {layout} in these layers were not checked."
    return None


def as_loaded(blueprint: Blueprint, chip: Soc) -> Blueprint:
    """The model with the layouts that the server turns block FP8 into."""
    target = SERVERS[chip.arch].block_fp8_as or BLOCK_FP8

    def converted(layer: int, key: str, parts: Parts) -> Parts:
        own = FLOAT if blueprint.config.projections[key].stays_float else target
        return tuple(Part(own, p.has_bias) if p.layout == BLOCK_FP8 else p for p in parts)

    return blueprint.with_parts(converted)


def by_label(layout: Layout) -> Layout:
    """However the files hold a label, a server arranges its weights in one way."""
    is_known_by_label = isinstance(layout, Unreadable) and not layout.group_size
    return BY_LABEL.get(layout.label, layout) if is_known_by_label else layout


def as_served(layout: Layout, dtype: str, chip: Soc) -> Layout:
    """The layout with vllm-ascend's own calls, even where a chip refuses them."""
    scheme = dataclasses.replace(layout.scheme, dtype=dtype, fuse_norm=False)
    if SERVERS[chip.arch].has_own_methods:
        scheme = settled(scheme, chip.name)
    elif scheme.scale_dtype != "float32":
        scheme = dataclasses.replace(scheme, scale_dtype=dtype)
    if layout.label in _PASSING_PLAIN_BIAS:
        scheme = dataclasses.replace(scheme, bias="vector")
    return dataclasses.replace(layout, scheme=scheme)

"""How vllm-ascend loads each label on each chip, and calls the operators for it."""

import dataclasses
from typing import NamedTuple

from jax_ascend.core.soc import Arch, Soc
from jax_ascend.llm.checkpoint.labels import COMPRESSED_TENSORS
from jax_ascend.llm.checkpoint.layouts import (
    BLOCK_FP8,
    BY_LABEL,
    FLOAT,
    FLOAT_LABEL,
    Layout,
    Unreadable,
)
from jax_ascend.llm.checkpoint.storage_plan import Part, Parts, StoragePlan
from jax_ascend.llm.model.config import Config, Projection
from jax_ascend.llm.problems import Problem
from jax_ascend.nn.fitting import settled


class Server(NamedTuple):
    """What vllm-ascend does on one kind of chip, whatever the label.

    Attributes:
      has_own_methods: whether the chip has a registry and expert kernels of its own. That registry
        reads neither compressed-tensors nor the labels of the embedding and the head.
      has_triton: whether its installation comes with Triton.
      block_fp8_as: what it turns block FP8 into on loading, if it takes that.
      fails_fused: the labels of experts whose fused first half it calls wrongly.
      doubted: the labels of experts for which what is known stops short of this chip.
      casts_down: the labels that it serves as float16 although they were made in bfloat16.
      copies_of_tables: how often it keeps the embedding and the head. A second copy is in NZ.
      windows_fail_up_to: the widest head for which a sliding window's cache gets no blocks.
    """

    has_own_methods: bool = False
    has_triton: bool = True
    block_fp8_as: Layout | None = None
    fails_fused: tuple[str, ...] = ()
    doubted: tuple[str, ...] = ()
    casts_down: tuple[str, ...] = (FLOAT_LABEL,)
    copies_of_tables: int = 1
    windows_fail_up_to: int = 0


SERVERS = {
    Arch.ASCEND310P: Server(
        has_own_methods=True,
        has_triton=False,
        block_fp8_as=FLOAT,
        casts_down=(FLOAT_LABEL, "W8A8_DYNAMIC", BLOCK_FP8.label),
        copies_of_tables=2,
        windows_fail_up_to=128,
    ),
    Arch.A2: Server(block_fp8_as=FLOAT),
    Arch.ASCEND950: Server(
        block_fp8_as=BY_LABEL["W8A8_MXFP8"],
        fails_fused=("W8A8_DYNAMIC",),
        doubted=(f"W4A16 of {COMPRESSED_TENSORS}",),
    ),
}


WITHOUT_FUSION = "Set `fusion_ops_gmmswigluquant` to false in the server's additional config."
# These pass a bias as it was loaded, in a form that the operator may refuse.
_PASSING_PLAIN_BIAS = ("W8A16", "W4A8_MXFP")


def why_no_server(chip: Soc) -> Problem:
    reason = f"{chip.name} lacks operators that every model needs, such as add_rms_norm."
    return Problem(reason, "Choose another chip.")


def why_windows_fail(config: Config, chip: Soc) -> tuple[str, str] | None:
    if not any(config.spans) or config.head_width > SERVERS[chip.arch].windows_fail_up_to:
        return None
    return (
        f"On {chip.name}, vllm-ascend makes an empty KV cache for layers with a sliding window.",
        "Turn the window off in config.json, and serve no context longer than it.",
    )


def why_fusion_fails(layout: Layout, projection: Projection, chip: Soc) -> tuple[str, str] | None:
    """The reason and the way out, for a label that is served only with a setting changed."""
    if not (projection.experts and layout.label in SERVERS[chip.arch].fails_fused):
        return None
    return (
        f"On {chip.name}, vllm-ascend by default runs {layout} experts through a fused call "
        "with keywords that the operator lacks.",
        WITHOUT_FUSION,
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


def as_loaded(plan: StoragePlan, chip: Soc) -> StoragePlan:
    """The model with the layouts that the server turns block FP8 into."""
    target = SERVERS[chip.arch].block_fp8_as or BLOCK_FP8

    def converted(layer: int, key: str, parts: Parts) -> Parts:
        own = FLOAT if plan.config.projections[key].stays_float else target
        return tuple(Part(own, p.has_bias) if p.layout == BLOCK_FP8 else p for p in parts)

    return plan.with_parts(converted)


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

"""Each layer's layout, from msModelSlim's description or config.json's `quantization_config`."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.contents import FLOATS, Checkpoint
from jax_ascend.llm.checkpoint.layouts import BY_LABEL, FLOAT, Layout, unreadable
from jax_ascend.llm.model.config import HEAD
from jax_ascend.llm.model.settings import Settings

COMPRESSED_TENSORS = "compressed-tensors"
INT8_CACHE = "C8"
_LINEAR = "Linear"
_EXTRA_QUANTISERS = ("fa_quant_type", "indexer_quant_type", "reduce_quant_type")
_FORMATS_WITH_ACTIVATIONS = ("int-quantized", "float-quantized", "naive-quantized")
# By how the weights and the activations are quantised, in the words of `_side`.
_COMPRESSED_LAYOUTS = {
    ("int8 per channel", "dynamic int8 per token"): BY_LABEL["W8A8_DYNAMIC"],
    ("float8 per channel", "dynamic float8 per token"): BY_LABEL["W8A8FP8_DYNAMIC"],
    ("int8 per channel", "int8 per tensor"): layouts.SYMMETRIC_W8A8,
    ("int4 per channel", "dynamic int8 per token"): unreadable("W4A8_DYNAMIC"),
    ("int4 per group", "float"): unreadable(f"W4A16 of {COMPRESSED_TENSORS}"),
}


@dataclasses.dataclass(frozen=True)
class Labels:
    """How a checkpoint says that it is quantised.

    Attributes:
      layout_of: gives a linear layer's layout, or `None` if it has no label.
      extras: the keys that announce quantisation outside the linear layers.
      description: msModelSlim's, if that is where the labels come from.
      as_server_reads: for compressed-tensors only, `layout_of` by a server's rules for targets.
    """

    layout_of: Callable[[str], Layout | None]
    extras: tuple[str, ...] = ()
    description: Settings | None = None
    as_server_reads: Callable[[str], Layout] | None = None

    @property
    def listed(self) -> Mapping[str, str]:
        """The tensors that the description names, with their labels."""
        return {
            name: label
            for name, label in (self.description.values if self.description else {}).items()
            if isinstance(label, str) and "." in name and not name.endswith(".quant_type")
        }

    @property
    def has_int8_cache(self) -> bool:
        return self.description is not None and self.description.get("kv_cache_type") == INT8_CACHE


def read_labels(checkpoint: Checkpoint) -> Labels:
    section = checkpoint.settings.section("quantization_config")
    if checkpoint.description:
        return _described(checkpoint, checkpoint.description)
    if not section.values:
        return Labels(lambda layer: FLOAT)
    method = section.text("quant_method", "ascend").lower()
    if method == "ascend":  # The description was pasted here.
        return _described(checkpoint, section)
    if method == COMPRESSED_TENSORS:
        return _compressed(checkpoint, section)
    layout = unreadable("W8A8_MXFP8" if method in ("mxfp8", "modelopt_mxfp8") else method)
    if method == "fp8" and section.get("weight_block_size") == [128, 128]:
        layout = layouts.BLOCK_FP8
    return Labels(lambda layer: FLOAT if _is_float(checkpoint, layer) else layout)


def _is_float(checkpoint: Checkpoint, layer: str) -> bool:
    weight = checkpoint.tensors.get(f"{layer}.weight")
    return weight.word.name in FLOATS if weight else layer == HEAD


def _described(checkpoint: Checkpoint, description: Settings) -> Labels:
    group_size = description.size("group_size", 0, least=-1)

    def layout_of(layer: str) -> Layout | None:
        label = description.get(f"{layer}.weight")
        if not isinstance(label, str):
            return None
        layout, scale = BY_LABEL.get(label), checkpoint.tensors.get(f"{layer}.weight_scale")
        if layout is None:
            return unreadable(label)
        if group_size <= 0:
            return layout
        # One group size stands for the whole model, so the tensors tell which layers use it.
        if f"{layer}.weight_scale_second" in checkpoint.tensors:
            return dataclasses.replace(layout, group_size=group_size)
        is_grouped = scale and scale.word.name in FLOATS and scale.storage_shape[1:] > (1,)
        return unreadable(label, group_size) if is_grouped else layout

    keys = [*_EXTRA_QUANTISERS, *(key for key in description.values if key.endswith(".quant_type"))]
    return Labels(layout_of, tuple(key for key in keys if description.get(key)), description)


def _compressed(checkpoint: Checkpoint, section: Settings) -> Labels:
    groups = section.section("config_groups")
    targets = {
        target: _compressed_layout(group, section)
        for group in map(groups.section, groups.values)
        for target in group.items("targets", str)
    }
    ignored = section.items("ignore", str)
    matches = functools.partial(_matches, section.file)

    def first_match(in_order: list[str], doubtful: tuple[str, ...], layer: str) -> Layout:
        """A `doubtful` layer need not be of the class Linear, so its storage decides."""
        if any(matches(target, layer) for target in ignored):
            return FLOAT
        if layer.endswith(doubtful) and _is_float(checkpoint, layer):
            in_order = [target for target in in_order if target != _LINEAR]
        return next((targets[target] for target in in_order if matches(target, layer)), FLOAT)

    extras = [key for key in ("kv_cache_scheme", "transform_config") if section.get(key)]
    if section.section("sparsity_config").get("format", "dense") != "dense":
        extras.append("sparsity_config")
    # A class comes last. The library that writes the files also puts names before patterns.
    as_listed = sorted(targets, key=lambda target: target == _LINEAR)
    names_first = sorted(targets, key=lambda target: (target == _LINEAR, target.startswith("re:")))
    return Labels(
        functools.partial(first_match, names_first, (".mlp.gate", HEAD)),
        tuple(extras),
        as_server_reads=functools.partial(first_match, as_listed, (HEAD,)),
    )


def _matches(file: str, target: str, layer: str) -> bool:
    if target == _LINEAR:
        return True
    if not target.startswith("re:"):
        return target == layer
    try:
        return re.match(target.removeprefix("re:"), layer) is not None
    except re.error as error:
        raise UserValueError(
            f"{target!r} in {file} is no valid pattern ({error}). Correct it."
        ) from None


def _compressed_layout(group: Settings, section: Settings) -> Layout:
    weights, inputs = _side(group.section("weights")), _side(group.section("input_activations"))
    if group.get("format", section.get("format")) not in _FORMATS_WITH_ACTIVATIONS:
        inputs = "float"
    if group.get("output_activations"):
        inputs += " input and quantised output"
    other = unreadable(f"{COMPRESSED_TENSORS} with {weights} weights and {inputs} activations")
    return _COMPRESSED_LAYOUTS.get((weights, inputs), other)


def _side(side: Settings) -> str:
    if not side.values:
        return "float"
    words = [
        "dynamic" if side.get("dynamic") else "",
        "" if side.flag("symmetric", True) else "asymmetric",
        f"{side.text('type', 'int')}{side.size('num_bits', 8)}",
        f"per {side.text('strategy', 'tensor')}",
    ]
    return " ".join(filter(None, words))

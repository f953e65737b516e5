"""Compares the tensors that a checkpoint holds with those that its model needs, by headers."""

import re
from collections.abc import Iterator

from jax_ascend.llm import layouts
from jax_ascend.llm.blueprint import UNLABELLED, Blueprint, Part, Parts
from jax_ascend.llm.checkpoint import DESCRIPTION, Checkpoint
from jax_ascend.llm.config import EMBEDDING, FINAL_NORM, HEAD, ROUTER, ROUTER_BIAS, in_layer
from jax_ascend.llm.labels import Labels
from jax_ascend.llm.layouts import Expected, Layout, Unreadable
from jax_ascend.llm.problems import Problems

# Rope tables, scales for a KV cache or a quantised attention kernel, and legacy copies of norms.
_HARMLESS = re.compile(
    r".*(rotary_emb\.inv_freq|[kv]_proj\.kv_cache_(scale|offset)|norm\.module\.(weight|bias))"
)
_OF_EXTRA_QUANTISERS = re.compile(r".*self_attn\.(fa_[qkv]\.(scale|offset)|[qkv]_scale)")
_DEPTH = re.compile(r"model\.layers\.(\d+)\.")


class Inventory:
    """The outcome of the comparison.

    Attributes:
      blueprint: the one given, with the biases that the checkpoint turns out to have.
      problems: what is missing, misshapen or unexplained.
      unused: tensors of other layers or heads than the model has, which every loader leaves out.
    """

    def __init__(self, checkpoint: Checkpoint, blueprint: Blueprint, labels: Labels) -> None:
        self._checkpoint, self._config, self._labels = checkpoint, blueprint.config, labels
        self._unclaimed = dict(checkpoint.tensors)
        self._unreadable: set[str] = set()
        self.problems = Problems()
        self.unused: list[str] = []
        self.blueprint = blueprint.with_parts(self._claim_projection)
        self._claim_tables()
        for name, width in self._norms():
            self._claim(f"{name}.weight", Expected((width,)))
            self._claim(f"{name}.bias", Expected((width,)), is_required=False)
        self._judge_the_rest()

    def _claim_projection(self, layer: int, key: str, parts: Parts) -> Parts:
        projection, tensors = self._config.projections[key], self._checkpoint.tensors
        if key == ROUTER and self._config.mixture and self._config.mixture.has_router_bias:
            self._claim(in_layer(layer, ROUTER_BIAS), Expected((projection.outputs,)))
        if key != ROUTER and not projection.experts:
            # Smoothing adds biases that config.json does not mention.
            parts = tuple(
                Part(layout, has_bias or (f"{name}.bias" in tensors and "bias" not in layout.spare))
                for (layout, has_bias), name in zip(parts, projection.names(layer), strict=True)
            )
        for index, (part, width) in enumerate(zip(parts, projection.widths, strict=True)):
            expected = part.tensors(projection.inputs, width)
            for names in projection.groups(layer):
                if not projection.experts or self._is_like_expert_0(names[index], part.layout):
                    self._claim_linear(names[index], part.layout, expected)
        return parts

    def _is_like_expert_0(self, name: str, layout: Layout) -> bool:
        own = self._labels.layout_of(name) or UNLABELLED
        if not self._checkpoint.is_quantised or own == layout:
            return True
        self._unreadable.add(name)
        self.problems.add(
            f"{{name}} has {own}, but expert 0 of its layer has {layout}.",
            "Quantise all of a layer's routed experts alike.",
            [name],
        )
        return False

    def _claim_linear(self, name: str, layout: Layout, expected: dict[str, Expected]) -> None:
        if layout == UNLABELLED:
            self.problems.add(
                "The description has no label for {name}.weight.",
                "Use the description that was written with these weights, with the model's own "
                "layer names.",
                [name],
            )
        weight = self._unclaimed.get(f"{name}.weight")
        if isinstance(layout, Unreadable):
            self._unreadable.add(name)
        elif weight and weight.word.name not in expected["weight"].dtypes:
            self._unreadable.add(name)
            self._wrong_storage(name, weight.word.name, layout)
        else:
            for suffix, wanted in expected.items():
                self._claim(f"{name}.{suffix}", wanted)
            for suffix in (*layout.spare, *layouts.OFFSETS):
                self._unclaimed.pop(f"{name}.{suffix}", None)

    def _wrong_storage(self, name: str, dtype: str, layout: Layout) -> None:
        if self._checkpoint.is_quantised:
            reason = f"{{name}}.weight is {dtype}, which does not fit its label {layout.label}."
            way_out = "Use the description or config.json that was written with these weights."
        else:
            reason = f"{{name}}.weight is {dtype}, but nothing says how the model was quantised."
            way_out = f"Put its {DESCRIPTION} beside it, or restore its `quantization_config`."
        self.problems.add(reason, way_out, [name])

    def _claim_tables(self) -> None:
        """A tied model may store either table, or both."""
        table = Expected((self._config.vocabulary, self._config.width))
        stored = [name for name in (EMBEDDING, HEAD) if f"{name}.weight" in self._unclaimed]
        for name in (stored or [EMBEDDING]) if self._config.tied_head else (EMBEDDING, HEAD):
            if (self._labels.layout_of(name) or layouts.FLOAT) != layouts.FLOAT and name == HEAD:
                self._unreadable.add(name)
            else:
                self._claim(f"{name}.weight", table)

    def _norms(self) -> Iterator[tuple[str, int]]:
        yield FINAL_NORM, self._config.width
        for layer in range(self._config.layers):
            yield from ((in_layer(layer, name), n) for name, n in self._config.norms.items())

    def _claim(self, name: str, expected: Expected, is_required: bool = True) -> None:
        entry = self._unclaimed.pop(name, None)
        if entry is None:
            if is_required:
                self.problems.add(
                    "The checkpoint lacks the tensor {name}, which the model needs.",
                    "Fetch the whole checkpoint again, or correct config.json.",
                    [name],
                )
        elif entry.word.name not in expected.dtypes:
            self.problems.add(
                f"{{name}} as stored is {entry.word}, but must be {' or '.join(expected.dtypes)}.",
                "Convert it, or fetch the checkpoint again.",
                [name],
            )
        elif not _fits(entry.storage_shape, expected.shape):
            self.problems.add(
                f"{{name}} as stored has shape {list(entry.storage_shape)}, but config.json "
                f"implies {list(expected.shape)}.",
                "Use the config.json and the labels that belong to these weights.",
                [name],
            )

    def _judge_the_rest(self) -> None:
        for name in self._unclaimed:
            depth = _DEPTH.match(name)
            is_of_extra = self._labels.extras and _OF_EXTRA_QUANTISERS.fullmatch(name)
            if (
                is_of_extra
                or _HARMLESS.fullmatch(name)
                or name.rpartition(".")[0] in self._unreadable
            ):
                continue
            is_other_head = not (self._checkpoint.is_quantised or name.startswith(("model.", HEAD)))
            if is_other_head or (depth and int(depth[1]) >= self._config.layers):
                self.unused.append(name)
            else:
                self.problems.add(
                    "The model has no place for the tensor {name}, and would be wrong without it.",
                    "Export the model again without the feature that adds it, such as an online "
                    "rotation or an adapter.",
                    [name],
                )


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """-1 stands for any size."""
    return shape == wanted or (
        len(shape) == len(wanted) and all(w in (n, -1) for n, w in zip(shape, wanted, strict=True))
    )

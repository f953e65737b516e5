"""Compares the tensors that a checkpoint holds with those that its model needs, by headers."""

import re
from collections.abc import Iterator, Mapping

from jax_ascend.files.entry import Entry
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.contents import DESCRIPTION, Checkpoint
from jax_ascend.llm.checkpoint.labels import Labels
from jax_ascend.llm.checkpoint.layouts import Expected, Layout, Unreadable
from jax_ascend.llm.checkpoint.storage_plan import UNLABELLED, Part, Parts, StoragePlan
from jax_ascend.llm.model.architectures import absent_sizes, speculative_layers
from jax_ascend.llm.model.config import EMBEDDING, FINAL_NORM, HEAD, ROUTER, ROUTER_BIAS, in_layer
from jax_ascend.llm.problems import Problems

KV_SCALE = re.compile(r".*[kv]_proj\.kv_cache_(scale|offset)")
NORM_COPY = re.compile(r".*norm\.module\.(weight|bias)")
# Rotary tables, and the scales of an FP8 cache. Every loader leaves them out.
_NEVER_READ = re.compile(
    r".*(rotary_emb\.(inv_freq|cos_cached|sin_cached)|self_attn\..*\b(q|k|v|kv|prob)_scale)"
)
_OF_EXTRA_QUANTISERS = re.compile(r".*self_attn\.fa_[qkv]\.(scale|offset)")
_DEPTH = re.compile(r"model\.layers\.(\d{1,9})\.")


class Inventory:
    """The outcome of the comparison.

    Attributes:
      plan: the one given, with the biases that the checkpoint turns out to have.
      problems: what is missing or misshapen, for any loader.
      speculative: the tensors of the layers that config.json announces for speculative decoding.
      spare: the other tensors that the model has no place for. Loaders differ on them.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        tensors: Mapping[str, Entry],
        plan: StoragePlan,
        labels: Labels,
    ) -> None:
        self._checkpoint, self._config, self._labels = checkpoint, plan.config, labels
        self._tensors, self._unclaimed = tensors, dict(tensors)
        self._stored_layers = {name.rpartition(".")[0] for name in tensors}
        self._unreadable: set[str] = set()
        absent = ", ".join(f"`{key}`" for key in absent_sizes(checkpoint.settings))
        self._on_defaults = f" It lacks {absent}, so transformers' default holds." if absent else ""
        self.problems = Problems()
        self.speculative: list[str] = []
        self.spare: list[str] = []
        self.plan = plan.with_parts(self._claim_projection)
        self._claim_tables()
        for name, width in self._norms():
            self._claim(f"{name}.weight", Expected((width,)))
            self._claim(f"{name}.bias", Expected((width,)), is_required=False)
        self._claim_cache_vectors()
        self._require_listed()
        self._sort_the_rest()

    def _claim_projection(self, layer: int, key: str, parts: Parts) -> Parts:
        projection, tensors = self._config.projections[key], self._tensors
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
        if name not in self._stored_layers:
            self._lacks(f"{name}.weight")
        elif isinstance(layout, Unreadable):
            self._unreadable.add(name)
        elif weight and weight.word.name not in expected["weight"].dtypes:
            self._unreadable.add(name)
            self._wrong_storage(name, weight.word.name, layout)
        else:
            for suffix, wanted in expected.items():
                self._claim(f"{name}.{suffix}", wanted)
            for suffix in (*layout.spare, *layouts.OFFSETS) if layout.scheme.quantises else ():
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
            layout = self._labels.layout_of(name) or layouts.FLOAT
            if name == HEAD and layout != layouts.FLOAT:
                self._claim_linear(name, layout, layout.tensors(*table.shape[::-1]))
            else:
                self._claim(f"{name}.weight", table)

    def _norms(self) -> Iterator[tuple[str, int]]:
        yield FINAL_NORM, self._config.width
        for layer in range(self._config.layers):
            yield from ((in_layer(layer, name), n) for name, n in self._config.norms.items())

    def _claim_cache_vectors(self) -> None:
        for vector, width in self._config.cache_vectors.items():
            for name in (in_layer(layer, vector) for layer in range(self._config.layers)):
                entry = self._unclaimed.pop(name, None)
                if entry is None or entry.nbytes != width * entry.word.itemsize:
                    self.problems.add(
                        f"`kv_cache_type` is C8, but there is no {{name}} of {width} values.",
                        "Quantise the KV cache again, or delete that key and any KV scales.",
                        [name],
                    )

    def _claim(self, name: str, expected: Expected, is_required: bool = True) -> None:
        entry = self._unclaimed.pop(name, None)
        if entry is None:
            if is_required:
                self._lacks(name)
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
                f"Use the labels and the config.json of these weights.{self._on_defaults}",
                [name],
            )

    def _lacks(self, name: str) -> None:
        self.problems.add(
            "The checkpoint lacks the tensor {name}, which the model needs.",
            f"Fetch the whole checkpoint again, or correct config.json.{self._on_defaults}",
            [name],
        )

    def _require_listed(self) -> None:
        """A server leaves such a parameter holding whatever was in memory."""
        reported = {name for problem in self.problems for name in problem.layers}
        for name, label in self._labels.listed.items():
            if name in self._tensors or name in reported or self._is_dispensable(name, label):
                continue
            self.problems.add(
                "The checkpoint lacks the tensor {name}, which its description lists as "
                f"{label:.40}.",
                "Fetch the whole checkpoint again, or use the description of these weights.",
                [name],
            )

    def _is_dispensable(self, name: str, label: str) -> bool:
        if (
            name in (f"{EMBEDDING}.weight", f"{HEAD}.weight")
            or depth_of(name) >= self._config.layers
        ):
            return label in layouts.BY_LABEL
        if KV_SCALE.fullmatch(name):
            return not self._labels.has_int8_cache
        return bool(NORM_COPY.fullmatch(name) or _NEVER_READ.fullmatch(name))

    def _sort_the_rest(self) -> None:
        layers = self._config.layers
        announced = layers + speculative_layers(self._checkpoint.settings)
        stored = 1 + max(map(depth_of, self._unclaimed), default=0)
        for name in self._unclaimed:
            is_of_extra = self._labels.extras and _OF_EXTRA_QUANTISERS.fullmatch(name)
            is_unread = _NEVER_READ.fullmatch(name) or name.rpartition(".")[0] in self._unreadable
            if depth_of(name) >= announced:
                self.problems.add(
                    f"The checkpoint stores {stored} layers, with tensors such as {{name}}, but "
                    f"`num_hidden_layers` in config.json is {layers}.",
                    "Correct it. Count layers for speculative decoding in "
                    "`num_nextn_predict_layers`.",
                    [name],
                )
            elif depth_of(name) >= layers:
                self.speculative.append(name)
            elif KV_SCALE.fullmatch(name) or not (is_of_extra or is_unread):
                self.spare.append(name)


def report_spare(name: str, problems: Problems) -> None:
    problems.add(
        "The model has no place for the tensor {name}.",
        "Export the model again without the feature that adds it, such as an online rotation, an "
        "adapter or a second head.",
        [name],
    )


def depth_of(name: str) -> int:
    """The decoder layer that a tensor belongs to, or -1."""
    return int(match[1]) if (match := _DEPTH.match(name)) else -1


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """-1 stands for any size."""
    return shape == wanted or (
        len(shape) == len(wanted) and all(w in (n, -1) for n, w in zip(shape, wanted, strict=True))
    )

"""A checkpoint as a server would load it: its tensors and labels, and what is wrong with them."""

import dataclasses

from jax_ascend.core.soc import Soc
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.contents import FLOATS, Checkpoint
from jax_ascend.llm.checkpoint.labels import COMPRESSED_TENSORS, Labels, read_labels
from jax_ascend.llm.checkpoint.layouts import FLOAT, SCALE_BIAS_COLUMNS, Layout
from jax_ascend.llm.checkpoint.served_labels import why_unserved
from jax_ascend.llm.checkpoint.storage_plan import Part, Parts, StoragePlan
from jax_ascend.llm.checkpoint.tensor_inventory import KV_SCALE, NORM_COPY, Inventory, report_spare
from jax_ascend.llm.deployment import file_rules, servers
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.model.architectures import server_traits
from jax_ascend.llm.model.config import EMBEDDING, EXPERT_MLP, HEAD, ROUTER, Config, Projection
from jax_ascend.llm.problems import Problems
from jax_ascend.nn.quantized import MX_BLOCK

_LABEL_IT = "The description has no label for {name}.weight.", "Label it FLOAT."


class StoredModel:
    """It adds what holds on every chip to `problems` and `warnings`.

    Attributes:
      plan: the model that the server builds, without the biases that it drops.
      file_bytes: the size of the tensors that it loads.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: Config,
        dtype: str,
        split: Split,
        problems: Problems,
        warnings: Problems,
    ) -> None:
        self._checkpoint, self._config, self._split = checkpoint, config, split
        self._problems, self._warnings = problems, warnings
        self._traits = server_traits(checkpoint.settings)
        self.labels = self._as_server_reads(read_labels(checkpoint))
        self.tensors = file_rules.served_tensors(checkpoint, problems)
        labelled = StoragePlan.of_labels(config, dtype, self.labels)
        inventory = Inventory(checkpoint, self.tensors, labelled, self.labels)
        for problem in inventory.problems:
            problems.add(problem.reason, problem.way_out, problem.layers)
        file_rules.find_hidden_description(checkpoint, problems)
        loaded = self.tensors.keys() - set(inventory.speculative)
        self.file_bytes = sum(self.tensors[name].nbytes for name in loaded)
        self.plan = inventory.plan.with_parts(self._without_dropped_biases)
        self._judge_spare(inventory.spare)
        if config.tied_head:
            self._judge_tied_tables()
        for layer, key, parts in self.plan:
            projection = config.projections[key]
            for (layout, _), name in zip(parts, projection.names(layer), strict=True):
                self._judge_group_size(name, projection, layout)
                self._judge_layer(name, key, layout)
            if key == EXPERT_MLP[1] and isinstance(parts[0].layout, layouts.Int4AlongN):
                self._judge_scale_bias([name for (name,) in projection.groups(layer)])

    @property
    def made_in(self) -> str:
        """The type that it was quantised in, which the embedding keeps."""
        table = self.tensors.get(f"{EMBEDDING}.weight")
        return table.word.name if table else self._checkpoint.dtype

    def find_on_chip(self, chip: Soc, problems: Problems) -> None:
        """The head and the embedding, and what the chip's registry does not read."""
        has_own_methods = servers.SERVERS[chip.arch].has_own_methods
        if self.labels.as_server_reads and has_own_methods:
            problems.add(
                f"vllm-ascend does not serve {COMPRESSED_TENSORS} on {chip.name}.",
                "Quantise the model with msModelSlim, or choose another chip.",
            )
        config = self._config
        is_asked_for = {
            EMBEDDING: self._traits.labels_embedding,
            HEAD: self._traits.labels_tied_head or not config.tied_head,
        }
        for name in (EMBEDDING, HEAD) if self.labels.description else (HEAD,):
            layout = self.labels.layout_of(name)
            if layout is None and is_asked_for[name] and not has_own_methods:
                problems.add(*_LABEL_IT, [name])
            stays_float = name == EMBEDDING or has_own_methods
            table = Projection(config.width, ((name, config.vocabulary),), stays_float=stays_float)
            if layout and (fault := why_unserved(layout, table, chip)):
                problems.add(*fault, [name])

    def _as_server_reads(self, labels: Labels) -> Labels:
        """Reports a layer for which compressed-tensors' targets mean another thing to a server."""
        if not (as_server_reads := labels.as_server_reads):
            return labels

        def layout_of(name: str) -> Layout:
            served, meant = as_server_reads(name), labels.layout_of(name)
            weight = self._checkpoint.tensors.get(f"{name}.weight")
            if name.endswith(".mlp.gate") and weight and weight.word.name in FLOATS:
                if served != FLOAT and self._traits.router_is_linear:
                    self._problems.add(
                        "The router is stored as floats, but `ignore` does not name it, so a "
                        f"server loads it into a {served} layer, and gives wrong results.",
                        'Add "re:.*mlp.gate$" to `ignore` in `quantization_config`.',
                        [name],
                    )
                return FLOAT
            if served != meant:
                self._warnings.add(
                    f"Several `targets` match these layers. A server takes the first, {served}, "
                    f"but the library that writes such files takes {meant}.",
                    "List the groups with exact names before those with patterns.",
                    [name],
                )
            return served

        return dataclasses.replace(labels, layout_of=layout_of)

    def _without_dropped_biases(self, layer: int, key: str, parts: Parts) -> Parts:
        projection = self._config.projections[key]
        if projection.has_bias:
            return parts
        for part, name in zip(parts, projection.names(layer), strict=True):
            if part.has_bias:
                self._drops_bias(f"{name}.bias")
        return tuple(Part(part.layout, False) for part in parts)

    def _drops_bias(self, name: str) -> None:
        self._warnings.add(
            "The server's model has no place for the bias {name}, and drops it. Unless it is "
            "zero, that garbles the text.",
            "Quantise a linear layer as static W8A8, whose `quant_bias` holds the bias. If "
            "smoothing added it, you can also smooth symmetrically.",
            [name],
        )

    def _judge_spare(self, spare: list[str]) -> None:
        for name in spare:
            if name.endswith(".bias") and not NORM_COPY.fullmatch(name):
                self._drops_bias(name)
            elif NORM_COPY.fullmatch(name):
                self._problems.add(
                    "A server has no place for the copies of norms, such as {name}, and stops.",
                    "Delete every `.module.` tensor, or quantise again with a newer msModelSlim.",
                    [name],
                )
            elif not KV_SCALE.fullmatch(name):
                report_spare(name, self._problems)
            else:
                self._problems.add(
                    "Without `kv_cache_type`, a server has no place for KV scales such as {name}.",
                    'Add "kv_cache_type": "C8" to the description, or delete those tensors.',
                    [name],
                )
        if not self.labels.description:  # Only that makes a server build norms with biases.
            for name in (name for name in self.tensors if name.endswith("norm.bias")):
                self._drops_bias(name)

    def _judge_tied_tables(self) -> None:
        if f"{EMBEDDING}.weight" not in self.tensors and f"{HEAD}.weight" in self.tensors:
            self._problems.add(
                f"A server skips the {HEAD}.weight of a tied model, and {{name}} is missing.",
                "Store that table under the embedding's name.",
                [f"{EMBEDDING}.weight"],
            )

    def _judge_group_size(self, name: str, projection: Projection, layout: Layout) -> None:
        """A server believes the description, whatever the tensors say."""
        size = self.labels.description.get("group_size") if self.labels.description else None
        if size is None or layout.group_size:
            return
        if "MXFP" in layout.label and size != MX_BLOCK:
            wanted = MX_BLOCK
        elif projection.experts and layout.label == "W4A8_DYNAMIC" and size > 0:
            wanted = 0
        else:
            return
        self._problems.add(
            f"`group_size` in the description is {size}, but {layout} here needs {wanted}.",
            f"Set it to {wanted}, or delete it.",
            [name],
        )

    def _judge_layer(self, name: str, key: str, layout: Layout) -> None:
        """What a server needs of a dense layer beyond the tensors that give it its meaning."""
        if key == ROUTER and self._traits.router_is_linear and not self.labels.layout_of(name):
            self._problems.add(*_LABEL_IT, [name])
        is_stored = f"{name}.weight" in self.tensors
        if layout.label == "W8A16" and is_stored and f"{name}.weight_offset" not in self.tensors:
            self._problems.add(
                "A server adds the offsets of W8A16 layers, but {name} is missing.",
                "Store zeros there, in the shape of `weight_scale`.",
                [f"{name}.weight_offset"],
            )

    def _judge_scale_bias(self, down_layers: list[str]) -> None:
        for name in () if self._split.expert_parallel else down_layers:
            entry = self.tensors.get(f"{name}.scale_bias")
            if entry and entry.storage_shape[1:] != (SCALE_BIAS_COLUMNS,):
                self._problems.add(
                    f"A server shares out {SCALE_BIAS_COLUMNS} columns of `scale_bias`, but "
                    f"{{name}} has {list(entry.storage_shape)}, so the results would be wrong.",
                    "Quantise the experts again with msModelSlim, which writes them.",
                    [name],
                )

"""`save_model`: a `Model` as a folder in msModelSlim's layout."""

import collections
import dataclasses
import json
import numbers
import shutil
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jax_ascend
from jax_ascend.core.errors import UserValueError
from jax_ascend.files.atomic import PathLike
from jax_ascend.llm.checkpoint import chip_fitting, written_labels
from jax_ascend.llm.checkpoint.contents import (
    DESCRIPTION,
    QUANTISED_WEIGHTS,
    USUAL_WEIGHTS,
    Checkpoint,
)
from jax_ascend.llm.checkpoint.destination import COMPANIONS, RECIPE, Destination
from jax_ascend.llm.checkpoint.labels import INT8_CACHE, read_labels
from jax_ascend.llm.checkpoint.layouts import FLOAT_LABEL
from jax_ascend.llm.checkpoint.loading import Loader
from jax_ascend.llm.checkpoint.model_tensors import Labelled, labelled_tensors, linear_layers
from jax_ascend.llm.checkpoint.repository import CONFIG
from jax_ascend.llm.checkpoint.shards import write_json, write_shards
from jax_ascend.llm.checkpoint.tensor_inventory import NORM_COPY, depth_of
from jax_ascend.llm.model.architectures import server_traits
from jax_ascend.llm.model.config import HEAD
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.progress import track
from jax_ascend.nn.quantized import MX_BLOCK

SHARD_BYTES = 2 * 10**9
_ROTATION = "optional/quarot.safetensors"


def save_model(
    model: Model,
    folder: PathLike,
    *,
    force: bool = False,
    shard_bytes: int = SHARD_BYTES,
    progress: bool = False,
) -> None:
    """Writes a model as a checkpoint that `load_model` and vllm-ascend read.

    The folder gets the weights in msModelSlim's layout, a record of the recipe, and the config and
    tokenizer of the checkpoint that the model came from. A model with nothing quantised is written
    as transformers would. One that is still what msModelSlim wrote keeps every tensor's bytes.

    A scheme that no server has a label for is refused before anything is written. After an error
    or an interrupt, the folder is as it was.

    Args:
      model: from `load_model`, `apply_scheme` or `quantize`.
      folder: where to write. It must be new or empty, unless `force` is true.
      force: whether to replace a checkpoint that is there. The folder's other files are kept.
      shard_bytes: the weights are split among files of at most this size.
      progress: whether to show progress on stderr.
    """
    source = Checkpoint.behind(model)
    if not isinstance(shard_bytes, numbers.Integral) or shard_bytes < 1:
        raise UserValueError(f"`shard_bytes` is {shard_bytes!r}, but must be a positive integer.")
    if model.config not in (source.config, source.config.with_int8_cache()):
        raise UserValueError(
            f"The config.json of {source.name}, which the model came from, does not describe it. "
            "Correct that file, and load the model again."
        )
    destination = Destination(folder, source, force)
    contents = _as_it_was(source) if _is_unchanged(model, source) else _from_weights(model, source)
    labels: dict[str, str] = {}

    def noting_labels() -> Iterator[tuple[str, np.ndarray]]:
        for name, tensor, label in track(contents.tensors, "saving, tensors", None, progress):
            labels[name] = label
            yield name, tensor

    with destination.draft() as draft:
        is_float = contents.description is None
        filename = USUAL_WEIGHTS if is_float else QUANTISED_WEIGHTS
        write_shards(draft, filename, noting_labels(), int(shard_bytes))
        if contents.description is not None:
            # A server may ask for the label of a tied head, which is not stored.
            labels.setdefault(f"{HEAD}.weight", FLOAT_LABEL)
            write_json(draft / DESCRIPTION, {**contents.description, **labels})
        _copy_companions(source, draft, contents.description or {})
        write_json(draft / RECIPE, _recipe(model, source))
        write_json(draft / CONFIG, _settings(model, source))


class _Contents(NamedTuple):
    """`description` has the keys that are no labels. A float model has none."""

    tensors: Iterator[Labelled]
    description: Mapping[str, object] | None


def _is_unchanged(model: Model, source: Checkpoint) -> bool:
    """Whether msModelSlim's files load as exactly this model.

    Loading rounds scales and leaves out tensors that only a server reads, so only the files
    themselves have every byte.
    """
    if not (source.is_quantised and read_labels(source).description):
        return False
    loaded = Loader.as_stored(source, model.soc).load(progress=False)
    pair = model.anonymous, loaded.anonymous
    forms = set(map(jax.tree.structure, pair))
    return len(forms) == 1 and jax.tree.all(jax.tree.map(_has_same_bytes, *pair))


def _has_same_bytes(first: jax.Array, second: jax.Array) -> bool:
    is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    mine, theirs = (np.ravel(np.asarray(array)).view("u1") for array in (first, second))
    return is_alike and np.array_equal(mine, theirs)


def _as_it_was(source: Checkpoint) -> _Contents:
    """Without the copies of norms that old releases wrote, which stop a server."""
    labels = read_labels(source)
    assert labels.description is not None
    names = (name for name in source.tensors if not NORM_COPY.fullmatch(name))
    tensors = (Labelled(n, source.read(n), labels.listed.get(n, FLOAT_LABEL)) for n in names)
    keys = {k: v for k, v in labels.description.values.items() if not NORM_COPY.fullmatch(k)}
    return _Contents(tensors, {"version": "1.0.0"} | keys)


def _from_weights(model: Model, source: Checkpoint) -> _Contents:
    counts: collections.Counter[str] = collections.Counter()
    has_mx = False
    for name, projection, scheme in linear_layers(model):
        layout = written_labels.layout_for(scheme)
        if scheme.quantises:
            written_labels.require_a_server(layout, projection, name, model.soc)
            counts[layout.label] += 1
            has_mx |= scheme.mx
            served = dataclasses.replace(layout.scheme, dtype=scheme.dtype)
            served = chip_fitting.fit_layer(served, model.soc, bool(projection.experts))
            if not written_labels.is_called_alike(scheme, served):
                warnings.warn(
                    f"{scheme.name} is saved as {layout}, which handles scales, biases or norms in "
                    "its own way. The saved model's logits may differ by a rounding.",
                    stacklevel=3,
                )

    def tensors() -> Iterator[Labelled]:
        yield from labelled_tensors(model)
        yield from _speculative_layers(source)

    if not (counts or model.config.has_int8_cache):
        return _Contents(tensors(), None)
    description = {
        "version": "1.0.0",
        "model_quant_type": max(counts, key=counts.__getitem__, default=FLOAT_LABEL),
        "group_size": MX_BLOCK if has_mx else 0,
        "metadata": {},
        "optional": source.description.get("optional", {}) if source.description else {},
    }
    if model.config.has_int8_cache:
        description |= dict.fromkeys(("kv_cache_type", "kv_quant_type"), INT8_CACHE)
    return _Contents(tensors(), description)


def _speculative_layers(source: Checkpoint) -> Iterator[Labelled]:
    """A `Model` leaves them out, but config.json still announces them."""
    labels = read_labels(source)
    if labels.description or not source.is_quantised:
        for name in source.tensors:
            if depth_of(name) >= source.config.layers:
                yield Labelled(name, source.read(name), labels.listed.get(name, FLOAT_LABEL))


def _copy_companions(source: Checkpoint, draft: Path, description: Mapping[str, object]) -> None:
    files = source.files
    for name in (*COMPANIONS, _ROTATION) if description.get("optional") else COMPANIONS:
        if files.has(name) or name in files.filenames:  # One that is out of reach is an error.
            (draft / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(files.path(name), draft / name)


def _settings(model: Model, source: Checkpoint) -> dict[str, object]:
    """config.json, with what a server needs to build this very model."""
    settings = dict(source.settings.values)
    settings.pop("quantization_config", None)
    keys = [key for key in ("dtype", "torch_dtype") if key in settings] or ["dtype"]
    settings |= dict.fromkeys(keys, model.embedding.dtype.name)
    if model.config.tied_head and model.untied_head is not None:
        settings["tie_word_embeddings"] = False
    if model.config.mixture:
        settings |= {
            key: value for key, value, _ in server_traits(source.settings).keys_for_experts
        }
    return settings


def _recipe(model: Model, source: Checkpoint) -> dict[str, object]:
    """It names a folder without its path, since checkpoints get published."""
    assert model.origin is not None
    place, revision, steps = model.origin
    record: dict[str, object] = {
        "jax_ascend": jax_ascend.__version__,
        "source": Path(place).name if Path(place).is_absolute() else place,
        "revision": revision,
        "soc": model.soc,
        "scheme": model.scheme.name,
    }
    if source.files.has(RECIPE):
        record["source_recipe"] = source.files.settings(RECIPE).values
    return record | json.loads(steps or "{}")

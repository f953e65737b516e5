"""From a checkpoint to a `Model`, quantising one layer at a time."""

import os
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.llm import support
from jax_ascend.llm.checkpoint import Checkpoint
from jax_ascend.llm.config import Config, Projection
from jax_ascend.llm.decoder import Model, Stack
from jax_ascend.llm.linear import Linear, quantise_weights
from jax_ascend.llm.progress import track
from jax_ascend.llm.schemes import Scheme, find_scheme
from jax_ascend.llm.selection import Selection, select

_EMBEDDING, _HEAD, _FINAL_NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"


def load_model(
    model: str | os.PathLike[str],
    scheme: str | Scheme = "bf16",
    *,
    soc: str | None = None,
    skip: str | Sequence[str] = (),
    progress: bool = False,
) -> Model:
    """Loads a dense Llama, Qwen2 or Qwen3 checkpoint and quantises its linear layers.

    A scheme that the chip lacks raises `AclnnError` before any file is read or downloaded.

    Args:
      model: a Hub name or a folder, with safetensors weights, sharded or not.
      scheme: a name in `SCHEMES`, or a `Scheme`.
      soc: the chip; by default that of `use_soc`, or ascend950.
      skip: patterns of the linear layers to leave unquantised, such as "down_proj" or "layers.0.*".
      progress: whether to show progress on stderr.
    """
    chip = support.choose_soc(soc)
    fitted = support.fit(find_scheme(scheme), chip)
    checkpoint = Checkpoint(model)
    selection = select(checkpoint.config, skip)
    support.check_widths(fitted, chip, checkpoint.config, selection)
    return build_model(checkpoint, fitted, chip, selection, progress)


def build_model(
    checkpoint: Checkpoint,
    scheme: Scheme,
    soc: str,
    selection: Selection,
    progress: bool,
    sibling: Model | None = None,
) -> Model:
    """Takes a fitted scheme. A `sibling` of the same dtype lends its embedding and head."""
    config, shapes = checkpoint.config, _tensor_shapes(checkpoint.config)
    checkpoint.check_tensors(shapes)

    def read(name: str) -> np.ndarray:
        return checkpoint.read(name, shapes[name]).astype(jnp.dtype(scheme.dtype), copy=False)

    def read_linear(projection: Projection, layer: int) -> Linear:
        def joined(kind: str) -> np.ndarray:
            return np.concatenate([read(f"{name}.{kind}") for name in projection.names(layer)])

        return Linear(joined("weight"), None, joined("bias") if projection.has_bias else None)

    def read_stack(key: str, projection: Projection) -> Stack:
        flags = tuple(scheme.quantises and flag for flag in selection[key])
        kinds: dict[bool, list[Linear]] = {True: [], False: []}
        for layer, is_quantised in enumerate(flags):
            weights = read_linear(projection, layer)
            stored = jax.device_get(quantise_weights(scheme, weights)) if is_quantised else weights
            kinds[is_quantised].append(stored)
        return Stack(_stacked(kinds[True]), _stacked(kinds[False]), flags)

    def read_norms(norm: str) -> jax.Array:
        return jax.device_put(np.stack([read(_norm_name(i, norm)) for i in range(config.layers)]))

    if sibling and sibling.scheme.dtype == scheme.dtype:
        embedding, head = sibling.embedding, sibling.untied_head
    else:
        embedding = jax.device_put(read(_EMBEDDING))
        head = None if config.tied_head else jax.device_put(read(_HEAD))
    projections = config.projections.items()
    steps = track(projections, f"{scheme.name}, loading", len(projections), progress)
    return Model(
        embedding,
        head,
        jax.device_put(read(_FINAL_NORM)),
        {norm: read_norms(norm) for norm in config.norms},
        {key: read_stack(key, projection) for key, projection in steps},
        config,
        scheme,
        soc,
    )


def _stacked(layers: list[Linear]) -> Linear | None:
    if not layers:
        return None
    return jax.tree.map(lambda *arrays: jax.device_put(np.stack(arrays)), *layers)


def _norm_name(layer: int, norm: str) -> str:
    return f"model.layers.{layer}.{norm}.weight"


def _tensor_shapes(config: Config) -> dict[str, Shape]:
    tables = [_EMBEDDING] if config.tied_head else [_EMBEDDING, _HEAD]
    shapes: dict[str, Shape] = dict.fromkeys(tables, (config.vocabulary, config.width))
    shapes[_FINAL_NORM] = (config.width,)
    for layer in range(config.layers):
        shapes |= {_norm_name(layer, norm): (width,) for norm, width in config.norms.items()}
        for projection in config.projections.values():
            for name, (_, width) in zip(projection.names(layer), projection.parts, strict=True):
                shapes[f"{name}.weight"] = (width, projection.inputs)
                if projection.has_bias:
                    shapes[f"{name}.bias"] = (width,)
    return shapes

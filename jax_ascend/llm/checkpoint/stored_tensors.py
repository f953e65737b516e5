"""From a layer's `Weights` back to the tensors that msModelSlim's layout has for it."""

import functools
import itertools
from collections.abc import Iterator

import jax
import numpy as np

import jax_ascend as ja
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.llm.checkpoint.layouts import SCALE_BIAS_COLUMNS, SHARED
from jax_ascend.llm.model.config import Projection
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.methods.dynamic import Mx, PerToken
from jax_ascend.nn.methods.float_inputs import Unquantized, UnquantizedExperts, WeightOnly
from jax_ascend.nn.methods.static import Static
from jax_ascend.nn.methods.w4a8 import W4A8
from jax_ascend.nn.quantized import MX_BLOCK

Stored = dict[str, np.ndarray]


def stored_parts(weights: Weights, projection: Projection, widths: list[int]) -> Iterator[Stored]:
    """The tensors of each of the linear layers that `weights` joins, by their suffixes."""
    whole = {suffix: np.asarray(array) for suffix, array in _tensors(weights, projection).items()}
    if weights.bias is not None and "bias" not in whole:
        dtype = np.float32 if weights.scheme.quantises else weights.bias.dtype
        whole["bias"] = np.asarray(weights.bias, dtype).ravel()
    total = sum(widths)
    for start, end in itertools.pairwise([0, *itertools.accumulate(widths)]):
        # A tensor that is packed along N has fewer rows than there are outputs.
        yield {
            suffix: array
            if suffix in SHARED
            else array[len(array) * start // total : len(array) * end // total]
            for suffix, array in whole.items()
        }


@functools.singledispatch
def _tensors(weights: Weights, projection: Projection) -> Stored:
    raise AssertionError(f"{weights} has no label, so it should have been refused.")


@_tensors.register
def _floats(weights: Unquantized, projection: Projection) -> Stored:
    weight = np.asarray(weights.weight)
    return {"weight": weight.T if isinstance(weights, UnquantizedExperts) else weight}


@_tensors.register
def _per_channel(weights: PerToken | WeightOnly, projection: Projection) -> Stored:
    codes = np.asarray(weights.weight).T
    is_packed = weights.scheme.weights == "int4"
    return {"weight": _int4_values(codes) if is_packed else codes} | _scales(weights.scale)


@_tensors.register
def _microscaled(weights: Mx, projection: Projection) -> Stored:
    flat = np.asarray(weights.scale).swapaxes(0, 1).reshape(weights.shape[-1], -1).view(np.uint8)
    blocks = ceil_div(projection.inputs, MX_BLOCK)
    return {"weight": np.asarray(weights.weight).T, "weight_scale": flat[:, :blocks]}


@_tensors.register
def _static(weights: Static, projection: Projection) -> Stored:
    if weights.bias is not None or weights.quant_bias is None:
        weights = weights.with_bias_in_sums()
    codes, scale = np.asarray(weights.weight).T, np.asarray(weights.scale, np.float32)
    offset, sums = np.asarray(weights.input_offset, np.float32), np.asarray(weights.quant_bias)
    # A float16 product takes its scales as the low halves of 64-bit words.
    in_words = weights.scheme.dtype == "float16"
    stored = {
        "weight": codes,
        "input_scale": np.asarray(weights.input_scale, np.float32),
        "input_offset": offset,
        "deq_scale": scale.view(np.uint32).astype(np.int64) if in_words else scale,
        "quant_bias": sums,
    }
    if projection.has_bias:  # A server has a parameter for it, which it never adds.
        stored["bias"] = ((sums + offset * codes.sum(1)) * scale).astype(np.float32)
    return stored


@_tensors.register
def _int4_along_n(weights: W4A8, projection: Projection) -> Stored:
    scale, whole = np.asarray(weights.scale)[:, None], np.asarray(weights.scale_bias)[:, None]
    stored = _scales(weights.scale) | {"scale_bias": whole}
    if projection.is_row:
        values = _int4_values(np.asarray(weights.weight))
        slices = np.array_split(values, SCALE_BIAS_COLUMNS)
        sums = 8 * np.stack([own.sum(0) for own in slices], axis=1).astype(np.float32)
        stored["scale_bias"] = sums * scale
        # This is zero unless the model's own value is not the sum that it should be.
        stored["scale_bias"][:, :1] += whole - sums.sum(1, keepdims=True) * scale
    return {"weight": np.ascontiguousarray(weights.weight).view(np.int8).T} | stored


def _scales(scale: jax.Array) -> Stored:
    column = np.asarray(scale, np.float32)[:, None]
    return {"weight_scale": column, "weight_offset": np.zeros_like(column)}


def _int4_values(words: np.ndarray) -> np.ndarray:
    return np.asarray(ja.formats.decode(ja.formats.unpack(words, "int4"), "int4"), np.int8)

"""Writes an `Update` into a torch tensor's own memory, in a time that its size does not affect."""

import math

import numpy as np
import torch

from jax_ascend.calling import Update
from jax_ascend.core.checks import Shape
from jax_ascend.core.views import View
from jax_ascend.torch_npu.memory import as_array, host_of

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def patch(tensor: torch.Tensor, update: Update) -> torch.Tensor:
    """Of two parts for one place, NumPy too keeps the last."""
    places, shape = np.asarray(update.places), update.shape or tuple(tensor.shape)
    depth = places.shape[1]
    is_inside = ((places >= 0) & (places < shape[:depth])).all(1)
    if tensor.numel() and is_inside.any():
        index, parts = tuple(places[is_inside].T), np.asarray(update.parts)
        parts = parts if is_inside.all() else parts[is_inside]
        if tensor.is_contiguous():
            as_array(tensor, shape, parts.dtype)[index] = parts
        else:
            _patch_view(tensor, shape, index, parts)
    torch.autograd.graph.increment_version(tensor)
    return tensor


def _patch_view(
    tensor: torch.Tensor, shape: Shape, index: tuple[np.ndarray, ...], parts: np.ndarray
) -> None:
    words = np.from_dlpack(host_of(tensor).detach().view(_WORDS[tensor.itemsize]))
    parts, depth = parts.view(words.dtype), len(index)
    if View(words.shape, tensor.stride(), 0).reshaped(shape):
        words.reshape(shape)[index] = parts
    else:  # No strides give that shape, so each element is addressed by its number.
        size = math.prod(shape[depth:])
        starts = np.ravel_multi_index(index, shape[:depth]) * size
        words.flat[np.add.outer(starts, np.arange(size)).ravel()] = parts.ravel()

"""Operators that only move elements: roll, and the tiled storage formats."""

import math
from collections.abc import Sequence

import numpy as np

from validation.oracle.dtypes import Array

_PRIVATE_FORMATS = {3: "NC1HWC0", 4: "FRACTAL_Z", 29: "FRACTAL_NZ"}


def roll(
    x: Array,
    shifts: int | Sequence[int],
    dims: int | Sequence[int] = (),
    *,
    out: Array | None = None,
    soc: str = "ascend950",
) -> Array:
    shifts = shifts if isinstance(shifts, Sequence) else [shifts]
    dims = dims if isinstance(dims, Sequence) else [dims]
    if x.size == 0:
        return x.copy()
    if not dims:
        return roll(x.reshape(-1), shifts, 0).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        extent = x.shape[dim]
        x = np.take(x, (np.arange(extent) - shift % extent) % extent, axis=dim)
    return x


def format_cast(x: Array, format: str | int, *, soc: str = "ascend950") -> Array:
    """The storage that holds the logical values `x` in `format`."""
    storage_shape, position = _placement(x.shape, x.itemsize, format)
    storage = np.zeros(storage_shape, x.dtype)
    storage[position] = x
    return storage


def logical_values(storage: Array, shape: tuple[int, ...], format: str | int) -> Array:
    """The inverse of `format_cast`."""
    storage_shape, position = _placement(shape, storage.itemsize, format)
    return np.asarray(storage.reshape(storage_shape)[position]).reshape(shape)


def _placement(
    shape: tuple[int, ...], itemsize: int, format: str | int
) -> tuple[tuple[int, ...], tuple[Array, ...]]:
    """The storage's shape, and the index into it of every logical element."""
    name = _PRIVATE_FORMATS.get(format) if isinstance(format, int) else format.upper()
    c0 = 32 if itemsize == 1 else 16

    if name == "FRACTAL_NZ" and len(shape) >= 2:
        *batch, row, column = np.indices(shape, sparse=True)
        tiles = (math.ceil(shape[-1] / c0), math.ceil(shape[-2] / 16))
        position = (*batch, column // c0, row // 16, row % 16, column % c0)
        return (*shape[:-2], *tiles, 16, c0), position

    if name in ("NC1HWC0", "FRACTAL_Z") and shape:
        nchw = shape if len(shape) == 4 else (1, *shape, 1, 1)[:4]
        images, channels, height, width = nchw
        n, c, h, w = (index.reshape(shape) for index in np.indices(nchw))
        c1 = math.ceil(channels / c0)
        if name == "NC1HWC0":
            return (images, c1, height, width, c0), (n, c // c0, h, w, c % c0)
        position = (((c // c0) * height + h) * width + w, n // 16, n % 16, c % c0)
        return (c1 * height * width, math.ceil(images / 16), 16, c0), position

    return shape, tuple(np.indices(shape, sparse=True))

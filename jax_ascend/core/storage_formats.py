"""Storage formats: plain labels, and the private formats that tile their data."""

import math
from typing import TypeVar

import jax
import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.core.errors import UserTypeError
from jax_ascend.core.tiling.rows import ceil_div

PLAIN_FORMATS = {
    "UNDEFINED": -1,
    "NCHW": 0,
    "NHWC": 1,
    "ND": 2,
    "HWCN": 16,
    "NDHWC": 27,
    "NCDHW": 30,
    "NC": 35,
    "NCL": 47,
}
TILED_FORMATS = {"NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29}
UNSPECIFIED_FORMATS = {
    "NC1HWC0_C04": 12,
    "NDC1HWC0": 32,
    "FRACTAL_Z_3D": 33,
    "FRACTAL_NZ_C0_16": 50,
    "FRACTAL_NZ_C0_32": 51,
    "FRACTAL_NZ_C0_2": 52,
    "FRACTAL_NZ_C0_4": 53,
    "FRACTAL_NZ_C0_8": 54,
}
FORMAT_CODES = PLAIN_FORMATS | TILED_FORMATS | UNSPECIFIED_FORMATS
_BY_CODE = {code: name for name, code in FORMAT_CODES.items()}
_TILE_ROWS = 16

Array = TypeVar("Array", jax.Array, np.ndarray)


def format_name(spelling: str | int) -> str:
    """The name of a format given by name or ACL code. An unknown one comes back as text."""
    if isinstance(spelling, str):
        return "FRACTAL_NZ" if spelling.upper() == "NZ" else spelling.upper()
    if isinstance(spelling, int | np.integer) and not isinstance(spelling, bool):
        return _BY_CODE.get(int(spelling), str(spelling))
    raise UserTypeError(
        f"`format` must be a name such as 'ND' or an ACL code, but is {spelling!r}."
    )


def can_tile(format: str, rank: int) -> bool:
    return rank >= 2 if format == "FRACTAL_NZ" else 1 <= rank <= 4


class Tiles:
    """A tiled format as four steps: pad, split axes into tiles, transpose, and merge."""

    def __init__(self, format: str, shape: Shape, itemsize: int, c0: int | None = None) -> None:
        """`c0` is the width of a tile, where it is not the usual one for `itemsize`."""
        self.shape, c0 = shape, c0 or (32 if itemsize == 1 else 16)
        if format == "FRACTAL_NZ":
            batch = len(shape) - 2
            self.logical, tile = shape, (*[1] * batch, _TILE_ROWS, c0)
            order = (*range(batch), batch + 2, batch, batch + 1, batch + 3)
        else:
            self.logical = shape if len(shape) == 4 else (1, *shape, 1, 1)[:4]
            tile = (1, c0, 1, 1) if format == "NC1HWC0" else (_TILE_ROWS, c0, 1, 1)
            order = (0, 1, 3, 4, 2) if format == "NC1HWC0" else (2, 4, 5, 0, 1, 3)
        axes = [
            (ceil_div(size, step), step) if step > 1 else (size,)
            for size, step in zip(self.logical, tile, strict=True)
        ]
        self.order = order
        self.padded = tuple(map(math.prod, axes))
        self.split = tuple(size for axis in axes for size in axis)
        self.moved = tuple(self.split[axis] for axis in order)
        merged = (math.prod(self.moved[:3]), *self.moved[3:])
        self.storage = merged if format == "FRACTAL_Z" else self.moved

    @property
    def is_in_order(self) -> bool:
        """Whether the storage is just the values in row-major order, as for a labelled cache."""
        moving = [axis for axis in self.order if self.split[axis] > 1]
        return self.padded == self.logical and moving == sorted(moving)

    def laid_out(self, values: Array) -> Array:
        """The storage of logical values, with zero bits as padding."""
        if self.is_in_order:
            return values.reshape(self.storage)
        padding = [(0, full - size) for size, full in zip(self.logical, self.padded, strict=True)]
        padded = values.__array_namespace__().pad(values.reshape(self.logical), padding)
        return padded.reshape(self.split).transpose(self.order).reshape(self.storage)

    def values(self, storage: Array) -> Array:
        """Undoes `laid_out`."""
        split = storage.reshape(self.moved).transpose(np.argsort(self.order).tolist())
        return split.reshape(self.padded)[tuple(map(slice, self.logical))].reshape(self.shape)


def storage_shape(format: str, shape: Shape, itemsize: int) -> Shape:
    """The shape in which `format` stores a dense tensor."""
    return Tiles(format, shape, itemsize).storage if format in TILED_FORMATS else shape

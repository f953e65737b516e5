"""The static description of a tensor: all that a contract may look at."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_ascend.core import storage_formats
from jax_ascend.core.checks import ACLNN, Shape, not_implemented
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES, E8M0, array_dtype_name, is_64_bit, shape_in_elements
from jax_ascend.core.movement import bit_for_bit
from jax_ascend.core.soc import Soc
from jax_ascend.core.storage_formats import TILED_FORMATS, UNSPECIFIED_FORMATS
from jax_ascend.core.views import View, row_major_strides

BAD_VIEW = ACLNN.reporting("561103")


class Layout(NamedTuple):
    """The static half of a `Tensor`. `None` leaves the view or the dtype to the storage."""

    view: View | None = None
    format: str = "ND"
    dtype: str | None = None
    soc: Soc | None = None
    storage_rank: int = 0  # What the view was made for.

    def fitted(self, storage_shape: Shape) -> "Layout":
        """Follows the leading axes that `vmap`, `scan` or stacking gave or took from the storage.

        New ones become leading axes of the view. A strided view that lost some applies to each
        slice of its storage.
        """
        extra = len(storage_shape) - self.storage_rank
        if self.view is None or extra == 0:
            return self
        view, batch = self.view, storage_shape[: max(extra, 0)]
        if self.format == "FRACTAL_NZ" and self.storage_rank > 1:
            is_swapped = view.is_swapped
            shape = batch + (view.swapped if is_swapped else view).shape[max(-extra, 0) :]
            view = View(shape, row_major_strides(shape), 0)
            view = view.swapped if is_swapped else view
        elif self.format not in TILED_FORMATS:
            steps = row_major_strides(storage_shape)[: len(batch)]
            view = View(batch + view.shape, steps + view.strides, view.offset)
        return self._replace(view=view, storage_rank=len(storage_shape))


@dataclasses.dataclass(frozen=True)
class Spec:
    """An argument or a result. Its `shape` counts words where `dtype` is packed."""

    name: str
    shape: Shape
    dtype: str
    storage_shape: Shape
    storage_dtype: np.dtype
    layout: Layout
    is_tensor: bool = False

    @classmethod
    def of(cls, name: str, storage: Any, layout: Layout | None = None) -> "Spec":
        """Describes an array, or with `layout` the storage of a `Tensor`."""
        shape = tuple(storage.shape)
        known = (layout or Layout()).fitted(shape)
        dtype = np.dtype(storage.dtype).newbyteorder("=")
        logical = known.dtype or array_dtype_name(dtype)
        view_shape = known.view.shape if known.view else shape
        return cls(name, view_shape, logical, shape, dtype, known, is_tensor=layout is not None)

    @classmethod
    def new(cls, shape: Shape, dtype: str) -> "Spec":
        """Describes a dense result."""
        info = DTYPES[dtype]
        return cls._dense(shape, dtype, info.storage, None if info.is_native else dtype, "ND")

    @classmethod
    def _dense(
        cls, shape: Shape, dtype: str, word: np.dtype, declared: str | None, format: str
    ) -> "Spec":
        view = View(shape, row_major_strides(shape), 0) if format in TILED_FORMATS else None
        stored = storage_formats.storage_shape(format, shape, word.itemsize)
        return cls(
            "result",
            shape,
            dtype,
            stored,
            word,
            Layout(view, format, declared, None, len(stored) if view else 0),
        )

    @classmethod
    def packed(cls, shape: Shape, dtype: str) -> "Spec":
        """Describes a dense result of `shape` elements, packed along the last axis."""
        per_word = DTYPES[dtype].per_word
        return cls.new((*shape[:-1], shape[-1] // per_word) if per_word > 1 else shape, dtype)

    def like(self, format: str = "ND") -> "Spec":
        """Describes a dense result with this shape and dtype, whatever the dtype is."""
        return self._dense(self.shape, self.dtype, self.storage_dtype, self.layout.dtype, format)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def format(self) -> str:
        return self.layout.format

    @property
    def strides(self) -> Shape:
        return self.layout.view.strides if self.layout.view else row_major_strides(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.layout.view is None or self.layout.view.is_contiguous

    @property
    def is_strided(self) -> bool:
        """Whether the storage may hold elements outside the view."""
        return self.layout.view is not None and self.format not in TILED_FORMATS

    @property
    def is_transposed(self) -> bool:
        """Whether the last two axes have changed places in memory."""
        view = self.layout.view
        if view is None or self.rank < 2:
            return False
        if self.format == "FRACTAL_NZ":
            return view.is_swapped
        return view.strides[-2] == 1 and view.strides[-1] > 1

    @property
    def tiles(self) -> storage_formats.Tiles:
        """The geometry of a tiled format. A transposed view has that of the tensor it views."""
        shape = (*self.shape[:-2], *self.shape[:-3:-1]) if self.is_transposed else self.shape
        return storage_formats.Tiles(self.format, shape, self.storage_dtype.itemsize)

    @property
    def is_only_labelled(self) -> bool:
        """Whether its tiled format moves no element, so that reading and writing need no copy."""
        return self.format in TILED_FORMATS and not self.is_transposed and self.tiles.is_in_order

    @property
    def text(self) -> str:
        """The logical type and shape, and the storage's where that differs."""
        logical = type_text(self.dtype, shape_in_elements(self.shape, self.dtype))
        stored = type_text(self.storage_dtype, self.storage_shape)
        label = "" if self.format == "ND" else f" {self.format}"
        return logical + label + ("" if stored == logical else f" in {stored}")

    def check_layout(self) -> None:
        """Refuses a dtype, a format or a view that does not fit the storage."""
        if self.layout.dtype:
            word = DTYPES[self.dtype].storage.name
            ACLNN.require(
                self.storage_dtype.name == word or self.storage_dtype.name == self.dtype == E8M0,
                self,
                f"`{self.name}` is declared {self.dtype}, which is stored as {word}, "
                f"but its storage is {self.storage_dtype}",
                "Turn on `jax_enable_x64`, without which `jax.jit` narrows its arguments"
                if is_64_bit(DTYPES[self.dtype].storage)
                else f"Store it as {word}, as `formats.pack` does",
            )
        if self.format in UNSPECIFIED_FORMATS:
            not_implemented(self, f"format {self.format}, which `{self.name}` has,")
        if self.format in TILED_FORMATS:
            self._check_tiles()
        elif self.layout.view and not self.is_empty:
            low, high = self.layout.view.reach
            size = math.prod(self.storage_shape)
            BAD_VIEW.require(
                low >= 0 and high < size,
                self,
                f"the view of `{self.name}` reaches elements {low} to {high} "
                f"of a storage that has {size}",
                "Correct its shape, strides or offset",
            )

    def _check_tiles(self) -> None:
        ACLNN.require(
            storage_formats.can_tile(self.format, self.rank),
            self,
            f"`{self.name}` has rank {self.rank}, which {self.format} cannot hold",
            "Keep it in ND",
        )
        ACLNN.require(
            (self.is_contiguous or (self.is_transposed and self.format == "FRACTAL_NZ"))
            and self.layout.view
            and self.layout.view.offset == 0,
            self,
            f"`{self.name}` is a strided view in the tiled format {self.format}",
            "Take the view in ND, then use `format_cast`",
        )
        tiled = self.tiles.storage
        ACLNN.require(
            self.storage_shape in (tiled, (math.prod(tiled),)),
            self,
            f"`{self.name}` has storage of shape {list(self.storage_shape)}, "
            f"but {self.format} stores {list(self.shape)} as {list(tiled)}",
            "Make it with `format_cast`",
        )

    def read(self, storage: jax.Array) -> jax.Array:
        """The logical values in `storage`, dense and row-major."""

        def untiled(tiles: jax.Array) -> jax.Array:
            values = self.tiles.values(tiles)
            return values.mT if self.is_transposed else values

        if self.is_only_labelled:
            return storage.reshape(self.shape)
        if self.format in TILED_FORMATS:
            return bit_for_bit(untiled, storage)
        return bit_for_bit(self.layout.view.read, storage) if self.layout.view else storage

    def write(self, storage: jax.Array | None, values: jax.Array) -> jax.Array:
        """The storage that holds `values`. Only a strided view needs the old `storage`."""
        if self.is_strided:
            assert self.layout.view is not None
            assert storage is not None
            return bit_for_bit(self.layout.view.write, storage, values)
        if self.format not in TILED_FORMATS or self.is_only_labelled:
            return values.reshape(self.storage_shape)

        def tiled(values: jax.Array) -> jax.Array:
            upright = values.mT if self.is_transposed else values
            return self.tiles.laid_out(upright).reshape(self.storage_shape)

        return bit_for_bit(tiled, values)


def unshared(array: Any) -> Any:
    """JAX remembers a NumPy array's device copy by identity, whether or not x64 was on."""
    array = native_order(array)
    return array.view() if isinstance(array, np.ndarray) and is_64_bit(array.dtype) else array


def native_order(array: Any) -> Any:
    """JAX rejects NumPy arrays in the other byte order."""
    if isinstance(array, np.ndarray) and not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return array

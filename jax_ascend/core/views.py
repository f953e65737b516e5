"""Reading and writing a strided view with slices and transposes, and a gather as last resort."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_ascend.core.checks import Shape

Axis = tuple[int, int]  # Extent and stride.


def row_major_strides(shape: Shape) -> Shape:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


@dataclasses.dataclass(frozen=True)
class View:
    """`view[i] = storage.ravel()[offset + sum(i * strides)]`, all in elements."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, row_major_strides(self.shape), strict=True)
        return 0 in self.shape or all(n == 1 or stride == dense for n, stride, dense in pairs)

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest index that a non-empty view touches."""
        steps = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(s, 0) for s in steps), sum(max(s, 0) for s in steps)
        return self.offset + low, self.offset + high

    @property
    def swapped(self) -> "View":
        """With the last two axes in each other's place."""
        view = self
        if self.shape[-1] == 1 and self.strides[-1] == self.strides[-2]:
            # An axis of size 1 may have any stride, and a smaller one shows that it has moved.
            view = View(self.shape, (*self.strides[:-1], 0), self.offset)
        return view.permuted([*range(len(self.shape) - 2), -1, -2])

    @property
    def is_swapped(self) -> bool:
        """Whether this is `swapped` of a contiguous view."""
        return (
            len(self.shape) > 1
            and self.strides[-2] < self.strides[-1]
            and self.swapped.is_contiguous
        )

    def permuted(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple(values[a] for a in axes) for values in (self.shape, self.strides))
        return View(shape, strides, self.offset)

    def indexed(self, index: Sequence[int | slice | None]) -> "View":
        """`index` has an entry for each axis, and `None` for a new one."""
        axes, kept, offset = zip(self.shape, self.strides, strict=True), [], self.offset
        for entry in index:
            if entry is None:
                kept.append((1, 0))
                continue
            extent, stride = next(axes)
            if isinstance(entry, slice):
                taken = range(extent)[entry]
                kept.append((len(taken), taken.step * stride))
                offset += taken.start * stride if taken else 0
            elif -extent <= entry < extent:
                offset += entry % extent * stride
            else:
                raise IndexError(f"Index {entry} is outside an axis of size {extent}.")
        return View(tuple(n for n, _ in kept), tuple(stride for _, stride in kept), offset)

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements in row-major order, or `None` if no strides reach them so."""
        if self.is_contiguous:
            return View(shape, row_major_strides(shape), self.offset)
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, step = [], 1, 1  # `left` elements lie ahead, each `step` after the last.
        for extent in reversed(shape):
            while left % extent:
                outer, stride = old.pop()
                if left > 1 and stride != left * step:
                    return None
                left, step = left * outer, step if left > 1 else stride
            strides.append(step)
            left, step = left // extent, step * extent
        return View(shape, tuple(reversed(strides)), self.offset)

    def read(self, storage: jax.Array) -> jax.Array:
        if 0 in self.shape:
            return jnp.zeros(self.shape, storage.dtype)
        order, axes = self._walk()
        flat, start = storage.reshape(-1), self.reach[0]
        values = _read_nested(flat, axes, start) if _nests(axes) else flat[_indices(axes, start)]
        values = lax.broadcast_in_dim(
            values.transpose(np.argsort(order).tolist()), self.shape, sorted(order)
        )
        return lax.rev(values, self._reversed_axes())

    def write(self, storage: jax.Array, values: jax.Array) -> jax.Array:
        """Returns `storage` with the view's elements replaced, and all others as they were."""
        if 0 in self.shape:
            return storage
        order, axes = self._walk()
        values = lax.rev(values, self._reversed_axes())
        values = values[tuple(slice(None) if a in order else 0 for a in range(values.ndim))]
        values = values.transpose([sorted(order).index(axis) for axis in order])
        flat, start = storage.reshape(-1), self.reach[0]
        if _nests(axes):
            return _write_nested(flat, axes, start, values).reshape(storage.shape)
        return flat.at[_indices(axes, start)].set(values).reshape(storage.shape)

    def _walk(self) -> tuple[list[int], list[Axis]]:
        """The axes that move through the storage, longest step first, all made to go forwards."""
        moving = [axis for axis, n in enumerate(self.shape) if n > 1 and self.strides[axis]]
        order = sorted(moving, key=lambda axis: -abs(self.strides[axis]))
        return order, [(self.shape[axis], abs(self.strides[axis])) for axis in order]

    def _reversed_axes(self) -> list[int]:
        return [axis for axis, stride in enumerate(self.strides) if stride < 0]


def _span(axes: Sequence[Axis]) -> int:
    return 1 + sum((n - 1) * stride for n, stride in axes)


def _nests(axes: Sequence[Axis]) -> bool:
    """Whether each step of an axis clears everything that the later axes touch."""
    return all(stride >= _span(axes[i + 1 :]) for i, (_, stride) in enumerate(axes))


def _indices(axes: Sequence[Axis], start: int) -> jax.Array:
    shape = [n for n, _ in axes]
    steps = [lax.broadcasted_iota(int, shape, i) * stride for i, (_, stride) in enumerate(axes)]
    return sum(steps, jnp.asarray(start))


def _rows(span: jax.Array, axes: Sequence[Axis], offset: int) -> tuple[jax.Array, int]:
    """Cuts the last axis of `span` into a row per step of `axes[0]`, and says where they start."""
    extent, stride = axes[0]
    # Rows that start where the storage's own rows do need no padding.
    inset = offset % stride if offset % stride + _span(axes[1:]) <= stride else 0
    start = offset - inset
    edges = [(0, 0, 0)] * (span.ndim - 1) + [(0, start + extent * stride - span.shape[-1], 0)]
    if edges[-1][1] > 0:
        span = lax.pad(span, np.zeros((), span.dtype), edges)
    window = lax.slice_in_dim(span, start, start + extent * stride, axis=-1)
    return window.reshape(*span.shape[:-1], extent, stride), start


def _read_nested(span: jax.Array, axes: Sequence[Axis], offset: int) -> jax.Array:
    if not axes:
        return lax.index_in_dim(span, offset, span.ndim - 1, keepdims=False)
    rows, start = _rows(span, axes, offset)
    return _read_nested(rows, axes[1:], offset - start)


def _write_nested(
    span: jax.Array, axes: Sequence[Axis], offset: int, values: jax.Array
) -> jax.Array:
    if not axes:
        return lax.dynamic_update_slice_in_dim(span, values[..., None], offset, span.ndim - 1)
    rows, start = _rows(span, axes, offset)
    window = _write_nested(rows, axes[1:], offset - start, values).reshape(*span.shape[:-1], -1)
    window = window[..., : span.shape[-1] - start]
    return lax.dynamic_update_slice_in_dim(span, window, start, span.ndim - 1)

"""`Tensor`: an array with what aclnn knows about it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend.core.checks import Refusal, Shape
from jax_ascend.core.display import html_table, type_text
from jax_ascend.core.dtypes import (
    DTYPES,
    DTypeLike,
    is_64_bit,
    keeping_64_bits,
    resolve_dtype,
    shape_in_elements,
)
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.sharding import call_with_auto_axes
from jax_ascend.core.soc import Soc, resolve_soc
from jax_ascend.core.spec import BAD_VIEW, Layout, Spec, native_order, unshared
from jax_ascend.core.storage_formats import FORMAT_CODES, TILED_FORMATS, format_name
from jax_ascend.core.views import View, row_major_strides

_STORAGE_KEY = jax.tree_util.GetAttrKey("storage")


@jax.tree_util.register_pytree_with_keys_class
class Tensor:
    """A pytree that adds a view, a storage format, a logical dtype and a chip to an array.

    `storage` is the only leaf, and the rest is static. A contiguous tensor in a plain format has
    no static shape: it follows its storage, so it can be sharded, vmapped and scanned over.
    Whether a view fits its storage is checked when the tensor is used.

    Args:
      storage: a JAX or NumPy array, or a `jax.ShapeDtypeStruct` for `plan`.
      shape: the view's shape, by default the storage's. Packed types count words, as in
        torch_npu. A tiled format needs it, since padding hides it.
      strides: steps through the flattened storage, in elements. May be zero or negative.
      offset: the index of the view's first element.
      format: a name or an ACL code. Plain formats are labels; FRACTAL_NZ, NC1HWC0 and FRACTAL_Z
        say that `storage` is tiled. `format_cast` makes such tensors.
      dtype: the logical type where the storage cannot say it: FP4 pairs, HiFloat8 or E8M0 in
        uint8, INT4 in int32.
      soc: the chip that the tensor lives on.

    >>> t = Tensor(np.arange(6, dtype=np.int32), shape=(3, 2), strides=(1, 3), soc="Atlas A2")
    >>> t
    Tensor(int32[3,2], strides=(1, 3), storage=int32[6], soc=ascend910b)
    >>> t.dense().tolist()
    [[0, 3], [1, 4], [2, 5]]
    """

    __slots__ = ("_layout", "_storage")
    _layout: Layout
    _storage: Any

    def __init__(
        self,
        storage: Any,
        *,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        offset: int = 0,
        format: str | int = "ND",
        dtype: DTypeLike = None,
        soc: str | Soc | None = None,
    ) -> None:
        storage = unwrapped(storage)
        if not isinstance(storage, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct):
            raise UserTypeError(
                f"`storage` must be a JAX or NumPy array, but is a {type(storage).__name__}."
            )
        format = format_name(format)
        if format not in FORMAT_CODES:
            raise UserValueError(
                f"`format` is {format}, but must be one of {', '.join(FORMAT_CODES)}."
            )
        if format in TILED_FORMATS and shape is None:
            raise UserValueError(
                f"A {format} tensor needs its logical `shape`. To tile plain values, use "
                f"`format_cast(x, {format!r})`."
            )
        view: View | None = _checked_view(
            tuple(storage.shape) if shape is None else shape, strides, offset
        )
        if view and format not in TILED_FORMATS and _covers(view, storage.shape):
            storage, view = _reshaped(storage, view.shape), None
        declared = None if dtype is None else resolve_dtype(dtype).name
        if declared and declared == storage.dtype.name and DTYPES[declared].is_native:
            declared = None
        if declared is None and is_64_bit(storage.dtype) and not jax.enable_x64.value:
            declared = storage.dtype.name  # So that it shows if `jit` narrows the storage.
        self._storage = native_order(storage)
        chip = None if soc is None else resolve_soc(soc)
        self._layout = Layout(view, format, declared, chip, len(storage.shape) if view else 0)

    @property
    def _view(self) -> View | None:
        return self._layout.fitted(tuple(self._storage.shape)).view

    @property
    def storage(self) -> Any:
        return self._storage

    @property
    def shape(self) -> Shape:
        view = self._view
        return view.shape if view else tuple(self._storage.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> Shape:
        view = self._view
        return view.strides if view else row_major_strides(self.shape)

    @property
    def offset(self) -> int:
        return self._layout.view.offset if self._layout.view else 0

    @property
    def format(self) -> str:
        return self._layout.format

    @property
    def dtype(self) -> np.dtype | str:
        """The storage's dtype, or the logical type's name where that is another."""
        declared = self._layout.dtype
        return declared if declared and not DTYPES[declared].is_native else self._storage.dtype

    @property
    def soc(self) -> str | None:
        return self._layout.soc.name if self._layout.soc else None

    @property
    def nbytes(self) -> int:
        """The size of the storage, with any padding and whatever lies outside the view."""
        return math.prod(self._storage.shape) * self._storage.dtype.itemsize

    @property
    def T(self) -> "Tensor":
        """A view with the axes reversed. A packed type's words then run along the first axis."""
        return (
            self.mT
            if self.ndim == 2
            else self._viewing(lambda v: v.permuted(range(self.ndim)[::-1]))
        )

    @property
    def mT(self) -> "Tensor":
        """A view with the last two axes swapped. FRACTAL_NZ has this view too."""
        if self.ndim < 2:
            raise UserValueError(
                f"`mT` needs two axes, but this Tensor has shape {list(self.shape)}."
            )
        return self._viewing(lambda view: view.swapped, keeps_tiles=self.format == "FRACTAL_NZ")

    def reshape(self, *shape: int | Sequence[int]) -> "Tensor":
        """A view of the same elements in row-major order. One extent may be -1."""
        extents = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        wanted = np.broadcast_to(0, self.shape).reshape(_integers("shape", extents)).shape

        def reshaped(view: View) -> View:
            if (result := view.reshaped(wanted)) is None:
                raise UserValueError(
                    f"No view of strides {view.strides} has shape {list(wanted)}. Reshape "
                    "`tensor.dense()`, which is a copy."
                )
            return result

        return self._viewing(reshaped)

    def __getitem__(self, index: Any) -> "Tensor":
        """A view by static integers, slices, `...` and `None`. A packed axis counts words."""
        return self._viewing(lambda view: view.indexed(_full_index(index, self.ndim)))

    def _viewing(self, change: Callable[[View], View], keeps_tiles: bool = False) -> "Tensor":
        if self.format in TILED_FORMATS and not keeps_tiles:
            raise UserValueError(
                f"No view of a {self.format} tensor expresses this. `format_cast` it to ND first."
            )
        view = change(View(self.shape, self.strides, self.offset))
        _, format, dtype, soc, _ = self._layout
        return Tensor(self._storage, **vars(view), format=format, dtype=dtype, soc=soc)

    def _result_type(self) -> "Tensor":
        """Tells a type checker that an operator given a `Tensor` returns `Tensor`s."""
        return self

    def dense(self) -> jax.Array:
        """The view's values as a plain row-major array. Packed types stay packed."""
        if isinstance(self._storage, jax.ShapeDtypeStruct):
            raise UserTypeError("This Tensor holds only a shape and a dtype, so it has no values.")
        try:
            spec = Spec.of("storage", self._storage, self._layout)
            spec.check_layout()
        except Refusal as refusal:
            raise refusal.error("Tensor") from None
        with keeping_64_bits(spec.storage_dtype):
            return _read(spec, unshared(self._storage))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.dense(), dtype, copy=copy)

    def __repr__(self) -> str:
        if not hasattr(self._storage, "dtype"):  # JAX rebuilds pytrees around placeholders.
            return f"Tensor({self._storage!r})"
        shown = [f"{key}={value}" for key, value in self._details().items()]
        return f"Tensor({', '.join([self._type_text, *shown])})"

    def _repr_html_(self) -> str:
        rows = {"Tensor": self._type_text, **self._details()}
        return html_table(rows)

    @property
    def _type_text(self) -> str:
        """Counts elements, as plans and the command line do."""
        return type_text(self.dtype, shape_in_elements(self.shape, str(self.dtype)))

    def _details(self) -> dict[str, object]:
        """What sets this tensor apart from its bare storage."""
        stored = type_text(self._storage.dtype, self._storage.shape)
        details = {
            "format": self.format != "ND" and self.format,
            "strides": self.strides != row_major_strides(self.shape) and self.strides,
            "offset": self.offset,
            "storage": stored != self._type_text and stored,
            "soc": self.soc,
        }
        return {key: value for key, value in details.items() if value}

    def tree_flatten_with_keys(self) -> tuple[tuple[tuple[Any, Any]], Layout]:
        return ((_STORAGE_KEY, self._storage),), self._layout

    def tree_flatten(self) -> tuple[tuple[Any], Layout]:
        return (self._storage,), self._layout

    @classmethod
    def tree_unflatten(cls, layout: Layout, leaves: Sequence[Any]) -> "Tensor":
        tensor = object.__new__(cls)
        (tensor._storage,), tensor._layout = leaves, layout
        return tensor


def unwrapped(value: Any) -> Any:
    """The array in a wrapper such as Flax's `nnx.Param`. Anything else is left as it is."""
    is_wrapper = hasattr(type(value), "__jax_array__") and not isinstance(value, jax.Array)
    return value.__jax_array__() if is_wrapper else value


@jax.jit(static_argnums=0)
def _read(spec: Spec, storage: jax.Array) -> jax.Array:
    return call_with_auto_axes(lambda array: [spec.read(array)], [storage], [spec.shape])[0]


def _checked_view(shape: Sequence[int], strides: Sequence[int] | None, offset: int) -> View:
    shape = _integers("shape", shape)
    strides = row_major_strides(shape) if strides is None else _integers("strides", strides)
    if min(shape, default=0) < 0:
        raise UserValueError(f"`shape` is {shape}, but no extent may be negative.")
    if len(strides) != len(shape):
        reason = f"`strides` is {strides} for shape {shape}"
        raise Refusal(BAD_VIEW, "strides", reason, "Give one stride per axis").error("Tensor")
    return View(shape, strides, *_integers("offset", [offset]))


def _full_index(index: Any, rank: int) -> list[Any]:
    """An entry for each axis, and `None` for each new one."""
    entries = list(index) if isinstance(index, tuple) else [index]
    for entry in entries:
        is_integer = isinstance(entry, int | np.integer) and not isinstance(entry, bool)
        if not (is_integer or isinstance(entry, slice) or entry is None or entry is ...):
            raise UserTypeError(
                f"A view takes static integers, slices, `...` and `None`, but the index is "
                f"{entry!r:.60}. Index `tensor.dense()`, which is a copy."
            )
    entries += [] if ... in entries else [...]
    spare = rank - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0 or entries.count(...) > 1:
        raise IndexError(f"The index {index!r} is too long for a Tensor of rank {rank}.")
    gap = entries.index(...)
    return [*entries[:gap], *[slice(None)] * spare, *entries[gap + 1 :]]


def _integers(argument: str, values: Sequence[Any]) -> Shape:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise UserTypeError(f"`{argument}` must hold static integers, but is {values!r}.") from None


def _covers(view: View, storage_shape: Shape) -> bool:
    """Whether the view is the whole storage, in order."""
    same_size = math.prod(view.shape) == math.prod(storage_shape)
    return view.offset == 0 and view.is_contiguous and same_size


def _reshaped(storage: Any, shape: Shape) -> Any:
    if storage.shape == shape:
        return storage
    if isinstance(storage, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(shape, storage.dtype)
    with keeping_64_bits(storage.dtype):
        return storage.reshape(shape)

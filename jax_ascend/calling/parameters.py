"""Turning what a caller passes into what a contract reads."""

import dataclasses
import enum
import operator
import struct
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.calling import annotations
from jax_ascend.core.checks import not_implemented
from jax_ascend.core.dtypes import dtype_name
from jax_ascend.core.errors import UserTypeError
from jax_ascend.core.spec import Spec
from jax_ascend.core.storage_formats import format_name
from jax_ascend.core.tensor import Tensor, unwrapped

_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)
_PYTHON_SCALARS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_PLAIN_STATICS = frozenset({bool, int, str, type(None)})


class Arguments(types.SimpleNamespace):
    """A call's arguments, as attributes with the names of the public signature.

    A contract gets them described: a tensor as its `Spec`, a list as a tuple of those, a scalar as
    the name of its dtype, and a dtype as its name. A kernel gets the tensors and scalars as arrays.
    """


class DefaultName(str):
    """A `DefaultCode` as a contract sees it."""


class Kind(enum.Enum):
    """What a parameter takes. The value completes the sentence "`x` must be ..."."""

    TENSOR = "a JAX array, a NumPy array or a Tensor"
    TENSORS = "a list of JAX arrays, NumPy arrays or Tensors"
    INTEGERS = "a list of integers that fit 32 bits, or an array"
    SCALAR = "a number or a 0-d array"
    DTYPE = "a dtype, its name or torch_npu's integer"
    FORMAT = "a format's name or ACL code"
    INT = "an integer"
    FLOAT = "a real number"
    BOOL = "True or False"
    TEXT = "a string"
    INTS = "an integer or a sequence of integers"
    BOOLS = "a sequence of booleans"


_KIND_OF_ANNOTATION: dict[Any, Kind] = {
    annotations.Operand: Kind.TENSOR,
    annotations.Updated: Kind.TENSOR,
    annotations.Patched: Kind.TENSOR,
    annotations.Destination: Kind.TENSOR,
    annotations.GroupList: Kind.TENSOR,
    annotations.Operands: Kind.TENSORS,
    annotations.Integers: Kind.INTEGERS,
    annotations.Scalar: Kind.SCALAR,
    annotations.DType: Kind.DTYPE,
    annotations.Format: Kind.FORMAT,
    int: Kind.INT,
    float: Kind.FLOAT,
    bool: Kind.BOOL,
    str: Kind.TEXT,
    Sequence[int]: Kind.INTS,
    Sequence[bool]: Kind.BOOLS,
}


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    optional: bool
    is_read: bool
    is_written: bool
    is_patched: bool
    has_list_form: bool

    @classmethod
    def from_annotation(cls, name: str, annotation: Any) -> "Parameter":
        """Of a union, the last type decides: `int | Sequence[int]` is a sequence."""
        is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
        options = typing.get_args(annotation) if is_union else (annotation,)
        *_, base = (option for option in options if option is not types.NoneType)
        if base not in _KIND_OF_ANNOTATION:
            base = typing.get_origin(base)
        if base not in _KIND_OF_ANNOTATION:
            raise TypeError(f"`{name}` is annotated {annotation}, which no operator can take.")
        return cls(
            name,
            _KIND_OF_ANNOTATION[base],
            optional=types.NoneType in options,
            is_read=base is not annotations.Destination,
            is_written=base in (annotations.Destination, annotations.Updated, annotations.Patched),
            is_patched=base is annotations.Patched,
            has_list_form=base is annotations.GroupList,
        )

    @property
    def holds_tensors(self) -> bool:
        return self.kind in (Kind.TENSOR, Kind.TENSORS)

    @property
    def is_static(self) -> bool:
        return not self.holds_tensors and self.kind not in (Kind.SCALAR, Kind.INTEGERS)

    @property
    def key(self) -> Callable[[Any], Any]:
        """Gives all that a contract can learn of a value, much faster than `describe`."""
        return _KEYS.get(self.kind, _static_key)

    def describe(self, op: str, value: Any) -> Any:
        """The value as a contract sees it. `None` passes where aclnn takes a pointer."""
        if value is None and (self.optional or not self.is_static or self.kind == Kind.INTS):
            return None
        if self.is_static:
            require_static(op, self.name, value)
        if self.has_list_form and isinstance(value, list | tuple):
            not_implemented(self.name, f"a Python list as `{self.name}`", "Pass an int64 array")
        try:
            if self.kind == Kind.TENSOR:
                return _describe_tensor(self.name, value)
            if self.kind == Kind.INTEGERS:
                return _describe_tensor(self.name, as_integers(value))
            if self.kind == Kind.TENSORS:
                specs = _describe_tensors(self.name, value)
                return None if self.optional and not specs else specs
            return _PARSERS[self.kind](value)
        except (TypeError, OverflowError):
            given = f"{value!r:.60}" if self.is_static else _type_text(value)
            raise UserTypeError(
                f"{op}: `{self.name}` must be {self.kind.value}, but is {given}."
            ) from None


def specs_in(described: Any) -> list[Spec]:
    """The tensors in one described argument."""
    items = described if isinstance(described, tuple) else [described]
    return [item for item in items if isinstance(item, Spec)]


def as_integers(value: Any) -> Any:
    """An `Integers` argument as a tensor. `jax.jit` makes a list of tracers of a list."""
    if not isinstance(value, list | tuple | range):
        return value
    if any(isinstance(item, jax.core.Tracer) for item in value):
        array = jnp.asarray(value)
        if array.ndim != 1 or array.dtype.kind not in "iu":
            raise TypeError
        return array
    return np.array(list(map(_int, value)), np.int32)


def require_static(op: str, name: str, value: Any) -> None:
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, jax.core.Tracer) for item in items):
        raise UserTypeError(
            f"{op}: `{name}` is traced, but the checks need its value. Close over it, or pass "
            f"`static_argnames={name!r}` to `jax.jit`."
        )


def _tensor_key(value: Any) -> Any:
    if type(value) is Tensor:
        (storage,), layout = value.tree_flatten()
        return layout, _tensor_key(storage)
    return None if value is None else (value.shape, value.dtype)


def _tensors_key(values: Any) -> Any:
    return tuple(map(_tensor_key, values)) if isinstance(values, list | tuple) else type(values)


def _scalar_key(value: Any) -> Any:
    return type(value) if type(value) in _PYTHON_SCALARS else _tensor_key(value)


def _static_key(value: Any) -> Any:
    """Keeps apart values that Python calls equal, such as 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if kind in _PLAIN_STATICS:
        return kind, value
    if isinstance(value, float):
        return kind, struct.pack("d", value)
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, list | tuple):
        return tuple(map(_static_key, value))
    if isinstance(value, np.ndarray | jax.Array):
        return value.dtype, _static_key(np.asarray(value).tolist())
    return kind, value


_KEYS = {
    Kind.TENSOR: _tensor_key,
    Kind.TENSORS: _tensors_key,
    Kind.INTEGERS: lambda value: _tensor_key(as_integers(value)),
    Kind.SCALAR: _scalar_key,
}


def _type_text(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        kinds = dict.fromkeys(type(item).__name__ for item in value)
        return f"a {type(value).__name__} of {' and '.join(kinds)}"
    return f"of type {type(value).__name__}"


def _describe_tensor(name: str, value: Any) -> Spec:
    value = unwrapped(value)
    (storage,), layout = value.tree_flatten() if isinstance(value, Tensor) else ((value,), None)
    if not isinstance(storage, _ARRAYS) or isinstance(storage, np.ma.MaskedArray):
        raise TypeError
    return Spec.of(name, storage, layout)


def _describe_tensors(name: str, values: Any) -> tuple[Spec, ...]:
    if not isinstance(values, list | tuple):
        raise TypeError
    return tuple(_describe_tensor(f"{name}[{i}]", value) for i, value in enumerate(values))


def _scalar(value: Any) -> str:
    if type(value) in _PYTHON_SCALARS:
        return _PYTHON_SCALARS[type(value)]
    value = unwrapped(value)
    if isinstance(value, _ARRAYS) and value.shape == () and value.dtype.kind not in "OSU":
        return value.dtype.name
    raise TypeError


def _dtype(value: Any) -> str:
    name = dtype_name(value)
    return DefaultName(name) if isinstance(value, annotations.DefaultCode) else name


def _int(value: Any) -> int:
    if isinstance(value, bool | np.bool_):
        raise TypeError
    return operator.index(value)


def _float(value: Any) -> float:
    """The vendor's float attributes are float32."""
    if isinstance(value, str | bytes | complex | np.complexfloating) or np.ndim(value):
        raise TypeError
    with np.errstate(over="ignore"):
        return float(np.float32(float(value)))


def _bool(value: Any) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _ints(value: Any) -> tuple[int, ...]:
    is_many = isinstance(value, Sequence) or np.ndim(value)
    return tuple(map(_int, value if is_many else [value]))


_PARSERS: dict[Kind, Callable[[Any], Any]] = {
    Kind.SCALAR: _scalar,
    Kind.DTYPE: _dtype,
    Kind.FORMAT: format_name,
    Kind.INT: _int,
    Kind.FLOAT: _float,
    Kind.BOOL: _bool,
    Kind.TEXT: _text,
    Kind.INTS: _ints,
    Kind.BOOLS: lambda values: tuple(map(_bool, values)),
}

"""Turning what a caller passes into what a contract reads.

A contract's annotations say what each argument is, so nothing is declared twice.
"""

import dataclasses
import enum
import operator
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, NewType

import jax
import numpy as np

from jax_ascend.core.dtypes import DTypeName, dtype_name
from jax_ascend.core.spec import Spec
from jax_ascend.core.storage_formats import format_name
from jax_ascend.core.tensor import Tensor

Operand = jax.Array | np.ndarray | Tensor
Destination = Operand | jax.ShapeDtypeStruct
Result = Any  # An array, or a Tensor when any argument is one.

FormatName = NewType("FormatName", str)
ScalarDType = NewType("ScalarDType", str)  # A contract sees only the dtype of a run-time scalar.

_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)
_PYTHON_SCALARS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_PLAIN_STATICS = frozenset({bool, int, float, str, type(None)})


class DefaultCode(int):
    """A dtype's integer as a parameter's default, which a `Tensor`'s own dtype may override."""


class DefaultName(str):
    """A `DefaultCode` as a contract sees it."""


class Kind(enum.Enum):
    """What a parameter takes. The value completes the sentence "`x` must be ..."."""

    TENSOR = "a JAX array, a NumPy array or a Tensor"
    SCALAR = "a number or a 0-d array"
    DTYPE = "a dtype, its name or torch_npu's integer"
    FORMAT = "a format's name or ACL code"
    INT = "an integer"
    FLOAT = "a real number"
    BOOL = "True or False"
    TEXT = "a string"
    INTS = "an integer or a sequence of integers"
    BOOLS = "a sequence of booleans"


_KIND_OF_ANNOTATION = {
    Spec: Kind.TENSOR,
    ScalarDType: Kind.SCALAR,
    DTypeName: Kind.DTYPE,
    FormatName: Kind.FORMAT,
    int: Kind.INT,
    float: Kind.FLOAT,
    bool: Kind.BOOL,
    str: Kind.TEXT,
    tuple[int, ...]: Kind.INTS,
    tuple[bool, ...]: Kind.BOOLS,
}


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    kind: Kind
    optional: bool

    @classmethod
    def from_annotation(cls, name: str, annotation: Any) -> "Parameter":
        optional = typing.get_origin(annotation) in (types.UnionType, typing.Union)
        base = typing.get_args(annotation)[0] if optional else annotation
        return cls(name, _KIND_OF_ANNOTATION[base], optional)

    @property
    def is_static(self) -> bool:
        return self.kind not in (Kind.TENSOR, Kind.SCALAR)

    def describe(self, op: str, value: Any) -> Any:
        """The value as a contract sees it. `None` passes where aclnn takes a pointer."""
        if value is None and (self.optional or self.kind in (Kind.TENSOR, Kind.SCALAR, Kind.INTS)):
            return None
        if self.is_static:
            require_static(op, self.name, value)
        try:
            if self.kind == Kind.TENSOR:
                return _describe_tensor(self.name, value)
            return _PARSERS[self.kind](value)
        except (TypeError, OverflowError):
            given = f"{value!r:.60}" if self.is_static else f"of type {type(value).__name__}"
            raise TypeError(
                f"{op}: `{self.name}` must be {self.kind.value}, but is {given}."
            ) from None


def require_static(op: str, name: str, value: Any) -> None:
    items = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(item, jax.core.Tracer) for item in items):
        raise TypeError(
            f"{op}: `{name}` is traced, but the checks need its value. Close over it, or pass "
            f"`static_argnames={name!r}` to `jax.jit`."
        )


def tensor_key(value: Any) -> Any:
    """All that a contract can learn of a tensor, cheaply."""
    if type(value) is Tensor:
        (storage,), layout = value.tree_flatten()
        return layout, tensor_key(storage)
    return None if value is None else (value.shape, value.dtype)


def scalar_key(value: Any) -> Any:
    return type(value) if type(value) in _PYTHON_SCALARS else tensor_key(value)


def static_key(value: Any) -> Any:
    """Keeps apart values that Python calls equal, such as 1, 1.0 and True."""
    kind = type(value)
    if kind in _PLAIN_STATICS:
        return kind, value
    if isinstance(value, list | tuple):
        return tuple(map(static_key, value))
    if isinstance(value, np.ndarray | jax.Array):
        return value.dtype, static_key(np.asarray(value).tolist())
    return kind, value


def _describe_tensor(name: str, value: Any) -> Spec:
    (storage,), layout = value.tree_flatten() if isinstance(value, Tensor) else ((value,), None)
    if not isinstance(storage, _ARRAYS) or isinstance(storage, np.ma.MaskedArray):
        raise TypeError
    return Spec.of(name, storage, layout)


def _scalar(value: Any) -> str:
    if type(value) in _PYTHON_SCALARS:
        return _PYTHON_SCALARS[type(value)]
    if isinstance(value, _ARRAYS) and value.shape == () and value.dtype.kind not in "OSU":
        return value.dtype.name
    raise TypeError


def _dtype(value: Any) -> str:
    name = dtype_name(value)
    return DefaultName(name) if isinstance(value, DefaultCode) else name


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

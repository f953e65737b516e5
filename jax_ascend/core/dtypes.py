"""Logical dtypes: their storage, and the many ways to spell them.

Inside the package a dtype is its canonical name, because NumPy has no HiFloat8 or E1M2.
"""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import ml_dtypes
import numpy as np

from jax_ascend.core.errors import UserTypeError, UserValueError

DTypeLike = Any

E4M3, E5M2, E8M0 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"
E2M1, E1M2, HIFLOAT8 = "float4_e2m1fn", "float4_e1m2", "hifloat8"
FP8 = (E4M3, E5M2)
FP4 = (E2M1, E1M2)

TORCH_NPU_BASE = 256  # torch_npu numbers its dtypes from here, by their ACL codes.


@dataclasses.dataclass(frozen=True)
class DTypeInfo:
    """A dtype's numbers in ACL and torch, and the words that torch_npu stores it in."""

    name: str
    acl_code: int
    torch_code: int | None
    storage: np.dtype
    per_word: int = 1

    @property
    def is_native(self) -> bool:
        """Whether an array's own dtype can say this type."""
        return self.storage.name == self.name


def _native(name: str, acl_code: int, torch_code: int) -> DTypeInfo:
    return DTypeInfo(name, acl_code, torch_code, np.dtype(getattr(ml_dtypes, name, name)))


DTYPES = {
    info.name: info
    for info in (
        _native("float32", 0, 6),
        _native("float16", 1, 5),
        _native("int8", 2, 1),
        _native("int32", 3, 3),
        _native("uint8", 4, 0),
        _native("int16", 6, 2),
        _native("uint16", 7, 27),
        _native("uint32", 8, 28),
        _native("int64", 9, 4),
        _native("uint64", 10, 29),
        _native("float64", 11, 7),
        _native("bool", 12, 11),
        _native("complex64", 16, 9),
        _native("complex128", 17, 10),
        _native("bfloat16", 27, 15),
        _native(E5M2, 35, 23),
        _native(E4M3, 36, 24),
        DTypeInfo("int4", 29, 16, np.dtype("int32"), per_word=8),
        DTypeInfo(HIFLOAT8, 34, None, np.dtype("uint8")),
        DTypeInfo(E8M0, 37, 44, np.dtype("uint8")),
        DTypeInfo(E2M1, 40, None, np.dtype("uint8"), per_word=2),
        DTypeInfo(E1M2, 41, None, np.dtype("uint8"), per_word=2),
    )
}

_BY_NUMBER = {
    **{info.torch_code: name for name, info in DTYPES.items() if info.torch_code is not None},
    **{TORCH_NPU_BASE + info.acl_code: name for name, info in DTYPES.items()},
    12: "int8",  # torch.qint8
    13: "uint8",  # torch.quint8
    14: "int32",  # torch.qint32
}

_ALIASES = {
    alias: name
    for name, aliases in {
        "float16": "f16 fp16 half",
        "bfloat16": "bf16",
        "float32": "f32 fp32 float",
        "float64": "f64 fp64 double",
        "complex64": "c64",
        "complex128": "c128",
        "int4": "i4 quint4x2",
        "int8": "i8 qint8",
        "int16": "i16",
        "int32": "i32 qint32",
        "int64": "i64 long",
        "uint8": "u8 quint8",
        "uint16": "u16",
        "uint32": "u32",
        "uint64": "u64",
        E4M3: "e4m3 e4m3fn",
        E5M2: "e5m2",
        E8M0: "e8m0 float8_e8m0",
        E2M1: "e2m1 float4_e2m1 float4_e2m1fn_x2",
        E1M2: "e1m2 float4_e1m2fn float4_e1m2fn_x2",
        HIFLOAT8: "hif8",
    }.items()
    for alias in aliases.split()
}


def dtype_name(spelling: DTypeLike, argument: str = "dtype") -> str:
    """The canonical name of a dtype, a name in any case, or a torch or torch_npu integer.

    A spelling that stands for no known type comes back as text that no check accepts, so that
    an operator refuses it at its usual place in the order.
    """
    if isinstance(spelling, int | np.integer) and not isinstance(spelling, bool):
        return _BY_NUMBER.get(int(spelling)) or _unknown_number(int(spelling))
    if isinstance(spelling, str) or type(spelling).__module__ == "torch":
        text = str(spelling).lower().removeprefix("torch_npu.").removeprefix("torch.")
        return _ALIASES.get(text, text)
    if isinstance(spelling, np.dtype | type):
        try:
            name = np.dtype(spelling).name
            return _ALIASES.get(name, name)
        except TypeError:
            pass
    raise UserTypeError(
        f"`{argument}` must be a dtype, its name or torch_npu's integer, but is {spelling!r}."
    )


def _unknown_number(number: int) -> str:
    if meant := _BY_NUMBER.get(TORCH_NPU_BASE + number) if number >= 0 else None:
        return f"{number} (ACL's code for {meant}, which torch_npu calls {TORCH_NPU_BASE + number})"
    return str(number)


def resolve_dtype(spelling: DTypeLike, argument: str = "dtype") -> DTypeInfo:
    """Like `dtype_name`, but an unknown type is an error."""
    name = dtype_name(spelling, argument)
    if name not in DTYPES:
        raise UserValueError(f"`{argument}` is {name}, but must be one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def array_dtype_name(dtype: np.dtype) -> str:
    """What an array of `dtype` holds. JAX's own 4-bit arrays are not torch_npu's packed words."""
    info = DTYPES.get(dtype.name)
    return f"unpacked {dtype.name}" if info and info.per_word > 1 else dtype.name


def shape_in_elements(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """The shape after unpacking the last axis."""
    per_word = DTYPES[dtype].per_word if dtype in DTYPES else 1
    return (*shape[:-1], *[words * per_word for words in shape[-1:]])


@functools.cache  # NumPy works a dtype's name out each time, in Python.
def is_64_bit(dtype: np.dtype) -> bool:
    """Whether JAX narrows `dtype` while x64 is off."""
    return dtype.name in ("float64", "int64", "uint64", "complex128")


def count_dtype() -> str:
    """The type of counts and group lists: a device's int64, or int32 while JAX has no 64 bits."""
    return "int64" if jax.enable_x64.value else "int32"


def keeping_64_bits(*dtypes: np.dtype) -> contextlib.AbstractContextManager[None]:
    """A context in which JAX narrows none of `dtypes`."""
    return jax.enable_x64(True) if any(map(is_64_bit, dtypes)) else contextlib.nullcontext()

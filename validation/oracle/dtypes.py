"""Dtype arguments, and the NumPy dtype that stores each logical type."""

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DtypeArgument = str | int | np.dtype[Any] | type | None

FP4 = ("float4_e2m1fn", "float4_e1m2")

_TORCH_CODES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
    12: "int8",  # qint8
    13: "uint8",  # quint8
    14: "int32",  # qint32
    15: "bfloat16",
    16: "int4",  # quint4x2
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    44: "float8_e8m0fnu",
}
_ACL_CODES = {
    0: "float32",
    1: "float16",
    2: "int8",
    3: "int32",
    4: "uint8",
    6: "int16",
    9: "int64",
    11: "float64",
    12: "bool",
    27: "bfloat16",
    29: "int4",
    34: "hifloat8",
    35: "float8_e5m2",
    36: "float8_e4m3fn",
    37: "float8_e8m0fnu",
    40: "float4_e2m1fn",
    41: "float4_e1m2",
}
_NAMES_BY_CODE = _TORCH_CODES | {256 + code: name for code, name in _ACL_CODES.items()}

_STORED_AS = {
    "int4": "int32",
    "hifloat8": "uint8",
    "float8_e8m0fnu": "uint8",
    "float4_e2m1fn": "uint8",
    "float4_e1m2": "uint8",
}


def dtype_name(argument: DtypeArgument, default: str) -> str:
    """The canonical name of a dtype argument, or `default` for None."""
    if argument is None:
        return default
    if isinstance(argument, str):
        return argument
    if isinstance(argument, int):
        return _NAMES_BY_CODE[argument]
    return np.dtype(argument).name


def numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def storage_dtype(name: str) -> np.dtype[Any]:
    return numpy_dtype(_STORED_AS.get(name, name))

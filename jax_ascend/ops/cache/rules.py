"""The dtypes that the cache operators share."""

from jax_ascend.core.dtypes import FP8
from jax_ascend.core.soc import Arch

INDEX_DTYPES = ("int32", "int64")
_ON_A2 = ("float16", "bfloat16", "int8")
CACHE_DTYPES = {
    Arch.A2: _ON_A2,
    Arch.ASCEND950: (*_ON_A2, "float32", "uint8", "int16", "uint16", "int32", "uint32", *FP8),
}

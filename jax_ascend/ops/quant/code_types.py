"""The types that each chip's quantisers give, outside MX."""

from jax_ascend.core.dtypes import FP8, HIFLOAT8
from jax_ascend.core.soc import Arch

CODE_TYPES = {
    Arch.ASCEND950: ("int8", "int4", *FP8, HIFLOAT8),
    Arch.A2: ("int8", "int4"),
    Arch.ASCEND310P: ("int8",),
    Arch.ASCEND910: ("int8",),
}

"""Quantisation schemes, as data."""

import dataclasses
import types
from collections.abc import Mapping
from typing import Literal

from jax_ascend.core.dtypes import E2M1, E4M3, HIFLOAT8, resolve_dtype
from jax_ascend.core.errors import UserValueError


@dataclasses.dataclass(frozen=True)
class Scheme:
    """How a model's linear layers are stored and called.

    Attributes:
      name: what reports call it.
      weights: the weights' element type, or `None` for no quantisation.
      activations: the element type of a linear layer's input, or `None` to leave it a float.
      mx: one E8M0 scale per 32 elements, rather than one float per token and per output channel.
      dtype: the type of everything unquantised. `None` is bfloat16, or float16 on a chip without.
      round_mode: how MX activations round. Weights round to nearest even.
      scale_alg: how the MX scales of both operands round: 0 is down, and up is 1 for FP8 or 2 for
        FP4. A scheme with both types takes either number for up.
      dst_type_max: what a row's largest element maps to in hifloat8; 0 means 32768.
      scale_dtype: the type in which per-channel weight scales are kept.
      matmul_dtype: what `quant_matmul` returns, where that is not `dtype`.
      bias: passed to `quant_matmul` as "vector" `[outputs]`, "float32" `[outputs]` or "row"
        `[1, outputs]`, or added "after" it.
      fuse_norm: whether one operator adds the residual, normalises and quantises.
      static: one calibrated scale and offset for every input, rather than a scale per token.
      block_size: if not 0, one float scale for this many inputs. With quantised activations, a
        weight's scale also spans this many outputs, as in DeepSeek's FP8.

    >>> dataclasses.replace(SCHEMES["mxfp8"], name="mxfp8-e5m2", activations="e5m2").activations
    'float8_e5m2'
    """

    name: str
    weights: str | None = None
    activations: str | None = None
    _: dataclasses.KW_ONLY
    mx: bool = False
    dtype: str | None = None
    round_mode: str = "rint"
    scale_alg: int = 0
    dst_type_max: float = 0.0
    scale_dtype: str = "float32"
    matmul_dtype: str | None = None
    bias: Literal["vector", "float32", "row", "after"] = "after"
    fuse_norm: bool = True
    static: bool = False
    block_size: int = 0

    def __post_init__(self) -> None:
        for field in ("weights", "activations", "dtype", "scale_dtype", "matmul_dtype"):
            if (spelling := getattr(self, field)) is not None:
                object.__setattr__(self, field, resolve_dtype(spelling, field).name)
        if self.weights is None and self.activations is not None:
            raise UserValueError(
                f"Scheme {self.name} has `activations` {self.activations}, but no operator "
                "multiplies those by float weights. Give `weights` too, or neither."
            )
        if self.static and self.activations is None:
            raise UserValueError(f"Scheme {self.name} is `static`, so it needs `activations`.")
        if self.mx + self.static + bool(self.block_size) > 1:
            raise UserValueError(
                f"Scheme {self.name} has more than one of `mx`, `static` and `block_size`, but "
                "each says how scales are shared. Give one."
            )
        if self.scale_alg not in ((0, 1, 2) if self.mx else (0,)):
            raise UserValueError(
                f"Scheme {self.name} has `scale_alg` {self.scale_alg!r}, but it must be 0, or with "
                "`mx` 1 or 2."
            )
        if self.bias not in ("vector", "float32", "row", "after"):
            raise UserValueError(
                f"`bias` is {self.bias!r}, but must be vector, float32, row or after."
            )

    @property
    def quantises(self) -> bool:
        return self.weights is not None

    def scale_alg_of(self, element: str) -> int:
        """The `scale_alg` with which the operators quantise the operand of this type."""
        is_mixed = E2M1 == self.weights != (self.activations or E2M1)
        if not (self.scale_alg and is_mixed):
            return self.scale_alg
        return 2 if element == E2M1 else 1


REFERENCE = Scheme("bf16", dtype="bfloat16")
# It has a name, but is not among `SCHEMES`, which all work without calibration.
STATIC_W8A8 = Scheme("w8a8-static", "int8", "int8", static=True, bias="vector")

SCHEMES: Mapping[str, Scheme] = types.MappingProxyType(
    {
        scheme.name: scheme
        for scheme in (
            REFERENCE,
            Scheme("w8a8", "int8", "int8", scale_dtype="bfloat16", bias="vector"),
            Scheme("w4a4", "int4", "int4", matmul_dtype="float16"),
            Scheme("fp8", E4M3, E4M3),
            # HiFloat8 has three fraction bits below 16, and only one near its maximum.
            Scheme("hif8", HIFLOAT8, HIFLOAT8, dst_type_max=15.0),
            Scheme("mxfp8", E4M3, E4M3, mx=True, bias="float32"),
            Scheme("mxfp4", E2M1, E2M1, mx=True, round_mode="round", bias="float32"),
            Scheme("w4a8-mx", E2M1, E4M3, mx=True, bias="row"),
            Scheme("w8a16", "int8", bias="float32"),
            Scheme("w4a8", "int4", "int8"),
        )
    }
)


def find_scheme(scheme: str | Scheme) -> Scheme:
    """The scheme that a name stands for, in any case."""
    if isinstance(scheme, Scheme):
        return scheme
    named = {**SCHEMES, STATIC_W8A8.name: STATIC_W8A8}
    found = named.get(str(scheme).strip().lower().replace("_", "-"))
    if found is None:
        raise UserValueError(f"There is no scheme {scheme!r}. Choose from {', '.join(named)}.")
    return found

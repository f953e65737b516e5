"""`format_cast`."""

from typing import NamedTuple

import jax

from jax_ascend.calling import (
    Arguments,
    Format,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    operator,
)
from jax_ascend.core.checks import ACLNN, TORCH, not_implemented
from jax_ascend.core.dtypes import DTYPES, E4M3, FP4, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.storage_formats import FORMAT_CODES, TILED_FORMATS, UNSPECIFIED_FORMATS
from jax_ascend.core.tensor import Tensor

_NZ = "FRACTAL_NZ"
_NZ_DTYPES = ("float16", "bfloat16", "float32", "int8", "uint8", "int32", E4M3, HIFLOAT8, *FP4)


class _Chip(NamedTuple):
    casts_tiled_views: bool = True  # Those that are not contiguous.
    limits_nz: bool = False  # To some dtypes and shapes.


_CHIPS = {
    Arch.ASCEND910: _Chip(),
    Arch.ASCEND310P: _Chip(),
    Arch.A2: _Chip(),
    Arch.ASCEND950: _Chip(casts_tiled_views=False, limits_nz=True),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, format, chip = args.x, args.format, _CHIPS[soc.arch]
    TORCH.one_of("format", format, FORMAT_CODES)
    if format == x.format:
        return Recipe({"y": Result(x, Role.COPY)}, returns_argument="x")
    if format in UNSPECIFIED_FORMATS:
        not_implemented("format", f"the layout of {format}")
    TORCH.require(
        chip.casts_tiled_views or x.format not in TILED_FORMATS or x.is_contiguous,
        "x",
        f"`x` is a non-contiguous view in {x.format}, which this chip does not cast",
        "Cast the tensor first, and take the view afterwards",
    )
    ACLNN.dtype(x, DTYPES)
    if format not in TILED_FORMATS:
        return _recipe(x, format)
    TORCH.require(
        x.format not in TILED_FORMATS or _NZ not in (format, x.format),
        "x",
        f"`x` is {x.format}, which has no direct cast to {format}",
        "Cast it to ND first",
    )
    if format != _NZ:
        ACLNN.rank(x, most=4, when=f"for {format}")
    elif chip.limits_nz:
        _check_limits_of_nz(x)
    if x.rank < (2 if format == _NZ else 1):
        return _recipe(x, "ND")
    if x.dtype in FP4:
        not_implemented(
            x,
            f"the {format} layout of {x.dtype}, which is not published in full,",
            "Keep it in ND, which gives operators the same values",
        )
    return _recipe(x, format)


def _check_limits_of_nz(x: Spec) -> None:
    ACLNN.require(not x.is_empty, "x", f"`x` is empty, which {_NZ} cannot be here", "Keep it in ND")
    ACLNN.rank(x, 2, 6, f"for {_NZ}")
    ACLNN.require(
        x.dtype not in ("float16", "bfloat16") or x.shape[-2] != 1,
        "x",
        f"`x` is {x.dtype} with a single row, which {_NZ} cannot be here",
        "Keep it in ND",
    )
    ACLNN.dtype(x, _NZ_DTYPES, f"for {_NZ}")
    if x.storage_dtype.itemsize == 4:
        ACLNN.reporting("161002 or 361001").rank(x, most=3, when=f"for {x.dtype} in {_NZ}")


def _recipe(x: Spec, format: str) -> Recipe:
    moves_data = not x.is_empty and (format in TILED_FORMATS or x.format in TILED_FORMATS)
    steps = ("Contiguous", "TransData", "ViewCopy") if moves_data else ()
    return Recipe({"y": Result(x.like(format), Role.COPY)}, _unchanged, steps, formula=_unchanged)


def _unchanged(arrays: Arguments) -> jax.Array:
    return arrays.x


@operator(_contract, "y", aclnn=["NpuFormatCast"], returns_tensor=True)
def format_cast(x: Operand[Out], format: Format, *, soc: str | None = None) -> Tensor:
    """Changes the storage format. Shape, dtype and values stay as they are.

    FRACTAL_NZ, NC1HWC0 and FRACTAL_Z tile the storage and pad it with zeros. A cast between plain
    formats only relabels: NCHW to NHWC does not transpose.

    Args:
      x: any tensor.
      format: a name or an ACL code.
      soc: the chip.

    >>> import jax.numpy as jnp
    >>> format_cast(jnp.ones((17, 40), jnp.int8), "FRACTAL_NZ", soc="ascend910b")
    Tensor(int8[17,40], format=FRACTAL_NZ, storage=int8[2,2,16,32], soc=ascend910b)
    """
    return dispatch(format_cast, locals())

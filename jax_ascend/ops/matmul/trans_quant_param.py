"""`trans_quant_param`."""

import math

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Recipe,
    Result,
    Role,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, TORCH, Shape
from jax_ascend.core.soc import FROM_310P, Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul.scale_words import make_words, round_scale
from jax_ascend.ops.matmul.scale_words import words_result

_TAKING_ROWS_OF_SCALES = (Arch.ASCEND950,)


def _contract(soc: Soc, args: Arguments) -> Recipe:
    scale, offset = args.scale, args.offset
    TORCH.one_of("round_mode", args.round_mode or 0, (0, 1))
    ACLNN.chip(soc, FROM_310P)
    _check_input(scale, takes_rows=soc.arch in _TAKING_ROWS_OF_SCALES)
    if offset:
        _check_input(offset, takes_rows=False)
    shape = _result_shape(scale, offset) if offset else scale.shape
    result = words_result(shape)

    def spread(values: jax.Array) -> jax.Array:
        return jnp.broadcast_to(values.ravel(), math.prod(shape)).reshape(shape)

    def kernel(arrays: Arguments) -> jax.Array:
        scales = round_scale(arrays.scale) if args.round_mode else arrays.scale
        offsets = spread(arrays.offset) if offset else None
        return make_words(spread(scales), offsets, as_pairs=result.shape != shape)

    steps = launch("TransQuantParamV2", scale, offset)
    return Recipe({"y": Result(result, Role.SCALE)}, kernel, steps)


def _check_input(tensor: Spec, takes_rows: bool) -> None:
    ACLNN.dtype(tensor, ["float32"])
    ACLNN.not_empty(tensor)
    ACLNN.require(
        tensor.rank == 1 or (tensor.rank == 2 and (takes_rows or tensor.shape[0] == 1)),
        tensor,
        f"`{tensor.name}` has shape {list(tensor.shape)}, "
        f"but must be [n] or [{'g' if takes_rows else 1}, n]",
        "Broadcast the inputs against each other, flatten them, and reshape the result",
    )


def _result_shape(scale: Spec, offset: Spec) -> Shape:
    gives_way = scale.rank == 1 and scale.size <= offset.shape[0]
    shape = offset.shape if gives_way else scale.shape
    ACLNN.require(
        {scale.size, offset.size} <= {1, math.prod(shape)},
        "scale",
        f"`scale` has shape {list(scale.shape)}, but `offset` has {list(offset.shape)}",
        "Flatten both to one length, or to one element",
    )
    return shape


@operator(
    _contract,
    "y",
    aclnn=["TransQuantParamV2", "TransQuantParamV3"],
    look_alikes=each(round_mode=(0, 1)),
)
def trans_quant_param(
    scale: Operand[Out],
    offset: Operand[Out] | None = None,
    round_mode: int | None = 0,
    *,
    soc: str | None = None,
) -> Out:
    """Packs scales and zero points into the 64-bit words that products take. ascend910 lacks it.

    With x64 on, the result is int64, as on a device. With x64 off, `jax.jit` would narrow that, so
    each word is a pair of uint32 along an extra last axis: the same bytes, which products take too.

    Args:
      scale: float32 `[columns]` or `[1, columns]`; on ascend950 also `[groups, columns]`. 10
        fraction bits are kept.
      offset: float32, with one element or one for each scale. It is rounded to -256..255.
      round_mode: 0 cuts the other fraction bits off, and 1 rounds to nearest.
      soc: the chip.

    >>> import numpy as np
    >>> words = trans_quant_param(np.float32([0.5]), np.float32([3]))
    >>> hex(np.asarray(words).view(np.int64).item())
    '0x40603f000000'
    """
    return dispatch(trans_quant_param, locals())

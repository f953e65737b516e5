"""`convert_weight_to_int4pack`."""

from typing import NamedTuple

import jax

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, Role, dispatch, operator
from jax_ascend.core.checks import TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul.storage import pack_weight


class _Chip(NamedTuple):
    dtypes: tuple[str, ...] = ("int32",)
    packs_stacks: bool = False  # The others pack only the first matrix.


_CHIPS = {
    Arch.ASCEND910: _Chip(),
    Arch.ASCEND310P: _Chip(),
    Arch.A2: _Chip(),
    Arch.ASCEND950: _Chip(("int32", "float32"), packs_stacks=True),
}


def _contract(soc: Soc, args: Arguments) -> Recipe:
    weight, chip = args.weight, _CHIPS[soc.arch]
    remedy = "Quantise it to integers from -8 to 7, and convert those to int32"
    TORCH.dtype(weight, chip.dtypes, remedy=remedy)
    TORCH.rank(weight, 2, 3)
    TORCH.not_empty(weight)
    TORCH.multiple(weight, -1, 8, "to fill its words", "Pad it with zeros")

    drops_matrices = weight.rank == 3 and not chip.packs_stacks
    *leading, width = weight.shape[drops_matrices:]
    packed = Spec.new((*leading, width // 8), "int4" if weight.dtype == "int32" else "float32")
    if weight.format == "FRACTAL_NZ":
        packed = packed.like(weight.format)

    def kernel(arrays: Arguments) -> jax.Array:
        return pack_weight(arrays.weight[0] if drops_matrices else arrays.weight)

    warning = (
        "before ascend950, only the first matrix of a rank-3 `weight` is packed. To pack them "
        "all, merge its first two axes, and split them again in the result."
    )
    return Recipe(
        {"y": Result(packed, Role.COPY)}, kernel, warning=warning if drops_matrices else None
    )


@operator(_contract, "y", aclnn=["ConvertWeightToINT4Pack"])
def convert_weight_to_int4pack(
    weight: Operand[Out], inner_k_tiles: int = 0, *, soc: str | None = None
) -> Out:
    """Packs each eight neighbours along the last axis into a word, the first in its lowest bits.

    Args:
      weight: `[inputs, outputs]` or `[experts, inputs, outputs]`. Before ascend950 only the first
        matrix is packed. Of int32 it takes the low 4 bits, with no check of the range. ascend950
        also makes FP4 codes of float32, without rounding: 1.4 gives 1, but 0.75 and 8 give 0. The
        result has the dtype of `weight`, so float32 words are bits and not numbers. A weight in NZ
        stays in NZ.
      inner_k_tiles: ignored.
      soc: the chip.

    >>> import numpy as np
    >>> hex(convert_weight_to_int4pack(np.int32([[1, 2, 3, 4, 5, 6, -1, 0]])).item())
    '0xf654321'
    """
    return dispatch(convert_weight_to_int4pack, locals())

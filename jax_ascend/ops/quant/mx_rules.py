"""The checks and results that all MX operators share."""

from jax_ascend.calling import Blocks, Result, Role
from jax_ascend.core.checks import ACLNN, Shape, Stage
from jax_ascend.core.dtypes import E8M0, FP4
from jax_ascend.core.soc import ON_950, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.quant import mx_scales
from jax_ascend.kernels.quant.mx import BLOCK_SIZE
from jax_ascend.numerics.codecs import MX_ELEMENTS, ROUND_MODES

MAX_MX_RANK = 7


def check_mx_chip(soc: Soc) -> None:
    ACLNN.reporting("361001").chip(soc, ON_950)


def check_round_mode(stage: Stage, round_mode: str, dtype: str) -> None:
    allowed = ROUND_MODES if dtype in FP4 else ["rint"]
    stage.one_of("round_mode", round_mode, allowed, f"for {dtype}")


def paired_shape(shape: Shape, axis: int, block_size: int = BLOCK_SIZE) -> Shape:
    """The shape of the scales for elements of `shape`."""
    axis %= len(shape)
    return (*shape[:axis], ceil_div(shape[axis], 2 * block_size), *shape[axis + 1 :], 2)


def mx_results(
    shape: Shape, dtype: str, round_mode: str = "rint", axis: int = -1, block_size: int = BLOCK_SIZE
) -> tuple[Result, Result]:
    """The elements and the paired scales for values of `shape`."""
    blocks = Blocks(axis % len(shape), block_size, ceil_div(shape[axis], block_size))
    elements = Spec.packed(shape, dtype) if dtype in FP4 else Spec.new(shape, dtype)
    scales = Spec.new(paired_shape(shape, axis, block_size), E8M0)
    return Result(elements, Role.CODES, round_mode, blocks), Result(
        scales, Role.SCALE, None, blocks
    )


def floor_or_ceiling(dtype: str, scale_alg: int, lower_bound: float = 0.0) -> mx_scales.ScaleRule:
    element = MX_ELEMENTS[dtype]
    if scale_alg == 1:
        return mx_scales.ceiling_rule(element.max_value, lower_bound)
    return mx_scales.floor_rule(element.max_exponent)

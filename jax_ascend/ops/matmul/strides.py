"""What torch_npu reads from strides: whether an operand is transposed, and so how it is packed.

JAX has no need of these rules, since a weight's shape shows its packing.
"""

from jax_ascend.core.checks import Stage
from jax_ascend.core.spec import Spec
from jax_ascend.core.views import View
from jax_ascend.ops.matmul.operands import Matrix, per_word

HOW_TO_TRANSPOSE = "`.mT.contiguous().mT` gives such a view of the same values"


def may_be_transposed(tensor: Spec, axis: int = -2) -> bool:
    """Whether it views a contiguous tensor with `axis` and the next swapped.

    If one of the two has size 1, a contiguous tensor passes for such a view too.
    """
    order = list(range(tensor.rank))
    order[axis], order[axis + 1] = order[axis + 1], order[axis]
    return View(tensor.shape, tensor.strides, 0).permuted(order).is_contiguous


def is_transposed(tensor: Spec, axis: int = -2) -> bool:
    """Like `may_be_transposed`, but false for a contiguous tensor."""
    return not tensor.is_contiguous and may_be_transposed(tensor, axis)


def are_transposed_alike(operand: Spec, paired_scales: Spec) -> bool:
    """Compares an MX operand with its scales, whose last axis holds the pairs."""
    if is_transposed(operand):
        return may_be_transposed(paired_scales, -3)
    return may_be_transposed(operand) or not is_transposed(paired_scales, -3)


def check_packing(stage: Stage, weight: Matrix) -> None:
    """A transposed weight is packed along K, and any other along N, whatever its shape is."""
    spec, count = weight.spec, per_word(weight.spec, weight.dtype)
    along_k = weight.packed_axis == -2
    by_strides = spec.shape[-2] * (1 if along_k else count)
    stage.require(
        count == 1 or (may_be_transposed(spec) if along_k else not is_transposed(spec)),
        spec,
        f"K is {weight.rows}, but `{spec.name}` has K = {by_strides}, since its strides say "
        f"that it is packed along {'N' if along_k else 'K'}",
        f"Pass a contiguous [K, N/{count}], or the transposed view of an [N, K/{count}]",
    )

"""What torch_npu reads from the strides of `quant_matmul`'s operands, and JAX from their shapes."""

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import TORCH
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.spec import Spec


def check_strides(args: Arguments, _requiring_grad: frozenset[str]) -> dict[str, object]:
    _check_packing(args)
    _check_transposed_alike(args.x1, args.pertoken_scale)
    _check_transposed_alike(args.x2, args.scale)
    return {}


def _check_packing(args: Arguments) -> None:
    x1, x2 = args.x1, args.x2
    transposed, per_word = _is_transposed(x2), _per_word(x2, args.x2_dtype)
    if transposed is None or per_word == 1 or x1 is None or x1.rank < 2 or _is_transposed(x1):
        return
    k = x1.shape[-1] * _per_word(x1, args.x1_dtype)
    rows = x2.shape[-2] * (per_word if transposed else 1)
    TORCH.require(
        rows == k,
        "x1",
        f"`x1` has K = {k}, but `x2` has K = {rows}, since its strides say that it is packed "
        f"along {'K' if transposed else 'N'}",
        f"Pass a contiguous [K, N/{per_word}], or the transposed view of an [N, K/{per_word}]",
    )


def _check_transposed_alike(operand: Spec | None, scales: Spec | None) -> None:
    if not (operand and scales) or scales.rank < 3 or scales.storage_dtype.itemsize != 1:
        return  # Not MX.
    TORCH.require(
        {_is_transposed(operand), _is_transposed(scales, axis=-3)} != {True, False},
        operand,
        f"only one of `{operand.name}` and `{scales.name}` is a transposed view, but MX needs "
        "them alike",
        "Transpose both, or make both contiguous",
    )


def _is_transposed(tensor: Spec | None, axis: int = -2) -> bool | None:
    """Whether `axis` and the next have changed places in memory. `None` if nothing shows it."""
    if tensor is None or tensor.rank < 2 or min(tensor.shape[axis], tensor.shape[axis + 1]) < 2:
        return None
    return 0 < tensor.strides[axis] < tensor.strides[axis + 1]


def _per_word(tensor: Spec | None, named: str | None) -> int:
    name = named or (tensor.dtype if tensor else "")
    info = DTYPES.get("int4" if name == "int32" else name)
    return info.per_word if info else 1

"""`quant_matmul`."""

import dataclasses
import math
from collections.abc import Sequence

from jax_ascend.calling import (
    Arguments,
    DType,
    InTorch,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, NULL, TILING, TORCH, Shape
from jax_ascend.core.dtypes import DTYPES, E2M1, E8M0
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.matmul import Epilogue, Matmul
from jax_ascend.numerics.variation import PRODUCT_SUM
from jax_ascend.ops.matmul.forms import Mix, find_form, unimplemented
from jax_ascend.ops.matmul.torch_rules import check_strides

_MAX_EXTENT = 65535


@dataclasses.dataclass(frozen=True)
class _Sizes:
    """The logical problem, after unpacking."""

    batch: Shape
    m: int
    k: int
    n: int
    x2_packed_along_k: bool


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x1, x2, scale, pertoken_scale = args.x1, args.x2, args.scale, args.pertoken_scale
    bias, offset, y_scale = args.bias, args.offset, args.y_scale
    output = "int8" if args.output_dtype is None else args.output_dtype
    left, right = _operand_dtype(x1, args.x1_dtype), _operand_dtype(x2, args.x2_dtype)
    mix = Mix(
        (left, right),
        _logical_dtype(pertoken_scale, args.pertoken_scale_dtype) if pertoken_scale else None,
        _logical_dtype(scale, args.scale_dtype),
        bias.dtype if bias else None,
        output,
    )
    groups = args.group_sizes or (0, 0, 0)
    TORCH.require(
        len(groups) == 3 and all(0 <= size <= _MAX_EXTENT for size in groups),
        f"`group_sizes` is {list(groups)}, but must be three integers from 0 to {_MAX_EXTENT}",
        "Give the sizes for M, N and K",
    )
    TORCH.one_of("output_dtype", output, ("int8", "int32", "float16", "bfloat16", "float32"))
    sizes = _sizes(x1, x2, left, right)
    ACLNN.reporting("361001").available(soc.arch != Arch.ASCEND910)
    y = Result.values((*sizes.batch, sizes.m, sizes.n), output)
    outputs = {"y": y if left.startswith("int") else y.behind(PRODUCT_SUM)}
    is_w4a8 = right == E2M1 != left
    if soc.arch == Arch.ASCEND950 and 0 in (sizes.m, sizes.n) and not is_w4a8:
        return Recipe(outputs)
    for operand in (x1, x2):
        ACLNN.require(not operand.is_empty, f"`{operand.name}` is empty", "Skip the call")
    y_scale = None if y_scale and y_scale.is_empty else y_scale
    if y_scale and not is_w4a8 and (left, right) != ("int8", "int4"):
        NULL.refuse("`y_scale` is given, but these operands take none", "Leave it out")
    is_grouped = scale.rank >= 2 and scale.shape[-1] == sizes.n
    in_blocks = pertoken_scale is not None and min(scale.rank, pertoken_scale.rank) >= 2
    if kind := unimplemented(soc.arch, mix, is_grouped, in_blocks):
        raise NotImplementedError(f"quant_matmul: not implemented: {kind}.")
    form = find_form(soc.arch, mix)
    for extra in (offset if mix.scale == E8M0 else None, y_scale):
        if extra:
            ACLNN.refuse(f"`{extra.name}` is given, but MX operands take none", "Leave it out")

    if mix.scale == E8M0:
        assert pertoken_scale is not None
        _check_mx(form, sizes, x1, x2, scale, pertoken_scale, groups, left)
    else:
        _check_plain(soc, form, sizes, scale, pertoken_scale, groups)
    if left == "int4":
        ACLNN.rank(x2, 2, 2, "for int4")
    if bias:
        batched = [(*sizes.batch, 1, sizes.n)] if len(sizes.batch) == 1 and left != "int4" else []
        ACLNN.shape(bias, *([(1, sizes.n)] if form == 9 else [(sizes.n,), *batched]))
    if soc.arch != Arch.ASCEND950 and not (soc.arch == Arch.A2 and form <= 2 and left == "int8"):
        _check_inner_axis(x1, left, transposed=False)
        _check_inner_axis(x2, right, transposed=sizes.x2_packed_along_k)

    if offset or output == "int8":
        kind = "an `offset`" if offset else "an int8 result"
        raise NotImplementedError(f"quant_matmul: not implemented: {kind}.")

    epilogue = _epilogue(soc, form, mix, scale, pertoken_scale)
    matmul = Matmul(left, right, output, sizes.x2_packed_along_k, mix.scale == E8M0, epilogue)
    return Recipe(
        outputs,
        lambda a: matmul(a.x1, a.x2, a.scale, a.pertoken_scale, a.bias),
        launch(f"QuantBatchMatmulV{4 if form == 9 else 3}", x1, x2, scale, pertoken_scale, bias),
    )


def _logical_dtype(tensor: Spec, named: str | None) -> str:
    if named is None or named == tensor.dtype:
        return tensor.dtype
    TORCH.require(
        named in DTYPES and tensor.dtype == DTYPES[named].storage.name,
        f"`{tensor.name}_dtype` is {named}, which a `{tensor.name}` of {tensor.dtype} cannot hold",
        f"Leave `{tensor.name}_dtype` out, or pass the storage that it needs",
    )
    return named


def _operand_dtype(tensor: Spec, named: str | None) -> str:
    dtype = _logical_dtype(tensor, named)
    return "int4" if dtype == "int32" else dtype


def _per_word(dtype: str) -> int:
    return DTYPES[dtype].per_word if dtype in DTYPES else 1


def _sizes(x1: Spec, x2: Spec, left: str, right: str) -> _Sizes:
    TORCH.rank(x1, 2, 6)
    TORCH.rank(x2, 2, 6)
    m, k = x1.shape[-2], x1.shape[-1] * _per_word(left)
    (rows, columns), per_word = x2.shape[-2:], _per_word(right)
    along_k = per_word > 1 and rows * per_word == k
    if left == E2M1 and _is_transposed(x1):
        raise NotImplementedError("quant_matmul: FP4 `x1` packed along M is not implemented.")
    TORCH.require(
        along_k or rows == k,
        f"`x1` has K = {k}, but `x2` has shape {list(x2.shape)}",
        "Pass `x2` as [K, N]" + (f", with K or N divided by {per_word}" if per_word > 1 else ""),
    )
    batch = TORCH.broadcast("the batch axes of `x1` and `x2`", x1.shape[:-2], x2.shape[:-2])
    return _Sizes(batch, m, k, columns if along_k else columns * per_word, along_k)


def _is_transposed(operand: Spec) -> bool:
    return operand.strides[-2] == 1 and operand.strides[-1] > 1


def _check_plain(
    soc: Soc, form: int, sizes: _Sizes, scale: Spec, row_scale: Spec | None, groups: Shape
) -> None:
    ACLNN.shape(scale, (sizes.n,), (1,))
    if row_scale:
        ACLNN.shape(row_scale, (sizes.m,), *([(1,)] if form == 7 else []))
    if soc.arch == Arch.ASCEND950:
        ACLNN.one_of("group_sizes", list(groups), [[0, 0, 0]], "unless the scales are MX")


def _check_mx(
    form: int,
    sizes: _Sizes,
    x1: Spec,
    x2: Spec,
    scale: Spec,
    row_scale: Spec,
    groups: Shape,
    left: str,
) -> None:
    pairs = ceil_div(sizes.k, 64)
    if form == 9:
        ACLNN.rank(x1, 2, 2, "for FP8 by FP4")
        ACLNN.rank(x2, 2, 2, "for FP8 by FP4")
        ACLNN.multiple(x1, -1, 8, "for FP8 by FP4")
        ACLNN.shape(x2, (sizes.k // 2, sizes.n), when="(packed along K)")
        ACLNN.one_of("group_sizes", list(groups), [[0, 0, 32], [1, 1, 32]])
    elif sizes.batch:
        raise NotImplementedError("quant_matmul: MX with batch axes is not implemented.")
    else:
        inferred = (1, 1, sizes.k // (2 * pairs))
        outcome = [given or guess for given, guess in zip(groups, inferred, strict=True)]
        ACLNN.one_of("group_sizes", outcome, [[1, 1, 32]], "once zeros are inferred")
    ACLNN.shape(row_scale, (sizes.m, pairs, 2))
    ACLNN.shape(scale, (pairs, sizes.n, 2))
    ACLNN.require(left != E2M1 or sizes.k > 2, "K is 2, but FP4 operands need more", "Pad K")


def _check_inner_axis(operand: Spec, dtype: str, transposed: bool) -> None:
    axis = -2 if transposed or _is_transposed(operand) else -1
    extent = operand.shape[axis] * _per_word(dtype)
    TILING.require(
        extent <= _MAX_EXTENT,
        f"the innermost axis of `{operand.name}` holds {extent} elements, "
        f"but must hold at most {_MAX_EXTENT}",
        "Split the call, or store the operand transposed",
    )


def _epilogue(soc: Soc, form: int, mix: Mix, scale: Spec, row_scale: Spec | None) -> Epilogue:
    if form in (6, 8, 9):
        return Epilogue.NONE
    is_scalar = math.prod(s.size for s in (scale, row_scale) if s) == 1
    in_matrix_unit = (
        form in (4, 5)
        or (form == 3 and soc.arch == Arch.ASCEND950 and is_scalar and mix.bias in (None, "int32"))
        or (form == 7 and is_scalar and mix.bias is None)
    )
    return Epilogue.CUT_SCALE if in_matrix_unit else Epilogue.SCALE


@operator(_contract, "y", in_torch=InTorch(rules=check_strides))
def quant_matmul(
    x1: Operand[Out],
    x2: Operand[Out],
    scale: Operand[Out],
    *,
    offset: Operand[Out] | None = None,
    pertoken_scale: Operand[Out] | None = None,
    bias: Operand[Out] | None = None,
    output_dtype: DType | None = None,
    x1_dtype: DType | None = None,
    x2_dtype: DType | None = None,
    pertoken_scale_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Operand[Out] | None = None,
    soc: str | None = None,
) -> Out:
    """`(x1 @ x2) * scale * pertoken_scale + bias` for quantised operands. ascend910 lacks it.

    Integer sums are exact. An int32 bias joins them before scaling; a float bias is added last.
    docs/operators.md lists the nine mixes of dtypes, and what is not implemented.

    Args:
      x1: `[..., M, K]`. int32 holds int4, and uint8 what `x1_dtype` names, packed along K.
      x2: `[..., K, N]`, packed along K or N as its shape shows.
      scale: `[N]` or `[1]`; for MX, E8M0 `[ceil(K / 64), N, 2]`.
      offset: not implemented.
      pertoken_scale: `[M]`; for MX, E8M0 `[M, ceil(K / 64), 2]`.
      bias: `[N]`, or `[batch, 1, N]`; for FP8 by FP4, `[1, N]`.
      output_dtype: float16, bfloat16, float32 or int32. The default, int8, is not implemented.
      x1_dtype: with the next three, what a uint8 tensor holds, unless it is a `Tensor` that knows.
      group_sizes: `[1, 1, 32]` for MX.
      y_scale: not implemented.
      soc: the chip.

    >>> import numpy as np
    >>> x1, x2, scale = np.int8([[1, 2]]), np.int8([[3], [4]]), np.float32([0.5])
    >>> quant_matmul(x1, x2, scale, output_dtype="bfloat16").tolist()
    [[5.5]]
    """
    return dispatch(quant_matmul, locals())

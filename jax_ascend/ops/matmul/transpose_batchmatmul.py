"""`transpose_batchmatmul`."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.calling import Arguments, Operand, Out, Recipe, Result, dispatch, launch, operator
from jax_ascend.core.checks import ACLNN, LOOKUP, TORCH, not_implemented
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.storage_formats import TILED_FORMATS
from jax_ascend.kernels.matmul import Product, Storage, Weight, over_batches
from jax_ascend.numerics.variation import PRODUCT_SUM

_AS_IS, _ROWS_FIRST, _TRANSPOSED = [0, 1, 2], [1, 0, 2], [0, 2, 1]
_LARGEST = 65535
_LIMITS_SIZES = {Arch.A2: True, Arch.ASCEND950: False}


class _Sizes(NamedTuple):
    batch: int
    rows: int
    depth: int
    columns: int


def _contract(soc: Soc, args: Arguments) -> Recipe:
    x, weight, split = args.input, args.weight, args.batch_split_factor
    for tensor in (x, weight):
        TORCH.rank(tensor, 3)
    LOOKUP.chip(soc, _LIMITS_SIZES)
    if args.scale:
        not_implemented("scale", "an int8 result, which `scale` asks for,", "Call `quantize` after")
    if weight.format in TILED_FORMATS:
        not_implemented(weight, f"a `weight` in {weight.format}", "Keep it in ND")
    for tensor in (x, weight):
        ACLNN.rank(tensor, 3, 3)
    ACLNN.dtype(x, soc.floats)
    ACLNN.same_dtype(weight, x)
    x_order = _permutation("perm_x1", args.perm_x1, _AS_IS, _ROWS_FIRST)
    weight_order = _permutation("perm_x2", args.perm_x2, _AS_IS, _TRANSPOSED)
    _permutation("perm_y", args.perm_y, _ROWS_FIRST)
    batch, rows, _, columns = _checked_sizes(soc, args, x_order, weight_order)
    shape = (rows, batch, columns) if split == 1 else (split, rows, batch * columns // split)
    right = Storage(x.dtype, is_transposed=weight_order == _TRANSPOSED)
    product = Product(Storage(x.dtype), right, x.dtype)

    def arranged(y: jax.Array) -> jax.Array:
        """From `[B, M, N]`."""
        return y.reshape(split, -1, rows, columns).swapaxes(1, 2).reshape(shape)

    def kernel(arrays: Arguments) -> jax.Array:
        y = over_batches(product, arrays.input.transpose(x_order), Weight(arrays.weight))
        return arranged(y)

    def formula(arrays: Arguments) -> jax.Array:
        a, b = arrays.input.transpose(x_order), arrays.weight.transpose(weight_order)
        return arranged(jnp.matmul(a, b, precision="highest", preferred_element_type=jnp.float32))

    results = {"y": Result.values(shape, x.dtype).behind(PRODUCT_SUM)}
    return Recipe(results, kernel, launch("TransposeBatchMatMul", x, weight), formula=formula)


def _permutation(name: str, given: Sequence[int] | None, *allowed: list[int]) -> list[int]:
    order = allowed[0] if given is None else list(given)
    ACLNN.one_of(name, order, allowed)
    return order


def _checked_sizes(
    soc: Soc, args: Arguments, x_order: list[int], weight_order: list[int]
) -> _Sizes:
    x, weight, split = args.input, args.weight, args.batch_split_factor
    matrices, depth, columns = (weight.shape[axis] for axis in weight_order)
    sizes = _Sizes._make([*(x.shape[axis] for axis in x_order), columns])
    ACLNN.require(
        depth == sizes.depth,
        weight,
        f"`weight` has K = {depth} after `perm_x2`, but `input` has K = {sizes.depth}",
        "Pass `perm_x2=[0, 2, 1]` for a `weight` of shape [B, N, K]",
    )
    if _LIMITS_SIZES[soc.arch]:
        _check_limits(sizes, x_order, weight_order, split)
    ACLNN.require(
        split > 0 and sizes.batch % split == 0,
        "batch_split_factor",
        f"`batch_split_factor` is {split}, but must be positive and divide B = {sizes.batch}",
        "Pass 1, which splits nothing",
    )
    for tensor in (x, weight):
        ACLNN.not_empty(tensor)
    ACLNN.available(not args.bias, "a `bias` in this product", "bias", "Add it to the result")
    ACLNN.require(
        matrices == sizes.batch,
        weight,
        f"`weight` has B = {matrices}, but `input` has B = {sizes.batch} after `perm_x1`",
        "Give each batch entry its own matrix, since nothing broadcasts",
    )
    return sizes


def _check_limits(sizes: _Sizes, x_order: list[int], weight_order: list[int], split: int) -> None:
    limited = [("input", "B", sizes.batch), ("weight", "N", sizes.columns)]
    if x_order == _AS_IS:
        limited.append(("input", "K", sizes.depth))
    elif split > 1:
        limited.append(("input", "B * K", sizes.batch * sizes.depth))
    for name, letters, size in limited:
        ACLNN.require(
            size <= _LARGEST,
            name,
            f"{letters} is {size}, but must be at most {_LARGEST}",
            "Split the product into several calls",
        )
    ACLNN.require(
        weight_order == _AS_IS or (x_order == _ROWS_FIRST and split == 1),
        "perm_x2",
        "a transposed `weight` needs a `perm_x1` of [1, 0, 2] and a `batch_split_factor` of 1",
        "Transpose `weight` before the call",
    )


@operator(_contract, "y", aclnn=["TransposeBatchMatMul"])
def transpose_batchmatmul(
    input: Operand[Out],
    weight: Operand[Out],
    *,
    bias: Operand[Out] | None = None,
    scale: Operand[Out] | None = None,
    perm_x1: Sequence[int] | None = None,
    perm_x2: Sequence[int] | None = None,
    perm_y: Sequence[int] | None = None,
    batch_split_factor: int = 1,
    soc: str | None = None,
) -> Out:
    """B matrix products, whose results come as `[M, B, N]`, from A2 on. Sums are in float32.

    Args:
      input: float16, bfloat16 or float32. It is `[B, M, K]` after `perm_x1`.
      weight: in the same dtype. It is `[B, K, N]` after `perm_x2`.
      bias: every chip refuses it.
      scale: not implemented.
      perm_x1: `[0, 1, 2]`, which is the default, or `[1, 0, 2]`.
      perm_x2: `[0, 1, 2]`, which is the default, or `[0, 2, 1]`.
      perm_y: `[1, 0, 2]`.
      batch_split_factor: with an F above 1 that divides B, the result is `[F, M, B * N / F]`.
      soc: the chip.

    >>> transpose_batchmatmul(jnp.ones((2, 1, 3)), jnp.arange(6.0).reshape(2, 3, 1)).tolist()
    [[[3.0], [12.0]]]
    """
    return dispatch(transpose_batchmatmul, locals())

"""`rms_norm`, `gemma_rms_norm` and `add_rms_norm`."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Recipe,
    Result,
    dispatch,
    launch,
    operator,
)
from jax_ascend.core.checks import ACLNN, LOOKUP, MAX_RANK, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels.norm.rms import Norm, normalise, over_rows
from jax_ascend.numerics.variation import NORM_SUM
from jax_ascend.ops.norm.rules import USUAL_EPSILONS, rstd_result

_WIDEST_UNSPLIT_ON_950 = 16384  # Published only for the kernel that also quantises to MX.


class _Chip(NamedTuple):
    takes_float32_gamma: bool = False  # Beside a 16-bit input.
    widest_rounded_twice: int = 0  # Float16 rows up to this width are rounded before `gamma` too.


_CHIPS = {
    Arch.ASCEND910: _Chip(widest_rounded_twice=21700),  # The exact width is not published.
    Arch.ASCEND310P: _Chip(),
    Arch.A2: _Chip(takes_float32_gamma=True),
    Arch.ASCEND950: _Chip(takes_float32_gamma=True),
}

_CHIPS_FOR_GEMMA = {Arch.A2: _Chip(), Arch.ASCEND950: _Chip(takes_float32_gamma=True)}


class _ChipWithAdd(NamedTuple):
    writes_rstd: bool = True
    rounds_by_shape: bool = True  # The shape picks the kernel, so the batch size changes bytes.


_CHIPS_WITH_ADD = {
    Arch.ASCEND310P: _ChipWithAdd(writes_rstd=False),
    Arch.A2: _ChipWithAdd(),
    Arch.ASCEND950: _ChipWithAdd(rounds_by_shape=False),
}


def _contract(soc: Soc, args: Arguments, *, for_gemma: bool = False) -> Recipe:
    x, gamma, chips = args.input, args.gamma, _CHIPS_FOR_GEMMA if for_gemma else _CHIPS
    TORCH.rank(gamma, most=x.rank)
    LOOKUP.chip(soc, chips)
    chip = chips[soc.arch]
    ACLNN.dtype(x, soc.floats)
    ACLNN.dtype(gamma, [x.dtype, "float32"] if chip.takes_float32_gamma else [x.dtype])
    _check_not_empty(gamma)
    TILING.rank(x, 1, MAX_RANK)
    TILING.rank(gamma, 1, MAX_RANK)
    twice = x.dtype == "float16" and gamma.size <= chip.widest_rounded_twice
    results = {"y": Result.values(x.shape, x.dtype).behind(NORM_SUM), "rstd": rstd_result(x, gamma)}
    norm = Norm(
        args.epsilon, soc.divider_flushes, adds_one_to_gamma=for_gemma, rounds_before_gamma=twice
    )
    return _recipe(soc, args, "GemmaRmsNorm" if for_gemma else "RmsNorm", [x], results, norm)


def _contract_with_add(soc: Soc, args: Arguments) -> Recipe:
    x, gamma = args.x1, args.gamma
    TORCH.rank(gamma, most=x.rank)
    LOOKUP.chip(soc, _CHIPS_WITH_ADD)
    ACLNN.dtype(x, soc.floats)
    ACLNN.same_dtype(gamma, x)
    ACLNN.same_dtype(args.x2, x)
    ACLNN.same_shape(args.x2, x)
    ACLNN.rank(x, 1, MAX_RANK)
    ACLNN.rank(gamma, 1, MAX_RANK)
    results = {
        "y": Result.values(x.shape, x.dtype).behind(NORM_SUM),
        "rstd": rstd_result(x, gamma).defined_if(_CHIPS_WITH_ADD[soc.arch].writes_rstd),
        "x": Result.values(x.shape, x.dtype),
    }
    if x.is_empty:
        return Recipe(results)
    _check_not_empty(gamma)
    return _recipe(soc, args, "AddRmsNorm", [x, args.x2], results, _norm_of_sum(soc, args))


def _check_not_empty(gamma: Spec) -> None:
    ACLNN.require(
        not gamma.is_empty, "gamma", "`gamma` is empty", "Normalise over at least one element"
    )


def _norm_of_sum(soc: Soc, args: Arguments) -> Norm:
    x, width = args.x1, args.gamma.size
    norm = functools.partial(Norm, args.epsilon, soc.divider_flushes)
    if not _CHIPS_WITH_ADD[soc.arch].rounds_by_shape:
        return norm(refines_root=width <= _WIDEST_UNSPLIT_ON_950)
    if x.dtype == "bfloat16" and width > 12288:
        return norm(rounds_sum_for_y=True, rounds_before_gamma=True)
    if x.dtype == "bfloat16" and width > 2000 and x.size // width > soc.vector_cores:
        return norm(rounds_before_gamma=True)
    return norm(rounds_sum_for_rstd=True, rounds_sum_for_y=True, rounds_before_gamma=True)


def _recipe(
    soc: Soc,
    args: Arguments,
    name: str,
    terms: list[Spec],
    results: dict[str, Result],
    norm: Norm,
) -> Recipe:
    x, gamma, epsilon = terms[0], args.gamma, args.epsilon
    TILING.shape(gamma, x.shape[-gamma.rank :], when=f"like the last axes of `{x.name}`")
    TILING.require(
        not epsilon < 0, "epsilon", f"`epsilon` is {epsilon}, but must not be negative", "Pass 1e-6"
    )
    if x.is_empty:
        return Recipe(results)
    split = RowSplit.balanced(x.size // gamma.size, soc.vector_cores)

    def summands(arrays: Arguments) -> list[jax.Array]:
        return [getattr(arrays, term.name) for term in terms]

    def kernel(arrays: Arguments) -> dict[str, jax.Array | None]:
        rows = over_rows(normalise, split, summands(arrays), arrays.gamma, norm=norm)
        return {name: rows[name].reshape(result.spec.shape) for name, result in results.items()}

    def formula(arrays: Arguments) -> dict[str, jax.Array]:
        total = functools.reduce(jnp.add, [term.astype(jnp.float32) for term in summands(arrays)])
        mean_square = jnp.square(total).mean(range(-gamma.rank, 0), keepdims=True)
        rstd = jax.lax.rsqrt(mean_square + epsilon)
        weight = jnp.broadcast_to(arrays.gamma.astype(jnp.float32), total.shape)
        weight = weight + 1 if norm.adds_one_to_gamma else weight
        return {"y": total * rstd * weight, "rstd": rstd, "x": total}

    steps = launch(name, *terms, gamma, outputs=len(results))
    return Recipe(results, kernel, steps, formula=formula)


@operator(_contract, "y", "rstd", look_alikes=USUAL_EPSILONS)
def rms_norm(
    input: Operand[Out], gamma: Operand[Out], epsilon: float = 1e-6, *, soc: str | None = None
) -> tuple[Out, Out]:
    """`input * rstd * gamma`, with `rstd = 1 / sqrt(mean(input**2) + epsilon)`, in float32.

    The result is rounded once; ascend910 also rounds float16 before `gamma`.

    Args:
      input: float16, bfloat16 or float32.
      gamma: shaped like the axes to normalise, which are the last ones. It has the input's dtype,
        or from A2 on also float32.
      epsilon: not negative.
      soc: the chip.

    Returns:
      `y`, and float32 `rstd` with size 1 on the normalised axes.

    >>> y, rstd = rms_norm(jnp.array([[2.0, -2.0]]), jnp.array([1.0, 3.0]), 0.0)
    >>> y.tolist(), rstd.tolist()
    ([[1.0, -3.0]], [[0.5]])
    """
    return dispatch(rms_norm, locals())


@operator(functools.partial(_contract, for_gemma=True), "y", "rstd", look_alikes=USUAL_EPSILONS)
def gemma_rms_norm(
    input: Operand[Out], gamma: Operand[Out], epsilon: float = 1e-6, *, soc: str | None = None
) -> tuple[Out, Out]:
    """`rms_norm` with the weights `gamma + 1`, from A2 on. The 1 is added in float32.

    `gamma` has the input's dtype, or on ascend950 also float32.

    >>> gemma_rms_norm(jnp.array([[2.0, -2.0]]), jnp.array([0.0, 2.0]), 0.0)[0].tolist()
    [[1.0, -3.0]]
    """
    return dispatch(gemma_rms_norm, locals())


@operator(_contract_with_add, "y", "rstd", "x", look_alikes=USUAL_EPSILONS)
def add_rms_norm(
    x1: Operand[Out],
    x2: Operand[Out],
    gamma: Operand[Out],
    epsilon: float = 1e-6,
    *,
    soc: str | None = None,
) -> tuple[Out, Out, Out]:
    """`rms_norm` of `x1 + x2`. Returns `y`, `rstd` and the sum. ascend910 lacks it.

    All three tensors have one dtype. ascend950 rounds only the results. The other chips also round
    on the way, and for bfloat16 on A2 and A3 where they do depends on the shape.
    """
    return dispatch(add_rms_norm, locals())

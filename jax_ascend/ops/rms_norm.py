"""`rms_norm` and `add_rms_norm`."""

from jax_ascend.core.checks import ACLNN, MAX_RANK, TILING, TORCH
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import RowSplit
from jax_ascend.kernels import norms
from jax_ascend.kernels.norms import Roundings
from jax_ascend.ops.arguments import Operand, Result
from jax_ascend.ops.dispatch import dispatch, operator
from jax_ascend.ops.recipe import Recipe, launch

_WIDEST_BUFFERED_ON_910 = 21700  # Approximate: the exact width is not published.


def _contract(soc: Soc, input: Spec, gamma: Spec, epsilon: float) -> Recipe:
    TORCH.rank(gamma, most=input.rank)
    ACLNN.dtype(input, soc.floats)
    ACLNN.dtype(gamma, [input.dtype, "float32"] if soc.arch >= Arch.A2 else [input.dtype])
    ACLNN.require(not gamma.is_empty, "`gamma` is empty", "Normalise over at least one element")
    TILING.rank(input, 1, MAX_RANK)
    TILING.rank(gamma, 1, MAX_RANK)
    twice = (
        soc.arch == Arch.ASCEND910
        and input.dtype == "float16"
        and gamma.size <= _WIDEST_BUFFERED_ON_910
    )
    return _recipe(soc, "RmsNorm", [input], gamma, epsilon, Roundings(before_gamma=twice))


def _contract_with_add(soc: Soc, x1: Spec, x2: Spec, gamma: Spec, epsilon: float) -> Recipe:
    TORCH.rank(gamma, most=x1.rank)
    ACLNN.reporting("an unknown status").available(soc.arch != Arch.ASCEND910)
    ACLNN.dtype(x1, soc.floats)
    ACLNN.same_dtype(gamma, x1)
    ACLNN.same_dtype(x2, x1)
    ACLNN.same_shape(x2, x1)
    ACLNN.rank(x1, 1, MAX_RANK)
    ACLNN.rank(gamma, 1, MAX_RANK)
    if x1.is_empty:
        return Recipe((*_outputs(x1, gamma), x1.like()))
    return _recipe(soc, "AddRmsNorm", [x1, x2], gamma, epsilon, _roundings(soc, x1, gamma.size))


def _roundings(soc: Soc, x: Spec, width: int) -> Roundings:
    """Before ascend950 the shape picks the kernel, so a row's bytes depend on the batch size."""
    if soc.arch == Arch.ASCEND950:
        return Roundings()
    if x.dtype == "bfloat16" and width > 12288:
        return Roundings(sum_for_y=True, before_gamma=True)
    if x.dtype == "bfloat16" and width > 2000 and x.size // width > soc.vector_cores:
        return Roundings(before_gamma=True)
    return Roundings(sum_for_rstd=True, sum_for_y=True, before_gamma=True)


def _outputs(x: Spec, gamma: Spec) -> tuple[Spec, Spec]:
    return x.like(), Spec.new((*x.shape[: x.rank - gamma.rank], *[1] * gamma.rank), "float32")


def _recipe(
    soc: Soc, name: str, terms: list[Spec], gamma: Spec, epsilon: float, roundings: Roundings
) -> Recipe:
    x = terms[0]
    TILING.shape(gamma, x.shape[-gamma.rank :], when=f"like the last axes of `{x.name}`")
    TILING.require(
        not epsilon < 0, f"`epsilon` is {epsilon}, but must not be negative", "Pass 1e-6"
    )
    outputs = (*_outputs(x, gamma), *[x.like()] * (len(terms) - 1))
    if x.is_empty:
        return Recipe(outputs)
    split = RowSplit.balanced(x.size // gamma.size, soc.vector_cores)
    return Recipe(
        outputs,
        lambda *arrays: norms.rms_norm(
            arrays[:-1], arrays[-1], epsilon=epsilon, roundings=roundings, split=split
        ),
        launch(name, *terms, gamma, outputs=len(outputs)),
    )


@operator(_contract, "y", "rstd")
def rms_norm(
    input: Operand, gamma: Operand, epsilon: float = 1e-6, *, soc: str | None = None
) -> tuple[Result, Result]:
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

    >>> import jax.numpy as jnp
    >>> y, rstd = rms_norm(jnp.array([[2.0, -2.0]]), jnp.array([1.0, 3.0]), 0.0)
    >>> y.tolist(), rstd.tolist()
    ([[1.0, -3.0]], [[0.5]])
    """
    return dispatch(rms_norm, locals())


@operator(_contract_with_add, "y", "rstd", "x")
def add_rms_norm(
    x1: Operand, x2: Operand, gamma: Operand, epsilon: float = 1e-6, *, soc: str | None = None
) -> tuple[Result, Result, Result]:
    """`rms_norm` of `x1 + x2`. Returns `y`, `rstd` and the sum. ascend910 lacks it.

    All three tensors have one dtype. ascend950 rounds only the results. The other chips also round
    on the way, and for bfloat16 on A2 and A3 where they do depends on the shape.
    """
    return dispatch(add_rms_norm, locals())

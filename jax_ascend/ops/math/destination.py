"""What operators with an `out` argument share."""

from collections.abc import Callable

import jax
from jax.typing import ArrayLike

from jax_ascend.calling import Arguments, Kernel, Recipe, Result, Role
from jax_ascend.core.checks import ACLNN, Shape, not_implemented
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.promotion import can_cast
from jax_ascend.core.spec import Spec
from jax_ascend.numerics.variation import FreeStep


def check_can_cast(dtype: str, out: Spec | None) -> None:
    if out:
        ACLNN.require(
            can_cast(dtype, out.dtype),
            out,
            f"the result is {dtype}, which cannot be cast to `{out.name}`'s dtype {out.dtype}",
            f"Give `{out.name}` dtype {dtype}",
        )


def check_result_shape(shape: Shape, out: Spec | None) -> None:
    if out:
        ACLNN.shape(out, shape, when="like the result")


def cast_into(
    name: str,
    out: Spec,
    kernel: Kernel,
    formula: Kernel,
    steps: tuple[str, ...],
    free_steps: tuple[FreeStep, ...] = (),
    warning: str | None = None,
    host_scalar: Callable[[ArrayLike], ArrayLike] | None = None,
) -> Recipe:
    """The recipe whose result `name` is what the differentiable `compute` gives, cast to `out`."""
    results = {name: Result(out, Role.VALUES, free_steps=free_steps)}
    if out.is_empty:
        return Recipe(results)
    if not DTYPES[out.dtype].is_native or out.dtype.startswith("float8"):
        not_implemented(
            out,
            f"the cast to `{out.name}`'s dtype {out.dtype}, which passes aclnn's checks but is not "
            "published,",
            "Use a wider `out`, then `formats.encode`",
        )

    def cast_formula(arrays: Arguments) -> jax.Array:
        return jax.lax.convert_element_type(formula(arrays), out.storage_dtype)

    return Recipe(
        results,
        kernel,
        (*steps, "Cast", "ViewCopy"),
        formula=cast_formula,
        warning=warning,
        host_scalar=host_scalar,
    )

"""What operators with an `out` argument share."""

from collections.abc import Callable

import jax

from jax_ascend.core.checks import ACLNN, Shape
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.promotion import can_cast
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.elementwise import cast
from jax_ascend.ops.recipe import Recipe


def check_can_cast(dtype: str, out: Spec | None) -> None:
    if out:
        ACLNN.require(
            can_cast(dtype, out.dtype),
            f"the result is {dtype}, which cannot be cast to `{out.name}`'s dtype {out.dtype}",
            f"Give `{out.name}` dtype {dtype}",
        )


def check_result_shape(shape: Shape, out: Spec | None) -> None:
    if out:
        ACLNN.shape(out, shape, when="like the result")


def cast_into(
    out: Spec, kernel: Callable[..., jax.Array], steps: tuple[str, ...], **details: object
) -> Recipe:
    """The recipe that runs `kernel` and casts its result to `out`."""
    if out.is_empty:
        return Recipe((out,))
    if not DTYPES[out.dtype].is_native or out.dtype.startswith("float8"):
        raise NotImplementedError(
            f"`{out.name}` has dtype {out.dtype}. aclnn's checks pass, but whether a chip has the "
            "cast is not published. Use a wider `out`, then `formats.encode`."
        )
    return Recipe(
        (out,),
        lambda *inputs: cast(kernel(*inputs), out.dtype),
        (*steps, "Cast", "ViewCopy"),
        **details,  # type: ignore[arg-type]
    )

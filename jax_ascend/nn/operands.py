"""What the layers do to an argument before an operator sees it."""

import functools
import math
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P
from jax.typing import DTypeLike

import jax_ascend as ja
from jax_ascend.calling.annotations import SupportsJaxArray
from jax_ascend.calling.gradients import without_gradient
from jax_ascend.core.checks import Shape
from jax_ascend.core.errors import UserTypeError
from jax_ascend.core.soc import DEFAULT_SOC, Arch, ambient_soc, resolve_soc
from jax_ascend.core.spec import native_order
from jax_ascend.core.tensor import unwrapped
from jax_ascend.numerics import exact

Parameters = ParamSpec("Parameters")
Function = TypeVar("Function", bound=Callable[..., object])

# What callers may pass for an array. A wrapper is such as Flax's `nnx.Param`.
ArrayOrWrapper = jax.Array | np.ndarray | SupportsJaxArray

HALF_FLOATS = ("bfloat16", "float16")


def choose_soc(soc: str | None) -> str:
    """The name of the chip given, or else that of `use_soc`, or else the default."""
    return (ambient_soc() or DEFAULT_SOC if soc is None else resolve_soc(soc)).name


def current_arch() -> Arch:
    return resolve_soc(choose_soc(None)).arch


def half_float(soc: str) -> str:
    """The 16-bit type that models use on a chip."""
    return "bfloat16" if resolve_soc(soc).has_bfloat16 else "float16"


def float_array(function: str, name: str, value: ArrayOrWrapper) -> jax.Array:
    """Checks the dtype before `jit` can narrow it."""
    if isinstance(value, ja.Tensor):
        raise UserTypeError(f"{function}: `{name}` is a Tensor. Pass `{name}.dense()`, and `soc=`.")
    array = unwrapped(value)
    is_array = isinstance(array, jax.Array | np.ndarray)
    given = array.dtype.name if is_array else type(array).__name__
    if not is_array or given not in (*HALF_FLOATS, "float32"):
        raise UserTypeError(
            f"{function}: `{name}` must be an array of bfloat16, float16 or float32, but is "
            f"{given}. Convert it with `jnp.asarray({name}, jnp.float32)`."
        )
    return native_order(array)


def rounded(x: jax.Array, dtype: DTypeLike | None) -> jax.Array:
    """`x.astype(dtype)` for floats, with a rounding that XLA cannot drop."""
    target = jnp.dtype(dtype)
    return x if x.dtype == target else exact.narrow(exact.widen(jnp.asarray(x)), target)


def padded(x: jax.Array, zeros: int, axis: int = -1) -> jax.Array:
    """`x` with zeros at the end of an axis."""
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, zeros)
    return jnp.pad(x, widths) if zeros else x


def as_rows(x: jax.Array) -> jax.Array:
    """`x` as a matrix. Its rows are split over every mesh axis that split a leading axis."""
    *leading, last = jax.typeof(x).sharding.spec
    shape = (math.prod(x.shape[:-1]), x.shape[-1])
    return _reshaped(x, shape, (tuple(jax.tree.leaves(leading)) or None, last))


def with_leading_axes(rows: jax.Array, x: jax.Array) -> jax.Array:
    """Undoes `as_rows(x)` for a result of any width."""
    spec = (*tuple(jax.typeof(x).sharding.spec)[:-1], jax.typeof(rows).sharding.spec[-1])
    return _reshaped(rows, (*x.shape[:-1], rows.shape[-1]), spec)


def _reshaped(
    x: jax.Array, shape: Shape, spec: tuple[str | tuple[str, ...] | None, ...]
) -> jax.Array:
    """Under Explicit mesh axes, JAX asks where the pieces of a reshaped array should go."""
    sharding = jax.typeof(x).sharding
    is_split = any(sharding.spec)
    return jnp.reshape(x, shape, out_sharding=sharding.update(spec=P(*spec)) if is_split else None)


def compiled_without_gradient(name: str, static: int = 0) -> Callable[[Function], Function]:
    """`jax.jit`, with so many static arguments first. `jax.grad` raises, as for an operator."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def guarded(*arguments: object) -> object:
            body = functools.partial(function, *arguments[:static])
            return without_gradient(name, lambda arrays: body(*arrays))(arguments[static:])

        return cast(Function, jax.jit(guarded, static_argnums=tuple(range(static))))

    return decorate


def accepts(
    check: Callable[Parameters, object], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> bool:
    """Whether the chip takes the calls that `check` plans or traces."""
    try:
        check(*args, **kwargs)
    except ja.AclnnError:
        return False
    return True

"""`dot_general`: `linear` behind the signature of `lax.dot_general`."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from jax_ascend.core.errors import UserValueError
from jax_ascend.nn.dense import linear
from jax_ascend.nn.operands import ArrayOrWrapper, choose_soc, float_array
from jax_ascend.nn.schemes import Scheme, find_scheme


@dataclasses.dataclass(frozen=True)
class DotGeneral:
    """It compares by value, so two modules made alike share their compiled programs."""

    scheme: Scheme
    soc: str | None

    def __call__(
        self,
        lhs: ArrayOrWrapper,
        rhs: ArrayOrWrapper,
        dimension_numbers: lax.DotDimensionNumbers,
        precision: lax.PrecisionLike = None,
        preferred_element_type: DTypeLike | None = None,
        *,
        out_sharding: jax.NamedSharding | jax.P | None = None,
    ) -> jax.Array:
        x, w = float_array("dot_general", "lhs", lhs), float_array("dot_general", "rhs", rhs)
        (x_axes, w_axes), batch_axes = dimension_numbers
        _check(x, w, tuple(x_axes), tuple(w_axes), any(map(len, batch_axes)))
        count = len(x_axes)
        x = jnp.moveaxis(x, x_axes, range(-count, 0))
        w = jnp.moveaxis(w, w_axes, range(count))
        inputs, outputs = math.prod(w.shape[:count]), w.shape[count:]
        batch = x.shape[:-count]
        matrix = w.reshape(inputs, math.prod(outputs))
        y = linear(x.reshape(*batch, inputs), matrix, self.scheme, soc=self.soc)
        y = y.reshape(*batch, *outputs).astype(preferred_element_type or y.dtype)
        return y if out_sharding is None else jax.sharding.reshard(y, out_sharding)

    def __repr__(self) -> str:
        return f"dot_general({self.scheme.name!r}, soc={self.soc!r})"


def dot_general(scheme: str | Scheme, *, soc: str | None = None) -> DotGeneral:
    """A function to pass as `dot_general=` to Flax's dense and attention layers.

    It treats `lhs` as the inputs and `rhs` as the weights of `linear`, over any contracting axes.
    It refuses batch axes, and ignores `precision`, which the scheme decides.

    >>> x, w = jnp.array([[1.0, 127.0]]), jnp.array([[127.0], [0.6]])
    >>> dot_general("w8a8")(x, w, (((1,), (0,)), ((), ()))).tolist()
    [[254.0]]
    """
    return DotGeneral(find_scheme(scheme), None if soc is None else choose_soc(soc))


def _check(
    x: jax.Array, w: jax.Array, x_axes: tuple[int, ...], w_axes: tuple[int, ...], is_batched: bool
) -> None:
    if is_batched or not x_axes:
        kind = "batch axes" if is_batched else "no contracting axis"
        raise UserValueError(
            f"dot_general: `dimension_numbers` has {kind}, but a quantised layer multiplies its "
            "inputs by one matrix of weights. Use `jax.lax.dot_general` for this product"
            + (", or `jax.vmap` over the batch." if is_batched else ".")
        )
    in_range = all(0 <= a < y.ndim for y, axes in ((x, x_axes), (w, w_axes)) for a in axes)
    if not in_range or [x.shape[a] for a in x_axes] != [w.shape[a] for a in w_axes]:
        raise UserValueError(
            f"dot_general: `dimension_numbers` contracts axes {list(x_axes)} of {list(x.shape)} "
            f"with axes {list(w_axes)} of {list(w.shape)}, but these must exist and agree in size."
        )

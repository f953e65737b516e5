"""CANN's rules for mixing dtypes."""

import jax
import jax.numpy as jnp

from jax_ascend.core.dtypes import DTYPES

_KINDS = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)


def promote(left: str, right: str) -> str:
    """The dtype in which two tensors are combined. Their ranks play no part.

    CANN's table is JAX's standard one for every dtype that an operator here lets mix.
    """
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        return jnp.promote_types(left, right).name


def can_cast(source: str, target: str) -> bool:
    """Whether a result may be written to an `out`: along bool, integer, float, complex."""
    return target in DTYPES and _kind(source) <= _kind(target)


def _kind(name: str) -> int:
    if not DTYPES[name].is_native:
        return _KINDS.index(jnp.integer if name == "int4" else jnp.floating)
    return next(i for i, kind in enumerate(_KINDS) if jnp.issubdtype(DTYPES[name].storage, kind))

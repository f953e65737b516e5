"""Between codes, one per element, and the words that torch_npu stores.

Four-bit codes are packed along the last axis, with the first element in the lowest bits.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jax_ascend.core.dtypes import DTYPES
from jax_ascend.numerics import variation
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.codecs import CODECS
from jax_ascend.numerics.steps import step


def pack(codes: jax.Array, dtype: str) -> jax.Array:
    """The storage of `codes`, whose higher bits are ignored."""
    info = DTYPES[dtype]
    if info.per_word == 1:
        return from_bits(codes, info.storage)
    return pack_nibbles(codes, dtype=info.storage)


def unpack(storage: jax.Array, dtype: str, axis: int = -1) -> jax.Array:
    """The int32 codes in `storage`, which is packed along `axis`. Only their low bits count."""
    if DTYPES[dtype].per_word == 1:
        return to_bits(storage).astype(jnp.int32)
    return unpack_nibbles(storage, axis=axis % storage.ndim)


@step(lambda codes, *, dtype: ShapedArray((codes.size // (2 * dtype.itemsize),), dtype))
def pack_nibbles(codes: jax.Array, *, dtype: np.dtype) -> jax.Array:
    # A reduction reads each code once, which keeps the kernel a single loop. Slices would not.
    per_word = 2 * dtype.itemsize
    groups = (codes & 0xF).reshape(*codes.shape[:-1], codes.shape[-1] // per_word, per_word)
    groups = groups.astype(jnp.int32) if per_word > 2 else groups
    shifted = groups << 4 * lax.broadcasted_iota(groups.dtype, groups.shape, codes.ndim)
    return lax.reduce_or(shifted, [codes.ndim]).astype(dtype)


@step(lambda words, *, axis: ShapedArray((words.size * 2 * words.dtype.itemsize,), np.int32))
def unpack_nibbles(words: jax.Array, *, axis: int) -> jax.Array:
    per_word, before, after = 2 * words.itemsize, words.shape[: axis + 1], words.shape[axis + 1 :]
    shifts = 4 * lax.broadcasted_iota(jnp.int32, (*before, per_word, *after), axis + 1)
    codes = lax.expand_dims(to_bits(words).astype(jnp.int32), [axis + 1]) >> shifts
    return codes.reshape(*before[:-1], before[-1] * per_word, *after)


def cast(x: jax.Array, dtype: str, round_mode: str | None = None) -> jax.Array:
    """Ascend's saturating cast of float32 values, as storage."""
    chex.assert_type(x, jnp.float32)
    if variation.skips_last_cast():
        return x
    codec = CODECS[dtype]
    return pack(codec.encode(x, round_mode or codec.round_modes[0]), dtype)


def values(storage: jax.Array, dtype: str) -> jax.Array:
    """The float32 values that `storage` holds."""
    return CODECS[dtype].decode(unpack(storage, dtype))

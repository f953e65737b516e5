"""Between codes, one per element, and the words that torch_npu stores.

Four-bit codes are packed along the last axis, with the first element in the lowest bits.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jax_ascend.core.dtypes import DTYPES
from jax_ascend.numerics.bits import from_bits, to_bits
from jax_ascend.numerics.codecs import CODECS


def pack(codes: jax.Array, dtype: str) -> jax.Array:
    """The storage of `codes`, whose higher bits are ignored."""
    info = DTYPES[dtype]
    if info.per_word == 1:
        return from_bits(codes, info.storage)
    # Reinterpreting neighbours as one word keeps the kernel a single loop; slices would not.
    pairs = _merge((codes & 0xF).astype(jnp.uint8), jnp.uint16)
    return _merge((pairs | pairs >> 4).astype(jnp.uint8), info.storage)


def unpack(storage: jax.Array, dtype: str, axis: int = -1) -> jax.Array:
    """The int32 codes in `storage`, which is packed along `axis`. Only their low bits count."""
    words, per_word = to_bits(storage).astype(jnp.int32), DTYPES[dtype].per_word
    if per_word == 1:
        return words
    axis %= words.ndim
    before, after = words.shape[: axis + 1], words.shape[axis + 1 :]
    shifts = 4 * lax.broadcasted_iota(jnp.int32, (*before, per_word, *after), axis + 1)
    codes = lax.expand_dims(words, [axis + 1]) >> shifts
    return codes.reshape(*before[:-1], before[-1] * per_word, *after)


def cast(x: jax.Array, dtype: str) -> jax.Array:
    """Ascend's saturating cast of float32 values, as storage."""
    return pack(CODECS[dtype].encode(x), dtype)


def values(storage: jax.Array, dtype: str) -> jax.Array:
    """The float32 values that `storage` holds."""
    return CODECS[dtype].decode(unpack(storage, dtype))


def _merge(bytes_: jax.Array, word: jax.typing.DTypeLike) -> jax.Array:
    count = jnp.dtype(word).itemsize
    if count == 1:
        return bytes_
    grouped = bytes_.reshape(*bytes_.shape[:-1], bytes_.shape[-1] // count, count)
    return lax.bitcast_convert_type(grouped, word)

"""One token of latent attention on its way into the caches: a normalised part and a rotated one."""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from jax_ascend.kernels.activation.rotary import Rotation
from jax_ascend.kernels.norm.rms import Norm
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.numerics import exact
from jax_ascend.numerics.arranging import concatenate, cut, parts


class Quantising(NamedTuple):
    """How a part becomes the codes of an 8-bit cache. The vectors are as long as the part."""

    encode: GivenScales
    scale: jax.Array
    offset: jax.Array | None


class Part(NamedTuple):
    rounded: jax.Array  # To the token's dtype.
    cached: jax.Array | None  # Codes, if the cache does not take `rounded`.


def latent_and_rope(
    token: jax.Array,
    cos: jax.Array,
    sin: jax.Array,
    *,
    gamma: jax.Array,
    norm: Norm,
    quantisings: Sequence[Quantising | None],
) -> list[Part]:
    """The first `len(gamma)` elements are the latent. Codes are made of unrounded values."""
    latent = norm([cut(token, 0, len(gamma))], gamma).values
    rotation = Rotation("interleave-half", True, token.dtype.name)
    rope = rotation.unrounded(cut(token, len(gamma), len(token)), cos, sin)
    return [
        Part(
            concatenate(*(exact.narrow(piece, token.dtype) for piece in pieces)),
            quantising and _codes(pieces, quantising),
        )
        for pieces, quantising in zip(([latent], rope), quantisings, strict=True)
    ]


def _codes(pieces: Sequence[jax.Array], quantising: Quantising) -> jax.Array:
    (encode, scale, offset), count = quantising, len(pieces)
    offsets = [None] * count if offset is None else parts(offset, count)
    return concatenate(*map(encode, pieces, parts(scale, count), offsets))

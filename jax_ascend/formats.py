"""Narrow number formats: codes, packed storage, and the two layouts of MX scales.

The types are int4, int8, uint8, float4_e2m1fn, float4_e1m2, float8_e4m3fn, float8_e5m2, hifloat8
and float8_e8m0fnu. A *code* is one element's bits in a uint8. *Storage* is what operators take and
return. Every function works under `jit`, with the dtype and the other options static.

>>> import jax.numpy as jnp
>>> codes = encode(jnp.array([0.25, 0.75, 2.5, -100.0]), "float4_e2m1fn")
>>> decode(codes, "float4_e2m1fn").tolist()
[0.0, 1.0, 2.0, -6.0]
>>> [hex(byte) for byte in pack(codes, "float4_e2m1fn").tolist()]
['0x20', '0xf4']
"""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.calling import Operand
from jax_ascend.calling.sealing import refuse_fast_math
from jax_ascend.core.dtypes import DTYPES, E8M0, DTypeLike, dtype_name
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.spec import native_order
from jax_ascend.core.tensor import Tensor, unwrapped
from jax_ascend.kernels.quant import mx_scales
from jax_ascend.numerics import exact, packing
from jax_ascend.numerics.bits import to_bits
from jax_ascend.numerics.codecs import CODECS

__all__ = ["decode", "encode", "flatten_scales", "pack", "pair_scales", "unpack"]

_NARROW = [name for name, codec in CODECS.items() if codec.bits <= 8]


def encode(x: Operand[object], dtype: DTypeLike, *, round_mode: str | None = None) -> jax.Array:
    """The codes of float16, bfloat16 or float32 values, as Ascend's saturating cast gives them.

    Overflow and infinity give the largest finite value, and NaN gives code 0. The exception is
    float8_e8m0fnu, where NaN and negative values give 255.

    `round_mode` is "rint" (ties to even), "round" (ties away from zero) or "floor". The default
    is "round" for hifloat8 and float8_e8m0fnu, and "rint" for the rest.
    """
    name = _narrow_type("encode", dtype)
    modes = CODECS[name].round_modes
    if round_mode is not None and round_mode not in modes:
        raise UserValueError(
            f"encode: `round_mode` is {round_mode!r}, but {name} takes {', '.join(modes)}."
        )
    values = _array("encode", "x", x, ("float32", "bfloat16", "float16"))
    return _encode(values, name, round_mode or modes[0])


def decode(codes: Operand[object], dtype: DTypeLike) -> jax.Array:
    """The float32 values of codes, one per element. `unpack` packed storage first."""
    name = _narrow_type("decode", dtype)
    if isinstance(codes, Tensor) and DTYPES[name].per_word > 1 and str(codes.dtype) == name:
        raise UserTypeError(f"decode: `codes` is packed {name}. Pass it through `unpack` first.")
    return _decode(_codes("decode", codes, name), name)


def pack(codes: Operand[object], dtype: DTypeLike) -> jax.Array:
    """torch_npu's storage of codes.

    Along the last axis, FP4 goes two to a uint8 and int4 eight to an int32, first element lowest.
    """
    name = _narrow_type("pack", dtype)
    array, per_word = _codes("pack", codes, name), DTYPES[name].per_word
    if per_word > 1 and (array.ndim == 0 or array.shape[-1] % per_word):
        raise UserValueError(
            f"pack: `codes` has shape {list(array.shape)}, but {name} needs a last axis that is "
            f"a multiple of {per_word}. Pad it."
        )
    return _pack(array, name)


def unpack(storage: Operand[object], dtype: DTypeLike = None) -> jax.Array:
    """The codes in torch_npu's storage. A `Tensor` knows its `dtype`."""
    if dtype is None and isinstance(storage, Tensor):
        dtype = storage.dtype
    name = _narrow_type("unpack", dtype)
    words = {DTYPES[name].storage.name, *([E8M0] if name == E8M0 else [])}
    array = _array("unpack", "storage", storage, words)
    if DTYPES[name].per_word > 1 and array.ndim == 0:
        raise UserValueError(
            "unpack: `storage` has rank 0, so no axis to unpack. Reshape it to [1]."
        )
    return _unpack(array, name)


def pair_scales(flat: Operand[object], axis: int = -1) -> jax.Array:
    """MX scales, one per block along `axis`, in the paired layout that operators use.

    >>> import numpy as np
    >>> pair_scales(np.uint8([[5, 6, 7]])).tolist()
    [[[5, 6], [7, 0]]]
    """
    codes = _scale_codes("pair_scales", "flat", flat)
    return mx_scales.pair_scales(codes, np.lib.array_utils.normalize_axis_index(axis, codes.ndim))


def flatten_scales(
    paired: Operand[object], axis: int = -1, *, blocks: int | None = None
) -> jax.Array:
    """Undoes `pair_scales`. `axis` is that of the elements. `blocks` drops the spare slot."""
    codes = _scale_codes("flatten_scales", "paired", paired)
    if codes.ndim < 2 or codes.shape[-1] != 2:
        raise UserValueError(
            f"flatten_scales: `paired` has shape {list(codes.shape)}, but must be [..., pairs, 2]."
        )
    axis = np.lib.array_utils.normalize_axis_index(axis, codes.ndim - 1)
    if blocks is not None and (blocks + 1) // 2 != codes.shape[axis]:
        raise UserValueError(
            f"flatten_scales: `blocks` is {blocks}, which does not fill {codes.shape[axis]} pairs."
        )
    return jax.lax.slice_in_dim(mx_scales.flatten_scales(codes, axis), 0, blocks, axis=axis)


@jax.jit(static_argnums=(1, 2))
def _encode(x: jax.Array, name: str, round_mode: str) -> jax.Array:
    refuse_fast_math("encode")
    return _low_bits(CODECS[name].encode(exact.widen(x), round_mode), name)


@jax.jit(static_argnums=1)
def _decode(codes: jax.Array, name: str) -> jax.Array:
    refuse_fast_math("decode")
    return CODECS[name].decode(_integers(codes))


@jax.jit(static_argnums=1)
def _pack(codes: jax.Array, name: str) -> jax.Array:
    return packing.pack(_integers(codes), name)


@jax.jit(static_argnums=1)
def _unpack(storage: jax.Array, name: str) -> jax.Array:
    return _low_bits(packing.unpack(storage, name), name)


def _integers(codes: jax.Array) -> jax.Array:
    return to_bits(codes).astype(jnp.int32)


def _low_bits(codes: jax.Array, name: str) -> jax.Array:
    return (codes & (1 << CODECS[name].bits) - 1).astype(jnp.uint8)


def _narrow_type(function: str, dtype: DTypeLike) -> str:
    name = dtype_name(dtype)
    if name not in _NARROW:
        raise UserValueError(
            f"{function}: `dtype` is {name}, but must be one of {', '.join(_NARROW)}."
        )
    return name


def _codes(function: str, codes: Operand[object], name: str) -> jax.Array:
    own = [name] if CODECS[name].bits == 8 else []
    array = _array(function, "codes", codes, ["uint8", "int8", *own])
    if not own and not isinstance(array, jax.core.Tracer) and array.size:
        # Most likely packed storage, whose high nibbles would be dropped.
        low, high = np.min(np.asarray(array)), np.max(np.asarray(array))
        if low < -8 or high > 15:
            raise UserValueError(
                f"{function}: `codes` runs from {low} to {high}, but {name} has 4 bits. "
                "If it is packed storage, pass it through `unpack`."
            )
    return array


def _scale_codes(function: str, argument: str, scales: Operand[object]) -> jax.Array:
    return jnp.asarray(_array(function, argument, scales, ("uint8", E8M0))).view(jnp.uint8)


def _array(
    function: str, argument: str, value: Operand[object], dtypes: Collection[str]
) -> jax.Array:
    """Checks the dtype before `jit` can narrow it."""
    array = value.dense() if isinstance(value, Tensor) else unwrapped(value)
    is_array = isinstance(array, jax.Array | np.ndarray | np.generic)
    given = array.dtype.name if is_array else type(array).__name__
    if not is_array or given not in dtypes:
        raise UserTypeError(
            f"{function}: `{argument}` must be an array of {' or '.join(dtypes)}, but is {given}. "
            "Convert it first."
        )
    return native_order(array)

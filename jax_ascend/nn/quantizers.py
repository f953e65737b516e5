"""`quantize` and `fake_quantize`: one way into the three quantising operators."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

import jax_ascend as ja
from jax_ascend.calling.parameters import require_static
from jax_ascend.core.dtypes import DTYPES, HIFLOAT8
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.sharding import call_with_auto_axes
from jax_ascend.nn.operands import (
    ArrayOrWrapper,
    accepts,
    choose_soc,
    compiled_without_gradient,
    float_array,
    half_float,
    padded,
    rounded,
)
from jax_ascend.nn.quantized import FORMATS, MX_BLOCK, Quantized, format_name, packed_axis
from jax_ascend.nn.schemes import SCHEMES

BlockSize = int | tuple[int, int] | None


@dataclasses.dataclass(frozen=True)
class Quantizer:
    """The static half of a call to `quantize`. `axis` counts from the end."""

    element: str
    mx: bool = False
    axis: int | None = -1
    block_size: BlockSize = None
    round_mode: str | None = None
    scale_alg: int = 0
    dst_type_max: float = 0.0
    soc: str | None = None

    def __call__(self, x: jax.Array) -> Quantized:
        """The operator refuses a size that does not fill whole packed words."""
        if self.mx:
            return self.holding(*self._mx(x), x.dtype)
        axis = self.axis or -1
        rows = jnp.moveaxis(x, axis, -1)
        if self.block_size is None:
            codes, scale = self._rows(rows)
        else:
            codes, scale = self._blocks(rows)
            scale = jnp.moveaxis(scale, -1, axis)
        return self.holding(jnp.moveaxis(codes, -1, axis), scale, x.dtype)

    def of_any_size(self, x: jax.Array) -> Quantized:
        """Fills the last packed word with zeros, which change no scale."""
        axis = packed_axis(self.mx, self.axis)
        padding = -x.shape[axis] % DTYPES[self.element].per_word
        return dataclasses.replace(self(padded(x, padding, axis)), _padding=padding)

    def holding(self, codes: jax.Array, scale: jax.Array, dtype: DTypeLike | None) -> Quantized:
        """Codes and scales that are laid out as this quantiser's are."""
        name = format_name(self.element, self.mx)
        return Quantized(codes, scale, name, jnp.dtype(dtype), self.axis, self.elements_per_scale)

    @property
    def elements_per_scale(self) -> BlockSize:
        return self.block_size or (MX_BLOCK if self.mx else None)

    def _mx(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self._call(
            ja.dynamic_mx_quant,
            x,
            axis=self.axis,
            block_size=self.elements_per_scale,
            round_mode=self.round_mode or "rint",
            scale_alg=self.scale_alg,
        )

    def _rows(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        mode = "pertensor" if self.axis is None else "pertoken"
        codes, scale = self._call(ja.dynamic_quant, jnp.atleast_2d(x), quant_mode=mode)
        if x.ndim > 1:
            return codes, scale
        return codes[0], scale if self.axis is None else scale[0]

    def _blocks(self, x: jax.Array) -> list[jax.Array]:
        size, (*batch, length) = self.block_size, x.shape
        assert size is not None
        height, width = size if isinstance(size, tuple) else (1, size)
        scale_rows = [*batch[:-1], *(math.ceil(rows / height) for rows in batch[-1:])]
        words = length // DTYPES[self.element].per_word
        shapes = [(*batch, words), (*scale_rows, math.ceil(length / width))]

        def quantize_blocks(x: jax.Array) -> list[jax.Array]:
            # `dynamic_block_quant` has no int4, so there each block is a row of `dynamic_quant`.
            if self.element == "int4":
                whole = padded(x, -length % width).reshape(*shapes[1], width)
                codes, scale = self._call(ja.dynamic_quant, whole)
                return [jax.lax.collapse(codes, -2)[..., :words], scale]
            results = self._call(
                ja.dynamic_block_quant,
                jnp.atleast_2d(x) if x.ndim < 4 else jax.lax.collapse(x, 0, -2),
                row_block_size=height,
                col_block_size=width,
                round_mode="round" if self.element == HIFLOAT8 else "rint",
            )
            return list(map(jnp.reshape, results, shapes))

        return call_with_auto_axes(quantize_blocks, [x], shapes)

    def _call(
        self, op: Callable[..., tuple[jax.Array, jax.Array]], x: jax.Array, **options: object
    ) -> tuple[jax.Array, jax.Array]:
        options |= {"dst_type": self.element, "dst_type_max": self.dst_type_max, "soc": self.soc}
        if x.dtype == jnp.float32 and not accepts(ja.plan, op, x, **options):
            x = rounded(x, half_float(choose_soc(self.soc)))
        return op(x, **options)


def quantize(
    x: ArrayOrWrapper,
    format: str,
    *,
    axis: int | None = -1,
    block_size: BlockSize = None,
    round_mode: str | None = None,
    scale_alg: int = 0,
    soc: str | None = None,
) -> Quantized:
    """Quantises an array to the codes and scales that the chip's operator gives.

    Args:
      x: bfloat16, float16 or float32, of any size. Where the operator takes no float32, it is
        first rounded to bfloat16, or to float16 on a chip without.
      format: int8, int4, fp8, fp8-e5m2 or hif8, with float32 scales; or mxfp8, mxfp8-e5m2, mxfp4
        or mxfp4-e1m2, with powers of two.
      axis: elements along it share a scale. `None` gives one float scale for the whole array.
      block_size: how many share one: by default 32 for MX, and otherwise the whole axis. For the
        8-bit formats with float scales, a pair such as `(128, 128)` spans the last two axes.
      round_mode: for MX, as in `dynamic_mx_quant`.
      scale_alg: for MX, as in `dynamic_mx_quant`.
      soc: the chip.

    >>> q = quantize(jnp.array([[1.0, 2.4, -6.0]], jnp.bfloat16), "mxfp4")
    >>> q
    Quantized(bfloat16[1, 3] as mxfp4, axis=-1, block_size=32, 4 bytes)
    >>> q.dequantize().tolist()
    [[1.0, 2.0, -6.0]]
    """
    x = float_array("quantize", "x", x)
    options = (axis, block_size, round_mode, scale_alg, soc)
    return _quantize(_quantizer("quantize", x.ndim, format, *options), x)


def fake_quantize(
    x: ArrayOrWrapper,
    format: str,
    *,
    axis: int | None = -1,
    block_size: BlockSize = None,
    round_mode: str | None = None,
    scale_alg: int = 0,
    soc: str | None = None,
) -> jax.Array:
    """`quantize(x, ...).dequantize()`, with the gradient of the identity.

    >>> x = jnp.array([0.9, 7.0], jnp.bfloat16)
    >>> fake_quantize(x, "int4").tolist()
    [1.0, 7.0]
    >>> jax.grad(lambda x: fake_quantize(x, "int4").sum())(x).tolist()
    [1.0, 1.0]
    """
    x = float_array("fake_quantize", "x", x)
    options = (axis, block_size, round_mode, scale_alg, soc)
    return _fake_quantize(_quantizer("fake_quantize", x.ndim, format, *options), x)


@compiled_without_gradient("nn.quantize", static=1)
def _quantize(quantizer: Quantizer, x: jax.Array) -> Quantized:
    return quantizer.of_any_size(x)


@jax.jit(static_argnums=0)
def _fake_quantize(quantizer: Quantizer, x: jax.Array) -> jax.Array:
    round_trip = jax.custom_jvp(lambda x: quantizer.of_any_size(x).dequantize())
    round_trip.defjvps(lambda tangent, *_: tangent)
    return round_trip(x)


def _quantizer(
    function: str,
    rank: int,
    format: str,
    axis: int | None,
    block_size: BlockSize,
    round_mode: str | None,
    scale_alg: int,
    soc: str | None,
) -> Quantizer:
    """Refuses what has no operator call. The operator judges the rest."""

    def require(holds: object, reason: str) -> None:
        if not holds:
            raise UserValueError(f"{function}: {reason}.")

    for argument, value in {"axis": axis, "block_size": block_size, "scale_alg": scale_alg}.items():
        require_static(function, argument, value)
    name = str(format).strip().lower().replace("_", "-")
    require(name in FORMATS, f"there is no format {format!r}. Choose from {', '.join(FORMATS)}")
    element, mx = FORMATS[name]
    require(rank, "`x` has rank 0, so no axis to quantise along. Reshape it to [1]")
    require(
        mx or (round_mode is None and scale_alg == 0),
        f"`round_mode` and `scale_alg` are for the MX formats, not {name}. Leave them out",
    )
    if axis is None:
        require(not mx and block_size is None, "blocks need an `axis` to run along. Name one")
    else:
        axis = np.lib.array_utils.normalize_axis_index(axis, rank, function) - rank
    if block_size is not None:
        sizes = np.atleast_1d(block_size).tolist()
        takes_pair = axis == -1 and rank > 1 and not mx and element != "int4"
        require(
            len(sizes) in (1, 1 + takes_pair) and all(type(n) is int and n > 0 for n in sizes),
            f"`block_size` is {block_size}, but must be a positive integer. A pair needs an "
            "8-bit format with float scales, rank 2 or more, and `axis` left as it is",
        )
        require(
            element != "int4" or sizes[0] % 8 == 0,
            f"`block_size` is {block_size}, but int4 packs eight to a word. Pass a multiple of 8",
        )
        block_size = sizes[0] if len(sizes) == 1 else (sizes[0], sizes[1])
    top = SCHEMES["hif8"].dst_type_max if element == HIFLOAT8 else 0.0
    return Quantizer(element, mx, axis, block_size, round_mode, scale_alg, top, choose_soc(soc))

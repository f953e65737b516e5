"""What each `quant_mode` of `moe_init_routing_v2` takes, gives and computes."""

import dataclasses
from collections.abc import Callable

import jax
import ml_dtypes

from jax_ascend.calling import Result, Role
from jax_ascend.core.dtypes import E2M1, E4M3, E5M2, HIFLOAT8
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.kernels.moe import quantizers, scalings
from jax_ascend.kernels.quant.mx import BLOCK_SIZE, MxQuantizer
from jax_ascend.kernels.quant.scaling import PeakScaling, Target
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.ops.quant.mx_rules import floor_or_ceiling, mx_results

COPY, STATIC_INT8, DYNAMIC_INT8, SCALED_HIFLOAT8, MXFP4, DYNAMIC_INT4 = -1, 0, 1, 7, 9, 13

_HALVES = ("float16", "bfloat16")
_FLOATS = (*_HALVES, "float32")
_FP8_BLOCK = 128
_LEAST_PEAK = 1e-4
_LEAST_PEAK_AS_BFLOAT16 = 0x38D2 << 16


@dataclasses.dataclass(frozen=True)
class Mode:
    """One quantiser.

    Attributes:
      inputs: the dtypes of `x` that it takes.
      results: describes the codes and the scales for a number of rows and a width.
      quantize: computes them for a row, given any `scale` and `offset` of the operator.
    """

    inputs: tuple[str, ...]
    results: Callable[[int, int], tuple[Result, Result]]
    quantize: quantizers.RowQuantizer


def no_scales(rows: int) -> Result:
    return Result.scale((rows,)).defined_if(False)


def _static(
    dtype: str, inputs: tuple[str, ...], is_scaled: bool = True, is_shifted: bool = False
) -> Mode:
    quantize = quantizers.Static(GivenScales(dtype, divides=False), is_scaled, is_shifted)
    return Mode(
        inputs, lambda rows, width: (Result.codes((rows, width), dtype), no_scales(rows)), quantize
    )


def _per_row(scaling: PeakScaling, inputs: tuple[str, ...], is_smoothed: bool = True) -> Mode:
    def results(rows: int, width: int) -> tuple[Result, Result]:
        if isinstance(scaling, scalings.NibblePairScaling):  # No logical dtype is stored like this.
            codes = Result(Spec.new((rows, width // 2), "uint8"), Role.CODES)
        else:
            codes = Result.codes((rows, width), scaling.target.dtype, scaling.round_mode)
        return codes, Result.scale((rows,))

    return Mode(inputs, results, quantizers.PerRow(scaling, is_smoothed))


def _per_block(scaling: PeakScaling, is_paired: bool = False) -> Mode:
    def results(rows: int, width: int) -> tuple[Result, Result]:
        count = ceil_div(width, _FP8_BLOCK)
        scales = Result.scale((rows, ceil_div(count, 2), 2) if is_paired else (rows, count))
        covers = None if is_paired else (1, _FP8_BLOCK)
        codes = Result.codes((rows, width), scaling.target.dtype)
        return codes, dataclasses.replace(scales, covers=covers)

    return Mode(_HALVES, results, quantizers.PerBlock(scaling, _FP8_BLOCK, is_paired))


def _power_of_two_blocks(dtype: str, least_peak: float = 0) -> Mode:
    target = Target.filling(dtype)
    return _per_block(
        scalings.PowerOfTwoScaling(
            target, "a / Q", "x / scale", flushes=True, least_peak=least_peak
        )
    )


def _paired_blocks(dtype: str) -> Mode:
    return _per_block(
        scalings.FiniteScaling(Target.filling(dtype), "a / Q", "x / scale", flushes=True),
        is_paired=True,
    )


def _mxfp8(dtype: str, lower_bound: int = 0) -> Mode:
    """Its scales are flat, and have a float dtype of their own in place of uint8."""
    quantizer = MxQuantizer(dtype, scalings.RoundedUpRule.of(dtype, lower_bound), "rint")

    def results(rows: int, width: int) -> tuple[Result, Result]:
        shape = (rows, 2 * ceil_div(width, 2 * BLOCK_SIZE))
        scales = Spec.of("result", jax.ShapeDtypeStruct(shape, ml_dtypes.float8_e8m0fnu))
        return Result.codes((rows, width), dtype), Result(
            scales, Role.SCALE, covers=(1, BLOCK_SIZE)
        )

    return Mode(_HALVES, results, quantizers.Mx(quantizer))


def _mxfp4() -> Mode:
    quantizer = MxQuantizer(E2M1, floor_or_ceiling(E2M1, 0), "rint")
    return Mode(
        _HALVES,
        lambda rows, width: mx_results((rows, width), E2M1),
        quantizers.Mx(quantizer),
    )


_INT8, _INT4, _HIFLOAT8 = map(Target.filling, ("int8", "int4", HIFLOAT8))
_MODES = {
    Arch.A2: {
        STATIC_INT8: _static("int8", _FLOATS, is_shifted=True),
        DYNAMIC_INT8: _per_row(PeakScaling(_INT8, "a / Q", "x / scale", flushes=False), _FLOATS),
    },
    Arch.ASCEND950: {
        DYNAMIC_INT8: _per_row(
            PeakScaling(_INT8, "a * (1 / Q)", "x / scale", flushes=True, round_mode="round"),
            _FLOATS,
        ),
        2: _mxfp8(E5M2),
        3: _mxfp8(E4M3),
        4: _power_of_two_blocks(E5M2),
        5: _power_of_two_blocks(E4M3),
        6: _static(HIFLOAT8, _HALVES, is_scaled=False),
        SCALED_HIFLOAT8: _static(HIFLOAT8, _HALVES),
        8: _per_row(
            PeakScaling(_HIFLOAT8, "a / Q", "x / scale", flushes=True), _HALVES, is_smoothed=False
        ),
        MXFP4: _mxfp4(),
        11: _paired_blocks(E5M2),
        12: _paired_blocks(E4M3),
        DYNAMIC_INT4: _per_row(
            scalings.NibblePairScaling(_INT4, "a * (1 / Q)", "x * (Q / a)", flushes=True),
            ("bfloat16", "float32"),
        ),
        14: _power_of_two_blocks(E5M2, _LEAST_PEAK),
        15: _power_of_two_blocks(E4M3, _LEAST_PEAK),
        16: _mxfp8(E5M2, _LEAST_PEAK_AS_BFLOAT16),
        17: _mxfp8(E4M3, _LEAST_PEAK_AS_BFLOAT16),
    },
}


def modes_of(soc: Soc) -> dict[int, Mode]:
    """The chip's quantisers, by `quant_mode`."""
    return _MODES.get(soc.arch, {})


def find_mode(soc: Soc, number: int) -> Mode | None:
    """The chip's own mode, or else another's: a call with no tokens is not held to the chip."""
    known = (modes[number] for modes in (modes_of(soc), *_MODES.values()) if number in modes)
    return next(known, None)

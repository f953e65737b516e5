"""A quantiser's last conversion, with the roundings and overflows that the chip's own lacks."""

import dataclasses
import functools

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.core.dtypes import FP4, HIFLOAT8


@dataclasses.dataclass(frozen=True)
class Cast:
    """`round_mode` is rint, round, floor, ceil or trunc. `None` is the call's own."""

    round_mode: str | None = None
    saturates: bool = True

    def codes(self, values: np.ndarray, dtype: str, own_mode: str) -> np.ndarray:
        mode = self.round_mode or own_mode
        if elements.is_float(dtype) and dtype not in elements.NARROW_FLOATS:
            return elements.codes_of(values.astype(elements.scalar_type(dtype)), dtype)
        convert = self._float_codes if elements.is_float(dtype) else self._integer_codes
        flat = values.reshape(-1)
        parts = [flat[chunk] for chunk in elements.chunks(flat.size)] or [flat]
        with np.errstate(invalid="ignore"):
            codes = [convert(part.astype(np.float64), dtype, mode) for part in parts]
        return np.concatenate(codes).reshape(values.shape)

    def _integer_codes(self, values: np.ndarray, dtype: str, mode: str) -> np.ndarray:
        bits = 4 if dtype == "int4" else 8 * np.dtype(dtype).itemsize
        lowest = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
        if self.saturates:
            values = np.clip(values, lowest, lowest + 2**bits - 1)
        values = np.where(np.isfinite(values), values, 0)
        below = np.floor(np.abs(values))
        whole = below + _goes_outwards(values, below, below + 1, below % 2 == 1, mode)
        return (np.copysign(whole, values) % 2**bits).astype(f"u{max(bits // 8, 1)}")

    def _float_codes(self, values: np.ndarray, dtype: str, mode: str) -> np.ndarray:
        saturates = self.saturates or dtype in FP4  # FP4 has no code to overflow into.
        ladder, codes = _ladder(dtype, saturates)
        clipped = np.clip(values, -ladder[-1], ladder[-1])
        below = np.minimum(np.searchsorted(ladder, np.abs(clipped), "right"), len(ladder) - 1) - 1
        is_odd = codes[below] % 2 == 1
        outwards = _goes_outwards(clipped, ladder[below], ladder[below + 1], is_odd, mode)
        chosen = codes[below + outwards]
        table = elements.value_table(dtype)
        is_negative = np.signbit(values) & ((chosen > 0) | (dtype != HIFLOAT8))
        signed = np.where(is_negative, chosen | len(table) // 2, chosen)
        nan = 0 if saturates else int(np.argmax(np.isnan(table)))
        return np.where(np.isnan(values), np.uint8(nan), signed)


USUAL_CAST = Cast()


@functools.cache
def _ladder(dtype: str, saturates: bool) -> tuple[np.ndarray, np.ndarray]:
    """The magnitudes in order, and their codes. Overflow is one more rung."""
    table = elements.value_table(dtype)
    positives = table[: len(table) // 2]
    finite = int(np.isfinite(positives).sum())
    codes = np.argsort(positives, kind="stable")[: finite + (not saturates)].astype(np.uint8)
    ladder = positives[codes]
    if not saturates:
        ladder[-1] = 1.5 * ladder[-2] if dtype == HIFLOAT8 else 2 * ladder[-2] - ladder[-3]
    return ladder, codes


def _goes_outwards(
    values: np.ndarray, below: np.ndarray, above: np.ndarray, below_is_odd: np.ndarray, mode: str
) -> np.ndarray:
    magnitude, middle = np.abs(values), (below + above) / 2
    if mode in ("rint", "round"):
        return (magnitude > middle) | ((magnitude == middle) & (below_is_odd | (mode == "round")))
    outwards = {"floor": values < 0, "ceil": values > 0, "trunc": np.False_}[mode]
    return (magnitude == above) | (outwards & (magnitude > below))

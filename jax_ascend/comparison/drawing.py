"""Seeded values for a tensor of which only the type is given."""

import ml_dtypes
import numpy as np

from jax_ascend import formats
from jax_ascend.calling.domains import Domain, exponent_codes
from jax_ascend.core.dtypes import DTYPES, E8M0, shape_in_elements
from jax_ascend.core.spec import Spec
from jax_ascend.core.storage_formats import TILED_FORMATS
from jax_ascend.numerics.codecs import CODECS


def drawn(
    spec: Spec, random: np.random.Generator, domain: Domain | None, special: bool
) -> np.ndarray:
    """The storage of a tensor: normal floats, uniform integers, or values from its `domain`."""
    word, shape = spec.storage_dtype, spec.shape
    domain = exponent_codes if spec.dtype == E8M0 else domain
    if domain and (domain.is_real or word.kind in "iub"):
        words = domain.draw(random, shape).astype(word)
    elif word.kind == "b":
        words = random.random(shape) < 0.5
    elif word.kind in "iu" and "float" not in spec.dtype:
        words = _integers(spec, random, special)
    else:
        words = _floats(spec, random, special)
    words = np.asarray(words)
    return spec.tiles.laid_out(words) if spec.format in TILED_FORMATS else words


def _integers(spec: Spec, random: np.random.Generator, special: bool) -> np.ndarray:
    """Wide integers are kept small, so that sums of them do not all overflow."""
    limits = np.iinfo(spec.storage_dtype)
    reach = limits.max + 1 if spec.dtype == "int4" else 2**10
    low, high = max(limits.min, -reach), min(limits.max, reach)
    words = random.integers(low, high, spec.shape, spec.storage_dtype, endpoint=True)
    if special and words.size > 1:
        words.flat[-2:] = limits.min, limits.max
    return words


def _floats(spec: Spec, random: np.random.Generator, special: bool) -> np.ndarray:
    word, is_native = spec.storage_dtype, DTYPES[spec.dtype].is_native
    values = np.asarray(random.standard_normal(shape_in_elements(spec.shape, spec.dtype)))
    if word.kind == "c":
        return (values + 1j * random.standard_normal(values.shape)).astype(word)
    if special and values.size:
        limits = ml_dtypes.finfo(word if is_native else np.float32)
        _plant(values.reshape(-1, values.shape[-1] if values.ndim else 1), limits, random)
    if is_native:
        return values.astype(word)
    return np.asarray(formats.pack(formats.encode(values.astype("f4"), spec.dtype), spec.dtype))


def _plant(rows: np.ndarray, limits: ml_dtypes.finfo, random: np.random.Generator) -> None:
    """Gives each kind its own row, as far as there are rows, and leaves the others ordinary."""
    width, largest, smallest = rows.shape[1], float(limits.max), float(limits.smallest_subnormal)

    def ties(dtype: str) -> np.ndarray:
        """Midway between neighbouring codes, under a maximum that makes the scale 1."""
        codes = np.arange(2 ** CODECS[dtype].bits, dtype=np.uint8)
        top, levels = CODECS[dtype].max_value, np.unique(formats.decode(codes, dtype))
        levels = levels[abs(levels) <= top]
        row = random.choice((levels[1:] + levels[:-1]) / 2, width)
        row[::32] = top
        return row

    def ending_in(*values: float) -> np.ndarray:
        """Kernels most often lose the end of a row."""
        return np.concatenate([random.standard_normal(width), values])[-width:]

    kinds = [
        ties("int8"),
        np.zeros(width),
        ending_in(-largest, largest),
        ending_in(np.nan),
        ending_in(-0.0, -np.inf, np.inf),
        random.integers(-100, 100, width) * smallest,
        np.full(width, -1.5),
        ending_in(-100),
        *map(ties, ("int4", "float4_e2m1fn", "float8_e4m3fn")),
    ]
    if len(rows) == 1:  # A NaN would hide everything else.
        rows[0] = np.concatenate([kinds[0], [0, -0.0, smallest]])[-width:]
    else:
        rows[: len(kinds)] = kinds[: len(rows)]

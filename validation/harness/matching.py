"""The rules by which a result may match an expected array.

    "bits"                      identical bit patterns
    {"ulp": n}                  no element more than n representable values away
    {"rtol": r, "atol": a}      abs(got - want) <= a + r * abs(want)
    {"codes": f, "as": dtype}   at most a share f of the codes differ, and those by one step

Under every rule any NaN matches any NaN, and an infinity matches only itself.
"""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from validation.oracle.codecs import NARROW_TYPES, decode, finite_values, unpack
from validation.oracle.dtypes import Array, numpy_dtype
from validation.oracle.floats import quiet

Rule = str | Mapping[str, Any]


class Described(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


def description_mismatch(got: Described, want: Described) -> str | None:
    """How the dtypes or shapes differ, or None if they agree."""
    if got.dtype != want.dtype:
        return f"dtype is {got.dtype}, expected {want.dtype}"
    if tuple(got.shape) != tuple(want.shape):
        return f"shape is {tuple(got.shape)}, expected {tuple(want.shape)}"
    return None


@quiet
def mismatch(got: npt.ArrayLike, want: npt.ArrayLike, rule: Rule = "bits") -> str | None:
    """Why `got` fails to match `want` under `rule`, or None if it matches."""
    got, want = np.asarray(got), np.asarray(want)
    if reason := description_mismatch(got, want):
        return reason
    got, want = np.atleast_1d(got), np.atleast_1d(want)
    if rule == "bits":
        got, want = _real_parts(got), _real_parts(want)
        return _report(_bits_differ(got, want), got, want, "differ in their bits")
    limits: Mapping[str, Any] = {} if isinstance(rule, str) else rule
    match limits:
        case {"ulp": limit}:
            got, want = _real_parts(got), _real_parts(want)
            too_far = _further_than(limit, got, want, want.dtype.name)
            return _report(too_far, got, want, f"are more than {limit} ulp off")
        case {"rtol": rtol, "atol": atol}:
            outside = _outside_tolerance(got, want, rtol, atol)
            return _report(outside, got, want, f"are outside rtol={rtol}, atol={atol}")
        case {"codes": share, "as": name}:
            return _codes_mismatch(got, want, share, name)
    raise ValueError(f"Unknown match rule {rule!r}.")


def _codes_mismatch(got: Array, want: Array, share: float, name: str) -> str | None:
    if name in NARROW_TYPES:
        got, want = decode(unpack(got, name), name), decode(unpack(want, name), name)
    else:
        got, want = got.view(numpy_dtype(name)), want.view(numpy_dtype(name))
    too_far = _further_than(1, got, want, name)
    if too_far.any():
        return _report(too_far, got, want, f"are more than one {name} step off")
    differs = _bits_differ(got, want)
    if differs.sum() > share * differs.size:
        return _report(differs, got, want, f"differ, over the allowed share of {share}")
    return None


def _real_parts(array: Array) -> Array:
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _both_nan(got: Array, want: Array) -> Array:
    return np.asarray(np.isnan(got) & np.isnan(want))


def _bits_differ(got: Array, want: Array) -> Array:
    return np.asarray((_bits(got) != _bits(want)) & ~_both_nan(got, want))


def _rank(values: Array, name: str) -> Array:
    """Numbers the finite values of type `name` in ascending order; both zeros share a number."""
    if name in NARROW_TYPES:
        return np.searchsorted(finite_values(name), values.astype(np.float32))
    if values.dtype.kind in "iub":
        return values
    magnitude = _bits(np.abs(values)).astype(np.int64)
    return np.where(np.signbit(values), -magnitude, magnitude)


def _further_than(limit: int, got: Array, want: Array, name: str) -> Array:
    a, b = _rank(got, name), _rank(want, name)
    # Unsigned, because the distance between two 64-bit ranks can overflow int64.
    distance = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
    both_finite = np.isfinite(got) & np.isfinite(want)
    return np.where(both_finite, distance > limit, _bits_differ(got, want))


def _outside_tolerance(got: Array, want: Array, rtol: float, atol: float) -> Array:
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    return ~np.isclose(got.astype(wide), want.astype(wide), rtol, atol, equal_nan=True)


def _report(is_wrong: Array, got: Array, want: Array, complaint: str) -> str | None:
    if not is_wrong.any():
        return None
    first = tuple(int(index) for index in np.unravel_index(is_wrong.argmax(), is_wrong.shape))
    return (
        f"{is_wrong.sum()} of {is_wrong.size} elements {complaint}; "
        f"the first, at {list(first)}, is {got[first].item()!r}, expected {want[first].item()!r}"
    )

"""The last bits that a correct device is free to choose: a float sum's order, and its `exp`.

Each test is as tight as its freedom. An error of one code passes only where the exact value is so
near a tie that the freedom can move it across.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_ascend.comparison import elements, unrounded
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.hypothesis import Hypothesis
from jax_ascend.comparison.rerun import Rerun, Words
from jax_ascend.core.dtypes import E8M0, HIFLOAT8, dtype_name
from jax_ascend.core.errors import AclnnError
from jax_ascend.core.tensor import Tensor
from jax_ascend.ops.dispatch import find_operator

_SUM_ULPS = 16  # A relative 1e-6 to 2e-6.
_EXP_ULPS = {"exp": 4, "exp_": 4, "swiglu": 8}
_FLOAT32_ULP = 2.0**-23
_SHIFTS = np.array(sorted(range(-_SUM_ULPS, _SUM_ULPS + 1), key=abs), np.int32)[:, None]

Codes = dict[str, np.ndarray]
# Gives the codes that depend on the sum, for some rows and an `rstd` for each.
Finish = Callable[[Hypothesis, np.ndarray, np.ndarray], Codes]


@dataclasses.dataclass(frozen=True)
class Freedom:
    """`screens` says that `allows` is far cheaper than compiling the operator."""

    fault: Fault
    allows: Callable[[Hypothesis, Words], bool]
    screens: bool = False


def _some_rstd_gives(finish: Finish) -> Callable[[Hypothesis, Words], bool]:
    """A norm's sum reaches its results through `rstd` alone, so each row must match to the bit."""

    def allows(hypothesis: Hypothesis, dumps: Words) -> bool:
        call = hypothesis.call
        rows, rstd = call.remembered(unrounded.norm_input), call.remembered(_rstd)
        dumped = {
            name: elements.codes_of(words, call.specs[name].dtype).reshape(len(rows), -1)
            for name, words in dumps.items()
        }

        def matches(group: np.ndarray, ulps: np.ndarray) -> np.ndarray:
            computed = finish(hypothesis, rows[group], _moved(rstd[group], ulps))
            if "x" in dumps:
                computed["x"] = rows[group].astype(dumps["x"].dtype).view(dumped["x"].dtype)
            wrong = np.zeros(len(group), bool)
            for name, codes in dumped.items():
                ours = computed[name].reshape(len(group), -1)
                wrong |= elements.differing(ours, codes[group], call.specs[name].dtype).any(axis=1)
            return ~wrong

        # Every batch has as many rows as there are shifts, so that one compiled shape serves all.
        # The first is one row under every shift, which disposes of most hypotheses.
        batch = len(_SHIFTS)
        if not matches(np.zeros(batch, int), _SHIFTS).any():
            return False
        for start in range(0, len(rows), batch):
            group = np.minimum(start + np.arange(batch), len(rows) - 1)
            matched = np.zeros(batch, bool)
            for ulps in _SHIFTS:
                matched |= matches(group, ulps)
                if matched.all():
                    break
                if np.count_nonzero(~matched) == 1:
                    matched |= matches(group[~matched].repeat(batch), _SHIFTS).any()
                    break
            if not matched.all():
                return False
        return True

    return allows


def _rstd(call: Rerun) -> np.ndarray:
    if call.op in ("rms_norm", "add_rms_norm"):  # Some chips take it from the rounded sum.
        return call.results["rstd"].words.reshape(-1, 1)
    return unrounded.exact_rstd(call, call.remembered(unrounded.norm_input))


def _moved(rstd: np.ndarray, ulps: np.ndarray) -> np.ndarray:
    is_ordinary = np.isfinite(rstd) & (rstd > 0)
    return np.where(is_ordinary, (rstd.view(np.int32) + ulps).view(np.float32), rstd)


def _plain_norm(
    call: Rerun, rows: np.ndarray, rstd: np.ndarray, rounds_sum: bool, rounds_unit: bool
) -> np.ndarray:
    dtype = call.specs["y"].storage_dtype
    unit = (rows.astype(dtype).astype(np.float32) if rounds_sum else rows) * rstd
    unit = unit.astype(dtype).astype(np.float32) if rounds_unit else unit
    return (unit * call.floats("gamma").reshape(-1)).astype(dtype)


def _roundings(call: Rerun) -> tuple[bool, ...]:
    """Where this chip rounds on the way, found by asking which choice gives its result."""
    rows, rstd, y = call.remembered(unrounded.norm_input), _rstd(call), call.results["y"]
    for choice in itertools.product((False, True), repeat=2):
        if elements.same_elements(_plain_norm(call, rows, rstd, *choice), y.words, y.dtype):
            return choice
    return False, False


def _finish_plain(hypothesis: Hypothesis, rows: np.ndarray, rstd: np.ndarray) -> Codes:
    call = hypothesis.call
    y = _plain_norm(call, rows, rstd, *call.remembered(_roundings))
    return {"y": elements.codes_of(y, call.specs["y"].dtype), "rstd": rstd.view(np.uint32)}


def _finish_mx(hypothesis: Hypothesis, rows: np.ndarray, rstd: np.ndarray) -> Codes:
    call, quantizer = hypothesis.call, find_operator("dynamic_mx_quant")
    options = {
        name: call.arguments[name] for name in ("dst_type", "round_mode", "scale_alg", "soc")
    }
    arguments = quantizer.bind(unrounded.normalised(call, rows, rstd), **options)
    tail = Hypothesis(Rerun(quantizer, arguments), hypothesis.cast)
    return {"y": tail.codes("y"), "mxscale": tail.codes("mxscale"), "rstd": rstd.view(np.uint32)}


def _finish_per_token(hypothesis: Hypothesis, rows: np.ndarray, rstd: np.ndarray) -> Codes:
    call, codes = hypothesis.call, {}
    branches = unrounded.smoothed_branches(call, unrounded.normalised(call, rows, rstd))
    for number, values in branches.items():
        dtype = call.specs[f"y{number}"].dtype
        scaled, scale = unrounded.per_token(call, values, dtype)
        codes[f"y{number}"] = hypothesis.cast.codes(scaled, dtype)
        codes[f"scale{number}"] = scale.view(np.uint32)
    return codes


Bounds = tuple[np.ndarray, np.ndarray] | None  # The float32 result, and how far it may move.


def _rounds_from(bounds: Callable[[Rerun], Bounds]) -> Callable[[Hypothesis, Words], bool]:
    def allows(hypothesis: Hypothesis, dumps: Words) -> bool:
        ((name, words),) = dumps.items()
        expected = hypothesis.call.results[name]
        if expected.dtype not in ("float16", "bfloat16", "float32"):
            return False
        known = hypothesis.call.remembered(bounds)
        if known is None or known[0].shape != words.shape:
            return False
        centre, slack = known
        low, high, dumped = (
            values.astype(words.dtype).astype(np.float32)
            for values in (centre - slack, centre + slack, words)
        )
        codes = [elements.codes_of(w, expected.dtype) for w in (words, expected.words)]
        is_inside = (low <= dumped) & (dumped <= high) & np.isfinite(slack) & (slack > 0)
        return bool(np.all(is_inside | ~elements.differing(codes[0], codes[1], expected.dtype)))

    return allows


def _exp_bounds(call: Rerun) -> Bounds:
    name = next(iter(call.arguments))
    without_out = {"out": None} if "out" in call.arguments else {}
    (wide,) = call.changed(**{name: call.floats(name)}, **without_out).results.values()
    return wide.words, _EXP_ULPS[call.op] * np.spacing(np.abs(wide.words))


def _matmul_bounds(call: Rerun) -> Bounds:
    """A sum's error grows with the magnitudes of its terms, which the operator can add up."""
    try:
        wide = call.changed(output_dtype="float32")
    except (AclnnError, NotImplementedError):  # Integer sums are exact. FP8 by FP4 is unknown.
        return None
    names = [name for name in ("x1", "x2", "scale", "pertoken_scale", "bias") if call.has(name)]
    total = wide.changed(**{name: _magnitudes(call, name) for name in names}).results["y"].words
    return wide.results["y"].words, _SUM_ULPS * _FLOAT32_ULP * total


def _magnitudes(call: Rerun, name: str) -> Any:
    value, declared = call.arguments[name], call.arguments.get(f"{name}_dtype")
    dtype = dtype_name(value.dtype if declared is None else declared)
    if dtype in (E8M0, "uint8"):
        return value
    storage = np.asarray(value.storage if isinstance(value, Tensor) else value)
    if storage.dtype == np.uint8:
        magnitudes = storage & (0x7F if dtype == HIFLOAT8 else 0x77)
    else:
        magnitudes = np.abs(storage)
    return jax.tree.map(lambda _: magnitudes, value)


_SUM_ORDER = Fault("sum_order", "a float sum taken in another order, which is no fault")
_EXP_BITS = Fault("exp_last_bits", "other last bits in `exp`, where the chip's are not published")
_FUSED_MX = Freedom(_SUM_ORDER, _some_rstd_gives(_finish_mx), screens=True)
_FUSED_PER_TOKEN = Freedom(_SUM_ORDER, _some_rstd_gives(_finish_per_token), screens=True)

FREEDOMS = {
    "add_rms_norm": Freedom(_SUM_ORDER, _some_rstd_gives(_finish_plain)),
    "add_rms_norm_dynamic_mx_quant": _FUSED_MX,
    "add_rms_norm_dynamic_quant": _FUSED_PER_TOKEN,
    "quant_matmul": Freedom(_SUM_ORDER, _rounds_from(_matmul_bounds)),
    "rms_norm": Freedom(_SUM_ORDER, _some_rstd_gives(_finish_plain)),
    "rms_norm_dynamic_mx_quant": _FUSED_MX,
    **{op: Freedom(_EXP_BITS, _rounds_from(_exp_bounds)) for op in _EXP_ULPS},
}

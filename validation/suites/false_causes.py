"""Measures how often `compare` names a cause that was not the mistake.

    python -m validation.suites.false_causes [SEEDS]

The kernels here are NumPy, as their author might first write them, and each run has one mistake.
Some are mistakes that `compare` knows, and the others must get no cause.
"""

import collections
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from jax_ascend.comparison import Report, compare
from validation import oracle

BF16, F16, F32 = ml_dtypes.bfloat16, np.float16, np.float32
_NO_FAULTS = {"sum_order", "exp_last_bits", "key_tiling"}
_WIDTH = 200

Arguments = dict[str, Any]


class Kernel(NamedTuple):
    """`run` takes a mistake and the arguments. The `known` ones have their names in `compare`."""

    op: str
    draw: Callable[[np.random.Generator], Arguments]
    run: Callable[..., list[np.ndarray]]
    known: tuple[str, ...]
    unknown: tuple[str, ...]

    def report(self, mistake: str, seed: int) -> Report:
        arguments = self.draw(np.random.default_rng(seed))
        with np.errstate(all="ignore"):
            return compare(self.op, **arguments, actual=self.run(mistake, **arguments))


def _through(x: np.ndarray, dtype: Any, is_rounded: bool = True) -> np.ndarray:
    return x.astype(dtype).astype(F32) if is_rounded else x


def _cut(x: np.ndarray) -> np.ndarray:
    return (x.view(np.uint32) >> 16 << 16).view(F32)


def _norm_arguments(random: np.random.Generator, **options: Any) -> Arguments:
    x1, x2 = (random.standard_normal((2, 16, _WIDTH)) * 2 ** random.uniform(-6, 3)).astype(BF16)
    return {"x1": x1, "x2": x2, "gamma": random.standard_normal(_WIDTH).astype(BF16), **options}


def _normalised(mistake: str, x1: np.ndarray, x2: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    total = _through(x1.astype(F32) + x2.astype(F32), BF16, mistake == "round_sum=bfloat16")
    squares = _through(total * total, BF16, mistake == "squares in 16 bits")
    squares = squares[:, :-8] if mistake == "tail left out of the sum" else squares
    width = {"mean_width=208": 208, "mean_width=256": 256, "mean over n - 1": _WIDTH - 1}
    mean = np.cumsum(squares, 1, F32)[:, -1:] / F32(width.get(mistake, _WIDTH))
    root = np.sqrt(mean) + F32(1e-3) if mistake == "epsilon outside" else np.sqrt(mean + F32(1e-6))
    y = total * _through(1 / root, BF16, mistake == "round_rstd=bfloat16")
    y = _through(y, BF16, mistake == "round_before_gamma=bfloat16")
    y = _cut(y) if mistake == "cut before gamma" else y
    return y * (gamma.astype(F32) + (mistake == "gamma plus one"))


def _norm_to_mx(mistake: str, dst_type: str, **tensors: np.ndarray) -> list[np.ndarray]:
    y = _normalised(mistake, **tensors)
    y = _cut(y) if mistake == "cut before the quantiser" else y
    y = _through(y, BF16, mistake != "round_before_quantiser=no")
    codes, scales = oracle.dynamic_mx_quant(y, dst_type=dst_type)
    return [codes, (tensors["x1"].astype(F32) + tensors["x2"].astype(F32)).astype(BF16), scales]


def _norm(mistake: str, **tensors: np.ndarray) -> list[np.ndarray]:
    return [_normalised(mistake, **tensors).astype(BF16)]


def _rows(name: str, random: np.random.Generator) -> Arguments:
    return {name: (random.standard_normal((16, _WIDTH)) * random.uniform(1, 4)).astype(BF16)}


def _quantiser(mistake: str, input: np.ndarray) -> list[np.ndarray]:
    x = input.astype(F32)
    peak = abs(x[:, :-40] if mistake == "tail left out of the maximum" else x).max(1)
    scale = peak * (1 / F32(128 if mistake == "128 for 127" else 127))
    step = _through(scale, BF16, mistake == "divisor in 16 bits")
    scaled = _through(x / step[:, None], F16, mistake == "round_scaled=float16")
    scaled = _through(scaled, BF16, mistake == "quotient in bfloat16")
    rounding = {"round_mode=trunc": np.trunc, "round_mode=floor": np.floor}.get(mistake, np.rint)
    return [np.clip(rounding(scaled), -128, 127).astype(np.int8), scale]


def _gate(mistake: str, input: np.ndarray) -> list[np.ndarray]:
    a, b = np.split(input.astype(F32), 2, 1)[:: -1 if mistake == "halves=swapped" else 1]
    decay = np.exp(-a * F32(1.702 if mistake == "the slope of a GELU" else 1))
    silu = a / (1 + _through(decay, BF16, mistake == "exp in 16 bits"))
    y = _through(silu, BF16, mistake == "round_activated=bfloat16") * b
    return [(_cut(y) if mistake == "cut result" else y).astype(BF16)]


def _attention_arguments(random: np.random.Generator, sparse_mode: int) -> Arguments:
    query, key, value = random.standard_normal((3, 1, 2, 32, 64)).astype(F16)
    return {
        **{"query": query, "key": key, "value": value, "num_heads": 2, "input_layout": "BNSD"},
        **{"scale": 0.125, "sparse_mode": sparse_mode},
        "atten_mask": ~np.tri(2048 if sparse_mode else 32, dtype=bool)[None, None],
    }


def _attention(mistake: str, **given: Any) -> list[np.ndarray]:
    query, key, value = (given[name].astype(F32) for name in ("query", "key", "value"))
    key = key[:, ::-1] if mistake == "another head's keys" else key
    scale = {"scale=1": 1, "a scale of 1 / D": 1 / 64}.get(mistake, 0.125)
    edge = {"causal_edge=+1": 1, "causal_edge=-1": -1, "an edge off by two": 2}.get(mistake, 0)
    is_seen = np.tri(32, k=edge, dtype=bool) ^ (mistake == "mask=inverted")
    is_seen[:, 17] &= mistake != "a lost key"
    scores = np.where(is_seen, query @ key.mT * F32(scale), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    sums = weights.sum(-1, keepdims=True) + (mistake == "one more in the sum")
    return [(_through(weights / sums, F16) @ value).astype(F16)]


_NORM_KNOWN = (
    "round_rstd=bfloat16",
    "round_before_gamma=bfloat16",
    "round_sum=bfloat16",
    "mean_width=208",
    "mean_width=256",
)
_NORM_UNKNOWN = (
    "squares in 16 bits",
    "tail left out of the sum",
    "mean over n - 1",
    "epsilon outside",
    "cut before gamma",
    "gamma plus one",
)
KERNELS = {
    "norm": Kernel("add_rms_norm", _norm_arguments, _norm, _NORM_KNOWN, _NORM_UNKNOWN),
    "norm to MX": Kernel(
        "add_rms_norm_dynamic_mx_quant",
        functools.partial(_norm_arguments, dst_type="float8_e4m3fn"),
        _norm_to_mx,
        ("round_before_quantiser=no", *_NORM_KNOWN),
        ("cut before the quantiser", *_NORM_UNKNOWN),
    ),
    "quantiser": Kernel(
        "dynamic_quant",
        functools.partial(_rows, "input"),
        _quantiser,
        ("round_scaled=float16", "round_mode=trunc", "round_mode=floor"),
        (
            "tail left out of the maximum",
            "128 for 127",
            "divisor in 16 bits",
            "quotient in bfloat16",
        ),
    ),
    "gate": Kernel(
        "swiglu",
        functools.partial(_rows, "input"),
        _gate,
        ("round_activated=bfloat16", "halves=swapped"),
        ("the slope of a GELU", "exp in 16 bits", "cut result"),
    ),
    **{
        f"attention with a {kind} mask": Kernel(
            "fused_infer_attention_score",
            functools.partial(_attention_arguments, sparse_mode=mode),
            _attention,
            ("scale=1", "mask=inverted", "causal_edge=+1", "causal_edge=-1"),
            (
                *("a scale of 1 / D", "an edge off by two", "a lost key"),
                *("another head's keys", "one more in the sum"),
            ),
        )
        for kind, mode in {"full": 0, "compressed": 3}.items()
    },
}


def outcome(report: Report, mistake: str, is_known: bool) -> str:
    """To excuse a mistake as a free step is a false cause too."""
    causes = [set(explanation.faults) - _NO_FAULTS for explanation in report.explanations]
    if report.identical:
        return "changed nothing"
    if not causes:
        return "missed" if is_known else "rightly unknown"
    if {mistake} not in causes:
        return "false cause"
    return "named" if len(causes) == 1 else "named among others"


def trials(seeds: int) -> Iterator[tuple[str, str, str]]:
    for name, kernel in KERNELS.items():
        for mistake in (*kernel.known, *kernel.unknown):
            for seed in range(seeds):
                report = kernel.report(mistake, seed)
                yield name, mistake, outcome(report, mistake, mistake in kernel.known)


def main(seeds: int = 6) -> int:
    counts = collections.Counter[str]()
    for name, mistake, found in trials(seeds):
        counts[found] += 1
        if found in ("missed", "false cause"):
            print(f"{found}: {name}, {mistake}", flush=True)
    print(f"{counts.total()} dumps: {', '.join(f'{n} {found}' for found, n in counts.items())}")
    return int(100 * (counts["false cause"] + counts["missed"]) > counts.total())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

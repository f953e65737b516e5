"""`nn.linear` beside the operator calls that it stands for, and beside Qwix."""

import functools
import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend import nn
from validation.benchmark.jobs import data, mxfp8
from validation.benchmark.section import OURS, Row, Section, Settings
from validation.benchmark.timing import Contender, bare, jitted, race

_CALLS, _OVER_CALLS, _QWIX = "its calls", "× its calls", "Qwix"
_MX = {"scale_dtype": "e8m0", "pertoken_scale_dtype": "e8m0", "group_sizes": (1, 1, 32)}
# A scheme, the number of rows, and whether the weights are prepared.
_QUICK = [("w8a8", 1, True), ("w8a8", 256, True)]
_EVERY = [*_QUICK, ("w8a8", 256, False)]
_EVERY += [("mxfp8", rows, prepared) for _, rows, prepared in _EVERY]


def _stored(scheme: str, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    if scheme == "mxfp8":
        codes, scale = mxfp8(w.T)
        return codes.T, scale.swapaxes(0, 1)
    codes, scale = ja.dynamic_quant(w.T)
    return codes.T, scale.astype(w.dtype)


def _calls(scheme: str, x: jax.Array, w: Any) -> jax.Array:
    codes, scale = w if isinstance(w, tuple) else _stored(scheme, w)
    inputs, row_scale = mxfp8(x) if scheme == "mxfp8" else ja.dynamic_quant(x)
    options: dict[str, Any] = _MX if scheme == "mxfp8" else {}
    return ja.quant_matmul(
        inputs, codes, scale, pertoken_scale=row_scale, output_dtype=x.dtype, **options
    )


def _qwix(scheme: str, x: jax.Array, w: jax.Array, prepared: bool) -> Contender:
    import qwix

    def quantize(array: jax.Array, axis: int) -> Any:
        qtype, tiles = ("mxfp8", {axis: 32}) if scheme == "mxfp8" else (jnp.int8, {})
        return qwix.quantize(array, qtype, channelwise_axes=[1 - axis], tiled_axes=tiles)

    def layer(x: jax.Array, w: Any) -> jax.Array:
        weights = w if prepared else quantize(w, 0)
        return qwix.dot_general(quantize(x, 1), weights, (((1,), (0,)), ((), ())))

    return jitted(layer, x, jax.jit(quantize, static_argnums=1)(w, 0) if prepared else w)


def _row(scheme: str, rows: int, prepared: bool, settings: Settings) -> Row:
    size = max(settings.shape[1] // 64 * 32, 32)
    x, w = data(rows, size), data(size, size, seed=1)
    weights: Any = nn.prepare(w, scheme) if prepared else w
    stored = (weights.weight, weights.scale) if prepared else w
    contenders = {
        OURS: bare(nn.linear, x, weights, scheme),
        _CALLS: jitted(functools.partial(_calls, scheme), x, stored),
    }
    if not np.array_equal(contenders[OURS].launch(), contenders[_CALLS].launch()):
        raise RuntimeError(f"The calls for {scheme} do another job than `linear`.")
    if not settings.quick and importlib.util.find_spec("qwix"):
        contenders[_QWIX] = _qwix(scheme, x, w, prepared)
    times = race(contenders, min(settings.rounds, 7))
    names: Row = {"scheme": scheme, "M x K x N": f"{rows} x {size} x {size}"}
    names["weights"] = "prepared" if prepared else "float"
    return names | times | {_OVER_CALLS: times[OURS] / times[_CALLS]}


def _measure(settings: Settings) -> list[Row]:
    return [_row(*job, settings) for job in (_QUICK if settings.quick else _EVERY)]


SECTION = Section(
    "Layers",
    """\
A bare call of `nn.linear` on bfloat16, in milliseconds, beside the operator calls that it stands
for inside one `jit`. Qwix quantises the same operands in the same blocks and calls its own
`dot_general`, with other roundings. Float weights are quantised on every call.""",
    _measure,
    position=80,
    guarded=(_OVER_CALLS,),
)

"""Writes the softmax of a tile of keys, with a running maximum."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jax_ascend.native.attention.plan import LANES, Head, Plan, Shared
from jax_ascend.native.builder import Code, Index, Value, constant
from jax_ascend.native.instructions import inline

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)


def weigh(
    code: Code, plan: Plan, shared: Shared, own: Head, lane: Value, start: Value, count: Value
) -> None:
    """Turns one vector's dot products into weights, where they lie.

    Meanwhile the lanes of a query hold successive keys, so that none repeats another's work.
    """
    weighing, depth = plan.weighing, plan.depth
    read = functools.partial(code.read, dtype=_FLOAT32, lanes=LANES)

    def cells_from(key: Value) -> list[Index]:
        corner = code.plus(code.times(key, plan.lanes), lane)
        return [code.plus(corner, offset * plan.lanes) for offset in range(depth)]

    first, end = (code.read(area, lane, _INT32, LANES) for area in shared[:2])
    end = code.lanewise("smin", end, code.int32s(code.plus(start, count), LANES))
    earlier = read(own.maxima, lane)
    largest, total = code.variable(earlier), code.variable(constant(0, _FLOAT32, LANES))
    with code.loop(0, count, depth) as key:
        cells = cells_from(key)
        dots = _totals(code, [read(shared.scores, cell) for cell in cells])
        offsets = first.type([n % depth for n in range(LANES)])
        index = code.add(code.int32s(code.plus(start, key), LANES), offsets)
        is_seen = code.and_(code.icmp_signed(">=", index, first), code.icmp_signed("<", index, end))
        bias = [] if plan.bias is None else [read(shared.bias, cells[0])]
        score = _apply(code, weighing.score, dots, read(shared.scale, lane), *bias)
        if plan.mask is not None:
            is_masked = code.fcmp_ordered("!=", read(shared.mask, cells[0]), score.type(None))
            score = code.select(is_masked, constant(weighing.masked_score, _FLOAT32, LANES), score)
        score = code.select(is_seen, score, constant(-np.inf, _FLOAT32, LANES))
        code.write(score, shared.scores, cells[0], _FLOAT32)
        code.store(_larger(code, score, code.load(largest)), largest)
    maxima = _across(code, functools.partial(_larger, code), code.load(largest), depth)
    with code.loop(0, count, depth) as key:
        cells = cells_from(key)
        weight = _apply(code, weighing.weight, read(shared.scores, cells[0]), maxima)
        code.store(code.fadd(code.load(total), weight), total)
        factors = _apply(code, weighing.factor, weight)
        for offset, cell in enumerate(cells):
            spread = code.pick([n - n % depth + offset for n in range(LANES)], factors)
            code.write(spread, shared.scores, cell, _FLOAT32)
    fading = _apply(code, weighing.fading, earlier, maxima)
    sums = code.fmul(read(own.sums, lane), fading)
    sums = code.fadd(sums, _across(code, code.fadd, code.load(total), depth))
    for vector, area in ((fading, shared.fading), (maxima, own.maxima), (sums, own.sums)):
        code.write(vector, area, lane, _FLOAT32)


def _apply(code: Code, function: Callable[..., jax.Array], *vectors: Value) -> Value:
    return inline(code, function, *((vector, _FLOAT32) for vector in vectors))


def _larger(code: Code, new: Value, so_far: Value) -> Value:
    """It passes over a NaN, whose weight carries that on."""
    return code.select(code.fcmp_ordered(">", new, so_far), new, so_far)


def _across(code: Code, combine: Callable[[Value, Value], Value], x: Value, depth: int) -> Value:
    """Gives each lane the combination of its run of `depth` lanes."""
    for bit in range(depth.bit_length() - 1):
        x = combine(x, code.pick([n ^ 1 << bit for n in range(LANES)], x))
    return x


def _totals(code: Code, vectors: Sequence[Value]) -> Value:
    """In each run of as many lanes as there are vectors, lane n gets that run's sum in vector n."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    pair = _totals(code, vectors[:half]), _totals(code, vectors[half:])
    lanes = [n + LANES * bool(n & half) for n in range(LANES)]
    return code.fadd(code.pick(lanes, *pair), code.pick([n ^ half for n in lanes], *pair))

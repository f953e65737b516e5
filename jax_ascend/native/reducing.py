"""The running value of a reduction inside a loop."""

import numpy as np
from llvmlite import ir

from jax_ascend.native.builder import Code, Value, constant, mangled, vector_type
from jax_ascend.native.graph import Node
from jax_ascend.native.schedule import LANES

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Extreme:
    """The largest or smallest integer so far, in each lane."""

    def __init__(self, code: Code, reduction: Node) -> None:
        is_minimum, limits = reduction.op == "reduce_min", np.iinfo(reduction.dtype)
        self.code, sign = code, "s" if limits.min else "u"
        self.intrinsic = sign + ("min" if is_minimum else "max")
        self.identity = constant(limits.max if is_minimum else limits.min, reduction.dtype, LANES)
        self.slot = code.variable(self.identity)

    def add(self, vector: Value) -> None:
        whole = _padded(self.code, vector, self.identity)
        self.code.store(
            self.code.lanewise(self.intrinsic, self.code.load(self.slot), whole), self.slot
        )

    def total(self) -> Value:
        lanes = self.code.load(self.slot)
        name = f"vector.reduce.{self.intrinsic}.{mangled(lanes.type)}"
        total = self.code.intrinsic(name, lanes.type.element, lanes)
        return self.code.bitcast(total, ir.VectorType(total.type, 1))


class SumOfSquares:
    """Has 16 partial sums in float64 on every processor, so its order is always the same."""

    def __init__(self, code: Code) -> None:
        self.code, self.slot = code, code.variable(constant(0, _FLOAT64, LANES // 2))

    def add(self, vector: Value) -> None:
        code = self.code
        for half in _halves(code, _padded(code, vector, constant(0, _FLOAT32, LANES))):
            wide = code.fpext(half, vector_type(_FLOAT64, LANES // 2))
            # The square is exact, so it may be fused with the sum or not.
            code.store(code.lanewise("fmuladd", wide, wide, code.load(self.slot)), self.slot)

    def total(self) -> Value:
        partial = self.code.load(self.slot)
        while partial.type.count > 1:
            partial = self.code.fadd(*_halves(self.code, partial))
        return self.code.fptrunc(partial, vector_type(_FLOAT32, 1))


def accumulator(code: Code, reduction: Node) -> Extreme | SumOfSquares:
    """`add` takes up to `LANES` elements, and `total` gives a vector of one lane."""
    if reduction.op == "sum_of_squares":
        return SumOfSquares(code)
    if reduction.dtype.kind not in "iu":
        raise NotImplementedError(
            f"A row kernel cannot hold `{reduction.op}` of {reduction.dtype}."
        )
    return Extreme(code, reduction)


def _padded(code: Code, vector: Value, identity: Value) -> Value:
    if (lanes := vector.type.count) == LANES:
        return vector
    padding = code.pick(range(lanes), identity)
    return code.pick([min(lane, lanes) for lane in range(LANES)], vector, padding)


def _halves(code: Code, vector: Value) -> list[Value]:
    half = vector.type.count // 2
    return [code.pick(range(start, start + half), vector) for start in (0, half)]

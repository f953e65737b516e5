"""Writing LLVM functions: loops, memory and vectors."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from jax_ascend.core.tiling.rows import ceil_div

BYTE, INT32, WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
POINTER, VOID = ir.PointerType(), ir.VoidType()

Value = Any  # An `ir.Value`. llvmlite has no type annotations.
Index = Value | int

_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}  # Other floats are only bits.


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str = ""

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


def vector_type(dtype: np.dtype, lanes: int) -> ir.VectorType:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    return ir.VectorType(_FLOATS.get(dtype.name) or ir.IntType(bits), lanes)


def constant(value: Any, dtype: np.dtype, lanes: int) -> Value:
    """`value` in every lane."""
    type_, number = vector_type(dtype, lanes), np.asarray(value, dtype)
    if dtype.name not in _FLOATS:
        number = number.view(f"i{dtype.itemsize}")
    return _spelt(type_, f"splat ({type_.element(number.item())})")


def _spelt(type_: ir.Type, text: str) -> Value:
    """llvmlite would make an object for each lane, which takes most of the time of writing."""
    value = ir.Constant(type_, None)
    value.get_reference = lambda: text
    return value


class Code(ir.IRBuilder):
    """The body of a new function of `module`."""

    def __init__(
        self, module: ir.Module, target: Target, name: str, result: ir.Type, *parameters: ir.Type
    ) -> None:
        function = ir.Function(module, ir.FunctionType(result, parameters), name)
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block())
        self.target = target

    def word(self, value: Index) -> Value:
        return WORD(value) if isinstance(value, int) else value

    def plus(self, a: Index, b: Index) -> Index:
        """Indices that are known now stay Python integers."""
        are_known = isinstance(a, int) and isinstance(b, int)
        return a + b if are_known else self.add(self.word(a), self.word(b))

    def times(self, a: Index, b: Index) -> Index:
        are_known = isinstance(a, int) and isinstance(b, int)
        return a * b if are_known else self.mul(self.word(a), self.word(b))

    def over(self, a: Index, b: Index) -> Index:
        """Of indices that are not negative."""
        are_known = isinstance(a, int) and isinstance(b, int)
        return a // b if are_known else self.udiv(self.word(a), self.word(b))

    def least(self, a: Index, b: Index) -> Value:
        return self.intrinsic("smin.i64", WORD, self.word(a), self.word(b))

    def greatest(self, a: Index, b: Index) -> Value:
        return self.intrinsic("smax.i64", WORD, self.word(a), self.word(b))

    def at(self, pointer: Value, offset: Index, unit: int = 1) -> Value:
        """The address that is `offset` items of `unit` bytes further on."""
        return self.gep(pointer, [self.word(self.times(offset, unit))], source_etype=BYTE)

    def field(self, pointer: Value, offset: int, type_: ir.Type = POINTER) -> Value:
        """Loads the member of a struct that lies `offset` bytes into it."""
        return self.load(self.at(pointer, offset), typ=type_)

    def read(self, array: Value, start: Index, dtype: np.dtype, lanes: int) -> Value:
        """Exactly `lanes` elements, which need no alignment."""
        address = self.at(array, start, dtype.itemsize)
        if dtype.kind != "b":
            return self.load(address, typ=vector_type(dtype, lanes), align=1)
        bytes_ = self.load(address, typ=ir.VectorType(BYTE, lanes), align=1)
        return self.trunc(bytes_, vector_type(dtype, lanes))

    def write(self, vector: Value, array: Value, start: Index, dtype: np.dtype) -> None:
        if dtype.kind == "b":
            vector = self.zext(vector, ir.VectorType(BYTE, vector.type.count))
        self.store(vector, self.at(array, start, dtype.itemsize), align=1)

    def prefetch(self, address: Value) -> None:
        """Fetches a line into the second cache. Any address is harmless."""
        self.intrinsic("prefetch.p0", VOID, address, INT32(0), INT32(2), INT32(1))

    def variable(self, value: Value) -> Value:
        """A slot that holds `value`, which LLVM keeps in registers."""
        with self.goto_entry_block():
            slot = self.alloca(value.type)
        slot.type = POINTER
        self.store(value, slot)
        return slot

    def intrinsic(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        name = f"llvm.{name}"
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(function, arguments)

    def lanewise(self, name: str, *vectors: Value) -> Value:
        """An intrinsic whose result has the type of its operands."""
        return self.intrinsic(f"{name}.{mangled(vectors[0].type)}", vectors[0].type, *vectors)

    def pick(self, lanes: Sequence[int], a: Value, b: Value | None = None) -> Value:
        """Those lanes of `a`, whose numbers go on into `b`."""
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        return self.shuffle_vector(a, a if b is None else b, mask)

    def joined(self, vectors: Sequence[Value]) -> Value:
        """One vector with the lanes of all. None may be longer than the one before it."""
        if len(vectors) == 1:
            return vectors[0]
        half = ceil_div(len(vectors), 2)
        a, b = self.joined(vectors[:half]), self.joined(vectors[half:])
        count, more = a.type.count, b.type.count
        if more < count:
            b = self.pick([min(lane, more - 1) for lane in range(count)], b)
        return self.pick(range(count + more), a, b)

    def splat(self, single: Value, lanes: int) -> Value:
        """A vector of one lane, repeated."""
        return single if lanes == 1 else self.pick([0] * lanes, single)

    def int32s(self, index: Value, lanes: int) -> Value:
        """An index in every lane."""
        return self.splat(self.bitcast(self.trunc(index, INT32), ir.VectorType(INT32, 1)), lanes)

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index | Callable[[], Value] = 1
    ) -> Iterator[Value]:
        """Counts from `start` while below `stop`. A function as `step` gives each next index."""
        counter, head = self.variable(self.word(start)), self.append_basic_block()
        self.branch(head)
        self.position_at_end(head)
        index = self.load(counter)
        with self.if_then(self.icmp_signed("<", index, self.word(stop))):
            yield index
            self.store(step() if callable(step) else self.plus(index, step), counter)
            self.branch(head)

    def pieces(self, start: Index, length: int, size: int) -> Iterator[tuple[Index, int]]:
        """Iterate over this to write code for each piece's start and length.

        The whole pieces share one loop, and a short last piece gets its own code.
        """
        whole = length - length % size
        if whole == size:
            yield start, size
        elif whole:
            with self.loop(0, whole, size) as offset:
                yield self.plus(start, offset), size
        if whole < length:
            yield self.plus(start, whole), length - whole


def mangled(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"

"""Launching machine code from a JAX program."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import chex
import jax
import llvmlite.binding as llvm
import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.native import loops, machine
from jax_ascend.native.builder import WORD
from jax_ascend.native.choice import NATIVE
from jax_ascend.native.graph import Graph, Type
from jax_ascend.native.handler import Nest

_BYTES_FOR_A_THREAD = 1 << 19  # With less to move, waking one takes longer than it saves.
_SHORTEST_ROW, _LONGEST_ROW = 256, 1 << 15  # When elements are cut into rows.


def launch(
    nest: Nest,
    processor: str,
    operands: Sequence[jax.Array],
    results: Sequence[Type],
    threads: int,
    updates_first: bool = False,
) -> list[jax.Array]:
    """Runs `nest` on at most `threads`. It checks nothing, so the caller must have.

    With `updates_first`, the first result starts out as the first operand.
    """
    name = machine.register(nest, machine.target_named(processor))
    job = Type(nest.job_shape(min(threads, os.cpu_count() or 1)), np.dtype(np.uint8))
    first = jax.typeof(operands[0])
    like = functools.partial(
        jax.ShapeDtypeStruct,
        sharding=first.sharding.update(spec=jax.P()),
        manual_axis_type=first.manual_axis_type,
    )
    types = [like(*each) for each in (*results, job)]
    aliases = {0: 0} if updates_first else None
    return list(jax.ffi.ffi_call(name, types, input_output_aliases=aliases)(*operands)[:-1])


def register_empty_handler() -> None:
    """Raises if the system forbids new machine code, or XLA refuses the version of our handlers."""
    llvm.check_jit_execution()
    nest = Nest((), (), lambda *_: WORD(0), lambda *_: None, claim=1, scratch_bytes=0)
    machine.register(nest, machine.target_named(NATIVE))


def run_rows(
    graph_for: Callable[[tuple[Type, ...]], Graph],
    rows: tuple[Type, ...],
    operands: Sequence[jax.Array],
    *,
    has_condition: bool,
    processor: str,
) -> list[jax.Array]:
    """Runs a kernel on operands that each have the same number of leading axes, and then a row."""
    leadings = [x.shape[: x.ndim - len(row.shape)] for x, row in zip(operands, rows, strict=True)]
    leading = np.broadcast_shapes(*leadings)
    shapes = [leading + result.type.shape for result in graph_for(rows).results]
    leadings = _merged(leadings)
    if not has_condition and not any(row.shape for row in rows):
        leadings, rows = _cut_into_rows(leadings, rows)
    graph, merged = graph_for(rows), np.broadcast_shapes(*leadings)

    buffers = [
        x.reshape(*a, *row.shape) for x, a, row in zip(operands, leadings, rows, strict=True)
    ]
    chex.assert_type(buffers, [node.dtype for node in graph.inputs])
    results = [Type(merged + node.type.shape, node.dtype) for node in graph.results]
    moved = sum(x.size * x.itemsize for x in operands) + sum(result.bytes for result in results)
    threads = min(max(moved // _BYTES_FOR_A_THREAD, 1), math.prod(merged))
    nest = loops.nest_of(graph, len(merged), has_condition)
    computed = launch(nest, processor, buffers, results, threads)
    return [result.reshape(shape) for result, shape in zip(computed, shapes, strict=True)]


def _merged(shapes: Sequence[Shape]) -> list[Shape]:
    """Shapes with as few axes as will broadcast like these, and at least one."""
    axes: list[Any] = []  # Each has a size for every shape.
    for sizes in zip(*shapes, strict=True):
        if axes and [size == 1 for size in sizes] == [size == 1 for size in axes[-1]]:
            axes[-1] = np.multiply(axes[-1], sizes).tolist()
        elif max(sizes) > 1:
            axes.append(sizes)
    return list(zip(*axes or [[1] * len(shapes)], strict=True))


def _cut_into_rows(
    shapes: Sequence[Shape], elements: Sequence[Type]
) -> tuple[list[Shape], tuple[Type, ...]]:
    """Makes rows of an element-wise kernel's last axis, and several if threads can share it."""
    length = max(shape[-1] for shape in shapes)
    width = _row_width(length)
    leadings = [(*shape[:-1], max(shape[-1] // width, 1)) for shape in shapes]
    rows = [Type((min(s[-1], width),), x.dtype) for s, x in zip(shapes, elements, strict=True)]
    return _merged(leadings), tuple(rows)


@functools.lru_cache(maxsize=1024)
def _row_width(length: int) -> int:
    """A power of two serves many lengths with one kernel. Any other divisor is second best."""
    if length % _SHORTEST_ROW == 0:
        return _SHORTEST_ROW
    widths = range(min(length, _LONGEST_ROW), _SHORTEST_ROW, -1)
    return next((width for width in widths if length % width == 0), length)

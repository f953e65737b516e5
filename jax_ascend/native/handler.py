"""Wraps a loop nest as a handler of XLA's foreign function interface, run by XLA's own threads.

Tasks that a handler schedules may not run until it has returned, so it never waits for one. It
returns a future. The caller and the tasks claim work from one counter, and the last to leave
completes the future. Their shared state is the `job`, which lives in one more result of the call:
a matrix of bytes with a row for each thread that may take part.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from jax_ascend.native.builder import INT32, POINTER, VOID, WORD, Code, Target, Value
from jax_ascend.native.frame import API_VERSION, METADATA_EXTENSION, OFFSETS
from jax_ascend.native.schedule import CACHE_LINE

# A byte that the process provides, and sets once XLA's threads are gone.
HAS_FORKED = "jax_ascend_has_forked"

# The offsets of a job's words. Each buffer's address and sizes follow them, and then the scratch.
_NEXT, _COUNT, _ARRIVED, _REMAINING, _API, _FUTURE, _BUFFERS = range(0, 56, 8)
_NULL = ir.Constant(POINTER, None)
_X86_DEFAULT_MODE = 0x1F80


class Buffer(NamedTuple):
    data: Value
    sizes: Sequence[Value]  # Of its first axes.


class Nest(NamedTuple):
    """Loops over units of work, such as rows, of which none depends on another.

    Attributes:
      input_ranks: for each input, how many of its first axes have sizes that the code reads.
      result_ranks: the same for each result.
      units: writes the code that counts them, given the buffers.
      write: writes the loops, given the buffers, a thread's scratch, and a first and an end unit.
      claim: how many units a thread takes at a time.
      scratch_bytes: for each thread.
    """

    input_ranks: tuple[int, ...]
    result_ranks: tuple[int, ...]
    units: Callable[[Code, Sequence[Buffer]], Value]
    write: Callable[..., None]
    claim: int
    scratch_bytes: int

    @property
    def ranks(self) -> tuple[int, ...]:
        return self.input_ranks + self.result_ranks

    @property
    def header_bytes(self) -> int:
        used = _BUFFERS + 8 * sum(1 + rank for rank in self.ranks)
        return used + -used % CACHE_LINE

    def job_shape(self, threads: int) -> tuple[int, int]:
        return threads, self.header_bytes + self.scratch_bytes


def module_of(nest: Nest, target: Target) -> ir.Module:
    """A module whose function `handler` runs `nest`."""
    module = ir.Module()
    module.triple = target.triple
    new_function = functools.partial(Code, module, target)

    loops = new_function("loops", VOID, POINTER, POINTER, WORD, WORD)
    job, *scratch_and_units = loops.function.args
    nest.write(loops, _buffers_of_job(loops, nest, job), *scratch_and_units)
    loops.ret_void()
    loops.function.attributes.add("noinline")  # Keeps its arithmetic within the mode set for it.

    worker = new_function("work", VOID, POINTER)
    _write_worker(worker, nest, loops.function)
    loops.function.linkage = worker.function.linkage = "internal"
    _write_handler(new_function("handler", POINTER, POINTER), nest, worker.function)
    return module


def _write_worker(code: Code, nest: Nest, loops: ir.Function) -> None:
    (job,) = code.function.args
    count = code.field(job, _COUNT, WORD)
    number = code.atomic_rmw("add", code.at(job, _ARRIVED), WORD(1), "monotonic")
    scratch = code.at(code.at(job, nest.header_bytes), number, nest.scratch_bytes)

    def claim() -> Value:
        return code.atomic_rmw("add", code.at(job, _NEXT), WORD(nest.claim), "monotonic")

    with _ieee_mode(code), code.loop(claim(), count, claim) as start:
        stop = code.least(code.plus(start, nest.claim), count)
        code.call(loops, [job, scratch, start, stop])

    # Once a thread has left, another may complete the call and so free the job.
    api, future = _Api(code, code.field(job, _API)), code.field(job, _FUTURE)
    is_last = code.icmp_signed("==", _leave(code, job), WORD(1))
    with code.if_then(code.and_(is_last, code.icmp_unsigned("!=", future, _NULL))):
        api.call("Future_SetAvailable", future=future)
    code.ret_void()


def _write_handler(code: Code, nest: Nest, worker: ir.Function) -> None:
    (frame,) = code.function.args
    _answer_for_metadata(code, frame)

    def buffers(array: str, ranks: Sequence[int]) -> list[Buffer]:
        pointers = _member(code, frame, f"CallFrame.{array}.{array}")
        return [_buffer(code, code.field(pointers, 8 * i), rank) for i, rank in enumerate(ranks)]

    *results, (job, (most_threads,)) = buffers("rets", (*nest.result_ranks, 1))
    arrays = [*buffers("args", nest.input_ranks), *results]
    api = _member(code, frame, "CallFrame.api")
    words = [WORD(0), nest.units(code, arrays), WORD(0), WORD(1), api, _NULL]
    words += [word for data, sizes in arrays for word in (data, *sizes)]
    for index, word in enumerate(words):
        code.store(word, code.at(job, 8 * index))

    has_forked = code.load(ir.GlobalVariable(code.module, ir.IntType(8), HAS_FORKED))
    has_threads = code.icmp_signed("==", has_forked, has_forked.type(0))
    with code.if_then(code.and_(has_threads, code.icmp_signed(">", most_threads, WORD(1)))):
        _start_tasks(code, frame, job, most_threads, worker)
    code.call(worker, [job])
    code.ret(_NULL)


def _answer_for_metadata(code: Code, frame: Value) -> None:
    """Registration calls the handler with no buffers, to ask for its version."""
    extension = _member(code, frame, "CallFrame.extension_start")
    with code.if_then(code.icmp_unsigned("!=", extension, _NULL)):
        kind = code.field(extension, OFFSETS["Metadata_Extension.extension_base.type"], INT32)
        with code.if_then(code.icmp_signed("==", kind, INT32(METADATA_EXTENSION))):
            metadata = _member(code, extension, "Metadata_Extension.metadata")
            for part, number in zip(("major", "minor"), API_VERSION, strict=True):
                offset = OFFSETS[f"Metadata.api_version.{part}_version"]
                code.store(INT32(number), code.at(metadata, offset))
            code.ret(_NULL)


def _start_tasks(code: Code, frame: Value, job: Value, most: Value, worker: ir.Function) -> None:
    """Whatever XLA refuses, the caller's own thread does the work that no task takes."""
    api = _Api(code, code.field(job, _API))
    context, pool_size = _member(code, frame, "CallFrame.ctx"), code.variable(WORD(1))
    has_pool, _ = api.call("ThreadPool_NumThreads", ctx=context, num_threads=pool_size)
    threads = code.least(code.load(pool_size), most)
    with code.if_then(code.and_(has_pool, code.icmp_signed(">", threads, WORD(1)))):
        has_future, arguments = api.call("Future_Create", future=_NULL)
        with code.if_then(has_future):
            future = _member(code, arguments, "Future_Create_Args.future")
            code.store(future, code.at(job, _FUTURE))
            code.store(future, code.at(frame, OFFSETS["CallFrame.future"]))
            code.store(threads, code.at(job, _REMAINING))
            with code.loop(1, threads):
                is_scheduled, _ = api.call(
                    "ThreadPool_Schedule", ctx=context, task=worker, data=job
                )
                with code.if_then(code.not_(is_scheduled)):
                    _leave(code, job)


def _leave(code: Code, job: Value) -> Value:
    """Counts one thread out, and returns how many there were."""
    return code.atomic_rmw("sub", code.at(job, _REMAINING), WORD(1), "acq_rel")


@contextlib.contextmanager
def _ieee_mode(code: Code) -> Iterator[None]:
    """XLA's threads flush subnormals. This block has the default mode, and puts theirs back."""
    if code.target.is_arm:
        earlier = code.intrinsic("aarch64.get.fpcr", WORD)
        code.intrinsic("aarch64.set.fpcr", VOID, WORD(0))
        yield
        code.intrinsic("aarch64.set.fpcr", VOID, earlier)
    else:
        earlier, default = code.variable(INT32(0)), code.variable(INT32(_X86_DEFAULT_MODE))
        code.intrinsic("x86.sse.stmxcsr", VOID, earlier)
        code.intrinsic("x86.sse.ldmxcsr", VOID, default)
        yield
        code.intrinsic("x86.sse.ldmxcsr", VOID, earlier)


class _Api(NamedTuple):
    """XLA's table of functions."""

    code: Code
    table: Value

    def call(self, name: str, **fields: Value) -> tuple[Value, Value]:
        """Whether the function succeeded, and its struct of arguments. An error is freed."""
        error, arguments = self._call(name, fields)
        has_failed = self.code.icmp_unsigned("!=", error, _NULL)
        with self.code.if_then(has_failed):
            self._call("Error_Destroy", {"error": error}, VOID)
        return self.code.not_(has_failed), arguments

    def _call(
        self, name: str, fields: dict[str, Value], result: ir.Type = POINTER
    ) -> tuple[Value, Value]:
        code, words = self.code, 2 + len(fields)
        arguments = code.variable(ir.ArrayType(WORD, words)(None))
        code.store(WORD(8 * words), arguments)
        for field, value in fields.items():
            code.store(value, code.at(arguments, OFFSETS[f"{name}_Args.{field}"]))
        signature = ir.FunctionType(result, [POINTER]).as_pointer()
        function = code.field(self.table, OFFSETS[f"Api.XLA_FFI_{name}"], signature)
        return code.call(function, [arguments]), arguments


def _member(code: Code, struct: Value, name: str) -> Value:
    return code.field(struct, OFFSETS[name])


def _buffer(code: Code, struct: Value, rank: int) -> Buffer:
    sizes = _member(code, struct, "Buffer.dims")
    data = _member(code, struct, "Buffer.data")
    return Buffer(data, [code.field(sizes, 8 * axis, WORD) for axis in range(rank)])


def _buffers_of_job(code: Code, nest: Nest, job: Value) -> list[Buffer]:
    buffers, start = [], _BUFFERS
    for rank in nest.ranks:
        sizes = [code.field(job, start + 8 * (1 + axis), WORD) for axis in range(rank)]
        buffers.append(Buffer(code.field(job, start), sizes))
        start += 8 * (1 + rank)
    return buffers

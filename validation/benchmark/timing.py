"""Interleaved timing, so that contenders share the machine's moods."""

import dataclasses
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

_SHORTEST_SAMPLE = 1e-3  # Seconds. Shorter calls are queued back to back, then awaited once.
_SETTLE = 0.01  # Lets the last contender's threads stop spinning.


@dataclasses.dataclass(frozen=True)
class Contender:
    """`launch` starts the work, and `wait` returns when its result is ready on the device."""

    launch: Callable[[], Any]
    wait: Callable[[Any], Any] = jax.block_until_ready

    def seconds(self, calls: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = self.launch()
        self.wait(result)
        return (time.perf_counter() - start) / calls


def jitted(function: Callable[..., Any], *args: Any) -> Contender:
    return bare(jax.jit(function), *args)


def bare(function: Callable[..., Any], *args: Any) -> Contender:
    return Contender(lambda: function(*args))


class Build(NamedTuple):
    contender: Contender
    seconds: float
    temporary_percent: float  # Of the first argument.


def compile_cold(function: Callable[..., Any], *args: jax.Array) -> Build:
    """Traces and compiles from empty caches."""
    jax.clear_caches()  # Machine code is kept, so only a new kernel pays for it.
    start = time.perf_counter()
    compiled = jax.jit(function).lower(*args).compile()
    seconds, memory = time.perf_counter() - start, compiled.memory_analysis()
    assert memory is not None
    return Build(bare(compiled, *args), seconds, 100 * memory.temp_size_in_bytes / args[0].nbytes)


def race(contenders: Mapping[str, Contender], rounds: int) -> dict[str, float]:
    """Median milliseconds per call, over `rounds` that each run everyone in a new order."""
    calls = {}
    for name, contender in contenders.items():
        contender.seconds()  # Compiles.
        calls[name] = max(1, int(_SHORTEST_SAMPLE / min(contender.seconds() for _ in range(3))))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    order, shuffler = list(contenders), random.Random(0)
    for _ in range(rounds):
        shuffler.shuffle(order)
        for name in order:
            time.sleep(_SETTLE)
            contenders[name].seconds()  # Wakes its threads, and fills the cache as it would.
            samples[name].append(contenders[name].seconds(calls[name]))
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}

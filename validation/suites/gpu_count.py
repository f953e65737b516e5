"""Compiles the operators for an H100, with no GPU, and counts kernels, traffic and temporaries.

Nothing runs, so this is a count and not a timing. Traffic is the size of every kernel's operands
and results, over the size of the call's own. Temporaries are a share of the largest argument.

It needs Python 3.12 or later, and `pip install jax==0.11.2 jax-cuda12-plugin==0.11.2
nvidia-cuda-nvcc-cu12`.
"""

import argparse
import functools
import math
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from jax_ascend.core.display import table
from jax_ascend.core.dtypes import keeping_64_bits
from validation.benchmark import jobs
from validation.catalogue import calls

_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA"
"""
_HEADLINE_SHAPE, _SAMPLE_SHAPE = (16384, 8192), (4096, 2048)
_MOST_TRAFFIC = {jobs.INT8: 1.7, jobs.MXFP8: 1.8, jobs.MXFP4: 2, jobs.FUSED8: 2.3, jobs.FUSED4: 2.7}
_MOST_TEMPORARIES = 0.1

_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*?)\)(?:, |$)", re.MULTILINE)
_NOT_KERNELS = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")


class Count(NamedTuple):
    kernels: int
    traffic: float
    temporaries: float


class Case(NamedTuple):
    name: str
    job: jobs.Job
    most_traffic: float = math.inf
    most_temporaries: float = math.inf


def kernel_bytes(hlo: str) -> list[int]:
    """The bytes that each kernel of an optimised module reads and writes. A loop counts as one."""
    sizes, moved = {}, []
    for name, result, opcode, operands in _INSTRUCTION.findall(hlo[hlo.index("\nENTRY") :]):
        sizes[name] = sum(
            math.prod(map(int, re.findall(r"\d+", dimensions))) * int(bits or 8) // 8
            for bits, dimensions in re.findall(r"\b[a-z]+(\d*)\w*\[([\d,]*)\]", result)
        )
        if opcode not in _NOT_KERNELS:
            moved.append(sizes[name] + sum(sizes[n] for n in re.findall(r"%([\w.-]+)", operands)))
    return moved


def count(function: Callable[..., Any], *args: Any) -> Count:
    placed = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=_h100()), args)
    compiled = jax.jit(function).lower(*placed).compile()
    moved, memory = kernel_bytes(compiled.as_text() or ""), compiled.memory_analysis()
    assert memory is not None
    largest = max(a.size * a.dtype.itemsize for a in jax.tree.leaves(args))
    traffic = sum(moved) / jobs.bytes_moved(function, *args)
    return Count(len(moved), traffic, memory.temp_size_in_bytes / largest)


@functools.cache
def _h100() -> jax.sharding.Sharding:
    jax.devices()  # Loads the plugin.
    topology = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def _cases() -> Iterator[Case]:
    def shaped(*shape: int, seed: int = 0) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, "bfloat16")

    for name, job in jobs.headline_jobs(_HEADLINE_SHAPE, shaped).items():
        yield Case(name, job, _MOST_TRAFFIC[name], _MOST_TEMPORARIES)
    for name, call in calls(*_SAMPLE_SHAPE).items():
        limit = _MOST_TEMPORARIES if call.sample.lean else math.inf
        yield Case(name, (call, *call.shapes), most_temporaries=limit)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m validation.suites.gpu_count", description=__doc__
    )
    parser.add_argument("--only", default="", metavar="PATTERN", help="names to compile")
    pattern = parser.parse_args().only
    cases = [case for case in _cases() if re.search(pattern, case.name)]
    if not cases:
        parser.error(f"no call's name matches {pattern!r}")
    jax.config.update("jax_platforms", "cpu")
    try:
        _h100()
    except RuntimeError as error:
        sys.exit(f"XLA's CUDA compiler is missing; --help says what to install. ({error})")

    rows, faults = [], []
    for case in cases:
        try:
            with keeping_64_bits(*(array.dtype for array in jax.tree.leaves(case.job[1:]))):
                kernels, traffic, temporaries = count(*case.job)
        except jax.errors.JaxRuntimeError as error:
            faults.append(f"{case.name} does not compile: {error}")
            continue
        rows.append([case.name, kernels, f"{traffic:.2f}", f"{temporaries:.0%}"])
        if traffic > case.most_traffic:
            faults.append(f"{case.name}: traffic is {traffic:.2f}, above {case.most_traffic}.")
        if temporaries > case.most_temporaries:
            faults.append(f"{case.name}: temporaries are {temporaries:.0%}, above a tenth.")
    print(table(rows, ["call", "kernels", "traffic", "temporaries"], right_aligned_from=1))
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()

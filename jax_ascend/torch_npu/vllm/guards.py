"""Disarms what a server does to its host. Settings alone would not, as a user can change them."""

import argparse
import os
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

from jax_ascend.torch_npu import backend
from jax_ascend.torch_npu.launching import LOOPBACK
from jax_ascend.torch_npu.vllm import importing


def prepare() -> None:
    # Binding pins CPUs, migrates pages, stops irqbalance and writes under /proc/irq.
    importing.replace(
        "vllm_ascend.cpu_binding",
        bind_cpus=_do_nothing,
        CpuAlloc=_refuse_binding,
        execute_command=_refuse_binding,
    )
    importing.replace("vllm.usage.usage_lib", is_usage_stats_enabled=lambda: False)
    # Each of these would learn the host's address by aiming a socket at a public one.
    for name in (
        "vllm.utils.network_utils",
        "vllm_ascend.distributed.weight_transfer.npu_ipc_engine",
    ):
        importing.replace(name, get_ip=lambda: LOOPBACK)
    for name in ("uniproc_executor", "multiproc_executor"):
        importing.replace(f"vllm.v1.executor.{name}", get_distributed_init_method=_meet_in_a_file)
    importing.after("vllm.entrypoints.openai.cli_args", _serve_on_loopback)
    # Neither belongs in the user's home: a file for CANN's profiler, and a log for each process.
    importing.replace("vllm_ascend.profiling_config", generate_service_profiling_config=_do_nothing)
    importing.after("vllm_ascend.logger", _log_only_to_a_named_folder)


def _do_nothing(*args: object, **kwargs: object) -> None:
    pass


def _refuse_binding(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError("CPU binding and its commands are off on jax_ascend's stand-in.")


def _meet_in_a_file(ip: str, port: int) -> str:
    """Workers then need no port to find each other, and torch asks no name server about them."""
    descriptor, path = tempfile.mkstemp(prefix="jax_ascend_ranks_")
    os.close(descriptor)
    return f"file://{path}"


def _serve_on_loopback(cli_args: ModuleType) -> None:
    """`--host` still opens the server to others."""

    def make(
        original: Callable[..., argparse.ArgumentParser], parser: argparse.ArgumentParser
    ) -> argparse.ArgumentParser:
        made = original(parser)
        made.set_defaults(host=LOOPBACK)
        return made

    backend.wrap(cli_args, "make_arg_parser", make)


def _log_only_to_a_named_folder(logger: ModuleType) -> None:
    def set_up(original: Callable[[str], None], log_dir: str | None = None) -> None:
        if log_dir and log_dir != logger._LOG_DIR:
            original(log_dir)

    backend.wrap(logger, "_setup_file_logging", set_up)

"""Where vLLM's defaults must give way: graph mode, CPU binding and forking."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

from jax_ascend.core.errors import UserValueError
from jax_ascend.torch_npu import backend, chip, forking
from jax_ascend.torch_npu.vllm import importing

if TYPE_CHECKING:
    from vllm.config import VllmConfig


def prepare() -> None:
    importing.after("vllm.config.vllm", _on_config)
    importing.after("vllm.utils.system_utils", _on_system_utils)


def say(message: str) -> None:
    print(f"jax-ascend: {message}", file=sys.stderr, flush=True)


def _on_config(module: ModuleType) -> None:
    backend.wrap(module.VllmConfig, "try_verify_and_update_config", _adjust)


def _adjust(original: Callable[["VllmConfig"], None], config: "VllmConfig") -> None:
    """This is the first step in completing a configuration."""
    original(config)
    if config.model_config is None:
        return
    _check_cards(config)
    config.additional_config = {**config.additional_config, "enable_cpu_binding": False}
    if not config.model_config.enforce_eager:
        config.model_config.enforce_eager = True
        say("the stand-in has no graph mode, so vLLM runs eagerly, as with --enforce-eager.")


def _check_cards(config: "VllmConfig") -> None:
    parallel = config.parallel_config
    needed = parallel.local_world_size * max(parallel.data_parallel_size_local, 1)
    if parallel.distributed_executor_backend != "external_launcher" and needed > chip.cards():
        raise UserValueError(
            f"This model is split over {needed} cards, but the stand-in has {chip.cards()}. Give "
            f"`jax-ascend launch` the option --cards {needed}."
        )


def _on_system_utils(module: ModuleType) -> None:
    backend.wrap(module, "_maybe_force_spawn", _spawn_if_needed)


def _spawn_if_needed(original: Callable[[], None]) -> None:
    """vLLM does the same once CUDA is in use. Until then it forks, which needs no `__main__`."""
    if not forking.can_fork():
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    original()

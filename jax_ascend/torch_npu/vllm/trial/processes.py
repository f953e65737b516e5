"""Imports vLLM once and vllm-ascend once for each chip, and forks a process for each trial."""

import functools
import gc
import importlib
import os
import pickle
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from jax_ascend.core.soc import resolve_soc
from jax_ascend.llm.deployment.trials import Outcome, Trial
from jax_ascend.llm.problems import TRY_IT, Problem
from jax_ascend.torch_npu import install
from jax_ascend.torch_npu.vllm import releases

# Both are several times what the largest models take.
_MOST_SECONDS = 1200
_MOST_HOST_BYTES = 8 << 30
_FOR_EVERY_CHIP = ("vllm.v1.engine.llm_engine", "vllm.v1.worker.gpu_model_runner")


def run_all(trials: list[Trial], scratch: Path) -> list[Outcome]:
    start = time.monotonic()
    _limit_memory()
    import_shared()
    shared_seconds = time.monotonic() - start
    files = [scratch / f"outcome-{index}" for index in range(len(trials))]
    for soc in dict.fromkeys(trial.soc for trial in trials):
        own = {file: trial for file, trial in zip(files, trials, strict=True) if trial.soc == soc}
        status, _ = _in_child(functools.partial(_run_on_chip, soc, own, shared_seconds))
        if status:
            raise RuntimeError(f"vllm-ascend could not be imported for {soc}.")
    return [pickle.loads(file.read_bytes()) for file in files]


def import_shared() -> None:
    gc.disable()  # Imports make little garbage, and looking for it takes a fifth of their time.
    for name in _FOR_EVERY_CHIP:
        importlib.import_module(name)


def import_for_chip(soc: str) -> None:
    from vllm.plugins import load_general_plugins
    from vllm_ascend.utils import adapt_patch

    from jax_ascend.torch_npu.vllm.trial import gaps

    _change_chip(soc)
    gaps.take_the_paths_of_triton()
    load_general_plugins()
    importlib.import_module("vllm_ascend.worker.worker")
    adapt_patch()
    gc.freeze()
    gc.enable()


def _change_chip(soc: str) -> None:
    """vllm-ascend has noted the chip in two places, but has not yet acted on it."""
    from vllm_ascend import _build_info
    from vllm_ascend.device import device_config, hardware_profile

    assert not {"vllm_ascend.ops", "vllm_ascend.patch"} & sys.modules.keys()
    install(soc)
    _build_info.__device_type__ = releases.device_type(resolve_soc(soc))
    device_config.get_device_config.cache_clear()
    profile = hardware_profile.get_hardware_profile(device_config.get_ascend_device_type())
    hardware_profile._CURRENT_HARDWARE_PROFILE = profile


def _run_on_chip(soc: str, trials: dict[Path, Trial], shared_seconds: float) -> None:
    start = time.monotonic()
    import_for_chip(soc)
    import_seconds = shared_seconds + time.monotonic() - start
    for file, trial in trials.items():
        outcome = run_one(trial, file)
        outcome.seconds += import_seconds
        _save(file, outcome)


def run_one(trial: Trial, file: Path) -> Outcome:
    """The child saves each step's outcome in `file`, so that a crash loses only the last."""
    from jax_ascend.torch_npu.vllm.trial.start_up import StartUp

    def start_up() -> None:
        signal.alarm(_MOST_SECONDS)
        StartUp(trial, functools.partial(_save, file)).run()

    start = time.monotonic()
    _save(file, Outcome())
    status, host_bytes = _in_child(start_up)
    outcome: Outcome = pickle.loads(file.read_bytes())
    outcome.seconds, outcome.host_bytes = time.monotonic() - start, host_bytes
    if status:
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        if status == -signal.SIGALRM:
            how = f"it took more than {_MOST_SECONDS // 60} minutes"
        outcome.gap = Problem(f"The trial's process ended early ({how}).", TRY_IT)
    return outcome


def _save(file: Path, outcome: Outcome) -> None:
    file.write_bytes(pickle.dumps(outcome))


def _in_child(function: Callable[[], None]) -> tuple[int, int]:
    """Its exit status and its peak memory. No operator ever runs here, so forking is safe."""
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    _, status, usage = os.wait4(child, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_maxrss << 10


def _limit_memory() -> None:
    """A size that a skipped kernel should have set must not exhaust the host."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_HOST_BYTES, hard))

"""`torch.npu`: one device, on which all work has finished by the time a call returns."""

import contextlib
import time
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from jax_ascend.torch_npu import chip
from jax_ascend.torch_npu.memory import DEVICE, check_device

Device = torch.device | str | int | None

_NOMINAL_MEMORY = 64 << 30

config = chip.config


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _no_bytes(device: Device = None) -> int:
    return 0


init = empty_cache = set_compile_mode = set_option = _do_nothing
reset_peak_memory_stats = reset_accumulated_memory_stats = reset_max_memory_allocated = _do_nothing
memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _no_bytes
set_device = check_device


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


@contextlib.contextmanager
def device(device: Device) -> Iterator[None]:
    check_device(device)
    yield


def synchronize(device: Device = None) -> None:
    check_device(device)


def get_device_name(device: Device = None) -> str:
    check_device(device)
    return chip.device_name()


def get_soc_version() -> int:
    return chip.version()


def get_device_properties(device: Device = None) -> types.SimpleNamespace:
    return types.SimpleNamespace(
        name=get_device_name(device),
        total_memory=_NOMINAL_MEMORY,
        vector_core_num=chip.current().vector_cores,
    )


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """Free and total bytes. Both are nominal."""
    check_device(device)
    return _NOMINAL_MEMORY, _NOMINAL_MEMORY


def memory_stats(device: Device = None) -> dict[str, int]:
    return {}


def is_bf16_supported() -> bool:
    return chip.current().has_bfloat16


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [getattr(torch, name) for name in chip.current().half_floats]


def manual_seed(seed: int) -> None:
    """Seeds the CPU's generator, from which the device draws."""
    torch.default_generator.manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: Device = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    torch.set_rng_state(new_state)


class Event:
    """Happens as soon as it is recorded. Its times are the host's."""

    wait = synchronize = _do_nothing

    def __init__(self, enable_timing: bool = False, *args: Any, **kwargs: Any) -> None:
        self._seconds: float | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("An event has no time yet. Call `record()` on both first.")
        return (end_event._seconds - self._seconds) * 1000


class Stream:
    """Never has work pending."""

    wait_event = wait_stream = synchronize = _do_nothing

    def __init__(self, device: Device = None, priority: int = 0, **kwargs: Any) -> None:
        check_device(device)

    @property
    def device(self) -> torch.device:
        return DEVICE

    def query(self) -> bool:
        return True

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event


_default_stream = _current_stream = Stream()


def default_stream(device: Device = None) -> Stream:
    return _default_stream


def current_stream(device: Device = None) -> Stream:
    return _current_stream


def set_stream(stream: Stream) -> None:
    global _current_stream
    _current_stream = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    previous = _current_stream
    set_stream(stream or previous)
    try:
        yield
    finally:
        set_stream(previous)


def is_current_stream_capturing() -> bool:
    return False


class _NoCodeGenerator:
    """Inductor asks a device's module for its code generators by the names below."""

    @property
    def supports_caching(self) -> NoReturn:
        """The first thing that Inductor reads for a graph with npu tensors."""
        raise NotImplementedError(
            "torch.compile's default back end, Inductor, cannot generate code for the stand-in's "
            'device. Pass `backend="eager"`.'
        )


Scheduling = PythonWrapperCodegen = CppWrapperCodegen = WrapperFxCodegen = _NoCodeGenerator()

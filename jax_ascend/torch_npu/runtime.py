"""`torch.npu`: cards on which all work has finished by the time a call returns."""

import contextlib
import time
import types
from collections.abc import Iterator
from typing import Any, NoReturn

import torch

from jax_ascend.torch_npu import allocation, chip, forking, missing
from jax_ascend.torch_npu.memory import DEVICE, check_device

Device = torch.device | str | int | None

config = chip.config
_card: int | None = None


def __getattr__(name: str) -> NoReturn:
    missing.refuse(f"torch.npu.{name}")


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


set_compile_mode = set_option = reset_accumulated_memory_stats = _do_nothing


def init() -> None:
    set_device(current_device())


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    """Programs size their defaults by the card only once they have touched it."""
    return _card is not None or allocation.usage.peak > 0


def _is_in_bad_fork() -> bool:
    return forking.is_in_bad_fork()


def device_count() -> int:
    return chip.visible_cards()


def current_device() -> int:
    return _card or 0


def set_device(device: Device) -> None:
    """A process has one memory, whichever card it names. Its tensors all report npu:0."""
    global _card
    index = check_device(device)
    _card = current_device() if index is None else index


@contextlib.contextmanager
def device(device: Device) -> Iterator[None]:
    previous = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(previous)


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
        total_memory=chip.memory_bytes(),
        vector_core_num=chip.current().vector_cores,
    )


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The free and total bytes of a card. Only this process's tensors take any."""
    return max(chip.memory_bytes() - memory_allocated(device), 0), chip.memory_bytes()


def memory_allocated(device: Device = None) -> int:
    check_device(device)
    return allocation.usage.now


def max_memory_allocated(device: Device = None) -> int:
    check_device(device)
    return allocation.usage.peak


def memory_reserved(device: Device = None) -> int:
    """No allocator holds memory back, so this is what is allocated."""
    return memory_allocated(device)


def max_memory_reserved(device: Device = None) -> int:
    return max_memory_allocated(device)


def memory_stats(device: Device = None) -> dict[str, int]:
    figures = {"current": memory_allocated(device), "peak": max_memory_allocated(device)}
    return {
        f"{kind}_bytes.all.{when}": size
        for kind in ("allocated", "reserved")
        for when, size in figures.items()
    }


def reset_peak_memory_stats(device: Device = None) -> None:
    allocation.usage.peak = memory_allocated(device)


reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """Memory goes back as soon as its last tensor does."""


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


class ExternalEvent(Event):
    reset = _do_nothing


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


# Programs name these in annotations, and then use them only if asked to.
NPUGraph = missing.placeholder("torch.npu.NPUGraph")
memory = types.SimpleNamespace(
    NPUPluggableAllocator=missing.placeholder("torch.npu.memory.NPUPluggableAllocator"),
    MemPool=missing.placeholder("torch.npu.memory.MemPool"),
)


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

"""`torch.Generator("npu")`: a CPU generator that reports the device, whose draws are the CPU's."""

import torch

from jax_ascend.torch_npu.backend import DEVICE_TYPE
from jax_ascend.torch_npu.memory import DEVICE, check_device

_Original = torch.Generator


class _OnDevice(_Original):
    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return DEVICE


class _StandsForOriginal(type(_Original)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        is_ours = cls is Generator
        return isinstance(value, _Original) if is_ours else super().__instancecheck__(value)


class Generator(_Original, metaclass=_StandsForOriginal):
    """Takes the place of `torch.Generator`, whose constructor cannot be wrapped."""

    def __new__(cls, device: torch.device | str | int = "cpu") -> "Generator":
        if cls is not Generator:
            return _Original.__new__(cls, device)  # type: ignore[call-arg]
        if torch.device(device).type != DEVICE_TYPE:
            return _Original(device)  # type: ignore[return-value]
        check_device(device)
        return _OnDevice()  # type: ignore[return-value]


def register() -> None:
    vars(torch)["Generator"] = Generator

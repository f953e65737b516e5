"""`torch_npu.testing`: what test files written for torch_npu import."""

# ruff: noqa: PT009  (This is a unittest class.)

import functools
import numbers
import random
import unittest
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.testing._internal.common_dtype  # Such files use it without importing it.

from jax_ascend.torch_npu import chip

_SEED = 666


class TestCase(unittest.TestCase):
    precision = 1e-5

    def setUp(self) -> None:
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(_SEED)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        *,
        message: str | None = None,
    ) -> None:
        """Allows a share t of the elements to be off by more than t, absolutely and relatively.

        t is `prec16` for float16, and otherwise `prec`. bfloat16 must be close everywhere, at
        `prec16`. Integers must be equal.
        """
        if isinstance(x, list | tuple) and isinstance(y, list | tuple):
            self.assertEqual(len(x), len(y), msg=message)
            for pair in zip(x, y, strict=True):
                self.assertRtolEqual(*pair, prec, prec16, message=message)
            return
        x, y = _on_cpu(x), _on_cpu(y)
        self.assertEqual((x.shape, x.dtype), (y.shape, y.dtype), msg=message)
        if not (x.is_floating_point() or x.is_complex()):
            _assert_close(x, y, 0, 0, message)
        elif x.dtype == torch.bfloat16:
            _assert_close(x, y, prec16, prec16, message)
        else:
            tolerance = prec16 if x.dtype == torch.float16 else prec
            x, y = x.to(torch.complex128), y.to(torch.complex128)
            scale = torch.maximum(x.abs(), y.abs())
            is_same = (x == y) | (x.isnan() & y.isnan())
            error = (x - y).abs()
            share = min(
                (~(is_same | (each <= tolerance))).sum().item() / max(x.numel(), 1)
                for each in (error, error / scale)
            )
            if share > tolerance:
                reason = f"{share:.2%} of the elements differ by more than {tolerance}."
                self.fail(_with_message(reason, message))

    def assertEqual(  # type: ignore[override]
        self,
        first: Any,
        second: Any,
        prec: float | str | None = None,
        message: str | None = None,
        *,
        msg: str | None = None,
    ) -> None:
        """Compares numbers, tensors and arrays, alone or in containers, to within `prec`.

        A string in the place of `prec` is the message, as in `unittest`.
        """
        if isinstance(prec, str):
            prec, message = None, prec
        pair, message = (first, second), message or msg

        def both(kind: Any) -> bool:
            return all(isinstance(each, kind) for each in pair)

        tolerance = self.precision if prec is None else prec
        if any(isinstance(each, torch.Tensor | np.ndarray) for each in pair):
            _assert_close(_on_cpu(first), _on_cpu(second), 0, tolerance, message)
        elif both(list | tuple) and len(first) == len(second):
            for x, y in zip(first, second, strict=True):
                self.assertEqual(x, y, prec, message)
        elif both(Mapping) and first.keys() == second.keys():
            for key in first:
                self.assertEqual(first[key], second[key], prec, message)
        elif both(numbers.Number):
            self.assertAlmostEqual(first, second, delta=tolerance, msg=message)
        else:
            super().assertEqual(first, second, message)


def _assert_close(
    x: torch.Tensor, y: torch.Tensor, rtol: float, atol: float, message: str | None
) -> None:
    described = functools.partial(_with_message, message=message)
    torch.testing.assert_close(
        x, y, rtol=rtol, atol=atol, equal_nan=True, check_dtype=False, msg=described
    )


def _with_message(reason: str, message: str | None) -> str:
    return f"{reason} : {message}" if message else reason


def run_tests() -> None:
    unittest.main()


class SupportedDevices:
    """Skips a test unless the device's name begins with one of the prefixes given."""

    def __init__(self, supported_devices: Sequence[str]) -> None:
        self.prefixes = tuple(supported_devices)

    def __call__(self, test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            if not chip.device_name().startswith(self.prefixes):
                raise unittest.SkipTest(
                    f"The test is for {', '.join(self.prefixes)}, not {chip.device_name()}."
                )
            return test(*args, **kwargs)

        return guarded


def get_npu_device() -> str:
    return "npu:0"


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Equal random tensors on the CPU and the device. `item` is a NumPy dtype, format and shape."""
    dtype, format, shape = item[:3]
    on_cpu = torch.from_numpy(np.asarray(np.random.uniform(minValue, maxValue, shape), dtype))
    on_device = on_cpu.to(device or get_npu_device())
    return on_cpu, on_device if format == -1 else torch.ops.npu.npu_format_cast(on_device, format)


def _on_cpu(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    return torch.from_numpy(np.array(value))

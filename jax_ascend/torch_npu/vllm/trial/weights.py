"""Gives vLLM's own loader a checkpoint's tensors, of which only the headers are at hand."""

import re
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch

from jax_ascend.torch_npu import backend
from jax_ascend.torch_npu.memory import DEVICE

_EXPERT = re.compile(r"(?<=\.experts\.)\d+(?=\.)")


class Headers:
    """Takes the place of the loader's reading of files.

    Attributes:
      current: the tensor that is being loaded, if one is.
    """

    def __init__(self) -> None:
        from vllm.model_executor.model_loader import default_loader

        self.current: str | None = None
        backend.wrap(default_loader, "safetensors_weights_iterator", self._tensors)

    def _tensors(
        self, original: object, files: list[str], *args: Any, **kwargs: Any
    ) -> Iterator[tuple[str, torch.Tensor]]:
        from vllm.transformers_utils.utils import parse_safetensors_file_metadata

        records = [
            each for f in sorted(files) for each in parse_safetensors_file_metadata(f).items()
        ]
        for self.current, record in without_repeated_experts(records):
            dtype = _dtype(record["dtype"])
            yield self.current, torch.ones(record["shape"], dtype=dtype, device=DEVICE)
        self.current = None


def _dtype(code: str) -> torch.dtype:
    known: dict[str, Any] = {**safetensors.torch._TYPES, "F8_E8M0": torch.float8_e8m0fnu}
    return known[code]


def without_repeated_experts(records: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Leaves out a tensor that is just like the first expert's. There can be 200,000 of those."""
    by_name = dict(records)
    for name, record in records:
        first = _EXPERT.sub("0", name)
        if first == name or by_name.get(first) != record:
            yield name, record

"""Triton's kernels, without Triton. vllm-ascend launches a few even where it finds none."""

import functools
from collections.abc import Callable
from types import ModuleType

import numpy as np
import torch

from jax_ascend.torch_npu import backend, dry_run, missing
from jax_ascend.torch_npu.bridge import to_operand
from jax_ascend.torch_npu.memory import host_of, map_tensors
from jax_ascend.torch_npu.vllm import importing

Grid = tuple[int, ...]


def prepare() -> None:
    importing.after("vllm.triton_utils.importing", _on_placeholders)
    importing.after("vllm_ascend.ops.rotary_embedding", _on_rotary_embedding)


def _on_placeholders(module: ModuleType) -> None:
    vars(module)["HAS_TRITON"] = False  # A Triton for GPUs could not launch on this device.
    backend.wrap(module.TritonPlaceholder, "__init__", _make_launchable)


def _make_launchable(original: Callable[[ModuleType], None], triton: ModuleType) -> None:
    original(triton)
    vars(triton).update(jit=jit, next_power_of_2=lambda n: 1 << (n - 1).bit_length())


def _on_rotary_embedding(module: ModuleType) -> None:
    """A card rotates with Triton. The fallback, `npu_mrope`, refuses models that a card serves."""
    backend.wrap(module, "rope_forward_oot", lambda _, *args, **kwargs: rotate(*args, **kwargs))


class Kernel:
    """What `triton.jit` gives. `kernel[grid]` is the function of that name in `KERNELS`."""

    def __init__(self, function: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.fn = function

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        return functools.partial(launch, self.fn.__name__, grid)


def jit(function: Callable[..., object] | None = None, **options: object) -> object:
    return Kernel if function is None else Kernel(function)


def launch(name: str, grid: Grid, /, *args: object, **kwargs: object) -> None:
    if name not in KERNELS:
        missing.refuse(f"The Triton kernel {name}")
    KERNELS[name](grid, *map_tensors(host_of, args), **map_tensors(host_of, kwargs))


def map_slots(
    grid: Grid,
    tokens: int,
    most_tokens: int,
    starts: torch.Tensor,
    positions: torch.Tensor,
    table: torch.Tensor,
    table_stride: int,
    block_size: int,
    slots: torch.Tensor,
    *,
    PAD_ID: int,
    TOTAL_CP_WORLD_SIZE: int,
    **tiling: int,
) -> None:
    """Writes each token's place in the paged cache. The grid has one more cell than requests."""
    if TOTAL_CP_WORLD_SIZE != 1:
        missing.refuse("Slot mapping under context parallelism")
    counts = starts[: grid[0]].diff()
    span = slice(int(starts[0]), int(starts[grid[0] - 1]))
    blocks = table[torch.repeat_interleave(counts), positions[span] // block_size]
    slots[span] = blocks * block_size + positions[span] % block_size
    slots[tokens:most_tokens] = PAD_ID


def rotate(
    positions: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    cos_sin_cache: torch.Tensor,
    head_size: int,
    rotary_dim: int,
    is_neox_style: bool,
    offsets: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Turns the start of each head in float32, and rounds once. A contiguous input is written."""
    if offsets is not None or out_dtype is not None:
        missing.refuse("The Triton kernel _triton_rope with offsets or FP8 results")
    query, key = query.contiguous(), key.contiguous()
    if dry_run.is_on():
        return query, key
    angles = np.asarray(to_operand(cos_sin_cache))[np.asarray(to_operand(positions)), None]
    angles, half = angles.astype(np.float32), rotary_dim // 2
    cos, sin = angles[..., :half], angles[..., half:rotary_dim]
    pairs = np.s_[:half, half:rotary_dim] if is_neox_style else np.s_[:rotary_dim:2, 1:rotary_dim:2]
    with np.errstate(all="ignore"):
        for tensor in (query, key):
            heads = np.asarray(to_operand(tensor)).reshape(len(angles), -1, head_size)
            a, b = (heads[..., part].astype(np.float32) for part in pairs)
            heads[..., pairs[0]], heads[..., pairs[1]] = a * cos - b * sin, b * cos + a * sin
    return query, key


KERNELS: dict[str, Callable[..., None]] = {"_compute_slot_mapping_kernel": map_slots}

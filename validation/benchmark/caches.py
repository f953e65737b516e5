"""Writing a few tokens into a small paged cache and into a large one."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from validation.benchmark import peers
from validation.benchmark.jobs import data
from validation.benchmark.section import Row, Section, Settings
from validation.benchmark.timing import Contender, race

_CHIP, _TOKENS, _BLOCK, _HEADS, _HEAD = "ascend910b", 4, 128, 8, 128
_SMALL, _LARGE, _GROWTH = "1 MB, µs", "128 MB, µs", "large over small"
_BLOCK_BYTES = 2 * _BLOCK * _HEADS * _HEAD


class _Write(NamedTuple):
    op: str
    tensors: dict[str, Any]  # Those that it only reads.
    caches: Mapping[str, tuple[int, ...]]  # The shape of one block of each.
    options: dict[str, Any]
    is_labelled: bool = False


def _writes() -> dict[str, _Write]:
    slots, tokens = np.array([5, 130, 131, 300], np.int32), data(_TOKENS, _HEADS, _HEAD)
    pair, angles = {"key": tokens, "value": tokens}, data(_TOKENS, 1, 1, 64)
    rows, tiles = (
        dict.fromkeys(("key_cache", "value_cache"), block)
        for block in ((_BLOCK, _HEADS, _HEAD), (_HEADS * _HEAD // 16, _BLOCK, 16))
    )
    latent = {"kv": data(_TOKENS, 1, 1, 576), "gamma": data(512), "cos": angles, "sin": angles}
    scatter = functools.partial(_Write, "scatter_pa_kv_cache", pair | {"slot_mapping": slots})
    return {
        "rows": scatter(rows, {"cache_mode": "Norm"}),
        "tiles": scatter(tiles, {}),
        "labelled tiles": _Write(
            "reshape_and_cache", pair | {"slot_indices": slots}, tiles, {}, True
        ),
        "slices": _Write(
            "scatter_nd_update_",
            {"indices": np.stack(np.divmod(slots, _BLOCK), 1), "updates": tokens},
            {"input": rows["key_cache"]},
            {},
        ),
        "latent tiles": _Write(
            "kv_rmsnorm_rope_cache",
            latent | {"index": slots.astype(np.int64)},
            {"k_cache": (2 * _BLOCK, 1, 64), "ckv_cache": (2 * _BLOCK, 1, 512)},
            {"cache_mode": "PA_NZ"},
        ),
    }


def _in_jax(write: _Write, blocks: int) -> Contender:
    function, tensors = getattr(ja, write.op), jax.device_put(write.tensors)
    caches: dict[str, Any] = {
        name: jnp.zeros((blocks, *block), jnp.bfloat16) for name, block in write.caches.items()
    }
    if write.is_labelled:
        caches = {name: ja.format_cast(cache, "NZ", soc=_CHIP) for name, cache in caches.items()}

    @jax.jit(donate_argnums=0)
    def step(caches: dict[str, Any], tensors: dict[str, Any]) -> dict[str, Any]:
        results = function(**caches, **tensors, **write.options, soc=_CHIP)
        named = zip(write.caches, results if len(caches) > 1 else [results], strict=False)
        return dict(named)

    def launch() -> dict[str, Any]:
        caches.update(step(caches, tensors))
        return caches

    return Contender(launch)


def _in_torch(write: _Write, blocks: int) -> Contender:
    ja.torch_npu.install(_CHIP)
    torch, torch_npu = map(importlib.import_module, ("torch", "torch_npu"))
    arguments = {name: torch.from_dlpack(x).clone().npu() for name, x in write.tensors.items()}
    for name, block in write.caches.items():
        cache = torch.zeros(blocks, *block, dtype=torch.bfloat16, device="npu")
        arguments[name] = torch_npu.npu_format_cast(cache, 29) if write.is_labelled else cache
    function = getattr(torch_npu, OPERATORS[write.op].torch_name)
    return Contender(lambda: function(**arguments, **write.options), lambda _: None)


def _measure(settings: Settings) -> list[Row]:
    callers: dict[str, Callable[[_Write, int], Contender]] = {"jit, donated": _in_jax}
    if not settings.quick and jax.default_backend() == "cpu" and peers.torch_beside_jax():
        callers["torch stand-in"] = _in_torch
    rows: list[Row] = []
    for caller, make in callers.items():
        for name, write in _writes().items():
            sizes = {_SMALL: 2**20 // _BLOCK_BYTES, _LARGE: 2**27 // _BLOCK_BYTES}
            times = race({size: make(write, n) for size, n in sizes.items()}, settings.rounds)
            row: Row = {"job": f"`{write.op}`, {name}", "called from": caller}
            row |= {size: 1e3 * time for size, time in times.items()}
            rows.append(row | {_GROWTH: times[_LARGE] / times[_SMALL]})
    return rows


SECTION = Section(
    "Writing to a cache",
    f"""\
{_TOKENS} bfloat16 tokens go into caches of two sizes. A size is that of each cache, and for latent
attention that of the larger one.""",
    _measure,
    position=38,
    guarded=(_GROWTH,),
)

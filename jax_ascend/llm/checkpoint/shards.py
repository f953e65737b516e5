"""Writes a stream of tensors as one safetensors file, or as shards with an index."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from jax_ascend.files.safetensors_file import SUFFIX
from jax_ascend.llm.checkpoint.contents import INDEX

NamedTensors = Iterable[tuple[str, np.ndarray]]


def write_shards(folder: Path, filename: str, tensors: NamedTensors, shard_bytes: int) -> None:
    """Holds one shard in memory. A tensor above `shard_bytes` gets a shard of its own."""
    contents: list[list[str]] = []
    total = 0
    for shard in _gathered(tensors, shard_bytes):
        _write(folder / str(len(contents)), shard)
        contents.append(list(shard))
        total += sum(tensor.nbytes for tensor in shard.values())
        shard.clear()
    if len(contents) == 1:
        (folder / "0").rename(folder / filename)
        return
    homes: dict[str, str] = {}
    for number, names in enumerate(contents):
        own = f"{filename.removesuffix(SUFFIX)}-{number + 1:05}-of-{len(contents):05}{SUFFIX}"
        (folder / str(number)).rename(folder / own)
        homes |= dict.fromkeys(names, own)
    write_json(
        folder / (filename + INDEX), {"metadata": {"total_size": total}, "weight_map": homes}
    )


def write_json(path: Path, values: object) -> None:
    path.write_text(json.dumps(values, indent=2) + "\n", "utf-8")


def _gathered(tensors: NamedTensors, shard_bytes: int) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    size = 0
    for name, tensor in tensors:
        if shard and size + tensor.nbytes > shard_bytes:
            yield shard
            shard, size = {}, 0
        shard[name] = np.asarray(tensor, order="C")  # The library ignores strides.
        size += tensor.nbytes
    yield shard


def _write(path: Path, shard: dict[str, np.ndarray]) -> None:
    # The library's files are for their owner alone, and a server may run as another user.
    usual = path.with_suffix(".mode")
    usual.touch()
    try:
        safetensors.numpy.save_file(shard, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"The weights could not be written ({error}). Check the disk.") from None
    shutil.copymode(usual, path)
    usual.unlink()

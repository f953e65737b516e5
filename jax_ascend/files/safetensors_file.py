"""Reading and writing .safetensors."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jax_ascend.core.dtypes import DTYPES, E2M1, E4M3, E5M2, E8M0, array_dtype_name
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.core.spec import native_order
from jax_ascend.core.storage_formats import TILED_FORMATS
from jax_ascend.core.tensor import Tensor
from jax_ascend.files import limits, metadata
from jax_ascend.files.atomic import atomic_write
from jax_ascend.files.entry import Entry, Index, entry_at
from jax_ascend.files.notation import TensorType, shape_in_words
from jax_ascend.files.retyping import retype, stored_shape

SUFFIX = ".safetensors"
_LENGTH_BYTES = 8
_METADATA = "__metadata__"
_DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": E4M3,
    "F8_E5M2": E5M2,
    "F8_E8M0": E8M0,
    "F4": E2M1,
}


def has_signature(head: bytes, size: int) -> bool:
    """There is no magic number, only a length and then JSON."""
    length = int.from_bytes(head[:_LENGTH_BYTES], "little")
    return 2 < length < size and head[_LENGTH_BYTES:].startswith(b'{"')


def index_safetensors(path: Path) -> Index:
    header, start = _read_header(path)
    types = metadata.decode(header.pop(_METADATA, None) or {})
    return {
        name: functools.partial(entry_of, path, start, record, types.get(name))
        for name, record in header.items()
    }


def _read_header(path: Path) -> tuple[dict[str, Any], int]:
    """The library validates it. We read the data, as its NumPy loader has no FP8 or FP4."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        limits.check_header_size(length, limits.MAX_INDEX_BYTES)
        start = _LENGTH_BYTES + length
        limits.check_data_size("the header", start, min(start, size))
        text = stream.read(length)
    try:
        with safetensors.safe_open(path, "numpy"):
            return json.loads(text), start
    except safetensors.SafetensorError as error:
        raise UserValueError(
            f"the safetensors header is damaged, or does not fit the {size - start} bytes of data "
            f"after it ({error!s:.160})."
        ) from None
    except MemoryError:
        raise UserValueError(f"its {size} bytes cannot be mapped under the memory limit.") from None


def entry_of(path: Path, start: int, record: Any, saved: TensorType | None) -> Entry:
    if record["dtype"] not in _DTYPES:
        raise UserValueError(f"its dtype is {record['dtype']}, which no chip has.")
    info = DTYPES[_DTYPES[record["dtype"]]]
    shape = shape_in_words(limits.checked_shape(record["shape"]), info.name)
    offset = start + record["data_offsets"][0]
    entry = entry_at(path, offset, info.storage, shape, dtype=info.name)
    if saved is None:
        return entry
    if saved.dtype == "complex128":
        entry = entry_at(path, offset, np.dtype("uint8"), (entry.nbytes,), is_raw=True)
    return retype(dataclasses.replace(entry, is_labelled=True), saved)


def header_alone(entries: Mapping[str, Entry]) -> bytes:
    """The start of a file with these tensors' words. It has no offsets, as no data follows."""
    codes = {name: code for code, name in _DTYPES.items()}
    records = {
        name: {"dtype": codes[entry.word.name], "shape": entry.storage_shape}
        for name, entry in entries.items()
    }
    text = json.dumps(records).encode()
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def save(
    path: str | os.PathLike[str],
    tensors: Mapping[str, jax.Array | np.ndarray | Tensor],
    *,
    inputs: Iterable[str | os.PathLike[str]] = (),
    force: bool = False,
) -> None:
    """Writes arrays and `Tensor`s to a safetensors file, atomically.

    A `Tensor` keeps its logical dtype, format and shape, but not its chip. A strided view is
    saved as its values. `path` may not be one of the files in `inputs`, nor read-only unless
    `force` is true.
    """
    check_suffix(path)
    arrays, types = {}, {}
    for name, value in tensors.items():
        if not isinstance(name, str) or name == _METADATA:
            raise UserValueError(f"A tensor cannot be named {name!r}. Use another string.")
        tensor = _as_tensor(name, value)
        arrays[name] = _storage(tensor)
        if isinstance(value, Tensor) or str(tensor.dtype) in ("complex128", E8M0):
            types[name] = metadata.type_of(tensor)
    contents = safetensors.numpy.save(arrays, metadata.encode(types))
    with atomic_write(path, inputs=inputs, force=force) as stream:
        stream.write(contents)


def check_suffix(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix != SUFFIX:
        raise UserValueError(
            f"{path}: the output is a safetensors file, so end its name in {SUFFIX}."
        )


def _as_tensor(name: str, value: Any) -> Tensor:
    storage = value.storage if isinstance(value, Tensor) else value
    is_array = isinstance(storage, jax.Array | np.ndarray | np.generic)
    given = array_dtype_name(storage.dtype) if is_array else type(storage).__name__
    if not is_array or given not in DTYPES:
        raise UserTypeError(
            f"`{name}` is {given}, but must be an array or a Tensor in a chip's dtypes. "
            "Pack 4-bit types with `formats.pack`."
        )
    return value if isinstance(value, Tensor) else Tensor(np.asarray(native_order(value)))


def _storage(tensor: Tensor) -> np.ndarray:
    """Contiguous words in torch_npu's layout, in a dtype that safetensors has."""
    info = DTYPES[str(tensor.dtype)]
    shape = stored_shape(tensor.shape, info, tensor.format)
    (storage,), layout = tensor.tree_flatten()
    if layout.view or storage.dtype != info.storage:
        dense = tensor.dense()  # This also refuses a layout that does not fit its storage.
        storage = storage if tensor.format in TILED_FORMATS else dense
    words = np.asarray(storage).ravel()
    if info.name == "complex128":
        return words.view(np.float64).reshape(*shape, 2)
    return words.view(info.storage).reshape(shape)

"""The two kinds of .bin: bare bytes, and ATB's dumps with a text header."""

import dataclasses
import math
import re
from pathlib import Path

import numpy as np

from jax_ascend.core.checks import Shape
from jax_ascend.core.dtypes import DTYPES, DTypeInfo
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.storage_formats import TILED_FORMATS, storage_shape
from jax_ascend.files import limits
from jax_ascend.files.entry import Entry, Index, entry_at
from jax_ascend.files.notation import TensorType, known_format, parse_shape
from jax_ascend.files.retyping import retype

ATB_MAGIC = b"$Version="
_BY_ACL_CODE = {str(info.acl_code): info for info in DTYPES.values()}
_NZ = "FRACTAL_NZ"


def index_raw(path: Path) -> Index:
    size = path.stat().st_size
    doubt = (
        f"its {size} bytes have no header. Give their dtype and shape, "
        f"as in '{path.name}:bf16[4,64]'."
    )
    return {path.stem: lambda: _bytes_at(path, 0, size, doubt)}


def index_atb(path: Path) -> Index:
    return {path.stem: lambda: _atb_entry(path)}


def _bytes_at(path: Path, offset: int, size: int, doubt: str = "") -> Entry:
    return entry_at(path, offset, np.dtype("uint8"), (size,), doubt=doubt, is_raw=True)


def _atb_entry(path: Path) -> Entry:
    fields, start = _read_header(path)
    info = _BY_ACL_CODE.get(fields["dtype"])
    if info is None:
        raise UserValueError(
            f"the ATB header has dtype code {fields['dtype']:.20}, which is unknown."
        )
    dims, format = parse_shape(fields["dims"]), known_format(fields["format"])
    offset, size = _payload(
        fields, path.stat().st_size - start, TensorType(info.name, dims, format)
    )
    payload = _bytes_at(path, start + offset, size)
    shape = _logical_shape(dims, info, format, size)
    if shape is None:
        doubt = (
            f"its dims {list(dims)} may be those of {format} tiles, which hide the logical shape. "
            f"Give that, as in '{path.name}:{info.name}[4,64]'."
        )
        return dataclasses.replace(payload, format=format, doubt=doubt)
    return retype(payload, TensorType(info.name, shape, format))


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The `key=value` lines, and where the bytes after them start."""
    with path.open("rb") as stream:
        head = stream.read(limits.MAX_HEADER_BYTES)
    end = re.search(rb"\n\$End=1\r?\n", head)
    if not end:
        raise UserValueError(
            f"the ATB header has no `$End=1` line within the limit of {limits.MAX_HEADER_BYTES} "
            "bytes. The file is damaged or cut short."
        )
    lines = head[: end.start()].decode("latin-1").splitlines()
    fields = {key: value for key, _, value in (line.partition("=") for line in lines)}
    if missing := [key for key in ("format", "dtype", "dims") if key not in fields]:
        raise UserValueError(f"the ATB header has no `{missing[0]}` line.")
    return fields, end.end()


def _payload(fields: dict[str, str], present: int, declared: TensorType) -> tuple[int, int]:
    if "data" in fields:
        raise UserValueError(
            "the ATB header says that the data is in another file. "
            f"Read that one, as '{fields['data']:.200}:{declared}'."
        )
    span = re.fullmatch("([0-9]{1,20}),([0-9]{1,20})", fields.get("$Object.data", ""))
    if not span:
        raise UserValueError("the ATB header has no `$Object.data=<offset>,<length>` line.")
    offset, size = map(int, span.groups())
    limits.check_data_size(
        "the header's `$Object.data`", offset + size, min(present, offset + size)
    )
    return offset, size


def _logical_shape(dims: Shape, info: DTypeInfo, format: str, size: int) -> Shape | None:
    """The shape in elements, or `None` where `dims` leaves it open."""
    if format not in TILED_FORMATS:
        # Whether 4-bit dims count elements or bytes is not published, but the size tells.
        counts_bytes = info.per_word > 1 and dims and size == math.prod(dims) > 0
        return (*dims[:-1], 2 * dims[-1]) if counts_bytes else dims
    tile = storage_shape(_NZ, (1, 1), info.storage.itemsize)[-2:]
    if info.per_word > 1:
        return None
    if len(dims) < 4 or dims[-1] != tile[-1]:
        return dims
    # A leading 1 may be a batch before [column tiles, rows, columns of a tile].
    if format == _NZ and dims[-2:] == tile and dims[-4] != 1:
        return (*dims[:-4], dims[-3] * tile[0], dims[-4] * tile[1])
    return None

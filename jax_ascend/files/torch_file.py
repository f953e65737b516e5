"""`torch.save`'s zip files, through torch's restricted loader."""

import functools
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jax_ascend import extras
from jax_ascend.core.dtypes import DTYPES, dtype_name
from jax_ascend.core.errors import UserValueError
from jax_ascend.files import limits
from jax_ascend.files.archives import check_member
from jax_ascend.files.entry import Entry, Index

PICKLE_NAME = "/data.pkl"
# A pickle can share and nest its containers, so a small one may have no end.
_MAX_DEPTH, _MAX_ITEMS, _MAX_NAME_LENGTH = 32, 2**18, 1024


def index_pt(path: Path, members: list[zipfile.ZipInfo]) -> Index:
    for member in members:
        if member.compress_type != zipfile.ZIP_STORED:
            raise UserValueError("it is compressed, which `torch.save` never does. Save it again.")
        check_member(member, path)
        if member.filename.endswith(PICKLE_NAME):
            limits.check_header_size(member.file_size, limits.MAX_INDEX_BYTES)
    torch = extras.require("torch", "torch")
    tensors = _named_tensors(torch, _unpickle(torch, path))
    record_sizes = {m.file_size for m in members if m.filename.split("/")[-2:-1] == ["data"]}
    return {
        name or path.stem: functools.partial(_entry, torch, tensor, record_sizes)
        for name, tensor in tensors.items()
    }


def _unpickle(torch: Any, path: Path) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # A damaged pickle can raise anything.
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserValueError(
                f"its pickle calls {named[1]:.80}, which is never run. Save only CPU tensors, "
                "alone or in dicts and lists."
            ) from None
        # torch's own advice is to turn `weights_only` off.
        cause = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
        raise UserValueError(
            f"torch cannot read it ({type(error).__name__}: {cause:.160})."
        ) from None


def _named_tensors(torch: Any, root: Any) -> dict[str, Any]:
    """Names each tensor by the keys and indices that lead to it, joined by dots."""
    tensors: dict[str, Any] = {}
    visited = 0

    def visit(value: Any, keys: tuple[str, ...]) -> None:
        nonlocal visited
        visited += 1
        if len(keys) > _MAX_DEPTH or visited > _MAX_ITEMS:
            raise UserValueError(
                f"it is over the limit of {_MAX_DEPTH} levels or {_MAX_ITEMS} items."
            )
        if isinstance(value, torch.Tensor):
            if sum(map(len, keys)) > _MAX_NAME_LENGTH:
                raise UserValueError(f"a name is over the limit of {_MAX_NAME_LENGTH} characters.")
            if tensors.setdefault(name := ".".join(keys), value) is not value:
                raise UserValueError(f"two of its tensors are both named {name!r:.80}. Rename one.")
        elif isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                visit(item, (*keys, str(key)))

    visit(root, ())
    return tensors


def _entry(torch: Any, tensor: Any, record_sizes: set[int]) -> Entry:
    info = DTYPES.get(dtype_name(tensor.dtype))
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    if info is None or not is_dense or tensor.is_meta:
        raise UserValueError(
            f"it is a {tensor.dtype} tensor ({tensor.layout}, on {tensor.device}), but only dense, "
            "unquantised data in a chip's dtypes is read."
        )
    shape = limits.checked_shape(tensor.shape)
    # When it maps a file, torch lets a storage run on into the next record.
    if (size := tensor.untyped_storage().nbytes()) not in record_sizes:
        raise UserValueError(
            f"its storage claims {size} bytes, but the archive has no record of that size. "
            "The file is damaged."
        )

    def read() -> np.ndarray:
        values = tensor.detach().resolve_conj().resolve_neg()
        if not values.is_complex():  # torch hands NumPy no bfloat16, FP8 or FP4.
            values = values.view(getattr(torch, f"uint{8 * values.element_size()}"))
        # The copy outlives the mapped file.
        return np.array(values.numpy(), order="C").view(info.storage)

    return Entry(info.storage, shape, read, info.name)

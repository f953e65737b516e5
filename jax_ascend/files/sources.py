"""From `file[:name][:type]` to a tensor."""

import contextlib
import dataclasses
import difflib
import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jax_ascend.core.display import printable
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tensor import Tensor
from jax_ascend.files import archives, bin_file, numpy_file, safetensors_file, torch_file
from jax_ascend.files.entry import Entry, Index
from jax_ascend.files.notation import looks_like_type, parse_type
from jax_ascend.files.retyping import retype

_NAMES_SHOWN = 8
_WRITERS = {".npy": "numpy.save", ".npz": "numpy.savez", ".pt": "torch.save", ".pth": "torch.save"}


@dataclasses.dataclass(frozen=True)
class Source:
    """One tensor of one file, with only its header read."""

    text: str
    path: Path
    entry: Entry

    @classmethod
    def find(cls, source: str | os.PathLike[str]) -> "Source":
        text = os.fspath(source)
        path, selector = split_source(text)
        if not os.path.exists(path) or not text:
            raise FileNotFoundError(
                errno.ENOENT, os.strerror(errno.ENOENT), str(path) if text else text
            )
        with blaming(text):
            return cls(text, path, _select(_index(path), selector))

    def outline(self) -> Tensor:
        with blaming(self.text):
            return self.entry.outline()

    def load(self) -> Tensor:
        with blaming(self.text):
            return self.entry.load()


def load(source: str | os.PathLike[str]) -> Tensor:
    """Reads one tensor, and no other, into a `Tensor` with NumPy storage and no chip.

    `source` is `file`, or `file:name` where the file holds several. A last `:type` says what the
    file cannot: `x.bin:bf16[4,64]`, `x.npy:e4m3`, `w.bin:int8[17,40]@NZ`.
    """
    return Source.find(source).load()


def load_all(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Reads every tensor of a file. One that has no name takes the file's stem."""
    with blaming(os.fspath(path)):
        index = _index(Path(path))
    tensors = {}
    for name, describe in index.items():
        with blaming(f"{path}:{name}"):
            tensors[name] = describe().load()
    return tensors


def names(path: str | os.PathLike[str]) -> list[str]:
    """The names of a file's tensors. No data is read."""
    with blaming(os.fspath(path)):
        return list(_index(Path(path)))


@contextlib.contextmanager
def blaming(source: str) -> Iterator[None]:
    """Puts the source in front of a reader's complaint."""
    try:
        yield
    except UserValueError as error:
        raise UserValueError(printable(f"{source}: {error}")) from None


def split_source(text: str) -> tuple[Path, str]:
    """Paths and names may both hold colons, so the longest path that exists wins.

    If none exists, the path is taken to end with the first suffix after its last slash.
    """
    parts = text.split(":")
    for count in range(len(parts), 0, -1):
        if os.path.exists(path := ":".join(parts[:count])):
            return Path(path), ":".join(parts[count:])
    folder, slash, rest = text.rpartition(os.sep)
    named = re.match(r".*?\.\w+(?=:|$)", rest)
    return Path(folder + slash + (named[0] if named else rest.partition(":")[0] or rest)), ""


def _index(path: Path) -> Index:
    """Tells the formats apart by content."""
    size = path.stat().st_size
    if not path.is_file():
        raise UserValueError("it is not a regular file. Name a tensor file.")
    with path.open("rb") as stream:
        head = stream.read(16)
    if head.startswith(numpy_file.MAGIC):
        return numpy_file.index_npy(path)
    if head.startswith(bin_file.ATB_MAGIC):
        return bin_file.index_atb(path)
    if path.suffix == safetensors_file.SUFFIX or safetensors_file.has_signature(head, size):
        return safetensors_file.index_safetensors(path)
    if head.startswith(archives.MAGIC):
        with archives.open_archive(path) as archive:
            members = archive.infolist()
        is_torch = any(member.filename.endswith(torch_file.PICKLE_NAME) for member in members)
        return (torch_file.index_pt if is_torch else numpy_file.index_npz)(path, members)
    if path.suffix == ".json":
        raise UserValueError(
            "it is JSON, which holds no tensors. msprobe's dump.json has only statistics. With the "
            "task `tensor`, msprobe saves each tensor in dump_tensor_data/ beside it, under the "
            "`data_name` that dump.json gives. Name that .pt file."
        )
    if writer := _WRITERS.get(path.suffix):
        raise UserValueError(
            f"it does not start as a file from `{writer}` does. Save it again, or if it holds "
            "bare bytes, name it .bin."
        )
    return bin_file.index_raw(path)


def _select(index: Index, selector: str) -> Entry:
    name, _, type_text = selector.rpartition(":")
    if selector in index or not (looks_like_type(type_text) or name in index):
        name, type_text = selector, ""
    if not name and len(index) == 1:
        (name,) = index
    if name not in index:
        raise UserValueError(_not_found(name, list(index)))
    entry = index[name]()
    return retype(entry, parse_type(type_text)) if type_text else entry


def _not_found(name: str, present: list[str]) -> str:
    if not present:
        return "the file holds no tensors."
    shown = present[:_NAMES_SHOWN]
    if name and len(present) > _NAMES_SHOWN:
        shown = difflib.get_close_matches(name, present[:4096], _NAMES_SHOWN, cutoff=0)
    more = f" and {len(present) - len(shown)} more" if len(present) > len(shown) else ""
    listing = ", ".join(f"{name:.80}" for name in shown) + more
    if name:
        return f"there is no tensor {name!r:.80}. The file holds {listing}."
    return f"the file holds {listing}. Pick one, as in FILE:{present[0]:.80}."

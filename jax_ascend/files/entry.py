"""What every reader produces: a tensor that is described but not yet read."""

import dataclasses
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import jax
import numpy as np

from jax_ascend.core.checks import Refusal, Shape
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.spec import Spec
from jax_ascend.core.tensor import Tensor

_CHUNK_BYTES = 2**24  # A zip member copies whatever one call asks for.


@dataclasses.dataclass(frozen=True)
class Entry:
    """A tensor in a file.

    Attributes:
      word: the storage's dtype.
      storage_shape: the storage's shape.
      read: returns the storage.
      dtype: the logical type, if the file names one.
      format: the storage format.
      shape: the logical shape in words, where a tiled format hides it.
      doubt: why the entry cannot be read until the caller gives its type.
      is_raw: the storage is bare bytes, which may stand for words of any size.
      is_labelled: it was saved as a `Tensor`, not as a plain array.
    """

    word: np.dtype
    storage_shape: Shape
    read: Callable[[], np.ndarray]
    dtype: str | None = None
    format: str = "ND"
    shape: Shape | None = None
    doubt: str = ""
    is_raw: bool = False
    is_labelled: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.storage_shape) * self.word.itemsize

    def outline(self) -> Tensor:
        """The tensor with a `jax.ShapeDtypeStruct` for its storage."""
        if self.doubt:
            raise UserValueError(self.doubt)
        tensor = self._around(jax.ShapeDtypeStruct(self.storage_shape, self.word))
        (storage,), layout = tensor.tree_flatten()
        try:
            Spec.of("tensor", storage, layout).check_layout()
        except Refusal as refusal:
            raise UserValueError(f"{refusal.rule}.") from None
        return tensor

    def load(self) -> Tensor:
        self.outline()
        try:
            storage = self.read()
        except MemoryError:
            raise UserValueError(f"its {self.nbytes} bytes do not fit in memory.") from None
        if self.word.kind == "b":  # XLA assumes that a bool's byte is 0 or 1.
            np.minimum(storage.view(np.uint8), 1, out=storage.view(np.uint8))
        return self._around(storage)

    def _around(self, storage: Any) -> Tensor:
        return Tensor(storage, shape=self.shape, format=self.format, dtype=self.dtype)


# A file's tensors by name. Each is described on demand, so an odd one does not block the others.
Index = dict[str, Callable[[], Entry]]


def read_array(stream: IO[bytes], word: np.dtype, shape: Shape) -> np.ndarray:
    """The next row-major words of `stream`."""
    assert isinstance(stream, io.BufferedIOBase)
    data = np.empty(math.prod(shape) * word.itemsize, np.uint8)
    for start in range(0, data.size, _CHUNK_BYTES):
        chunk = data[start : start + _CHUNK_BYTES]
        if stream.readinto(chunk.data) != chunk.size:
            raise UserValueError(
                f"the data ends before the {data.size} bytes that its header claims."
            )
    return data.view(word).reshape(shape)


def entry_at(path: Path, offset: int, word: np.dtype, shape: Shape, **details: Any) -> Entry:
    """The entry for row-major words that start at `offset`."""

    def read() -> np.ndarray:
        with path.open("rb") as stream:
            stream.seek(offset)
            return read_array(stream, word, shape)

    return Entry(word, shape, read, **details)

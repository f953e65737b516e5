"""From a stream of text to windows of token ids, in memory that does not grow with the text."""

import contextlib
import dataclasses
import numbers
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

import numpy as np

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.evaluation.scoring import Windows
from jax_ascend.llm.evaluation.text import read_text
from jax_ascend.llm.progress import track

# Characters. A token is taken to depend on no text further from it than this.
_CONTEXT = 1024


def tokenise(tokenizer: Any, pieces: Iterable[str]) -> Generator[list[int], None, None]:
    """The ids of the joined pieces, with no special tokens added.

    A tokenizer treats the ends of its input specially, so successive calls overlap, and only
    the tokens well inside each are kept.
    """
    buffer, done = "", 0  # Tokens that start before `done` are already out.
    for piece in pieces:
        buffer += piece
        cut = len(buffer) - _CONTEXT
        if cut > done:
            tokens = _encode(tokenizer, buffer)
            yield [token for token, start in tokens if done <= start < cut]
            keep = max((start for _, start in tokens if start <= cut - _CONTEXT), default=0)
            buffer, done = buffer[keep:], cut - keep
    yield [token for token, start in _encode(tokenizer, buffer) if start >= done]


def _encode(tokenizer: Any, text: str) -> list[tuple[int, int]]:
    """Each token's id, and the index of its first character."""
    encoding = tokenizer.encode(text, add_special_tokens=False)
    starts = (start for start, _ in encoding.offsets)
    return list(zip(encoding.ids, starts, strict=True))


@dataclasses.dataclass(frozen=True)
class TokenFile:
    """Token ids kept on disk, since every scheme reads them again.

    Iterating gives each window's padded ids, and how many of them are text.
    """

    file: IO[bytes]
    count: int
    window: int
    start: int = 0

    @classmethod
    def write(
        cls,
        file: IO[bytes],
        runs: Iterable[list[int]],
        limit: int | None,
        vocabulary: int,
        window: int,
    ) -> "TokenFile":
        count = 0
        for run in runs:
            ids = np.array(run if limit is None else run[: limit - count], np.int32)
            if ids.max(initial=0) >= vocabulary:
                raise UserValueError(
                    f"The tokenizer gives the id {ids.max()}, but the model has only {vocabulary} "
                    "tokens. Use the tokenizer.json that belongs to this model."
                )
            file.write(ids.tobytes())
            count += len(ids)
            if count == limit:
                break
        if count < 2:
            raise UserValueError(
                f"The text has {count} token(s), but a prediction needs 2. Give a longer text."
            )
        return cls(file, count, min(window, count))

    def part(self, start: int, stop: int) -> "TokenFile":
        count = min(stop, self.count) - start
        return TokenFile(self.file, count, min(self.window, count), self.start + start)

    def batches(self, rows: int) -> Iterator[Windows]:
        """All of one shape, so that a short last window or batch needs no second compilation."""
        window, size = self.window, np.dtype(np.int32).itemsize
        for done in range(0, self.count, rows * window):
            self.file.seek((self.start + done) * size)
            data = self.file.read(min(rows * window, self.count - done) * size)
            ids = np.frombuffer(data, np.int32)
            lengths = np.clip(len(ids) - window * np.arange(rows), 0, window).astype(np.int32)
            yield Windows(np.pad(ids, (0, rows * window - len(ids))).reshape(rows, window), lengths)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.int32]]:
        return ((batch.tokens[0], batch.lengths[0]) for batch in self.batches(1))

    def __len__(self) -> int:
        return ceil_div(self.count, self.window)


class Text:
    """A text and its options, which are checked at once. It can be read one time."""

    def __init__(
        self,
        text: str | os.PathLike[str] | None,
        encoding: str | None,
        max_tokens: int | None,
        window: int,
    ) -> None:
        check_count("window", window)
        if max_tokens is not None:
            check_count("max_tokens", max_tokens)
        self._pieces, self._limit, self._window = read_text(text, encoding), max_tokens, int(window)

    @contextlib.contextmanager
    def tokens(self, checkpoint: Checkpoint, progress: bool = False) -> Iterator[TokenFile]:
        vocabulary = checkpoint.config.vocabulary
        runs = tokenise(checkpoint.tokenizer(), track(self._pieces, "text, pieces", None, progress))
        with tempfile.TemporaryFile() as file:
            tokens = TokenFile.write(file, runs, self._limit, vocabulary, self._window)
            runs.close()
            yield tokens


def check_count(argument: str, value: int) -> None:
    if not isinstance(value, numbers.Integral) or value < 2:
        raise UserValueError(
            f"`{argument}` is {value!r}, but must be an integer of 2 or more: the first token "
            "is not predicted."
        )

"""From a stream of text to windows of token ids, in memory that does not grow with the text."""

import dataclasses
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any

import numpy as np

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.evaluation.scoring import Windows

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
    """Token ids kept on disk, since every scheme reads them again."""

    file: IO[bytes]
    count: int

    @classmethod
    def write(
        cls, file: IO[bytes], runs: Iterable[list[int]], limit: int | None, vocabulary: int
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
        return cls(file, count)

    def batches(self, window: int, rows: int) -> Iterator[Windows]:
        """All of one shape, so that a short last window or batch needs no second compilation."""
        self.file.seek(0)
        while data := self.file.read(rows * window * np.dtype(np.int32).itemsize):
            ids = np.frombuffer(data, np.int32)
            lengths = np.clip(len(ids) - window * np.arange(rows), 0, window).astype(np.int32)
            yield Windows(np.pad(ids, (0, rows * window - len(ids))).reshape(rows, window), lengths)

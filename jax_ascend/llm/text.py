"""Reading a text piece by piece, however it was saved."""

import codecs
import importlib.resources
import io
import os
from collections.abc import Iterator
from typing import TextIO

_PIECE = 1 << 15  # Characters.
# UTF-32's little-endian mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(text: str | os.PathLike[str] | None) -> Iterator[str]:
    """The pieces of a string, of a file or of the built-in text: no BOM, and LF line ends."""
    if text is None:
        text = importlib.resources.files(__package__).joinpath("sample.txt").read_text("utf-8")
    if isinstance(text, os.PathLike):
        return _read_file(os.fspath(text))
    if not isinstance(text, str):
        raise TypeError(f"`text` is a {type(text).__name__}, but must be a str or a pathlib.Path.")
    if os.path.isfile(text):
        raise ValueError(
            f"`text` is the string {text!r}, which would be scored as it stands. To score that "
            f"file, pass pathlib.Path({text!r})."
        )
    return _pieces(io.StringIO(text, newline=None), "The text")


def _read_file(path: str) -> Iterator[str]:
    if not os.path.exists(path) or os.path.isdir(path):
        raise FileNotFoundError(f"There is no text file {path}. Check the path.")
    with open(path, "rb") as file:
        encoding = _encoding(file.peek(4096))
        try:
            with io.TextIOWrapper(file, encoding, newline=None) as stream:
                yield from _pieces(stream, path)
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not valid {encoding.upper()} ({getattr(error, 'reason', error)}). "
                "Save it as UTF-8 or UTF-16."
            ) from None


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # UTF-16 with no mark has a zero high byte in every space and Latin letter. A stray NUL
    # is no sign of it.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) <= max(1, len(head) // 20):
        return "utf-8"
    return "utf-16-le" if odd > even else "utf-16-be"


def _pieces(stream: TextIO, source: str) -> Iterator[str]:
    has_words = False
    piece = stream.read(_PIECE).lstrip("\ufeff")
    while piece:
        if "\0" in piece:
            raise ValueError(f"{source} holds NUL characters. Give plain UTF-8 or UTF-16 text.")
        has_words = has_words or not piece.isspace()
        yield piece
        piece = stream.read(_PIECE)
    if not has_words:
        raise ValueError(f"{source} is empty. Give some text, or none to use the built-in one.")

"""Reading a text piece by piece, however it was saved."""

import importlib.resources
import io
import os
import re
from collections.abc import Iterator
from typing import TextIO

from jax_ascend import extras
from jax_ascend.core.errors import UserTypeError, UserValueError

_PIECE = 1 << 15  # Characters.
_SAMPLE = 4096  # Bytes.
# Legacy code pages are left out: a wrong guess among them reads as other, valid letters.
_UNICODE = [
    f"utf-{form}" for form in ("8", "8-sig", "16", "16-le", "16-be", "32", "32-le", "32-be")
]
# What a wrong encoding leaves: NUL, half of a pair, a line feed with its two bytes swapped, or a
# control character beside every letter.
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff\u0a00]|([\x01-\x07\x0e-\x1a].){4}")
_WAY_OUT = (
    "Save it as UTF-8, or name its encoding, such as gbk or utf-16-le, with --encoding "
    "(`encoding=` in Python)."
)


def read_text(text: str | os.PathLike[str] | None, encoding: str | None = None) -> Iterator[str]:
    """The pieces of a string, of a file or of the built-in text: no BOM, and LF line ends."""
    if isinstance(text, os.PathLike):
        return _read_file(os.fspath(text), encoding)
    if encoding is not None:
        raise UserValueError(
            f"`encoding` is {encoding!r}, but no text file is given. Leave it out."
        )
    if text is None:
        text = importlib.resources.files(__package__).joinpath("sample.txt").read_text("utf-8")
    if not isinstance(text, str):
        raise UserTypeError(
            f"`text` is a {type(text).__name__}, but must be a str or a pathlib.Path."
        )
    if os.path.isfile(text):
        raise UserValueError(
            f"`text` is the string {text!r}, which would be scored as it stands. To score that "
            f"file, pass pathlib.Path({text!r})."
        )
    return _pieces(io.StringIO(text, newline=None), "The text")


def _read_file(path: str, encoding: str | None) -> Iterator[str]:
    if not os.path.exists(path) or os.path.isdir(path):
        raise FileNotFoundError(f"There is no text file {path}. Check the path.")
    with open(path, "rb") as file:
        encoding = encoding or _detect(file.peek(_SAMPLE)[:_SAMPLE])
        try:
            with io.TextIOWrapper(file, encoding, newline=None) as stream:
                yield from _pieces(stream, path)
        except UnicodeError as error:
            reason = getattr(error, "reason", error)
            raise UserValueError(
                f"{path} is not valid {encoding.upper()} ({reason}). {_WAY_OUT}"
            ) from None
        except LookupError:
            raise UserValueError(
                f"There is no text encoding {encoding!r}. Name one such as utf-8, gbk or cp1252."
            ) from None


def _detect(head: bytes) -> str:
    chardet = extras.require("chardet", "llm")
    found = chardet.detect(head, include_encodings=_UNICODE, no_match_encoding="utf-8")
    return found["encoding"] or "utf-8"


def _pieces(stream: TextIO, source: str) -> Iterator[str]:
    has_words = False
    piece = stream.read(_PIECE).lstrip("\ufeff")
    while piece:
        if found := _NOT_TEXT.search(piece):
            raise UserValueError(
                f"{source} holds {found[0]!a}, so it is no plain text, or is in another encoding. "
                f"{_WAY_OUT}"
            )
        has_words = has_words or not piece.isspace()
        yield piece
        piece = stream.read(_PIECE)
    if not has_words:
        raise UserValueError(f"{source} is empty. Give some text, or none to use the built-in one.")

"""Reading a text piece by piece, however it was saved."""

import importlib.resources
import io
import os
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
_WAY_OUT = "Save it as UTF-8, or name its encoding with --encoding (`encoding=` in Python)."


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
    found = extras.require("chardet", "llm").detect(
        head * 4 if len(head) < 16 else head,  # chardet needs a few characters to see UTF-16.
        include_encodings=_UNICODE,
        no_match_encoding="utf-8",
    )["encoding"]
    if found in ("utf-16-le", "utf-16-be"):
        # chardet reverses the byte order of some scripts, such as Devanagari. Spaces settle it.
        orders = (found, "utf-16-le", "utf-16-be")
        return max(orders, key=lambda order: head.decode(order, "ignore").count(" "))
    return found or "utf-8"


def _pieces(stream: TextIO, source: str) -> Iterator[str]:
    has_words = False
    piece = stream.read(_PIECE).lstrip("\ufeff")
    while piece:
        if "\0" in piece:
            raise UserValueError(
                f"{source} holds NUL characters, so it is no plain text. {_WAY_OUT}"
            )
        has_words = has_words or not piece.isspace()
        yield piece
        piece = stream.read(_PIECE)
    if not has_words:
        raise UserValueError(f"{source} is empty. Give some text, or none to use the built-in one.")

"""JSON files of our own that say what they are, and in which version of their format."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jax_ascend.core.errors import UserError, UserValueError
from jax_ascend.files.limits import MAX_INDEX_BYTES
from jax_ascend.files.sources import blaming


@dataclasses.dataclass(frozen=True)
class DocumentFormat:
    """`writer` is the command that makes such a file, and `file` its name in its folder."""

    name: str
    version: int
    file: str
    writer: str

    def stamped(self, fields: Mapping[str, object]) -> dict[str, object]:
        return {"format": self.name, "version": self.version, **fields}

    def is_in(self, folder: Path) -> bool:
        """Whether the folder has a file of this format, in any version."""
        try:
            self._load(folder)
        except UserValueError:
            return False
        return True

    @contextlib.contextmanager
    def reading(self, folder: Path) -> Iterator[dict[str, Any]]:
        """Yields the fields. If the block trips over one of them, the file is called damaged."""
        fields = self._load(folder)
        with blaming(str(folder / self.file)):
            if (version := fields.get("version")) != self.version:
                raise UserValueError(
                    f"it has format version {version!r:.20}, but this release reads only version "
                    f"{self.version}. Upgrade jax_ascend."
                )
            try:
                yield fields
            except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
                if isinstance(error, UserError):
                    raise
                raise self._damaged(f"{error!r:.120}") from None

    def _load(self, folder: Path) -> dict[str, Any]:
        path = folder / self.file
        with blaming(str(path)):
            if not path.is_file():
                raise UserValueError(f"there is no such file. Name a folder from `{self.writer}`.")
            if path.stat().st_size > MAX_INDEX_BYTES:
                raise self._damaged(f"it is over the limit of {MAX_INDEX_BYTES} bytes")
            try:
                fields = json.loads(path.read_bytes())
            except (ValueError, RecursionError) as error:
                raise self._damaged(f"{error!s:.120}") from None
            if not isinstance(fields, dict) or fields.get("format") != self.name:
                raise UserValueError(f"`{self.writer}` did not write it. Name a folder from that.")
        return fields

    def _damaged(self, sign: str) -> UserValueError:
        return UserValueError(f"it is damaged ({sign}). Copy it again, or run `{self.writer}`.")

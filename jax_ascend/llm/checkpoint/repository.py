"""A checkpoint's files in a folder."""

import functools
import json
import os
from pathlib import Path

from jax_ascend.core.errors import UserValueError
from jax_ascend.files import safetensors_file
from jax_ascend.files.entry import Index
from jax_ascend.llm.model.settings import Settings

CONFIG = "config.json"
_LFS_POINTER = b"version https://git-lfs"


class Repository:
    """The files at the top of a folder.

    Attributes:
      out_of_reach: the files that `has` denied only because it could not ask, each with the reason.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.out_of_reach: dict[str, OSError] = {}

    @property
    def is_listed(self) -> bool:
        """Whether `filenames` is complete."""
        return True

    @functools.cached_property
    def filenames(self) -> list[str]:
        """Hidden files, such as the `._` copies that macOS makes, are left out."""
        return sorted(path.name for path in self._folder().iterdir() if path.name[0] != ".")

    def has(self, filename: str) -> bool:
        return (self._folder() / filename).is_file()

    def path(self, filename: str) -> Path:
        if not self.has(filename):
            raise self.out_of_reach.get(filename) or FileNotFoundError(
                f"{self.name} has no {filename}. Use a whole checkpoint in Hugging Face's layout."
            )
        path = self._fetch(filename)
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise UserValueError(
                    f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` there."
                )
        return path

    def settings(self, filename: str) -> Settings:
        path = self.path(filename)
        contents = path.read_bytes()  # From bytes, json detects a BOM and UTF-16.
        try:
            values = json.loads(contents)
        except (ValueError, RecursionError) as error:
            raise UserValueError(
                f"{path} is not valid JSON ({error}). Correct it, or fetch it again."
            ) from None
        if not isinstance(values, dict):
            raise UserValueError(f"{path} does not hold a JSON object. Fetch it again.")
        return Settings(values, str(path))

    def tensors(self, filename: str) -> Index:
        return self._index(self.path(filename))

    def _index(self, path: Path) -> Index:
        try:
            return safetensors_file.index_safetensors(path)
        except UserValueError as error:
            raise UserValueError(
                f"{path}: {error} The checkpoint is truncated or damaged; fetch it again."
            ) from None

    def _folder(self) -> Path:
        return Path(os.path.expanduser(self.name))

    def _fetch(self, filename: str) -> Path:
        return self._folder() / filename

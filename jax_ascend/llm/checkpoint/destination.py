"""The folder that a checkpoint is written to: what may be replaced there, and when."""

import contextlib
import fnmatch
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jax_ascend.core.errors import UserValueError
from jax_ascend.files.atomic import PathLike
from jax_ascend.llm.checkpoint.contents import INDEX, Checkpoint
from jax_ascend.llm.checkpoint.repository import CONFIG

RECIPE = "jax_ascend_recipe.json"
# The files beside the weights that a tokenizer or a server may read.
COMPANIONS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "generation_config.json",
)
_OF_A_CHECKPOINT = (
    *(CONFIG, RECIPE, *COMPANIONS),
    *("*.safetensors", f"*.safetensors{INDEX}", "quant_model_description*.json"),
    "*_best_practice.yaml",
)
_DRAFT = ".jax-ascend-"


class Destination:
    """Making one raises what writing would, so make it before the long work.

    With `force`, the files of an earlier checkpoint are replaced, and any others are kept.
    """

    def __init__(self, folder: PathLike, source: Checkpoint, force: bool) -> None:
        self.path, self._force = Path(os.path.expanduser(folder)), force
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is no folder. Name a folder to write.")
        if self.path.exists() and self.path.samefile(source.files.path(CONFIG).parent):
            raise UserValueError(
                f"Writing {self.path} would replace the model's source. Name another folder."
            )
        self._require_room()
        with self._scratch():
            pass

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """Yields an empty folder, whose files move here if the block ends without an error."""
        with self._scratch() as scratch:
            new, old = scratch / "new", scratch / "old"
            new.mkdir()
            old.mkdir()
            yield new
            self._require_room()
            self._publish(new, old)

    def _require_room(self) -> None:
        entries = self.path.iterdir() if self.path.exists() else ()
        if not self._force and any(not entry.name.startswith(_DRAFT) for entry in entries):
            raise FileExistsError(
                f"{self.path} is not empty. Name another folder, or replace the checkpoint in this "
                "one with --force (`force=True` in Python)."
            )

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A hidden folder inside, since a rename is atomic only within one file system."""
        missing = [path for path in (self.path, *self.path.parents) if not path.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=self.path) as scratch:
                yield Path(scratch)
        finally:
            for path in missing:
                with contextlib.suppress(OSError):  # It holds the checkpoint.
                    path.rmdir()

    def _publish(self, new: Path, old: Path) -> None:
        """No reader starts without config.json, so that leaves first and arrives last."""
        arriving = sorted(os.listdir(new), key=lambda name: name == CONFIG)
        for file in filter(Path.is_file, new.rglob("*")):
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
        leaving = [
            name
            for name in sorted(os.listdir(self.path), key=lambda name: name != CONFIG)
            if name in arriving or any(fnmatch.fnmatch(name, own) for own in _OF_A_CHECKPOINT)
        ]
        moves = [(self.path / name, old / name) for name in leaving]
        moves += [(new / name, self.path / name) for name in arriving]
        with contextlib.ExitStack() as undo:
            for source, target in moves:
                undo.callback(_move_back, target, source)  # An interrupt can come at any line.
                source.replace(target)
            undo.pop_all()


def _move_back(target: Path, source: Path) -> None:
    if os.path.lexists(target):
        target.replace(source)

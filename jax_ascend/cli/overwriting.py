"""What a command may replace without `--force`: only a writable file of its own making."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from jax_ascend.files.atomic import check_writable, is_read_only


def add_force_argument(parser: argparse.ArgumentParser, option: str) -> None:
    parser.add_argument(
        "--force",
        action="store_true",
        help=f"let {option} replace a file that is read-only, or that it did not write",
    )


def check_output(
    path: Path, inputs: Iterable[Path], *, force: bool, is_ours: Callable[[Path], bool]
) -> None:
    """Raises unless `path` can and may be written. Call it before the long work."""
    check_writable(path, inputs=inputs, force=True)
    if force or not path.exists():
        return
    remedy = "Name another file, or pass --force to replace it."
    if is_read_only(path):
        raise PermissionError(f"{path} is read-only. {remedy}")
    if path.stat().st_size and not is_ours(path):
        raise FileExistsError(f"{path} exists, and this command did not write it. {remedy}")

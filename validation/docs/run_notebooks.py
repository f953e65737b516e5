"""Executes the notebooks, each in an empty folder, with the interpreter that runs this script.

Exits 1 if a cell fails. With `--update`, stores the outputs of those that ran to the end.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nbformat
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError

_FOLDER = Path(__file__).resolve().parents[2] / "notebooks"
_SECONDS_PER_CELL = 900
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": NATIVE_KERNEL_NAME},
    "language_info": {"name": "python"},
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: all in notebooks/")
    parser.add_argument("--update", action="store_true", help="store the new outputs")
    arguments = parser.parse_args(argv)
    paths = arguments.notebooks or sorted(_FOLDER.glob("*.ipynb"))
    if missing := [path for path in paths if not path.is_file()]:
        parser.error(f"there is no notebook {missing[0]}")
    if not paths:
        parser.error(f"{_FOLDER} holds no notebook")

    failed = False
    for path in paths:
        notebook = nbformat.read(path, as_version=4)
        try:
            _execute(notebook)
        except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
            print(f"{path.name}: FAILED\n{error}", flush=True)
            failed = True
            continue
        _strip_machine_details(notebook)
        if arguments.update:
            nbformat.write(notebook, path)
        print(f"{path.name}: {'updated' if arguments.update else 'ok'}", flush=True)
    return int(failed)


def _execute(notebook: nbformat.NotebookNode) -> None:
    # With no installed kernel in sight, Jupyter falls back on the running interpreter.
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name=NATIVE_KERNEL_NAME, kernel_spec_manager=specs)
    client = NotebookClient(
        notebook, manager, timeout=_SECONDS_PER_CELL, record_timing=False, coalesce_streams=True
    )
    with tempfile.TemporaryDirectory() as folder:
        if os.name == "posix":  # Opens no port.
            manager.transport, manager.ip = "ipc", os.path.join(folder, ".kernel")
        # The user's IPython profile could change how outputs look.
        environment = os.environ | {"IPYTHONDIR": os.path.join(folder, ".ipython")}
        client.execute(cwd=folder, env=environment, cleanup_kc=True)


def _strip_machine_details(notebook: nbformat.NotebookNode) -> None:
    """Warnings and progress go to our stderr, since they name paths and vary from run to run."""
    notebook.metadata = nbformat.from_dict(_METADATA)
    for cell in notebook.cells:
        for output in [each for each in cell.get("outputs", []) if each.get("name") == "stderr"]:
            print(output.text, end="", file=sys.stderr)
            cell.outputs.remove(output)


if __name__ == "__main__":
    sys.exit(main())

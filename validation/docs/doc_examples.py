"""Runs the examples in the README and the docs, each page in an empty folder of its own.

A page's blocks run in order. A `python` block is executed, as a doctest if it has `>>>`. In a
`console` block each `$ ` line must exit with 0, or with N if it ends in `# exits N`, and print the
lines shown below it, if any; `...` stands for any text. Other blocks, such as `sh` for commands
that need a checkout, are left to `.ci/run`.
"""

import argparse
import contextlib
import doctest
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from validation.docs.markdown import DOCS

_BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_page(page: Path) -> int:
    """Returns the number of blocks. A failing one raises."""
    blocks = _BLOCK.findall(page.read_text("utf-8"))
    names: dict[str, Any] = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for language, text in blocks:
            if language == "console":
                _run_commands(text)
            elif ">>>" in text:
                test = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
                runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
                if runner.run(test, clear_globs=False).failed:
                    raise AssertionError(f"An example in {page.name} prints something else.")
                names = test.globs
            else:
                exec(compile(text, page.name, "exec"), names)
    return len(blocks)


def _run_commands(text: str) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, shown in _COMMAND.findall(text):
        expected = re.search(r"# exits (\d+)$", command)
        result = subprocess.run(
            command, shell=True, env={**os.environ, "PATH": path}, capture_output=True, text=True
        )
        if result.returncode != (int(expected[1]) if expected else 0):
            raise AssertionError(
                f"`{command}` exits {result.returncode}:\n{result.stdout}{result.stderr}"
            )
        printed = result.stdout or result.stderr
        if shown and not doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS):
            raise AssertionError(f"`{command}` prints:\n{printed}but the page shows:\n{shown}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="default: all")
    pages = parser.parse_args().pages or [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
    if len(pages) == 1:
        print(f"{pages[0].name}: {run_page(pages[0].resolve())} examples ran")
        return 0
    # A process for each page, since one of them installs the torch stand-in for good.
    command = [sys.executable, "-m", "validation.docs.doc_examples"]
    failed = sum(subprocess.run([*command, str(page)]).returncode != 0 for page in pages)
    print(f"{len(pages) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())

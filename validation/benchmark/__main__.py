"""Times the operators beside their peers and the memory floor, on JAX's default device."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from validation.benchmark import page
from validation.benchmark.sections import SECTIONS, Row
from validation.markdown import DOCS, fill

# Without these, glibc hands each large result fresh pages, and the faults swamp the work.
_KEEP_PAGES = {
    "MALLOC_ARENA_MAX": "1",  # The other arenas map anything over 64 MiB afresh.
    "MALLOC_MMAP_THRESHOLD_": str(2**32),
    "MALLOC_TRIM_THRESHOLD_": str(2**33),
    "MALLOC_TOP_PAD_": str(2**28),
}
_DEFAULT_ALLOCATOR = "default-allocator"


def main() -> None:
    names = [*SECTIONS, _DEFAULT_ALLOCATOR]
    parser = argparse.ArgumentParser(prog="python -m validation.benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="SECTION")
    parser.add_argument("--shape", nargs=2, type=int, default=[2048, 4096], metavar="N")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--update", action="store_true", help="rewrite docs/performance.md")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(SECTIONS[options.worker](tuple(options.shape), options.rounds)))
        return
    if options.update and options.only != names:
        parser.error("--update needs every section, so that the page shows one run")

    results = {}
    for name in options.only:
        results[name] = _measure(name, options.shape, options.rounds)
        print(f"{name}\n\n{page.markdown(results[name])}\n", flush=True)
    # Only now does this process start JAX, which would otherwise hold a GPU's memory.
    setting = page.setting(options.shape, options.rounds)
    print(setting)
    if options.update:
        tables = {name: page.markdown(rows) for name, rows in results.items()}
        path = DOCS / "performance.md"
        path.write_text(fill(path.read_text("utf-8"), {"setting": setting, **tables}), "utf-8")
        page.draw(results["headline"], DOCS / "performance.png")


def _measure(name: str, shape: list[int], rounds: int) -> list[Row]:
    """Runs a section in its own process, since the allocator is set at start-up."""
    section, allocator = ("headline", {}) if name == _DEFAULT_ALLOCATOR else (name, _KEEP_PAGES)
    environment = {k: v for k, v in os.environ.items() if k not in _KEEP_PAGES} | allocator
    environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs room too.
    command = [sys.executable, "-m", "validation.benchmark", "--worker", section]
    command += ["--rounds", str(rounds), "--shape", *map(str, shape)]
    root = Path(__file__).parents[2]
    output = subprocess.check_output(command, env=environment, cwd=root, text=True)
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    main()

"""Times the operators beside their peers and the memory floor, on JAX's default device."""

import argparse
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

from validation.benchmark import page, record
from validation.benchmark.section import Row, Section, Settings, sections
from validation.docs.markdown import DOCS

# Without these, glibc hands each large result fresh pages, and the faults swamp the work.
_KEEP_PAGES = {
    "MALLOC_ARENA_MAX": "1",  # The other arenas map anything over 64 MiB afresh.
    "MALLOC_MMAP_THRESHOLD_": str(2**32),
    "MALLOC_TRIM_THRESHOLD_": str(2**33),
    "MALLOC_TOP_PAD_": str(2**28),
}
_SHAPE = [2048, 4096]


def main() -> None:
    known = sections()
    options = _parse(list(known))
    settings = Settings(tuple(options.shape), options.rounds, options.quick)
    chosen = {name: known[name] for name in options.only}
    if options.worker:
        print(json.dumps(chosen[options.only[0]].measure(settings)))
    elif options.page:
        path, records = DOCS / "performance.md", record.load()
        path.write_text(page.filled(path.read_text("utf-8"), records), "utf-8")
        page.draw(records, path.with_suffix(".png"))
    elif options.show:
        for name, section in chosen.items():
            print(page.explained(section, page.side_by_side(name, record.load())))
    elif options.quick:
        found = [line for item in chosen.items() for line in _regressions(*item, settings)]
        if found:
            sys.exit("\n".join(found))
        print(f"No ratio is more than {record.FAR_WORSE} times its record.")
    else:
        tables = {name: _measure(name, section, settings) for name, section in chosen.items()}
        # Only now does this process start JAX, which would otherwise hold a GPU's memory.
        print(record.setting(settings))
        if options.record:
            record.save(tables, settings)


def _parse(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m validation.benchmark", description=__doc__)
    add, add_mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--only", nargs="+", choices=names, default=names, metavar="SECTION", help=", ".join(names))
    add("--shape", nargs=2, type=int, default=_SHAPE, metavar="N", help="of the usual input")
    add("--rounds", type=int, default=11)
    add_mode("--quick", action="store_true", help="fail if a ratio is far worse than its record")
    add_mode("--record", action="store_true", help="save the figures for this version of JAX")
    add_mode("--show", action="store_true", help="print the saved figures, and measure nothing")
    add_mode("--page", action="store_true", help="write docs/performance.md from the records")
    add("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.shape != _SHAPE and (options.quick or options.record):
        parser.error("the records are for the default shape, so leave out --shape")
    if min(*options.shape, options.rounds) < 1:
        parser.error("--shape and --rounds must be positive")
    return options


def _regressions(name: str, section: Section, settings: Settings) -> list[str]:
    """A section that fails is measured once more, at greater length, in case it was disturbed."""
    if not section.guarded:
        return []
    for rounds in (settings.rounds // 2 + 1, settings.rounds):
        rows = _measure(name, section, dataclasses.replace(settings, rounds=rounds))
        if not (found := record.regressions(name, rows, section.guarded, record.load())):
            break
    return found


def _measure(name: str, section: Section, settings: Settings) -> list[Row]:
    """Runs a section in its own process, since the allocator is set at start-up, and prints it."""
    environment = {k: v for k, v in os.environ.items() if k not in _KEEP_PAGES}
    environment |= _KEEP_PAGES if section.keeps_pages else {}
    environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs room too.
    command = [sys.executable, "-m", "validation.benchmark", "--worker", "--only", name]
    command += ["--rounds", str(settings.rounds), "--shape", *map(str, settings.shape)]
    if settings.quick:
        command.append("--quick")
    else:
        environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # Compile times are measured too.
    root = Path(__file__).parents[2]
    output = subprocess.check_output(command, env=environment, cwd=root, text=True)
    rows: list[Row] = json.loads(output.splitlines()[-1])
    print(page.explained(section, rows), flush=True)
    return rows


if __name__ == "__main__":
    main()

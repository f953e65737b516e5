"""Runs a folder of conformance cases and reports what passes.

    python -m validation.conformance FOLDER [--op NAME ...] [--mode bare,jit,oracle]

`bare` calls jax_ascend directly and `jit` calls it with the tensors traced. Either covers every
case, and compiles only for those that compare values: the rest go to `plan` or `eval_shape`.
`oracle` calls the NumPy oracle, which refuses nothing and so skips the refusals. Tiling cases run
once, along with `bare` or `jit`; `--op tiling` selects them alone. Cases of an operator that
jax_ascend does not have are counted as absent in every mode, and do not fail.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from validation import collect_garbage_rarely
from validation.harness.runner import MODES, format_report, run_folder


def _parse_modes(text: str) -> list[str]:
    modes = text.split(",")
    if not set(modes) <= set(MODES):
        raise argparse.ArgumentTypeError(f"got {text!r}, but the modes are {', '.join(MODES)}")
    return modes


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m validation.conformance",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path, help="holds <op>.json and <op>.npz")
    parser.add_argument("--op", nargs="+", action="extend", metavar="NAME", help="default: all")
    parser.add_argument("--mode", type=_parse_modes, default="bare,jit", help="default: bare,jit")
    options = parser.parse_args(argv)
    if not options.folder.is_dir():
        print(f"There is no folder {options.folder}, so no case was run.", file=sys.stderr)
        return 1

    outcomes = list(run_folder(options.folder, options.op, options.mode))
    # A misspelt name beside a good one would otherwise look like success.
    unmatched = sorted(set(options.op or ()) - {outcome.op for outcome in outcomes})
    if unmatched:
        print(f"No case found for {', '.join(unmatched)} in {options.folder}.", file=sys.stderr)
    print(format_report(outcomes))
    verdicts = {outcome.verdict for outcome in outcomes}
    found_cases = not verdicts.isdisjoint({"passed", "absent"})
    return 0 if found_cases and "failed" not in verdicts and not unmatched else 1


if __name__ == "__main__":
    collect_garbage_rarely()
    sys.exit(main())

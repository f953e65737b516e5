"""Write calls for a real card, or report on what the card did with them."""

import argparse
from pathlib import Path

from jax_ascend.calling import OPERATORS, find_operator
from jax_ascend.cli.options import with_device_types
from jax_ascend.core.display import printable
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import resolve_soc
from jax_ascend.probe import kit
from jax_ascend.probe.report import Report
from jax_ascend.probe.selection import select

_MISMATCH = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")
    write = steps.add_parser("write", help="write seeded calls, and the script that makes them")
    write.set_defaults(step=_write)
    write.add_argument("folder", type=Path, metavar="KIT", help="the folder to write")
    write.add_argument("--soc", required=True, metavar="CHIP", help="such as Ascend910B3")
    report = steps.add_parser("report", help="judge the results, and print Markdown")
    report.set_defaults(step=_report)
    report.add_argument("folder", type=Path, metavar="KIT", help=f"a kit with its {kit.RESULTS}")
    for step in (write, report):
        step.add_argument(
            "--only",
            action="extend",
            type=lambda names: names.split(","),
            metavar="OP,...",
            help="only these operators; may be repeated",
        )
    parser.epilog = "Between the two steps, run `python KIT/run.py` on the card."


@with_device_types
def run(arguments: argparse.Namespace) -> int:
    only = [find_operator(name.strip()).name for name in arguments.only or ()]
    return arguments.step(arguments, only)


def _write(arguments: argparse.Namespace, only: list[str]) -> int:
    soc, folder = resolve_soc(arguments.soc), arguments.folder
    kit.check_free(folder)
    trials = select(soc, only or OPERATORS)
    covered = {trial.op for trial in trials}
    if absent := [name for name in only if name not in covered]:
        raise UserValueError(f"{soc.name} does not have {absent[0]}. Leave it out of --only.")
    size = kit.write(folder, soc, trials)
    operators = f"{len(covered)} operator{'s' * (len(covered) > 1)}"
    print(f"{len(trials)} calls of {operators} for {soc.name}, in {size / 1e6:.2f} MB")
    print(printable(f"Copy {folder} to the card's host, and run its {kit.SCRIPT} there."))
    return 0


def _report(arguments: argparse.Namespace, only: list[str]) -> int:
    report = Report.of(arguments.folder, only)
    print(report.markdown())
    return 0 if report.agrees else _MISMATCH

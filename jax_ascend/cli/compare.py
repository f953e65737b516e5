"""Compare a device's results with the operator's, and explain the differences."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from jax_ascend import files
from jax_ascend.cli.options import add_call_arguments, read_call
from jax_ascend.comparison import compare
from jax_ascend.comparison.standards import EDITIONS, LATEST_EDITION
from jax_ascend.core.tensor import Tensor
from jax_ascend.ops.dispatch import Operator

_MISMATCH = 1
_NAMING_SUFFIXES = (".safetensors", ".npz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument(
        "--actual",
        metavar="[RESULT=]FILE",
        action="append",
        required=True,
        help="the device's results, in order or by name; a file from `run -o` gives them all",
    )
    parser.add_argument(
        "--edition",
        type=int,
        choices=EDITIONS,
        default=LATEST_EDITION,
        help="of Huawei's precision standard (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    operator, args, kwargs, _ = read_call(arguments)
    actual = _read_dumps(operator, arguments.actual)
    report = compare(operator.function, *args, actual=actual, edition=arguments.edition, **kwargs)
    print(report.to_json() if arguments.json else report)
    return 0 if report.passed else _MISMATCH


def _read_dumps(operator: Operator, texts: Sequence[str]) -> dict[str, Tensor]:
    known = f"the results of {operator.name} are {', '.join(operator.results)}"
    dumps: dict[str, Tensor] = {}
    in_order = iter(operator.results)
    for text in texts:
        name, equals, source = text.partition("=")
        if equals and name.isidentifier() and not os.path.exists(text.partition(":")[0]):
            if name not in operator.results:
                raise ValueError(f"--actual names {name!r}, but {known}.")
            given = {name: files.load(source)}
        elif _holds_results(text, operator):
            given = files.load_all(text)
        elif position := next(in_order, None):
            given = {position: files.load(text)}
        else:
            raise ValueError(f"--actual {text} is one file too many: {known}.")
        if twice := [name for name in given if name in dumps]:
            raise ValueError(
                f"--actual gives `{twice[0]}` twice. Name each file's result, as in "
                f"{operator.results[-1]}=FILE."
            )
        dumps |= given
    return dumps


def _holds_results(text: str, operator: Operator) -> bool:
    """Whether a file names its tensors, and after the operator's results."""
    if not os.path.isfile(text):
        return False
    names = files.names(text)
    has_own_names = len(names) > 1 or Path(text).suffix in _NAMING_SUFFIXES
    return bool(names) and has_own_names and set(names) <= set(operator.results)

"""Compare a device's results with the operator's, and explain the differences."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jax_ascend import files, plots
from jax_ascend.calling import find_operator
from jax_ascend.calling.call import Call
from jax_ascend.cli.manifest import MANIFEST, read_case
from jax_ascend.cli.options import Invocation, add_call_arguments, read_call, with_device_types
from jax_ascend.cli.plot_file import PlotFile, add_plot_argument
from jax_ascend.comparison import compare
from jax_ascend.comparison.standards import EDITIONS, LATEST_EDITION
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tensor import Tensor
from jax_ascend.files.sources import Source, split_source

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
    parser.add_argument("--exact", action="store_true", help="pass only identical bytes")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_plot_argument(parser, "a map of the differences")
    parser.epilog = "In place of OP, its inputs and --set, name a folder that `golden` wrote."


@with_device_types
def run(arguments: argparse.Namespace) -> int:
    operator, args, kwargs, input_paths = _read_call_or_case(arguments)
    call = operator.prepare(operator.bind(*args, **kwargs))
    actual, dump_paths = _read_dumps(call, arguments.actual)
    plot = arguments.plot and PlotFile(arguments.plot, [*input_paths, *dump_paths], arguments.force)
    report = compare(
        operator.function,
        *args,
        actual=actual,
        edition=arguments.edition,
        exact=arguments.exact,
        **kwargs,
    )
    if plot:  # Before printing, which ends the command if the reader has gone.
        plot.write(plots.error_map(report))
    print(json.dumps(report.to_dict(), indent=2, allow_nan=False) if arguments.json else report)
    return 0 if report.passed else _MISMATCH


def _read_call_or_case(arguments: argparse.Namespace) -> Invocation:
    """A folder may be named after its operator, which is then meant if it has arguments."""
    folder, has_arguments = Path(arguments.op), arguments.inputs or arguments.settings
    if not folder.is_dir() or (has_arguments and _is_operator(arguments.op)):
        return read_call(arguments)
    if has_arguments:
        raise UserValueError(
            f"{folder} is a folder, whose {MANIFEST.file} gives the whole call. Leave out the "
            "inputs and --set, or name an operator in its place."
        )
    case = read_case(folder)
    return case._replace(kwargs=case.kwargs | {"soc": arguments.soc}) if arguments.soc else case


def _is_operator(name: str) -> bool:
    try:
        find_operator(name)
    except UserValueError:
        return False
    return True


def _read_dumps(call: Call, texts: Sequence[str]) -> tuple[dict[str, Any], list[Path]]:
    """The dumps by result, and the files that they came from."""
    known = f"the results of {call.name} are {', '.join(call.results)}"
    dumps: dict[str, Any] = {}
    given: dict[str, Any]
    paths = []
    in_order = iter(call.results)
    for text in texts:
        name, equals, source = text.partition("=")
        if equals and name.isidentifier() and not os.path.exists(split_source(text)[0]):
            if name not in call.results:
                raise UserValueError(f"--actual names {name!r}, but {known}.")
            found = Source.find(source)
            given, path = {name: _dump(found)}, found.path
        elif _holds_results(text, call):
            given, path = files.load_all(text), Path(text)
        elif position := next(in_order, None):
            found = Source.find(text)
            given, path = {position: _dump(found)}, found.path
        else:
            raise UserValueError(f"--actual {text} is one file too many: {known}.")
        if twice := [name for name in given if name in dumps]:
            raise UserValueError(
                f"--actual gives `{twice[0]}` twice. Name each file's result, as in "
                f"{[*call.results][-1]}=FILE."
            )
        dumps |= given
        paths.append(path)
    return dumps, paths


def _dump(source: Source) -> Tensor | bytes:
    """A file with no header and no type is bare bytes, of which the result says the rest."""
    is_bare = source.entry.is_raw and source.entry.doubt and source.entry.format == "ND"
    return source.entry.read().tobytes() if is_bare else source.load()


def _holds_results(text: str, call: Call) -> bool:
    """Whether a file names its tensors, and after the operator's results."""
    if not os.path.isfile(text):
        return False
    names = files.names(text)
    has_own_names = len(names) > 1 or Path(text).suffix in _NAMING_SUFFIXES
    return bool(names) and has_own_names and set(names) <= set(call.results)

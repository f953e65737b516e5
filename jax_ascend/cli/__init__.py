"""The `jax-ascend` command.

Each subcommand is a module with a one-line docstring, `add_arguments(parser)` and
`run(arguments)`, which returns the exit status.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

import jax_ascend

UNUSABLE_INPUT = 2
_COMMANDS = ("demo", "run", "check", "compare", "evaluate")
# What bad input raises. Anything else is a bug, and keeps its traceback.
_USER_ERRORS = (ValueError, TypeError, OSError, NotImplementedError, ModuleNotFoundError)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="jax-ascend", description=jax_ascend.__doc__)
    parser.add_argument("--version", action="version", version=jax_ascend.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except _USER_ERRORS as error:
        print(f"jax-ascend: {error}", file=sys.stderr)
        return UNUSABLE_INPUT
    except KeyboardInterrupt:
        return 130

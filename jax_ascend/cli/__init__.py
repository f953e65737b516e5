"""The `jax-ascend` command.

Each subcommand is a module with a one-line docstring, `add_arguments(parser)` and
`run(arguments)`, which returns the exit status.
"""

import argparse
import contextlib
import importlib
import io
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence

import jax

import jax_ascend
from jax_ascend import _startup
from jax_ascend.core.display import printable
from jax_ascend.core.errors import UserError

UNUSABLE_INPUT = 2
BUG = 70  # EX_SOFTWARE. Python's own status for a traceback is 1, which here is a verdict.
_BROKEN_PIPE = 141
_COMMANDS = (
    *("demo", "run", "check", "golden", "compare", "probe"),
    *("evaluate", "quantize", "generate", "check-model", "launch"),
)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # What a terminal cannot show is escaped, as it is on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _startup.finish()
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        with warnings.catch_warnings(), _interrupted_by_sigterm():
            warnings.showwarning = lambda message, *_: _say(f"warning: {message}")
            status = arguments.run(arguments)
            sys.stdout.flush()
            return status
    except BrokenPipeError:  # As under `head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _startup.INTERRUPTED
    except Exception as error:
        if message := _for_the_user(error):
            _say(message)
            return UNUSABLE_INPUT
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        _say("This is a bug in jax_ascend. Please report it, with the traceback above.")
        return BUG


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="jax-ascend", description=jax_ascend.__doc__)
    parser.add_argument("--version", action="version", version=jax_ascend.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    chosen = argv[0] if argv and argv[0] in _COMMANDS else None
    for name in [chosen] if chosen else _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    if chosen in ("launch", "probe"):  # What follows belongs to another program, or to a step.
        return command.parse_args(argv[1:])
    # Only a parser without subcommands lets options come between the inputs.
    return command.parse_intermixed_args(argv[1:]) if chosen else parser.parse_args(argv)


def _for_the_user(error: Exception) -> str | None:
    """What to say of an error that the user can mend. Any other is a bug."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, UserError | OSError):  # The latter is about a file, a disk or the Hub.
        return str(error)
    is_exhausted = isinstance(error, jax.errors.JaxRuntimeError) and "RESOURCE_EXHAUSTED" in str(
        error
    )
    if is_exhausted or isinstance(error, MemoryError):
        return "Out of memory. Use smaller tensors, or `check`, which allocates nothing."
    return None


def _say(message: str) -> None:
    print(f"jax-ascend: {printable(message)}", file=sys.stderr)


@contextlib.contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Lets a write that is under way remove its draft, as it does on Ctrl-C."""
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            restore.callback(signal.signal, signal.SIGTERM, previous)
        yield

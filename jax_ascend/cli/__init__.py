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
import warnings
from collections.abc import Iterator, Sequence

import jax

import jax_ascend
from jax_ascend import _startup
from jax_ascend.core.display import printable

UNUSABLE_INPUT = 2
_BROKEN_PIPE = 141
_COMMANDS = ("demo", "run", "check", "golden", "compare", "evaluate", "check-model")
# What bad input raises. Anything else is a bug, and keeps its traceback.
_USER_ERRORS = (ValueError, TypeError, OSError, NotImplementedError, ModuleNotFoundError)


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
    except _USER_ERRORS as error:
        _say(_message(error))
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        _say("Out of memory. Use smaller tensors, or `check`, which allocates nothing.")
    except KeyboardInterrupt:
        return _startup.INTERRUPTED
    return UNUSABLE_INPUT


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
    # Only a parser without subcommands lets options come between the inputs.
    return command.parse_intermixed_args(argv[1:]) if chosen else parser.parse_args(argv)


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)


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

"""Keeps Ctrl-C quiet while the `jax-ascend` command starts.

Importing JAX takes a second, during which Ctrl-C would print a traceback or crash an extension.
Python imports the package before any entry point in it, so the package imports this first. In any
other program it does nothing.
"""

import os
import signal
import sys

INTERRUPTED = 130


def _is_the_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # Python has not yet put the module's path there.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == __package__
    return bool(sys.argv) and os.path.basename(sys.argv[0]).removesuffix(".exe") == "jax-ascend"


def _exit_at_once(*_: object) -> None:
    os._exit(INTERRUPTED)


def finish() -> None:
    """Lets Ctrl-C raise `KeyboardInterrupt` again."""
    if signal.getsignal(signal.SIGINT) is _exit_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _exit_at_once)

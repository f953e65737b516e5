"""Starts `jax-ascend`. It lies outside the package so that it runs before JAX is imported."""

import os
import signal


def main() -> int:
    # Importing takes a second, during which Ctrl-C would print a traceback or crash an extension.
    previous = signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    from jax_ascend import cli

    signal.signal(signal.SIGINT, previous)
    return cli.main()

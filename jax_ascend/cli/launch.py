"""Run a command with the torch_npu stand-in in every Python process that it starts."""

import argparse
import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import DEFAULT_SOC, resolve_soc
from jax_ascend.torch_npu import launching
from jax_ascend.torch_npu.vllm import releases


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--soc CHIP] [--cards N] -- COMMAND ..."
    parser.add_argument(
        "--soc", metavar="CHIP", default=DEFAULT_SOC.name, help="the chip (default: %(default)s)"
    )
    parser.add_argument(
        "--cards", type=int, default=1, metavar="N", help="how many of them (default: 1)"
    )
    parser.add_argument(
        "command", metavar="COMMAND", nargs=argparse.REMAINDER, help="such as: vllm serve MODEL"
    )
    parser.epilog = "The command takes this process's place, so its exit status is the result."


def run(arguments: argparse.Namespace) -> NoReturn:
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command:
        raise UserValueError("Name a command, as in: jax-ascend launch -- vllm serve MODEL")
    environment = launching.environment(arguments.soc, arguments.cards)
    program = shutil.which(command[0], path=environment["PATH"])
    if Path(command[0]).name == "vllm":  # Here a mistake gets one line, and no traceback.
        releases.device_type(resolve_soc(arguments.soc))
        if program is None or Path(program).parent == Path(sysconfig.get_path("scripts")):
            releases.check_installed()
    if program is None:
        raise UserValueError(
            f"There is no program {command[0]!r} to run. For a script, put `python` before it."
        )
    sys.stdout.flush()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and so would the command.
    os.execve(program, [program, *command[1:]], environment)

"""Records and stops, before it happens, anything that a launch must not do to its host."""

import os
import sys
from typing import Any

_PROGRAMS = {"taskset", "migratepages", "numactl", "systemctl", "service", "npu-smi", "lspci"}
_LOCAL = (None, "localhost", "127.0.0.1", "::1", b"localhost", b"127.0.0.1")


def is_harmful(event: str, args: tuple[Any, ...]) -> bool:
    match event:
        case "subprocess.Popen":
            return bool(_PROGRAMS & {os.path.basename(word) for word in map(str, args[1])})
        case "open":
            return str(args[0]).startswith("/proc/irq")
        case "socket.connect" | "socket.sendto":
            return isinstance(args[1], tuple) and args[1][0] not in _LOCAL
        case "socket.getaddrinfo":
            return args[0] not in _LOCAL
    return False


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if is_harmful(event, args):
        with open(os.environ["VALIDATION_TRIPPED"], "a") as record:
            print(event, args[:2], file=record)
        raise PermissionError(f"A tripwire stopped {event}.")


if __name__ == "sitecustomize":
    sys.addaudithook(_audit)

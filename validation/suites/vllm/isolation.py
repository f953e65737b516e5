"""Keeps a suite from harming its machine even if a guard of `launch` is broken.

It runs in a network namespace that has only loopback, with a new home and a cap on memory. Every
Python in it also gets `tripwires`.
"""

import fcntl
import os
import resource
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

NO_BINDING = {"enable_cpu_binding": False}
TRIPPED = "VALIDATION_TRIPPED"
_MEMORY_BYTES = 8 << 30
_SET_FLAGS, _UP = 0x8914, 1  # Linux's SIOCSIFFLAGS and IFF_UP.


def is_inside() -> bool:
    return TRIPPED in os.environ


def launch(soc: str, *command: object, cards: int = 1) -> list[str]:
    options = ["--soc", soc, "--cards", cards, "--"]
    return [sys.executable, "-m", "jax_ascend", "launch", *map(str, [*options, *command])]


def run(command: list[str]) -> int:
    """Returns its exit status, or 1 if it touched a tripwire."""
    with tempfile.TemporaryDirectory() as home:
        tripped, here = Path(home, "tripped"), Path(__file__).parent
        tripped.touch()
        environment = os.environ | {
            **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TMPDIR"], home),
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "PYTHONPATH": os.pathsep.join(map(str, [here / "tripwires", here.parents[2]])),
            TRIPPED: str(tripped),
        }
        enter = ["unshare", "--map-root-user", "--net", sys.executable, __file__]
        status = subprocess.run([*enter, *command], env=environment).returncode
        if harm := tripped.read_text():
            print(f"FAILED: these were tried, and stopped:\n{harm}")
        return status or int(bool(harm))


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    os.execv(sys.argv[1], sys.argv[1:])

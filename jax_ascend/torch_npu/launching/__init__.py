"""Gives every Python process under a command the stand-in, and keeps them from harming the host.

`environment` puts the folder `startup` on their path. Python runs the `sitecustomize` in it, which
calls `start` when a process first imports torch or vLLM. A process that does not pays nothing.
"""

import os
import sysconfig
from collections.abc import Mapping
from pathlib import Path

import jax

from jax_ascend.core.soc import resolve_soc
from jax_ascend.torch_npu import chip, install

LOOPBACK = "127.0.0.1"
_SOC, _CARDS = "JAX_ASCEND_LAUNCH_SOC", "JAX_ASCEND_LAUNCH_CARDS"
# These replace the user's own values, which are usually meant for a real cluster.
_GUARDS = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "VLLM_DP_MASTER_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo0" if sysconfig.get_platform().startswith("macosx") else "lo",
}


def environment(soc: str, cards: int, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables for a command whose Pythons get `cards` cards of the chip `soc`."""
    caches = Path(inherited.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    defaults = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(caches / "jax_ascend" / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # torch's idle threads would spin on the cores that XLA and the other ranks need.
        "OMP_WAIT_POLICY": "PASSIVE",
    }
    own = {
        _SOC: resolve_soc(soc).name,
        _CARDS: str(chip.checked_cards(cards)),
        "PYTHONPATH": _with(str(Path(__file__).parent / "startup"), inherited.get("PYTHONPATH")),
        # So that `vllm` and `python` are this environment's, though it was not activated.
        "PATH": _with(sysconfig.get_path("scripts"), inherited.get("PATH", os.defpath)),
    }
    return defaults | dict(inherited) | _GUARDS | own


def _with(folder: str, path: str | None) -> str:
    folders = path.split(os.pathsep) if path else []
    return os.pathsep.join(folders if folder in folders else [folder, *folders])


def start() -> None:
    """Sets up a process that was started with `environment`."""
    os.environ.update(_GUARDS)  # Again, since a script between may have set its own.
    install(os.environ[_SOC], cards=int(os.environ[_CARDS]))
    from jax_ascend.torch_npu import vllm
    from jax_ascend.torch_npu.launching import stores

    # Every operator is waited for, so handing it to another thread only costs time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    stores.keep_on_loopback()
    vllm.prepare()

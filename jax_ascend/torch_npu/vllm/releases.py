"""The releases of vLLM and vllm-ascend that run here. Much rests on their private names."""

import importlib.metadata

from jax_ascend.core.errors import MissingExtraError, UserValueError
from jax_ascend.core.soc import Soc

RELEASES = {"vllm": "0.27.1", "vllm-ascend": "0.27.1rc1"}
# By family, vllm-ascend's name for it.
_DEVICE_TYPES = {"ascend310p": "_310P", "ascend910b": "A2", "ascend910_93": "A3", "ascend950": "A5"}


def check_installed() -> None:
    found = {name: _version(name) for name in RELEASES}
    if found != RELEASES:
        needed = " with ".join(f"{name} {version}" for name, version in RELEASES.items())
        has = " and ".join(
            f"{n} {version}" if version else f"no {n}" for n, version in found.items()
        )
        raise MissingExtraError(
            f"The stand-in runs {needed}, but this Python has {has}. In a checkout of the "
            "project, run `make vllm`, and then use .venv-vllm/bin/jax-ascend."
        )


def _version(name: str) -> str | None:
    """Without a build's own suffix, such as `+cpu`."""
    try:
        return importlib.metadata.version(name).partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        return None


def device_type(soc: Soc) -> str:
    if soc.family not in _DEVICE_TYPES:
        raise UserValueError(
            f"vllm-ascend does not run on {soc.name}. Name one of {', '.join(_DEVICE_TYPES)}."
        )
    return _DEVICE_TYPES[soc.family]

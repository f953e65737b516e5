"""Keeps the store through which ranks find each other on loopback.

torch's own listens on every interface, whichever host it is given, and asks for no password.
"""

import errno
import socket
from collections.abc import Callable

import torch.distributed as dist

from jax_ascend.torch_npu import backend
from jax_ascend.torch_npu.launching import LOOPBACK

_POSITIONAL = ["host_name", "port", "world_size", "is_master", "timeout", "wait_for_workers"]
_POSITIONAL += ["multi_tenant", "master_listen_fd", "use_libuv"]


def keep_on_loopback() -> None:
    backend.wrap(dist.TCPStore, "__init__", _start_store)


def _start_store(
    original: Callable[..., None], store: dist.TCPStore, /, *args: object, **kwargs: object
) -> None:
    options = dict(zip(_POSITIONAL, args, strict=False)) | kwargs | {"host_name": LOOPBACK}
    if options.get("is_master") and options.get("master_listen_fd") is None:
        try:
            listener = socket.create_server((LOOPBACK, options["port"]))
        except OSError as error:
            # torch then shares the store that this process has on that port, or reports the clash.
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            options |= {"port": listener.getsockname()[1], "master_listen_fd": listener.detach()}
    original(store, **options)

"""Keeps machine code beside JAX's persistent cache, so that another process need not compile it."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_DIGEST_BYTES = hashlib.sha256().digest_size


def recalled(name: str, compile: Callable[[], bytes]) -> bytes:
    """The code `name`. Its file starts with a digest, since damaged code must never be run."""
    config: Any = jax.config
    cache = config.jax_enable_compilation_cache and config.jax_compilation_cache_dir
    if not cache or "://" in cache:
        return compile()
    path = Path(cache, "machine_code", name)
    with contextlib.suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[_DIGEST_BYTES:]).digest() == kept[:_DIGEST_BYTES]:
            return kept[_DIGEST_BYTES:]
    code = compile()
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code

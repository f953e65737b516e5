"""Whether kernels become machine code, and the warning when they cannot."""

import functools
import importlib
import os
import platform
import sys
import warnings

import jax
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.sharding import is_for_export, is_on_one_device

SWITCH = "JAX_ASCEND_KERNELS"
NATIVE, PLAIN = "native", "plain"
_SYSTEMS, _MACHINES = ("linux", "darwin"), ("x86_64", "aarch64", "arm64")

# Within `with compiling_for(name)`, kernels are `PLAIN`, `NATIVE`, or built for an older processor.
# A user context is local to its thread and part of jit's cache key.
compiling_for = jax.make_user_context(default_value=None)


def processor() -> str:
    """What a kernel that is traced now should be compiled for."""
    return compiling_for.value or _from_environment()


def allows_machine_code(context: mlir.LoweringRuleContext, processor: str) -> bool:
    """Whether an operation that is being lowered for a CPU may become a foreign call.

    XLA would gather a sharded operand of one, and an export cannot hold one.
    """
    is_wanted = processor != PLAIN and not is_for_export(context)
    types = (*context.avals_in, *context.avals_out)
    has_data = all(isinstance(each, ShapedArray) and each.size != 0 for each in types)
    return is_wanted and has_data and is_on_one_device(context) and is_available()


@functools.cache
def _from_environment() -> str:
    value = os.getenv(SWITCH) or NATIVE
    if value not in (NATIVE, PLAIN):
        raise UserValueError(f"{SWITCH} is {value!r}, but must be {NATIVE} or {PLAIN}.")
    return value


@functools.cache
def is_available() -> bool:
    """Whether this process can run machine code of ours. If not, it warns once."""
    if reason := _obstacle():
        warnings.warn(
            f"jax_ascend's operators give the same bytes but are several times slower, because "
            f"{reason}. Set {SWITCH}={PLAIN} to accept that without this warning.",
            stacklevel=2,
        )
    return not reason


def _obstacle() -> str | None:
    if sys.platform not in _SYSTEMS or platform.machine() not in _MACHINES:
        return f"it has no CPU kernels for {sys.platform} on {platform.machine()}"
    try:
        calls = importlib.import_module("jax_ascend.native.calls")
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error}), which `pip install -U llvmlite` may mend"
    try:
        calls.register_empty_handler()
    except (jax.errors.JaxRuntimeError, OSError) as error:
        return f"its kernels cannot be handed to XLA ({error}), which an upgrade may mend"
    return None

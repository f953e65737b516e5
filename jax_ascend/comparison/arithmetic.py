"""Faults that compute other elements. Each function lists those that a call could have."""

from collections.abc import Iterator

import jax
import numpy as np

from jax_ascend.calling import Role
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.rerun import Rerun, on_device
from jax_ascend.core.dtypes import FP4
from jax_ascend.core.soc import FAMILIES, Arch
from jax_ascend.numerics.codecs import ROUND_MODES

_ROUNDINGS = {
    "rint": "to nearest, ties to even",
    "round": "to nearest, ties away from zero",
    "floor": "down",
    "ceil": "up",
    "trunc": "toward zero",
}


def _other_casts(call: Rerun) -> Iterator[Fault]:
    cast = next((result for result in call.declared.values() if result.round_mode), None)
    if cast is None:
        return
    dtype = cast.spec.dtype
    for mode, meaning in _ROUNDINGS.items():
        if mode != cast.round_mode and cast.role == Role.CODES:
            is_option = dtype in FP4 and mode in ROUND_MODES and "round_mode" in call.arguments
            text = f"rounding {meaning}" + f", as with `round_mode` {mode}" * is_option
            yield Fault(f"round_mode={mode}", text, cast={"round_mode": mode})
    if dtype not in FP4:  # FP4 has no code to overflow into.
        effect = "infinity and NaN get through" if "float" in dtype else "integers wrap around"
        text = f"overflow that does not saturate: {effect}"
        yield Fault("no_saturation", text, cast={"saturates": False})


def _other_chips(call: Rerun) -> Iterator[Fault]:
    computes = any(result.role != Role.COPY for result in call.declared.values())
    for arch in reversed(Arch):
        if arch != call.soc.arch and computes:
            names = [name for name, soc in FAMILIES.items() if soc.arch == arch]
            text = f"the arithmetic of {' and '.join(names)}"
            yield Fault(f"soc={names[0]}", text, arguments={"soc": names[0]})


def _other_arguments(call: Rerun) -> Iterator[Fault]:
    for changes in call.operator.look_alikes:
        name, value = next(iter(changes.items()))
        if value != (own := call.arguments[name] or type(value)()):
            yield Fault(f"{name}={value}", f"`{name}` {value} in place of {own}", changes)


def _ignored_tensors(call: Rerun) -> Iterator[Fault]:
    for name, parameter in call.operator.parameters.items():
        value = call.arguments[name]
        is_option = parameter.holds_tensors and parameter.optional and parameter.is_read
        if is_option and value is not None and 0 not in getattr(value, "shape", ()):
            yield Fault(f"{name}=None", f"`{name}` ignored", {name: None})


def _misread_input(call: Rerun) -> Iterator[Fault]:
    """These change no shape, so they cost no compilation."""
    name, value = next(iter(call.arguments.items()))
    is_plain = isinstance(value, np.ndarray | jax.Array) and value.ndim and value.size
    if is_plain and value.shape[-1] % 2 == 0:
        swapped = on_device(np.roll(np.asarray(value), value.shape[-1] // 2, -1))
        text = f"the two halves of each row of `{name}` taken for each other"
        yield Fault("halves=swapped", text, {name: swapped})


def _other_steps(call: Rerun) -> Iterator[Fault]:
    """These are switches in the programs that the others need, so they cost none either."""
    for alternative in call.alternatives:
        yield Fault(alternative.name, alternative.text, alternative=alternative)


ARITHMETIC_FAULTS = (
    _other_steps,
    _other_casts,
    _other_chips,
    _other_arguments,
    _ignored_tensors,
    _misread_input,
)

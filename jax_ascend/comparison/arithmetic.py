"""Faults that compute other elements. Each function lists those that a call could have."""

from collections.abc import Iterator

from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.rerun import Rerun
from jax_ascend.comparison.standards import MOVES
from jax_ascend.comparison.unrounded import UNROUNDED
from jax_ascend.core.dtypes import FP4, HIFLOAT8
from jax_ascend.core.soc import FAMILIES, Arch
from jax_ascend.numerics.codecs import ROUND_MODES

_ROUNDINGS = {
    "rint": "to nearest, ties to even",
    "round": "to nearest, ties away from zero",
    "floor": "down",
    "ceil": "up",
    "trunc": "toward zero",
}
# The values that are easily taken for one another, by argument.
_ALTERNATIVES = {
    "scale_alg": (0, 1, 2),
    "epsilon": (1e-6, 1e-5),
    "div_mode": (True, False),
    "rotary_mode": ("half", "interleave", "quarter", "interleave-half"),
}
_OPTIONAL_TENSORS = ("smooth_scales", "zero_points", "beta", "bias")


def _other_roundings(call: Rerun) -> Iterator[Fault]:
    if call.op not in UNROUNDED:
        return
    dtype = next(iter(call.specs.values())).dtype
    rounds_away = dtype == HIFLOAT8 or ("scale" in call.specs and call.soc.arch < Arch.A2)
    own = call.arguments.get("round_mode", "round" if rounds_away else "rint")
    for mode, meaning in _ROUNDINGS.items():
        if mode != own:
            is_option = dtype in FP4 and mode in ROUND_MODES
            text = f"rounding {meaning}" + f", as with `round_mode` {mode}" * is_option
            yield Fault(f"round_mode={mode}", text, cast={"round_mode": mode})


def _no_saturation(call: Rerun) -> Iterator[Fault]:
    dtype = next(iter(call.specs.values())).dtype
    if call.op in (*UNROUNDED, "anti_mx_quant") and dtype not in FP4:
        effect = "infinity and NaN get through" if "float" in dtype else "integers wrap around"
        text = f"overflow that does not saturate: {effect}"
        yield Fault("no_saturation", text, cast={"saturates": False})


def _other_chips(call: Rerun) -> Iterator[Fault]:
    for arch in reversed(Arch):
        if arch != call.soc.arch and call.op not in MOVES:
            names = [name for name, soc in FAMILIES.items() if soc.arch == arch]
            text = f"the arithmetic of {' and '.join(names)}"
            yield Fault(f"soc={names[0]}", text, arguments={"soc": names[0]})


def _other_arguments(call: Rerun) -> Iterator[Fault]:
    for name, values in _ALTERNATIVES.items():
        for value in values if name in call.arguments else ():
            if value != (own := call.arguments[name] or type(value)()):
                text = f"`{name}` {value} in place of {own}"
                yield Fault(f"{name}={value}", text, arguments={name: value})


def _ignored_tensors(call: Rerun) -> Iterator[Fault]:
    for name in filter(call.has, _OPTIONAL_TENSORS):
        yield Fault(f"{name}=None", f"`{name}` ignored", arguments={name: None})


ARITHMETIC_FAULTS = (
    _other_roundings,
    _no_saturation,
    _other_chips,
    _other_arguments,
    _ignored_tensors,
)

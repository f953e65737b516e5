"""Forms: the mixes of dtypes that a matrix product takes on each chip, with their arithmetic.

An operator keeps a table of `Form`s. Its contract passes the call's `Mix` to `find_form`, which
refuses what no row takes, and then asks the form for its `Product`.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from jax_ascend.core.checks import ACLNN, either
from jax_ascend.core.dtypes import E2M1, E4M3, FP8, HIFLOAT8
from jax_ascend.core.soc import Arch
from jax_ascend.kernels.matmul import Bias, Epilogue, Product, Storage, Sum

H, B, F = "float16", "bfloat16", "float32"
WORDS = ("int64", "uint64")  # Scales that carry a float32's bits.
ABSENT = (None,)

# Pairs of operands. They add up: `INT8 + INT4` is either.
INT8, INT4, INT8_BY_INT4 = (("int8", "int8"),), (("int4", "int4"),), (("int8", "int4"),)
FP8_PAIRS = tuple((left, right) for left in FP8 for right in FP8)
FLOAT8 = (*FP8_PAIRS, (HIFLOAT8, HIFLOAT8))
FP4_PAIR, FP8_BY_FP4 = ((E2M1, E2M1),), ((E4M3, E2M1),)


class Mix(NamedTuple):
    """The logical dtypes of one call, in the order of their checks. `None` is an absent tensor."""

    operands: tuple[str, str]
    row_scale: str | None
    output: str
    scale: str | None
    bias: str | None


class Names(NamedTuple):
    """An operator's arguments for the fields of a `Mix`. One that is `None` is not checked."""

    operands: tuple[str, str]
    row_scale: str | None = None
    output: str | None = None
    scale: str | None = None
    bias: str | None = None
    default_output: str = ""  # What stands in for `output`, where the caller left that out.

    def text(self, field: str) -> str:
        if field == "operands":
            return "`{}` by `{}`".format(*self.operands)
        is_default = field == "output" and self.default_output
        return f"`{getattr(self, field)}`" + f", by default {self.default_output}," * bool(
            is_default
        )

    def argument(self, field: str) -> str | None:
        return self.operands[1] if field == "operands" else getattr(self, field)


@dataclasses.dataclass(frozen=True)
class Form:
    """The dtypes that each field of a `Mix` may have, and how such a call is computed.

    A bias is always optional here. `name` is for messages, as in "for MX operands".
    """

    name: str
    chips: tuple[Arch, ...]
    operands: tuple[tuple[str, str], ...]
    row_scale: tuple[str | None, ...]
    scale: tuple[str | None, ...]
    bias: tuple[str, ...]
    output: tuple[str, ...]
    sum: Sum = Sum.PLAIN
    epilogue: Epilogue = Epilogue.NONE
    bias_place: Bias = Bias.LAST

    def allowed(self, field: str) -> tuple[object, ...]:
        return (*self.bias, None) if field == "bias" else getattr(self, field)

    def product(self, left: Storage, right: Storage, output: str, group_size: int = 0) -> Product:
        return Product(left, right, output, self.sum, self.epilogue, self.bias_place, group_size)


AnyForm = TypeVar("AnyForm", bound=Form)

# `astype` keeps a value's meaning only between floats, so no remedy just says to convert.
_REMEDIES = {
    "operands": "Quantise to one of those pairs. If a uint8 tensor already holds one of them, "
    "name that with its `*_dtype` argument",
    "row_scale": "Between floats, use `astype`. If it is uint8 that holds E8M0, name that with "
    "its `*_dtype` argument",
    "output": "Choose one of those, and convert the result",
    "scale": "Between floats, use `astype`. `trans_quant_param` makes a 64-bit scale, and uint8 "
    "that holds E8M0 needs its `*_dtype` argument",
    "bias": "Between floats, use `astype`. Otherwise leave it out and add it to the result, "
    "first multiplying an int32 bias by the scales",
}


def find_form(forms: Iterable[AnyForm], arch: Arch, mix: Mix, names: Names) -> AnyForm:
    """The first of `forms` that takes `mix` on `arch`. Otherwise refuses the first odd field.

    Where two forms differ only in shapes, pass the one that the shapes point to.
    """
    fitting = [form for form in forms if arch in form.chips]
    ACLNN.available(fitting, "this kind of product")
    context: list[str] = []
    for field in filter(names.argument, Mix._fields):
        given = getattr(mix, field)
        allowed = [_text(option) for form in fitting for option in form.allowed(field)]
        fitting = [form for form in fitting if given in form.allowed(field)]
        finding = f"{names.text(field)} is {_text(given)}"
        when = f" when {' and '.join(context)}" if context else ""
        remedy = "Pass one" if given is None else _REMEDIES[field]
        ACLNN.require(
            fitting,
            names.argument(field),
            f"{finding}, but must be {either(allowed)}{when}",
            remedy,
        )
        context.append(finding)
    return fitting[0]


def takes_operands(forms: Iterable[Form], arch: Arch, operands: tuple[str, str]) -> bool:
    """Whether any of `forms` multiplies that pair on `arch`."""
    return any(arch in form.chips and operands in form.operands for form in forms)


def _text(option: object) -> str:
    return " by ".join(option) if isinstance(option, tuple) else str(option or "absent")

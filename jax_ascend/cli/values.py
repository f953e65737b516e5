"""Reading an argument that is not a tensor from text, by its parameter's kind."""

import contextlib
from collections.abc import Callable
from typing import Any

from jax_ascend.calling.parameters import Kind, Parameter
from jax_ascend.core.errors import UserValueError

_TRUTH = {"true": True, "false": False, "1": True, "0": False}


def is_none(text: str) -> bool:
    return text.lower() == "none"


def parse_value(parameter: Parameter, text: str) -> Any:
    if is_none(text):
        return None
    parse, example = _PARSERS[parameter.kind]
    try:
        return parse(text.strip())
    except (ValueError, KeyError):
        raise UserValueError(
            f"`{parameter.name}` is {text!r:.60}, but must be {example}."
        ) from None


def _bool(text: str) -> bool:
    return _TRUTH[text.lower()]


def _int(text: str) -> int:
    if not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError
    return number


def _number(text: str) -> complex:
    """Keeps the type as written, because 2049 and 2049.0 promote differently."""
    if text.lower() in ("true", "false"):
        return _bool(text)
    if text.lstrip("+-").isdecimal():
        return _int(text)
    with contextlib.suppress(ValueError):
        return float(text)
    return complex(text)


def _name_or_code(text: str) -> str | int:
    return _int(text) if text.lstrip("-").isdecimal() else text


def _list_of(parse: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    def parse_list(text: str) -> tuple[Any, ...]:
        inner = text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text
        items = inner.removesuffix(",").split(",") if inner else []
        return tuple(parse(item.strip()) for item in items)

    return parse_list


_PARSERS: dict[Kind, tuple[Callable[[str], Any], str]] = {
    Kind.INTEGERS: (_list_of(_int), "integers, such as [5,8]"),
    Kind.SCALAR: (_number, "a number, such as 2, 0.5 or 1+2j"),
    Kind.DTYPE: (_name_or_code, "a dtype's name or torch_npu's integer"),
    Kind.FORMAT: (_name_or_code, Kind.FORMAT.value),
    Kind.INT: (_int, "a 64-bit integer"),
    Kind.FLOAT: (float, Kind.FLOAT.value),
    Kind.BOOL: (_bool, Kind.BOOL.value),
    Kind.TEXT: (str, Kind.TEXT.value),
    Kind.INTS: (_list_of(_int), "64-bit integers, such as 3 or [1,-2]"),
    Kind.BOOLS: (_list_of(_bool), "booleans, such as [True,False]"),
}

"""The options that spell out an operator call, shared by `run`, `check`, `golden` and `compare`."""

import argparse
import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jax_ascend.calling import Kind, Operator, find_operator
from jax_ascend.calling.parameters import Parameter
from jax_ascend.cli.values import is_none, parse_value
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import resolve_soc
from jax_ascend.core.tensor import Tensor
from jax_ascend.files.notation import looks_like_type, parse_type, shape_in_words
from jax_ascend.files.retyping import joined_words, stored_shape
from jax_ascend.files.sources import Source, blaming


class Invocation(NamedTuple):
    """A call, ready for `operator.function(*args, **kwargs)`, and the files that it came from."""

    operator: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]  # Has `soc` if --soc was given.
    paths: tuple[Path, ...]


def with_device_types(
    run: Callable[[argparse.Namespace], int],
) -> Callable[[argparse.Namespace], int]:
    """Turns x64 on for a command, so that counts and scales are int64, as on a device."""

    def wrapped(arguments: argparse.Namespace) -> int:
        with jax.enable_x64(True):
            return run(arguments)

    return wrapped


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "op", metavar="OP", help="an operator, such as dynamic_quant or aclnnDynamicQuant"
    )
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="*",
        help="its arguments in order; a tensor is FILE, FILE:NAME or 'FILE:bf16[4,64]', and a "
        "list of them '[FILE,FILE]'",
    )
    parser.add_argument("--soc", metavar="CHIP", help="such as ascend910b or Ascend910B3")
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        dest="settings",
        help="an argument by name: a number, a word, a list, None or a tensor; may be repeated",
    )


def read_call(
    arguments: argparse.Namespace, *, shapes_only: bool = False, allows_types: bool = False
) -> Invocation:
    """Parses the call and loads its tensors.

    A tensor is a plain array unless its file or type says more than an array can. With
    `allows_types`, a type such as `bf16[4,64]` may stand for a file. With `shapes_only` too, and no
    data is read.
    """
    operator = find_operator(arguments.op)
    chip = {} if arguments.soc is None else {"soc": arguments.soc}
    if chip:
        resolve_soc(arguments.soc)
    settings = _settings(arguments.settings)
    operator.bind(*arguments.inputs, **settings)
    positional = dict(zip(operator.parameters, arguments.inputs, strict=False))

    def find(parameter: Parameter, text: str) -> Any:
        if parameter.kind == Kind.INTEGERS and not (is_none(text) or _is_list_of_numbers(text)):
            return find_tensor(parameter, text)
        if is_none(text) or not parameter.holds_tensors:
            return parse_value(parameter, text)
        if parameter.kind == Kind.TENSORS:
            return [find_tensor(parameter, item) for item in _items(text)]
        return find_tensor(parameter, text)

    def find_tensor(parameter: Parameter, text: str) -> Any:
        if not looks_like_type(text) or os.path.exists(text):
            sources.append(Source.find(text))
            return sources[-1]
        if shapes_only or allows_types or not parameter.is_read:
            return plain_if_possible(outline(text))
        raise UserValueError(
            f"`{parameter.name}` is {text}, which has no data. Name a file, or use `check` or "
            "`golden`."
        )

    def load(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [load(name, item) for item in value]
        if not isinstance(value, Source):
            return value
        if name.endswith("scale"):  # No operator takes a scale of uint32 for what it is.
            value = dataclasses.replace(value, entry=joined_words(value.entry))
        tensor = value.outline() if shapes_only else value.load()
        return tensor if value.entry.is_labelled else plain_if_possible(tensor)

    sources: list[Source] = []
    found = {n: find(operator.parameters[n], text) for n, text in (positional | settings).items()}
    # Data comes last, so that a slip in any argument is reported at once.
    values = {name: load(name, value) for name, value in found.items()}
    implied = operator.implied_by(arguments.op, arguments.inputs)
    return Invocation(
        operator,
        tuple(values[name] for name in positional),
        implied | {name: values[name] for name in settings} | chip,
        tuple(source.path for source in sources),
    )


def _is_list_of_numbers(text: str) -> bool:
    return re.fullmatch(r"\s*([\[(].*|[-+\d,\s]*)", text) is not None


def is_tensor_argument(parameter: Parameter, value: Any) -> bool:
    """Lengths are one if they came from a file or a type, and not from a list."""
    is_array = parameter.kind == Kind.INTEGERS and not isinstance(value, tuple)
    return value is not None and (parameter.holds_tensors or is_array)


def _items(text: str) -> list[str]:
    """The tensors in `[a.npy, b.bin:f16[4,8]]`. One tensor alone is a list of one."""
    if os.path.exists(text) or text[:1] + text[-1:] != "[]":
        return [text]
    items = re.split(r",(?![^\[]*\])", text[1:-1])
    return [item.strip() for item in items if item.strip()]


def _settings(assignments: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise UserValueError(f"--set takes NAME=VALUE, but was given {assignment!r:.60}.")
        if name == "soc":
            raise UserValueError("Name the chip with --soc, not with --set.")
        if name in settings:
            raise UserValueError(f"--set gives `{name}` twice. Keep one.")
        settings[name] = text
    return settings


def outline(text: str) -> Tensor:
    with blaming(text):
        type = parse_type(text)
        if type.shape is None:
            raise UserValueError(f"a type needs its shape, as in '{type.dtype}[4,64]'.")
        info, format = DTYPES[type.dtype], type.format or "ND"
        shape = shape_in_words(type.shape, type.dtype)
        storage = jax.ShapeDtypeStruct(stored_shape(shape, info, format), info.storage)
        return Tensor(storage, shape=shape, format=format, dtype=type.dtype)


def plain_if_possible(tensor: Tensor) -> Any:
    """Operators infer more from a `Tensor` than torch_npu does from the same bytes."""
    is_plain = tensor.format == "ND" and not isinstance(tensor.dtype, str)
    return tensor.storage if is_plain else tensor

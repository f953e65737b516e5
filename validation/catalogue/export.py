"""Writes the catalogue's calls where the installed `jax-ascend probe` can read them.

    python -m validation.catalogue.export

It takes every sample and threshold, and the main limits: those with a stated bound on a size or a
number, and those between chips. Tensors keep only their type, and the range of any given values.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jax_ascend as ja
from jax_ascend.calling import OPERATORS, Kind
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.soc import FAMILIES, Soc
from jax_ascend.probe.kit import MOST_TENSOR_BYTES
from jax_ascend.probe.selection import CATALOGUED, MAIN, accepted
from jax_ascend.probe.trials import Purpose, Trial
from validation.catalogue import entries
from validation.catalogue.entry import Entry, Limit
from validation.catalogue.notation import Arguments, is_wrapped

_ROWS, _WIDTH = 16, 128  # Each kind of special value needs a row.
_BOUND = re.compile(r"multiple|at most|at least|or less|or more|\d to -?\d|positive|limit|rank 9")
# torch 2.1, which many cards' hosts have, lacks the wide unsigned types.
_IN_TORCH = {n for n, info in DTYPES.items() if info.is_native} - {"uint16", "uint32", "uint64"}
_SHORT = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


class _NotForTorchError(Exception):
    """torch has no such tensor or argument, or a kit no room for it."""


def _tensor(value: Any) -> str:
    is_tiled = is_wrapped(value) and value.format == "FRACTAL_NZ"
    is_whole = not is_wrapped(value) or is_tiled or value.storage.shape == value.shape
    if not is_whole or isinstance(value.dtype, str):
        raise _NotForTorchError
    name, size = value.dtype.name, np.prod(value.shape, dtype=object) * value.dtype.itemsize
    if name not in _IN_TORCH or 4 * size > MOST_TENSOR_BYTES:
        raise _NotForTorchError
    text = type_text(_SHORT.get(name, name), value.shape) + "@NZ" * is_tiled
    if isinstance(value, np.ndarray) and value.size and name not in ("bool", "int32", "int64"):
        with np.errstate(invalid="ignore"):
            low, high = value.astype(float).min(), value.astype(float).max()
        text += f" {low:.2g} {high:.2g}" if max(-low, high) < 200 else ""
    return text


def _spelled(op: str, arguments: Arguments) -> Arguments:
    operator, spelled = OPERATORS[op], {}
    for name, parameter in operator.parameters.items():
        value, default = arguments.get(name), operator.signature.parameters[name].default
        is_default = name not in arguments or value is default is None
        if is_default or name in operator.in_torch.hidden:
            continue
        if name == "out" and operator.in_torch.is_aten:  # torch resizes it.
            raise _NotForTorchError
        if parameter.kind == Kind.TENSORS and value is not None:
            value = list(map(_tensor, value))
        elif isinstance(value, np.ndarray | jax.ShapeDtypeStruct | ja.Tensor):
            value = _tensor(value)
        spelled[name] = value
    return spelled


def _main_limits(entry: Entry) -> list[Limit]:
    """An operator with hardly any bounds gives its first few other limits too."""
    between = [x for x in entry.limits if x.accepted.get("soc") != x.refused.get("soc")]
    own = [limit for limit in entry.limits if limit not in between]
    bounds = [limit for limit in own if _BOUND.search(limit.message)]
    return [*bounds, *own[: 4 * (len(bounds) < 2)], *between]


def _expressible(
    op: str, calls: Iterable[tuple[str, Arguments]]
) -> Iterator[tuple[str, Arguments]]:
    for label, arguments in calls:
        with contextlib.suppress(_NotForTorchError):
            yield label, _spelled(op, arguments)


def _samples(entry: Entry) -> Iterator[list[Any]]:
    """A chip that takes no sample gets a call of the support table, or the inside of a limit."""

    def is_taken(soc: Soc, arguments: Arguments) -> bool:
        return bool(accepted(soc, Trial.spelled(entry.name, Purpose.VALUES, "", arguments)))

    calls = [(sample.name or MAIN, sample.arguments) for sample in entry.samples(_ROWS, _WIDTH)]
    for each in entry.thresholds:
        calls += [(f"{each.name}, smaller", each.smaller), (f"{each.name}, larger", each.larger)]
    samples = dict(_expressible(entry.name, calls))
    spares = [p.call(dtype, p.to) for p in entry.probes for dtype in ("float16", "float32", "int8")]
    spares += [limit.accepted for limit in entry.limits]
    for name, soc in FAMILIES.items():
        if not any(is_taken(soc, arguments) for arguments in samples.values()):
            others = _expressible(entry.name, ((f"for {name}", each) for each in spares))
            samples.update(itertools.islice((x for x in others if is_taken(soc, x[1])), 1))
    return ([entry.name, label, arguments] for label, arguments in samples.items())


def _limits(entry: Entry) -> Iterator[list[Any]]:
    op = entry.name
    for limit in _main_limits(entry):
        try:
            inside, outside = _spelled(op, limit.accepted), _spelled(op, limit.refused)
        except _NotForTorchError:
            continue
        changes = {n: outside.get(n) for n in inside | outside if inside.get(n) != outside.get(n)}
        label = "; ".join(f"{n} {inside.get(n)} or {value}" for n, value in changes.items())
        if changes or limit.message != "does not have":
            yield [op, label or limit.message, inside, changes]


def current_text() -> str:
    with jax.enable_x64(True):
        lines = [x for _, e in sorted(entries().items()) for x in (*_samples(e), *_limits(e))]
    return "".join(dict.fromkeys(f"{json.dumps(x, separators=(',', ':'))}\n" for x in lines))


if __name__ == "__main__":
    Path(str(CATALOGUED)).write_text(current_text(), "utf-8")

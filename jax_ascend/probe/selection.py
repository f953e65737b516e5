"""The trials for one chip: its operators' samples, the Choices, and their limits."""

import dataclasses
import itertools
import json
from collections.abc import Collection, Iterator, Mapping
from importlib import resources
from typing import Any

import jax
import numpy as np

from jax_ascend.calling.call import Call
from jax_ascend.calling.domains import first_fault
from jax_ascend.core.soc import Soc
from jax_ascend.probe.choices import CHOICES
from jax_ascend.probe.trials import NZ, Blank, Layout, Purpose, Trial
from jax_ascend.probe.values import filled

# `python -m validation.catalogue.export` writes it. Each line has an operator, a label and its
# arguments, and for a limit also the arguments that differ on its other side.
CATALOGUED = resources.files(__package__) / "catalogued.txt"
MAIN = "main"
# torch_npu keeps the first such argument for the whole process, and would read past a smaller one.
_KEPT = {"rotary_embedding": "cos_sin_cache"}
_WEIGHTS, _THEIR_SCALES = ("weight", "x2"), ("scale", "antiquant_scale", "weight_scale")


def select(soc: Soc, operators: Collection[str]) -> list[Trial]:
    """The limits come last, since a card that lacks a check may not survive them. Needs x64."""
    lines = [json.loads(line) for line in CATALOGUED.read_text("utf-8").splitlines()]
    lines = [line for line in lines if line[0] in operators]
    samples = [each for line in lines if len(line) == 3 for each in _sample(soc, *line)]
    present = {trial.op for trial in samples}
    limits = [_limit(soc, *line) for line in lines if len(line) == 4 and line[0] in present]
    groups = [*([trial] for trial in (*samples, *_choices(soc, present))), *limits]
    return list(_distinct(groups))


def _sample(soc: Soc, op: str, label: str, arguments: Mapping[str, Any]) -> Iterator[Trial]:
    """With ordinary values and with special ones. The main sample comes in float16 too."""
    sample = Trial.spelled(op, Purpose.VALUES, label, arguments)
    half = dataclasses.replace(_in_float16(sample), label=f"{label}, float16")
    for found in (accepted(soc, each) for each in [sample, half][: 1 + (label == MAIN)]):
        if found is None:
            continue
        trial, call = found
        special = dataclasses.replace(trial, label=f"{trial.label}, special values")
        for each in (filled(trial, call), filled(special, call, special=True)):
            if _is_defined(soc, each):
                yield each


def _choices(soc: Soc, operators: Collection[str]) -> Iterator[Trial]:
    for choice in CHOICES:
        for op, arguments in choice.calls:
            if op not in operators or soc.arch not in choice.chips:
                continue
            trial = Trial.spelled(op, Purpose.CHOICE, choice.row, arguments)
            if choice.refuses:
                yield from [filled(trial, None)] * (_call(soc, trial) is None)
            elif found := accepted(soc, trial):
                yield filled(*found)


def _limit(
    soc: Soc, op: str, label: str, arguments: Mapping[str, Any], changes: Mapping[str, Any]
) -> list[Trial]:
    """Both sides, if the limit is this chip's. One with no `changes` lies between chips."""
    sides = [Trial.spelled(op, Purpose.LIMIT, label, {**arguments, **c}) for c in ({}, changes)]
    try:
        if not changes:
            found = _laid_out(soc, sides[0])
            trials = [filled(*found or (sides[0], None))]
            return trials if not found or _is_defined(soc, trials[0]) else []
        if not (found := accepted(soc, sides[0])):
            return []
        inside, call = found
        outside = sides[1] if soc.has_bfloat16 else _in_float16(sides[1])
        outside = dataclasses.replace(outside, layouts={**inside.layouts, **outside.layouts})
        if isinstance(outside.checked(soc), Call):
            return []
    except NotImplementedError:
        return []
    inside = filled(inside, call)
    return [inside, filled(outside, None)] if _is_defined(soc, inside) else []


def _call(soc: Soc, trial: Trial) -> Call | None:
    outcome = trial.checked(soc)
    return outcome if isinstance(outcome, Call) else None


def _is_defined(soc: Soc, trial: Trial) -> bool:
    """Whether its values pass the checks too, and keep the card within its tensors."""
    try:
        call = _call(soc, trial)
    except NotImplementedError:
        return False
    return call is not None and not first_fault(call.recipe.domains, trial.bound(soc))


def accepted(soc: Soc, trial: Trial) -> tuple[Trial, Call] | None:
    """The trial in a form that the chip takes from torch, if there is one."""
    try:
        return _laid_out(soc, trial if soc.has_bfloat16 else _in_float16(trial))
    except NotImplementedError:
        return None


def _laid_out(soc: Soc, trial: Trial) -> tuple[Trial, Call] | None:
    """torch wants some weights in NZ or transposed, where JAX can tell from their shapes."""

    def options(names: tuple[str, ...], *layouts: Layout) -> Iterator[dict[str, Layout]]:
        yield {}
        for name, layout in itertools.product(names, layouts):
            ranks = [len(x.shape) for x in jax.tree.leaves(trial.arguments.get(name))]
            if min(ranks, default=0) >= (2 if isinstance(layout, str) else -layout):
                yield {name: layout}

    is_product = "matmul" in trial.op
    weights = options(_WEIGHTS * is_product, NZ, -2)
    for weight, scale in itertools.product(weights, options(_THEIR_SCALES * is_product, -2, -3)):
        laid_out = dataclasses.replace(trial, layouts={**weight, **scale, **trial.layouts})
        if call := _call(soc, laid_out):
            return laid_out, call
    return None


def _in_float16(trial: Trial) -> Trial:
    def converted(value: Any) -> Any:
        if isinstance(value, Blank) and value.dtype == "bfloat16":
            return dataclasses.replace(value, dtype=np.dtype(np.float16))
        return "float16" if isinstance(value, str) and value == "bfloat16" else value

    arguments = {name: jax.tree.map(converted, value) for name, value in trial.arguments.items()}
    return dataclasses.replace(trial, arguments=arguments)


def _distinct(groups: list[list[Trial]]) -> Iterator[Trial]:
    """Samples for different chips can come to the same call on this one."""

    def key(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray)
        return (value.dtype, value.shape, hash(value.tobytes())) if is_array else value

    seen, kept = set(), dict[str, Any]()
    for group in filter(None, groups):
        op, purpose = group[0].op, group[0].purpose
        if op in _KEPT:
            types = {key(trial.arguments[_KEPT[op]])[:2] for trial in group}
            if types != kept.setdefault(op, types):
                continue
        calls = [(jax.tree.map(key, dict(trial.arguments)), trial.layouts) for trial in group]
        identity = op, purpose, purpose == Purpose.CHOICE and group[0].label, repr(calls)
        if identity not in seen:
            seen.add(identity)
            yield from group

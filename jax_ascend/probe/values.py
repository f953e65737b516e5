"""Seeded values for a trial's blank tensors."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import Kind
from jax_ascend.calling.call import Call
from jax_ascend.calling.domains import Domain
from jax_ascend.comparison.drawing import drawn
from jax_ascend.core.spec import Spec
from jax_ascend.probe.trials import Blank, Purpose, Trial

# A larger tensor is zero but for the ends of its rows, so that it and its results compress.
_MOST_DENSE, _END = 2**16, 128


def filled(trial: Trial, call: Call | None, special: bool = False) -> Trial:
    """`call` is `None` for one that is refused. `special` goes for the first tensor of data."""
    domains, parameters = call.recipe.domains if call else {}, trial.operator.parameters
    tensors = (n for n in parameters if parameters[n].holds_tensors and n in trial.arguments)
    data = next((name for name in tensors if name not in domains), None)

    def values(name: str, value: Any) -> Any:
        random = np.random.default_rng([*name.encode()])

        def of(blank: Any) -> Any:
            if not isinstance(blank, Blank):
                return blank
            domain = domains.get(name)
            if domain is None and (call is None or trial.purpose == Purpose.LIMIT):
                # A card may run what we refuse, and 0 is the index that does the least harm.
                is_index = blank.dtype.kind in "iub" and parameters[name].kind != Kind.INTEGERS
                return np.full(blank.shape, not is_index, blank.dtype)
            return _drawn(blank, random, domain, special and name == data)

        return jax.tree.map(of, value)

    arguments = {name: values(name, value) for name, value in trial.arguments.items()}
    return dataclasses.replace(trial, arguments=arguments)


def _drawn(
    blank: Blank, random: np.random.Generator, domain: Domain | None, special: bool
) -> np.ndarray:
    if blank.bounds and domain is None:
        low, high = blank.bounds
        values = random.uniform(low, high, blank.shape).astype(blank.dtype)
    else:
        values = drawn(Spec.new(blank.shape, blank.dtype.name), random, domain, special)
    if math.prod(blank.shape) > _MOST_DENSE and domain is None:
        values[..., _END:-_END] = 0
    return values

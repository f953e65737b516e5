"""What a contract says of its results is what its kernel does, since `compare` trusts it."""

import jax
import numpy as np
import pytest
from catalogued import SMALL, case

from jax_ascend.calling import OPERATORS
from jax_ascend.comparison import elements
from jax_ascend.comparison.hypothesis import Hypothesis
from jax_ascend.comparison.rerun import Rerun
from jax_ascend.numerics import variation
from validation.catalogue import entries

EVERY_SAMPLE = [case(name, id=name, slow=name not in entries()) for name in SMALL]


def rerun(name):
    call = SMALL[name]
    operator = OPERATORS[call.entry.name]
    return Rerun(operator, operator.bind(**call.arguments))


@pytest.mark.parametrize("name", EVERY_SAMPLE)
def test_free_steps_and_casts_are_as_declared(name):
    call = rerun(name)
    own = {name: each.words for name, each in call.results.items() if each.result.is_defined}
    own = {name: words for name, words in own.items() if words.size}
    assert Hypothesis(call).gives(own)

    is_unrounded = any(result.round_mode for result in call.declared.values())
    still = call.varied([], unrounded=is_unrounded)
    for step in call.free_steps:
        moved = call.varied([(step, 2**21)], unrounded=is_unrounded)
        changed = {
            name
            for name in own
            if not np.array_equal(*(elements.flat_bytes(run[name]) for run in (still, moved)))
        }
        assert changed
        assert changed <= {name for name in own if step in call.declared[name].free_steps}


@pytest.mark.parametrize("name", SMALL)
def test_no_free_step_goes_undeclared(name, monkeypatch):
    met = set()
    for method in ("vary", "vary_sum"):
        monkeypatch.setattr(variation.FreeStep, method, lambda s, v, *_: met.add(s) or v)
    call = rerun(name)
    prepared = call._call
    # Kernels are traced once for each variation, and no other test has this one.
    with variation.varied(variation.Variation(steps=(name,))):
        jax.eval_shape(
            lambda storages: prepared._deliver(prepared.recipe.kernel, storages),
            prepared._storages(call.arguments),
        )
    assert met == set(call.free_steps)

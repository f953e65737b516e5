"""Seeded random calls, valid and not. A call is refused cleanly, or gives the oracle's result."""

import re

import chex
import hypothesis
import jax
import numpy as np
import pytest

import jax_ascend as ja
from validation.catalogue import entries
from validation.catalogue.agreement import assert_agrees
from validation.catalogue.drawing import random_calls
from validation.catalogue.notation import filled, is_tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


def for_random_calls(entry, count, check):
    settings = hypothesis.settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    @settings
    @hypothesis.given(random_calls(entry.random, entry.parameters))
    def run(call):
        check(call)

    run()


def outcome(function, *args, **kwargs):
    """What a call returns, or the class and text of a permitted error."""
    try:
        return function(*args, **kwargs)
    except (ja.AclnnError, NotImplementedError, TypeError) as error:
        if isinstance(error, TypeError) and not re.match(r"\w+: `\S+` (must be|is) ", str(error)):
            raise
        return type(error), str(error)


def as_function(entry, arguments):
    """A call as a function of its tensors, and those tensors."""
    tensors = {name: value for name, value in arguments.items() if is_tensor(value)}
    return lambda tensors: entry.function(**arguments | tensors), tensors


def is_accepted(entry, call):
    """A refusal must read the same from `plan`, from a bare call and under a trace."""
    arguments = call.with_values()
    if isinstance(outcome(ja.plan, entry.function, **arguments), ja.Plan):
        return True
    function, tensors = as_function(entry, arguments)
    with jax.enable_x64(True):  # Or JAX narrows 64-bit arguments before the operator sees them.
        planned = outcome(ja.plan, entry.function, **arguments)
        assert outcome(function, tensors) == planned
        assert outcome(jax.eval_shape, function, tensors) == planned
    return False


def check_planned(entry, call):
    plan = ja.plan(entry.function, **call.with_values())
    got = plan()
    assert_agrees(entry, filled(call.arguments), got)
    chex.assert_trees_all_equal_shapes_and_dtypes(plan.outputs, got)


def check_mapped(entry, call):
    function, tensors = as_function(entry, call.with_values())
    with jax.enable_x64(True):
        batch = jax.jit(jax.vmap(function))(jax.tree.map(lambda a: a[None], tensors))
    assert_agrees(entry, filled(call.arguments), jax.tree.map(lambda a: np.asarray(a)[0], batch))


def survey(entry, count):
    """Checks `count` calls without compiling any, and returns those that could run."""
    accepted, refused = [], []
    for_random_calls(
        entry, count, lambda call: (accepted if is_accepted(entry, call) else refused).append(call)
    )
    runnable = [call for call in accepted if call.can_run]
    assert len(runnable) >= count // 40, "The entry's `random` draws too few valid calls."
    assert len(refused) >= count // 40
    return runnable


@pytest.mark.parametrize("name", entries())
def test_a_few_random_calls(name):
    call = survey(entries()[name], 40)[-1]
    print(call)
    check_planned(entries()[name], call)


@pytest.mark.slow
@pytest.mark.parametrize("name", entries())
def test_many_random_calls(name):
    runnable = survey(entries()[name], 400)
    for call in runnable[:: -(len(runnable) // 6)]:
        print(call)
        check_planned(entries()[name], call)
        check_mapped(entries()[name], call)

"""Every operator has an entry, and computes what the entry's oracle does."""

import chex
import jax
import numpy as np
import pytest
from catalogued import SMALL, assert_as_bare, case

import jax_ascend as ja
from validation.catalogue import entries
from validation.catalogue.agreement import assert_agrees, differences, expected, lent
from validation.catalogue.entry import OPERATORS
from validation.catalogue.notation import filled

THRESHOLDS = [
    case(entry, threshold, id=f"{name}-{threshold.name}", slow=threshold.slow)
    for name, entry in entries().items()
    for threshold in entry.thresholds
]


def test_every_operator_has_an_entry_with_a_main_sample_a_limit_and_a_probe():
    assert set(entries()) == set(OPERATORS)
    for name, entry in entries().items():
        assert not SMALL[name].sample.slow, name
        assert entry.limits, name
        assert entry.probes, name


@pytest.mark.parametrize("name", [case(n, id=n, slow=c.sample.slow) for n, c in SMALL.items()])
def test_a_sample_matches_the_oracle_and_its_plan(name):
    call = SMALL[name]
    got = call.run()
    call.assert_agrees(got)
    plan = ja.plan(call.op, **call.sample.arguments)
    chex.assert_trees_all_equal_shapes_and_dtypes(plan.outputs, got)
    assert_as_bare(call, plan(**call.rows, **call.shared))
    assert plan.op in repr(plan)
    assert plan.op in plan._repr_html_()


@pytest.mark.parametrize("name", entries())
def test_a_wrong_element_in_any_result_is_noticed(name):
    call = SMALL[name]
    results, structure = jax.tree.flatten(call.run())
    for index, result in enumerate(results):
        if result.size:
            wrong = np.array(result)
            wrong.reshape(-1).view(np.uint8)[wrong.itemsize - 1] ^= 0x40
            spoiled = structure.unflatten([*results[:index], wrong, *results[index + 1 :]])
            with pytest.raises(AssertionError, match="differs from the oracle"):
                call.assert_agrees(spoiled)


def corner(array, like):
    return array[(*map(slice, like.shape), ...)]


def padded(threshold, steps):
    """The smaller call's values, in tensors that have grown toward the larger's `steps` times."""

    def pad(values, larger):
        if not isinstance(larger, jax.ShapeDtypeStruct) or not larger.shape:
            return values if isinstance(larger, jax.ShapeDtypeStruct) else larger
        growth = np.subtract(larger.shape, values.shape)
        return np.pad(values, [(0, steps * size) for size in growth])

    return jax.tree.map(pad, filled(threshold.smaller), threshold.larger)


@pytest.mark.parametrize(("entry", "threshold"), THRESHOLDS)
def test_both_sides_of_a_threshold_match_the_oracle(entry, threshold):
    for arguments in (filled(threshold.smaller), padded(threshold, 1)):
        assert_agrees(entry, arguments, entry.function(**arguments))


@pytest.mark.parametrize(("entry", "threshold"), THRESHOLDS)
def test_the_results_change_at_a_threshold_and_not_after_it(entry, threshold):
    smaller = filled(threshold.smaller)
    before = expected(entry, **smaller)
    sums = lent(entry, smaller, before)

    def shared_results(arguments):
        """Padding changes a mean, so the smaller call's sums are lent to the larger."""
        own = jax.tree.map(np.array, lent(entry, arguments, expected(entry, **arguments)))
        for name, values in sums.items():
            corner(own[name], values)[...] = values
        return jax.tree.map(corner, expected(entry, **arguments, **own), before)

    after, further = (shared_results(padded(threshold, steps)) for steps in (1, 2))
    assert differences(entry, smaller, after, before)
    assert not differences(entry, smaller, further, after)

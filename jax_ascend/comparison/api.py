"""`compare`: rerun, read, explain, measure."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax_ascend.calling import Operand, find_operator
from jax_ascend.calling.domains import first_fault
from jax_ascend.calling.results import flattened
from jax_ascend.comparison import patterns
from jax_ascend.comparison.measuring import is_identical, measure
from jax_ascend.comparison.reading import Reading, read
from jax_ascend.comparison.report import Explanation, Report
from jax_ascend.comparison.rerun import Rerun
from jax_ascend.comparison.search import MOST_FAULTS, explain
from jax_ascend.comparison.standards import EDITIONS, LATEST_EDITION
from jax_ascend.core.errors import UserValueError

Dumps = Operand[Any] | bytes | Sequence[Any] | Mapping[str, Any]


def compare(
    op: Callable[..., Any] | str,
    /,
    *args: Any,
    actual: Dumps,
    edition: int = LATEST_EDITION,
    exact: bool = False,
    **kwargs: Any,
) -> Report:
    """Runs a call, compares a device's results with it, and looks for the cause of differences.

    Args:
      op: an operator or its name. Arguments other than the next three go to it.
      actual: the device's first result, its results in order, or a dict of them by name. Those
        left out or `None` are not compared. `bytes` take the result's dtype and shape.
      edition: of Huawei's precision standard: 1, 2 or 3.
      exact: pass only identical bytes, whatever the standard allows.

    Raises:
      ValueError: a dump cannot be its result in any known dtype or layout, no element can be
        compared, or a group list or an index leaves the chip's results undefined.
      AclnnError: the chip would refuse the call.

    >>> import numpy as np
    >>> x = np.float16([[1, 2, 3, 4]])
    >>> report = compare("dynamic_mx_quant", x, actual=np.uint8([[0x24, 0x56]]))
    >>> report.passed, report.results["y"].differing, report.explanations[0].text
    (False, 4, 'the two nibbles of each byte swapped')
    """
    if edition not in EDITIONS:
        raise UserValueError(
            f"compare: `edition` is {edition!r}, but must be one of {[*EDITIONS]}."
        )
    operator = find_operator(op)
    call = Rerun(operator, operator.bind(*args, **operator.implied_by(op, args) | kwargs))
    if fault := first_fault(call.domains, call.arguments):
        raise UserValueError(
            f"compare: {fault}. A chip does not check that, and its results are then undefined, so "
            "no dump is right. Check that the values, and the options that say how to read them, "
            "are the device's. If they are, the fault is in the code that made them."
        )
    return examine(call, _by_name(call, actual), edition, exact)


def examine(
    call: Rerun,
    dumps: Mapping[str, Any],
    edition: int = LATEST_EDITION,
    exact: bool = False,
    most_faults: int = MOST_FAULTS,
) -> Report:
    """`compare`, for a call that is already checked."""
    readings, not_compared = _read_all(call, dumps)
    wrong = {
        name: call.results[name].where_defined(reading.words)
        for name, reading in readings.items()
        if not is_identical(reading, call.results[name])
    }
    causes = explain(call, readings, most_faults) if wrong else []
    found = {} if causes else patterns.find(call, wrong)
    explanations = tuple(
        Explanation(tuple(f.name for f in faults), "; and ".join(f.text for f in faults))
        for faults in causes
    )
    named = {explanation.faults for explanation in explanations}
    excuse = next((s for s in call.free_steps if s.excuses and (s.name,) in named), None)
    results = {}
    for name, reading in readings.items():
        pattern = found.get(name)
        report = measure(call, name, reading, EDITIONS[edition], locates=not causes)
        report = dataclasses.replace(report, pattern=pattern.text if pattern else None)
        if exact:
            report = dataclasses.replace(
                report, passed=report.identical, rule="identical bytes", measured=""
            )
        elif excuse and not report.passed and excuse in call.declared[name].free_steps:
            rule = f"{report.rule}; or else what `{excuse.name}` can give"
            report = dataclasses.replace(report, passed=True, rule=rule)
        results[name] = report
    clues = tuple(pattern.name for pattern in found.values())
    return Report(
        call.operator.name,
        call.soc.name,
        edition,
        results,
        not_compared,
        explanations,
        exact,
        clues,
    )


def _read_all(call: Rerun, dumps: Mapping[str, Any]) -> tuple[dict[str, Reading], dict[str, str]]:
    """The dumps that can be compared, and why the other results cannot."""
    readings, not_compared, wanted = {}, {}, []
    for name, expected in call.results.items():
        if not (expected.result.is_defined and expected.defined_share):
            not_compared[name] = "the chip leaves it undefined in this call"
            continue
        if dumps.get(name) is None:
            not_compared[name] = "no dump was given"
        else:
            readings[name] = read(dumps[name], expected)
        if expected.words.size:
            wanted.append(name)
    if not wanted:
        raise UserValueError(
            f"compare: there is nothing to compare, as this call of {call.operator.name} writes no "
            "element. Dump a call whose tensors, and whose groups if it has any, are not all empty."
        )
    if readings.keys().isdisjoint(wanted):
        raise UserValueError(
            f"compare: there is nothing to compare. Give a dump of {' or '.join(wanted)}."
        )
    return readings, not_compared


def _by_name(call: Rerun, actual: Dumps) -> Mapping[str, Any]:
    known = f"the results of {call.operator.name} are {', '.join(call.declared)}"
    if isinstance(actual, Mapping):
        dumps = flattened(actual)
        if unknown := [name for name in dumps if name not in call.declared]:
            raise UserValueError(f"compare: a dump is named {unknown[0]!r}, but {known}.")
        return dumps
    sequence = actual if isinstance(actual, list | tuple) else [actual]
    in_order = flattened({f"{i}.": dump for i, dump in enumerate(sequence)})
    if len(in_order) > len(call.declared):
        raise UserValueError(f"compare: there are {len(in_order)} dumps, but {known}.")
    return dict(zip(call.declared, in_order.values(), strict=False))

"""Whether the card did with a trial what jax_ascend does."""

import base64
import collections
import dataclasses
import enum
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jax_ascend.calling import Operator, Result
from jax_ascend.calling.call import Call
from jax_ascend.calling.domains import first_fault
from jax_ascend.calling.results import flattened
from jax_ascend.comparison.api import examine
from jax_ascend.comparison.report import Report
from jax_ascend.comparison.rerun import Rerun
from jax_ascend.comparison.search import NAN_BITS
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.errors import UserError
from jax_ascend.core.soc import Soc
from jax_ascend.probe.choices import BY_ROW
from jax_ascend.probe.kit import MOST_TENSOR_BYTES, unpacked, unreturned
from jax_ascend.probe.trials import Purpose, Trial


class Verdict(enum.Enum):
    IDENTICAL = "Identical"
    FREE = "Within a freedom"
    ALIKE = "Taken or refused alike"
    DIFFERED = "Differed"
    NOT_RUN = "No result"

    @property
    def agrees(self) -> bool:
        return self not in (Verdict.DIFFERED, Verdict.NOT_RUN)


class Outcome(NamedTuple):
    """`text` is our own, and `quoted` may be a stranger's."""

    verdict: Verdict
    text: str = ""
    quoted: str = ""


@dataclasses.dataclass(frozen=True)
class Finding:
    op: str
    purpose: Purpose
    label: str
    outcome: Outcome


_BOTH_REFUSE = Outcome(Verdict.ALIKE, "refused")
_NO_RESULT = {
    "unable": "the call could not be made",
    "failed": "it failed while it ran",
    "broke": "it left the card unusable",
}


def judge(calls: Iterable[tuple[Trial, Mapping[str, Any] | None]], soc: Soc) -> list[Finding]:
    """Needs x64. A card that refuses everything must not seem to share our limits."""
    findings, taken = [], collections.defaultdict[tuple[str, str | None], list[bool]](list)
    for trial, record in calls:
        try:
            call = trial.checked(soc)
            outcome = _outcome(trial, call if isinstance(call, Call) else call.rule, record)
        except UserError as error:  # As for a kit from a later release.
            call, outcome = None, Outcome(Verdict.NOT_RUN, "it cannot be judged", str(error))
        if isinstance(call, Call):
            for label in (None, trial.label):
                taken[trial.op, label].append("results" in (record or ()))
        findings.append(Finding(trial.op, trial.purpose, trial.label, outcome))

    def checked(finding: Finding) -> Finding:
        valid_calls = taken.get((finding.op, finding.label)) or taken[finding.op, None]
        if finding.outcome != _BOTH_REFUSE or any(valid_calls):
            return finding
        text = "its refusal shows nothing, since the valid calls beside it gave no result either"
        return dataclasses.replace(finding, outcome=Outcome(Verdict.NOT_RUN, text))

    return list(map(checked, findings))


def _outcome(trial: Trial, call: Call | str, record: Mapping[str, Any] | None) -> Outcome:
    """In place of a call that we refuse comes the rule that it breaks."""
    if record is None:
        return Outcome(Verdict.NOT_RUN, "the run did not get this far")
    for key, text in _NO_RESULT.items():
        if key in record:
            return Outcome(Verdict.NOT_RUN, text, str(record[key]))
    if "refused" in record:
        refusal = Outcome(Verdict.DIFFERED, "the card refuses it", str(record["refused"]))
        return _BOTH_REFUSE if isinstance(call, str) else refusal
    if "results" not in record:
        return Outcome(Verdict.NOT_RUN, "it killed the process")
    if isinstance(call, str):
        return Outcome(Verdict.DIFFERED, "the card takes what jax_ascend refuses", call)
    wanted = {n: r for n, r in call.results.items() if r.is_defined and r.spec.size}
    try:
        given = _by_name(trial.operator, *record["results"])
        for name, result in wanted.items():
            if (found := _shape(given.get(name))) != result.spec.shape:
                text = f"`{name}` has another shape than {list(result.spec.shape)}"
                return Outcome(Verdict.DIFFERED, text, "none" if found is None else str([*found]))
        if trial.purpose == Purpose.LIMIT or not wanted:
            return Outcome(Verdict.ALIKE, "taken")
        dumps = {name: _array(given[name], result) for name, result in wanted.items()}
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        return Outcome(Verdict.NOT_RUN, "its record is damaged", str(error))
    return _compared(trial, call.soc, dumps)


def _by_name(operator: Operator, returned: Any, written: list[Any]) -> dict[str, Any]:
    names = [name for name in operator.results if name not in unreturned(operator)]
    values = [returned] if len(names) == 1 else returned or []
    pairs = [*zip(names, values, strict=False), *zip(unreturned(operator), written, strict=True)]
    return flattened(dict(pairs))


def _shape(record: Any) -> tuple[int, ...] | None:
    return None if record is None else () if isinstance(record, int) else tuple(record["shape"])


def _array(record: Any, result: Result) -> np.ndarray:
    if isinstance(record, int):
        return np.array(record, result.spec.storage_dtype)
    is_bytes = record["dtype"] == "float4_e2m1fn_x2"
    dtype = DTYPES["uint8" if is_bytes else record["dtype"]].storage
    return unpacked(base64.b64decode(record["data"]), dtype, result.spec.shape)


def _compared(trial: Trial, soc: Soc, dumps: Mapping[str, np.ndarray]) -> Outcome:
    call = Rerun(trial.operator, trial.bound(soc))
    sizes = (math.prod(r.spec.storage_shape) for r in call.declared.values())
    if max(sizes) > MOST_TENSOR_BYTES:
        return Outcome(Verdict.NOT_RUN, "its results are larger than any in a kit")
    if trial.purpose == Purpose.CHOICE:
        whole = BY_ROW[trial.label].whole if trial.label in BY_ROW else ()
        for name in call.results.keys() & whole:
            call.results[name] = dataclasses.replace(call.results[name], defined=None)
    elif fault := first_fault(call.domains, call.arguments):
        return Outcome(Verdict.NOT_RUN, "its results are undefined", fault)
    try:
        # The search for faults compiles many programs, which most differences do not need.
        report = examine(call, dumps, most_faults=0)
    except UserError as error:
        return Outcome(Verdict.DIFFERED, "a result has another type", str(error))
    if report.identical:
        return Outcome(Verdict.IDENTICAL)
    freedoms = {NAN_BITS.name, *(step.name for step in call.free_steps)}
    if free := [each for each in report.explanations if set(each.faults) <= freedoms]:
        return Outcome(Verdict.FREE, free[0].text)
    return Outcome(Verdict.DIFFERED, _described(examine(call, dumps)))


def _described(report: Report) -> str:
    sentences = []
    for name, result in report.results.items():
        if not result.identical:
            first = f", first at {result.first}" if result.first else ""
            sentences += [f"`{name}`: {result.outcome}{first}"]
            sentences += [f"Pattern: {result.pattern}"] if result.pattern else []
    causes = "; or ".join(explanation.text for explanation in report.explanations)
    return ". ".join([*sentences, f"Cause: {causes or 'unknown'}"])


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    order = [Verdict.DIFFERED, Verdict.NOT_RUN, Verdict.FREE, Verdict.IDENTICAL, Verdict.ALIKE]
    return min(outcomes, key=lambda outcome: order.index(outcome.verdict))

"""Runs conformance cases, and reports their outcomes."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

import jax_ascend as ja
from jax_ascend.core.display import printable, table
from jax_ascend.core.soc import resolve_soc
from jax_ascend.core.tiling import tile_dynamic_quant
from validation import oracle
from validation.harness.cases import Case, CaseTensor, TilingCase, load_cases, load_tiling_cases
from validation.harness.matching import description_mismatch, mismatch
from validation.oracle.dtypes import Array

MODES = ("bare", "jit", "oracle")
TILING = "tiling"

# The oracle can only give shapes by computing, which some shape-only cases are too large for.
_MOST_STAND_IN_ELEMENTS = 2**22


@dataclasses.dataclass(frozen=True)
class Outcome:
    op: str
    id: str
    soc: str
    mode: str
    verdict: Literal["passed", "failed", "skipped", "absent"]
    reason: str | None = None


def run_folder(
    folder: Path | str, ops: Collection[str] | None = None, modes: Sequence[str] = ("bare", "jit")
) -> Iterator[Outcome]:
    for case in load_cases(folder, ops):
        for mode in modes:
            yield run_case(case, mode)
    if set(modes) != {"oracle"} and (ops is None or not {TILING, "dynamic_quant"}.isdisjoint(ops)):
        yield from map(run_tiling_case, load_tiling_cases(folder))


def run_case(case: Case, mode: str) -> Outcome:
    if not hasattr(ja, case.op):
        return Outcome(case.op, case.id, case.soc, mode, "absent")
    if mode == "oracle":
        if not _oracle_can_run(case):
            return Outcome(case.op, case.id, case.soc, mode, "skipped")
        check = functools.partial(_check_oracle, case)
    else:
        check = functools.partial(_check_package, case, traced=mode == "jit")
    return _outcome(case.op, case.id, case.soc, mode, check)


def run_tiling_case(case: TilingCase) -> Outcome:
    return _outcome(TILING, case.id, case.soc, "host", functools.partial(_check_tiling, case))


def outputs_mismatch(case: Case, results: Sequence[Any]) -> str | None:
    """Compares results with those of a case. Where it has no data, shapes and dtypes will do."""
    if case.outputs is None:
        return None
    if len(results) != len(case.outputs):
        return f"{len(results)} outputs, expected {len(case.outputs)}"
    for position, (got, want) in enumerate(zip(results, case.outputs, strict=True)):
        if want is None:
            continue
        reason = description_mismatch(got, want)
        if reason is None and want.storage is not None:
            defined = ... if want.rows is None else slice(want.rows)
            reason = mismatch(np.asarray(got)[defined], want.dense()[defined], want.match)
        if reason is not None:
            return f"output {position}: {reason}"
    return None


def _outcome(op: str, id: str, soc: str, mode: str, check: Callable[[], str | None]) -> Outcome:
    try:
        reason = check()
    except Exception as error:  # One crash must not hide the other cases.
        reason = f"raised {type(error).__name__}: {error}"
    return Outcome(op, id, soc, mode, "passed" if reason is None else "failed", reason)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def _oracle_can_run(case: Case) -> bool:
    elements = sum(math.prod(tensor.shape) for tensor in case.tensors)
    return case.status == 0 and (case.has_data or elements <= _MOST_STAND_IN_ELEMENTS)


def _check_oracle(case: Case) -> str | None:
    def values(tensor: CaseTensor) -> Array:
        return np.zeros(tensor.shape, tensor.dtype) if tensor.storage is None else tensor.dense()

    args, kwargs = case.arguments(values)
    result = getattr(oracle, case.op)(*args, **kwargs, soc=case.soc)
    return outputs_mismatch(case, _as_tuple(result))


def _check_package(case: Case, *, traced: bool) -> str | None:
    with jax.enable_x64(True):
        try:
            result = _call_package(case, traced)
        except ja.AclnnError as refusal:
            if refusal.status == case.status:
                return None
            return f"status is {refusal.status}, expected {case.status}: {refusal}"
        if case.status != 0:
            return f"status is 0, expected {case.status}: {case.why}"
        return outputs_mismatch(case, [_comparable(case, part) for part in _as_tuple(result)])


def _call_package(case: Case, traced: bool) -> Any:
    def operand(tensor: CaseTensor) -> Any:
        storage: Any = tensor.storage
        if storage is None:
            storage = jax.ShapeDtypeStruct(tensor.storage_shape, tensor.dtype)
        if tensor.is_plain:
            return storage
        return ja.Tensor(
            storage,
            shape=tensor.shape,
            strides=tensor.strides,
            offset=tensor.offset,
            format=tensor.format or "ND",
        )

    op = getattr(ja, case.op)
    computes = case.has_data and case.status == 0
    if not traced:
        args, kwargs = case.arguments(operand)
        if computes:
            return op(*args, **kwargs, soc=case.soc)
        return ja.plan(op, *args, **kwargs, soc=case.soc).outputs

    # Beside real data, a tensor without any (an `out`) cannot be an argument of jit.
    inputs = [each for each in case.tensors if each.storage is not None or not case.has_data]

    def call(*tracers: Any) -> Any:
        tracer_of = dict(zip(inputs, tracers, strict=True))
        args, kwargs = case.arguments(lambda t: tracer_of[t] if t in tracer_of else operand(t))
        return op(*args, **kwargs, soc=case.soc)

    operands = [operand(tensor) for tensor in inputs]
    return jax.jit(call)(*operands) if computes else jax.eval_shape(call, *operands)


def _comparable(case: Case, result: Any) -> Any:
    """The array, or the description of one, that a case's expected output stands for."""
    if not isinstance(result, ja.Tensor):
        return result
    if case.op == "format_cast":
        return result.storage
    if case.has_data:
        return result.dense()
    return jax.ShapeDtypeStruct(result.shape, result.storage.dtype)


def _check_tiling(case: TilingCase) -> str | None:
    soc = dataclasses.replace(resolve_soc(case.soc), **case.platform)
    options = dict(case.input)
    tiling = tile_dynamic_quant(soc, tuple(options.pop("shape")), **options)
    if tiling is None:
        return "there is no tiling"
    differences = _field_differences(tiling.vendor_fields(), case.expect)
    for per_core in case.per_core:
        expected = dict(per_core)
        core = expected.pop("core")
        fields = tiling.core(core).vendor_fields()
        differences += [f"core {core}: {each}" for each in _field_differences(fields, expected)]
    return "; ".join(differences) or None


def _field_differences(got: Mapping[str, float], want: Mapping[str, float]) -> list[str]:
    return [
        f"{field} is {got.get(field, 'missing')}, expected {value}"
        for field, value in want.items()
        if got.get(field) != value
    ]


def format_report(outcomes: Sequence[Outcome]) -> str:
    """A table of passes by operator and chip, then the failures, then the totals."""
    verdicts = collections.Counter(outcome.verdict for outcome in outcomes)
    ran = [outcome for outcome in outcomes if outcome.verdict in ("passed", "failed")]
    lines = [_passes_table(ran) if ran else "No case was run.", ""]
    lines += [
        f"FAILED {each.op}/{each.id} [{each.soc}, {each.mode}]: {each.reason}"
        for each in ran
        if each.verdict == "failed"
    ]
    if skipped := verdicts["skipped"]:
        lines.append(f"{skipped} skipped by the oracle: refusals, and large cases without data")
    if absent := sorted({outcome.op for outcome in outcomes if outcome.verdict == "absent"}):
        lines.append(f"{verdicts['absent']} absent, since jax_ascend has no {', '.join(absent)}")
    lines.append(f"{verdicts['passed']} passed, {verdicts['failed']} failed")
    return printable("\n".join(lines))


def _passes_table(outcomes: Sequence[Outcome]) -> str:
    totals = collections.Counter((each.op, each.soc) for each in outcomes)
    passes = collections.Counter((e.op, e.soc) for e in outcomes if e.verdict == "passed")
    ops = sorted({op for op, _ in totals})
    socs = sorted({soc for _, soc in totals})

    def cell(op: str, soc: str) -> str:
        return f"{passes[op, soc]}/{totals[op, soc]}" if totals[op, soc] else "-"

    rows = [[op, *(cell(op, soc) for soc in socs)] for op in ops]
    return table(rows, ["passed/run", *socs], right_aligned_from=1)

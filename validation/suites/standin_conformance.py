"""Runs a folder's value cases through the torch_npu stand-in.

    python -m validation.suites.standin_conformance FOLDER [--op NAME ...]

Arguments are npu tensors with the case's strides and format, and the call is the one that torch
code would make. Cases that torch cannot express, in whole or in part, are listed with the reason.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import OPERATORS, Kind
from jax_ascend.core.dtypes import DTYPES, FP4, TORCH_NPU_BASE, dtype_name
from jax_ascend.core.soc import resolve_soc
from jax_ascend.core.storage_formats import FORMAT_CODES, TILED_FORMATS, format_name, storage_shape
from jax_ascend.torch_npu import install
from validation.harness.cases import Case, CaseTensor, load_cases
from validation.harness.matching import mismatch
from validation.harness.runner import Outcome, format_report, outputs_mismatch
from validation.oracle.chips import generation
from validation.oracle.dtypes import Array, numpy_dtype
from validation.oracle.math.layouts import logical_values

_INTEGER_DIVISION = "torch refuses to divide integers without `out=`, so it was given one"
_TILED_BYTES = "torch cannot read tiled storage, so the values and the format label were compared"
_PACKED_ROWS = "torch tells how an operand is packed by its strides, so it got a transposed view"
_TRANSPOSED_ROWS = "torch needs `x` transposed for groups along K, so it got such a view"
_IN_NZ = "torch needs this weight in NZ, so it was cast"


def run_case(case: Case) -> Outcome:
    if case.op not in OPERATORS:
        return Outcome(case.op, case.id, case.soc, "torch", "absent")
    if any(stride < 0 for tensor in case.tensors for stride in tensor.strides or ()):
        return Outcome(case.op, case.id, case.soc, "torch", "skipped", "negative strides")
    install(case.soc)
    try:
        reason = _check(case)
    except Exception as error:  # One crash must not hide the other cases.
        reason = f"raised {type(error).__name__}: {error}"
    return Outcome(case.op, case.id, case.soc, "torch", "failed" if reason else "passed", reason)


def adaptation(case: Case) -> str | None:
    """How the case had to change for torch, if it did."""
    if case.op not in OPERATORS:
        return None
    given = _by_name(case)
    if case.op == "format_cast" and format_name(given["format"]) in TILED_FORMATS:
        return _TILED_BYTES
    if case.op == "addcdiv" and given.get("out") is None:
        are_integers = all(given[name].dtype.kind in "iub" for name in ("tensor1", "tensor2"))
        return _INTEGER_DIVISION if are_integers else None
    if _needs_nz(case):
        return _IN_NZ
    if case.op == "grouped_matmul" and given["group_type"] == 2:
        return _TRANSPOSED_ROWS
    return _PACKED_ROWS if _packed_along_rows(case) else None


def _packed_along_rows(case: Case) -> dict[str, str]:
    """The operands that are given plain but packed so, with their scales."""
    if case.op in ("grouped_matmul", "weight_quant_batchmatmul"):
        given = _by_name(case)
        x, weight = (jax.tree.leaves(given[name])[0] for name in ("x", "weight"))
        depth = x.shape[-1] * (2 if dtype_name(given.get("x_dtype") or "") in FP4 else 1)
        scale = "scale" if given.get("scale") else "antiquant_scale"
        return {"weight": scale} if weight.shape[-2] != depth else {}
    if case.op != "quant_matmul" or not case.outputs or not case.outputs[0]:
        return {}
    given, (m, n) = _by_name(case), case.outputs[0].shape[-2:]
    x1, x2 = given["x1"], given["x2"]
    is_packed = x2.dtype == np.int32 or dtype_name(given.get("x2_dtype") or "") in FP4
    found = {"x1": "pertoken_scale"} if x1.shape[-2] != m else {}
    found |= {"x2": "scale"} if is_packed and x2.shape[-1] == n else {}
    return {name: scale for name, scale in found.items() if given[name].strides is None}


def _needs_nz(case: Case) -> bool:
    if not case.op.startswith("grouped_matmul"):
        return False
    given = _by_name(case)
    x, weight = (jax.tree.leaves(given[name])[0] for name in ("x", "weight"))
    if case.op == "grouped_matmul":
        return any(scale.dtype.itemsize == 1 for scale in given.get("antiquant_scale") or ())
    if case.op == "grouped_matmul_swiglu_quant":
        return len(weight.shape) == 3
    is_w8a8_on_a2 = x.dtype == weight.dtype == np.int8 and generation(case.soc) != "950"
    return len(weight.shape) == 2 or (is_w8a8_on_a2 and len(weight.shape) == 3)


def _transposed(tensor: Any, axis: int = -2) -> Any:
    """The same values, with `axis` and the next swapped in memory."""
    return tensor.transpose(axis, axis + 1).contiguous().transpose(axis, axis + 1)


def _scale_beside_transposed(case: Case, scale: Any) -> Any:
    """Scales along K must lie as their operand does."""
    if case.op == "weight_quant_batchmatmul":
        return _transposed(scale) if scale.ndim == 2 else scale
    return _transposed(scale, -3) if scale.element_size() == 1 else scale


def _in_nz(weight: Any) -> Any:
    cast = sys.modules["torch_npu"].npu_format_cast
    code = FORMAT_CODES["FRACTAL_NZ"]
    return cast(weight, code) if weight.is_contiguous() else cast(weight.mT, code).mT


def to_npu(tensor: CaseTensor) -> Any:
    import torch

    is_tiled = tensor.format in TILED_FORMATS
    if tensor.storage is None:  # An `out` that only lends its description.
        values = np.zeros(tensor.shape if is_tiled else tensor.storage_shape, tensor.dtype)
    else:
        values = tensor.dense() if is_tiled else tensor.storage
    flat = torch.empty(values.size, dtype=getattr(torch, tensor.dtype.name))
    flat.view(torch.uint8).numpy()[:] = values.ravel().view(np.uint8)
    if tensor.strides is None:
        result = flat[tensor.offset :][: np.prod(tensor.shape, dtype=int)].view(tensor.shape)
        result = result.to("npu")
    else:
        result = flat.to("npu").as_strided(tensor.shape, tensor.strides, tensor.offset)
    return torch.ops.npu.npu_format_cast(result, FORMAT_CODES[tensor.format or "ND"])


def to_numpy(tensor: Any) -> Array:
    import torch

    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
    return flat.view(torch.uint8).numpy().view(dtype).reshape(tuple(tensor.shape))


def _by_name(case: Case) -> dict[str, Any]:
    return dict(OPERATORS[case.op].signature.bind(*case.args, **case.kwargs).arguments)


def _check(case: Case) -> str | None:
    import torch

    parameters = OPERATORS[case.op].parameters
    given = {name: _spelled(parameters[name].kind, value) for name, value in _by_name(case).items()}
    if case.op == "format_cast":
        return _format_cast_mismatch(case, given["x"], given["format"])
    for operand, scale in _packed_along_rows(case).items():
        given[operand] = jax.tree.map(_transposed, given[operand])
        given[scale] = jax.tree.map(lambda s: _scale_beside_transposed(case, s), given[scale])
    if adaptation(case) == _IN_NZ:
        given["weight"] = jax.tree.map(_in_nz, given["weight"])
    if adaptation(case) == _TRANSPOSED_ROWS:
        given["x"] = jax.tree.map(_transposed, given["x"])
    if given.pop("output_rstd", False):
        for name in given.keys() & {"x", "x1", "x2"}:
            given[name].requires_grad_()
    if adaptation(case) == _INTEGER_DIVISION and case.outputs and case.outputs[0]:
        dtype = getattr(torch, case.outputs[0].dtype.name)
        given["out"] = torch.empty(0, dtype=dtype, device="npu")

    operator = OPERATORS[case.op]
    for name, chips in operator.in_torch.on_host.items():
        given[name] = given[name].cpu() if resolve_soc(case.soc).arch in chips else given[name]
    if not operator.in_torch.is_aten:
        result = getattr(sys.modules["torch_npu"], operator.torch_name)(**given)
        if not operator.in_torch.returns_updated:  # What counts is what was written.
            result = [[given[name] for name in operator.updates.values()], result]
    else:
        x, overloads = given.pop("x"), getattr(torch.ops.aten, case.op)
        out = given.pop("out", None)
        result = overloads(x, **given) if out is None else overloads.out(x, **given, out=out)
        if case.op.endswith("_") or out is not None:  # What counts is what was written.
            result = x if out is None else out
    leaves = jax.tree.leaves(result, lambda each: each is None and isinstance(result, tuple))
    arrays = [to_numpy(each) if torch.is_tensor(each) else np.asarray(each) for each in leaves]
    return outputs_mismatch(case, arrays)


def _spelled(kind: Kind, value: Any) -> Any:
    """An argument as torch code gives it."""
    if isinstance(value, CaseTensor):
        return to_npu(value)
    if kind == Kind.TENSORS and value is not None:
        return [to_npu(each) for each in value]
    if kind == Kind.DTYPE and isinstance(value, str):
        return TORCH_NPU_BASE + DTYPES[dtype_name(value)].acl_code
    if kind == Kind.FORMAT:
        return FORMAT_CODES[format_name(value)]
    return [value] if kind == Kind.INTS and isinstance(value, int) else value


def _format_cast_mismatch(case: Case, x: Any, code: int) -> str | None:
    """The case gives the result's storage, which must be these values in the format reported."""
    torch_npu = sys.modules["torch_npu"]
    result = torch_npu.npu_format_cast(x, code)
    label, shape = torch_npu.get_npu_format(result).name, tuple(result.shape)
    if not case.outputs or case.outputs[0] is None:
        return None
    expected = case.outputs[0].dense()
    is_tiled = expected.shape != shape
    if label != format_name(code) and (is_tiled or label in TILED_FORMATS):
        return f"format is {label}, expected {format_name(code)}"
    if storage_shape(label, shape, expected.itemsize) != expected.shape:
        return f"format is {label}, which is not stored as {expected.shape}"
    return mismatch(to_numpy(result), logical_values(expected, shape, label))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m validation.suites.standin_conformance",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path, help="holds <op>.json and <op>.npz")
    parser.add_argument("--op", nargs="+", action="extend", metavar="NAME", help="default: all")
    options = parser.parse_args(argv)

    cases = [c for c in load_cases(options.folder, options.op) if c.has_data and c.status == 0]
    outcomes = [run_case(case) for case in cases]
    notes: dict[str, list[str]] = {}
    for case, outcome in zip(cases, outcomes, strict=True):
        is_skipped = outcome.verdict == "skipped"
        if (
            note := f"not run, since torch has no {outcome.reason}"
            if is_skipped
            else adaptation(case)
        ):
            notes.setdefault(note, []).append(f"{case.op}/{case.id}")
    for note, names in notes.items():
        print(f"{len(names)} cases: {note}:\n  {', '.join(names)}\n")
    ran = [outcome for outcome in outcomes if outcome.verdict != "skipped"]
    print(format_report(ran))
    return 0 if {outcome.verdict for outcome in ran} - {"absent"} == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())

"""Ask which chips would accept a call, without running it."""

import argparse
import json
from typing import Any

from jax_ascend.calling.planning import plan
from jax_ascend.cli.options import Invocation, add_call_arguments, read_call, with_device_types
from jax_ascend.core.dtypes import shape_in_elements
from jax_ascend.core.errors import AclnnError, UnimplementedError
from jax_ascend.core.soc import FAMILIES, resolve_soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import Tiling

ACCEPTED, REFUSED, NOT_IMPLEMENTED = "accepted", "refused", "not implemented"
_EXIT_STATUS = {ACCEPTED: 0, REFUSED: 1, NOT_IMPLEMENTED: 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the verdicts as JSON")
    parser.epilog = "A type such as 'bf16[4096,7168]' may stand for any tensor."


@with_device_types
def run(arguments: argparse.Namespace) -> int:
    invocation = read_call(arguments, shapes_only=True)
    chips = list(FAMILIES) if arguments.soc is None else [resolve_soc(arguments.soc).name]
    records, texts = zip(*[_judge(invocation, chip) for chip in chips], strict=True)
    report = {"op": invocation.operator.name, "chips": records}
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(texts))
    return 0 if arguments.soc is None else _EXIT_STATUS[records[0]["verdict"]]


def _judge(invocation: Invocation, chip: str) -> tuple[dict[str, Any], str]:
    """One chip's verdict, as data and as text."""
    operator, args, kwargs = invocation.operator, invocation.args, invocation.kwargs | {"soc": chip}
    details: dict[str, Any]
    try:
        accepted = plan(operator.name, *args, **kwargs)
    except (AclnnError, UnimplementedError) as error:
        reason = str(error).removeprefix(f"{operator.name} on {chip}: ")
        verdict, details, lines = NOT_IMPLEMENTED, {"reason": reason}, f"  {reason}"
        if isinstance(error, AclnnError):
            verdict, details = REFUSED, details | {"status": error.status, "stage": error.stage}
    else:
        results = operator.prepare(operator.bind(*args, **kwargs)).results
        verdict, lines = ACCEPTED, repr(accepted).partition("\n")[2]
        details = {
            "outputs": {name: _output(result.spec) for name, result in results.items()},
            "steps": accepted.steps,
            "tiling": accepted.tiling and _tiling(accepted.tiling),
            "workspace_size": accepted.workspace_size,
            "warning": accepted.warning,
            "notes": accepted.notes,
        }
    return {"soc": chip, "verdict": verdict, **details}, f"{chip}: {verdict}\n{lines}"


def _output(spec: Spec) -> dict[str, Any]:
    return {
        "dtype": spec.dtype,
        "shape": shape_in_elements(spec.shape, spec.dtype),
        "format": spec.format,
        "storage_dtype": spec.storage_dtype.name,
        "storage_shape": spec.storage_shape,
    }


def _tiling(tiling: Tiling) -> dict[str, Any]:
    return {"summary": str(tiling), "fields": tiling.vendor_fields()}

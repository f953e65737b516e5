"""The file in which `golden` describes its call, so that `compare` can make it again."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jax_ascend.calling import Kind, Operator, find_operator
from jax_ascend.calling.call import Call
from jax_ascend.calling.parameters import Parameter
from jax_ascend.cli.options import Invocation, is_tensor_argument, outline, plain_if_possible
from jax_ascend.cli.values import parse_value
from jax_ascend.core.dtypes import shape_in_elements
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.spec import Spec
from jax_ascend.files.documents import DocumentFormat
from jax_ascend.files.notation import TensorType
from jax_ascend.files.sources import Source

MANIFEST = DocumentFormat("jax_ascend golden case", 1, "manifest.json", "jax-ascend golden")


def encode(operator: Operator, call: Call, given: Mapping[str, Any], seed: int) -> bytes:
    """`given` has only what the user passed, since a default may yield where a value does not."""
    described = vars(operator.describe(operator.bind(**given)))

    def argument(parameter: Parameter) -> object:
        name, specs = parameter.name, described[parameter.name]
        if not is_tensor_argument(parameter, given[name]) or specs is None:
            return str(given[name] if specs is not None else None)  # As `--set` takes it.
        if isinstance(specs, Spec):
            return _record(f"in_{name}" if parameter.is_read else None, specs)
        return [_record(f"in_{name}{index}", spec) for index, spec in enumerate(specs)]

    fields = {
        "op": operator.name,
        "soc": call.soc.name,
        "seed": seed,
        "arguments": {n: argument(p) for n, p in operator.parameters.items() if n in given},
        "results": {name: _record(f"out_{name}", r.spec) for name, r in call.results.items()},
    }
    return f"{json.dumps(MANIFEST.stamped(fields), indent=2)}\n".encode()


def _record(stem: str | None, spec: Spec) -> dict[str, object]:
    """An operator infers more from a tensor that is `labelled`, as those from `run -o` are."""
    type = TensorType(spec.dtype, shape_in_elements(spec.shape, spec.dtype), spec.format)
    label = {"labelled": True} if spec.is_tensor else {}
    return {"file": stem and f"{stem}.bin", "type": str(type), **label}


def read_case(folder: Path) -> Invocation:
    """The call of a folder from `golden`, with its tensors loaded."""
    paths = [folder / MANIFEST.file]

    def tensor(record: Mapping[str, Any]) -> Any:
        if (file := record["file"]) is None:
            return plain_if_possible(outline(record["type"]))
        if Path(file).name != file:
            raise UserValueError(f"it names {file!r:.60}, but its files must lie beside it.")
        paths.append(folder / file)
        loaded = Source.find(f"{paths[-1]}:{record['type']}").load()
        return loaded if record.get("labelled") else plain_if_possible(loaded)

    def argument(parameter: Parameter, record: Any) -> Any:
        if isinstance(record, str):
            return parse_value(parameter, record)
        return list(map(tensor, record)) if parameter.kind == Kind.TENSORS else tensor(record)

    with MANIFEST.reading(folder) as fields:
        operator = find_operator(str(fields["op"]))
        kwargs = {n: argument(operator.parameters[n], r) for n, r in fields["arguments"].items()}
        return Invocation(operator, (), kwargs | {"soc": fields["soc"]}, tuple(paths))

"""The folder that goes to the card: the calls as torch_npu spells them, their data and `run.py`."""

import dataclasses
import hashlib
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from jax_ascend.calling import OPERATORS, Kind, Operator
from jax_ascend.core.checks import Shape
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES, TORCH_NPU_BASE, dtype_name
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import Soc, resolve_soc
from jax_ascend.core.storage_formats import FORMAT_CODES, format_name
from jax_ascend.files.atomic import write_together
from jax_ascend.files.documents import DocumentFormat
from jax_ascend.files.limits import checked_shape
from jax_ascend.probe.trials import ARRAYS, NZ, Purpose, Trial

KIT = DocumentFormat("jax_ascend probe kit", 1, "kit.json", "jax-ascend probe write")
SCRIPT, INPUTS, RESULTS = "run.py", "inputs.bin", "results.jsonl"
MOST_TENSOR_BYTES = 2**26
_MOST_FILE_BYTES = 2**28
_HOST = "host"


def check_free(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserValueError(f"{folder} is not a folder. Name one for the kit.")
    if taken := [n for n in (SCRIPT, KIT.file, INPUTS, RESULTS) if os.path.lexists(folder / n)]:
        raise UserValueError(f"{folder} already holds {', '.join(taken)}. Name another folder.")


def write(folder: Path, soc: Soc, trials: Sequence[Trial]) -> int:
    """Returns the kit's size in bytes."""
    inputs, places = bytearray(), dict[bytes, list[int]]()

    def place(array: np.ndarray) -> list[int]:
        if (data := zlib.compress(array.tobytes())) not in places:
            places[data] = [len(inputs), len(inputs) + len(data)]
            inputs.extend(data)
        return places[data]

    def spelled(trial: Trial, name: str, value: Any) -> Any:
        kind, on_host = trial.operator.parameters[name].kind, trial.operator.in_torch.on_host
        if value is None:
            return None
        if kind == Kind.TENSORS and isinstance(value, list):
            return [spelled(trial, name, item) for item in value]
        if kind in (Kind.INTS, Kind.INTEGERS) and name not in on_host:
            return np.ravel(value).tolist()
        if kind in ARRAYS:
            array = value if isinstance(value, np.ndarray) else np.array(value, np.int32)
            layout = _HOST if soc.arch in on_host.get(name, ()) else trial.layouts.get(name)
            record = {"dtype": array.dtype.name, "shape": array.shape, "bytes": place(array)}
            return record | ({} if layout is None else {"layout": layout})
        if kind == Kind.DTYPE and isinstance(value, str):
            return _torch_dtype(dtype_name(value))
        return FORMAT_CODES[format_name(value)] if kind == Kind.FORMAT else value

    calls = [
        _call(trial) | {"arguments": {n: spelled(trial, n, v) for n, v in trial.arguments.items()}}
        for trial in trials
    ]
    lines = ",\n".join(map(json.dumps, calls))  # One to a line, for whoever reads it first.
    digest = hashlib.sha256(f"{soc.name}{lines}".encode() + inputs).hexdigest()[:16]
    heading = json.dumps(KIT.stamped({"id": digest, "soc": soc.name})).removesuffix("}")
    files = {
        SCRIPT: (resources.files(__package__) / SCRIPT).read_bytes(),
        KIT.file: f'{heading}, "calls": [\n{lines}\n]}}\n'.encode(),
        INPUTS: bytes(inputs),
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_together({folder / name: np.frombuffer(data, np.uint8) for name, data in files.items()})
    return sum(map(len, files.values()))


def _call(trial: Trial) -> dict[str, Any]:
    """Required arguments go by position, since torch_npu's releases name some of them otherwise."""
    operator = trial.operator
    declared = operator.signature.parameters.values()
    return {
        "op": trial.op,
        "purpose": trial.purpose,
        "label": trial.label,
        "function": trial.op if operator.in_torch.is_aten else operator.torch_name,
        "positional": [
            p.name for p in declared if p.default is p.empty and p.kind != p.KEYWORD_ONLY
        ],
        "written": list(unreturned(operator).values()),
    }


def unreturned(operator: Operator) -> Mapping[str, str]:
    """The results that torch_npu only writes into an argument, each with that argument."""
    return {} if operator.in_torch.returns_updated else operator.updates


def _torch_dtype(name: str) -> int | dict[str, str]:
    if name == "int4":
        return {"dtype": "quint4x2"}
    return {"dtype": name} if DTYPES[name].is_native else TORCH_NPU_BASE + DTYPES[name].acl_code


@dataclasses.dataclass(frozen=True)
class Kit:
    """A kit that came back, which may be a stranger's."""

    folder: Path
    id: str
    soc: Soc

    @classmethod
    def open(cls, folder: Path) -> "Kit":
        with KIT.reading(folder) as fields:
            if not fields["calls"]:
                raise ValueError("it has no calls")
            return cls(folder, str(fields["id"]), resolve_soc(fields["soc"]))

    def trials(self) -> Iterator[Trial]:
        """One at a time, so that only one has its tensors unpacked."""
        inputs = read_file(self.folder / INPUTS)
        with KIT.reading(self.folder) as fields:
            for call in fields["calls"]:
                yield _trial(call, inputs)


def _trial(call: Mapping[str, Any], inputs: bytes) -> Trial:
    if call["op"] not in OPERATORS:
        raise UserValueError(f"it calls {call['op']!r:.60}, which is unknown. Upgrade jax_ascend.")
    layouts, room = {}, 4 * MOST_TENSOR_BYTES

    def argument(name: str, value: Any) -> Any:
        nonlocal room
        if isinstance(value, list):
            return [argument(name, item) for item in value]
        if not isinstance(value, dict):
            return value
        if "shape" not in value:
            return value["dtype"]
        dtype, shape = DTYPES[value["dtype"]].storage, checked_shape(value["shape"])
        if (layout := value.get("layout", _HOST)) != _HOST:
            if layout not in (NZ, -2, -3) or len(shape) < 2 + (layout == -3):
                raise ValueError(f"{layout!r} is no layout for `{name}`")
            layouts[name] = layout
        if (room := room - math.prod(shape) * dtype.itemsize) < 0:
            raise ValueError(f"a call has over {4 * MOST_TENSOR_BYTES} bytes of tensors")
        return unpacked(inputs[slice(*value["bytes"])], dtype, shape)

    arguments = {name: argument(name, value) for name, value in call["arguments"].items()}
    return Trial(call["op"], Purpose(call["purpose"]), str(call["label"]), arguments, layouts)


def unpacked(packed: bytes, dtype: np.dtype, shape: Shape) -> np.ndarray:
    """Raises `ValueError` unless the data is whole. It never unpacks more than the shape holds."""
    text, size = type_text(dtype, shape), math.prod(shape) * dtype.itemsize
    if size > MOST_TENSOR_BYTES:
        raise ValueError(f"{text} is over the limit of {MOST_TENSOR_BYTES} bytes")
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(packed, size + 1)
    except zlib.error:
        data = b""
    if len(data) != size or not stream.eof:
        raise ValueError(f"the data of a {text} is not whole")
    return np.frombuffer(data, dtype).reshape(shape)


def read_file(path: Path) -> bytes:
    if not path.is_file():
        raise UserValueError(f"{path} is missing. Copy the whole kit again.")
    if path.stat().st_size > _MOST_FILE_BYTES:
        raise UserValueError(f"{path} is over the limit of {_MOST_FILE_BYTES} bytes for a kit.")
    return path.read_bytes()

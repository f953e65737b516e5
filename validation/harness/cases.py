"""Reads a folder of conformance cases. Needs neither JAX nor jax_ascend.

Each `.json` file holds `{"op": name, "cases": [...]}`, and the `.npz` beside it the raw bits of the
arrays that its cases name. An operator may have several files. A case gives `id`, `soc`, `args`,
`kwargs`, and either `outputs` or the `status` of a refusal.

A tensor is an object with `dtype` and `shape`, and optionally `data`, `format`, `strides`, `offset`
and `storage_shape`. An argument may be a list of tensors, and a list result has one output for each
element. An output adds its `match` rule, and `rows` if only that many leading entries are defined.
"""

import dataclasses
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from validation.harness.matching import Rule
from validation.oracle.dtypes import Array, numpy_dtype
from validation.oracle.math.layouts import logical_values


@dataclasses.dataclass(frozen=True, eq=False)
class CaseTensor:
    """An argument or an expected result. Without `storage`, only its description matters."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    storage_shape: tuple[int, ...]
    storage: Array | None = None
    strides: tuple[int, ...] | None = None
    offset: int = 0
    format: str | None = None
    match: Rule = "bits"
    rows: int | None = None

    @property
    def is_plain(self) -> bool:
        """Whether an ordinary array says all there is to say."""
        has_view = self.strides is not None or self.offset or self.storage_shape != self.shape
        return self.format is None and not has_view

    def dense(self) -> Array:
        """The logical values, row-major."""
        if self.storage is None:
            raise ValueError("This tensor has no data.")
        if self.strides is None and self.format is not None and not self.offset:
            return logical_values(self.storage, self.shape, self.format)
        if self.strides is None:
            steps = np.arange(np.prod(self.shape, dtype=int)).reshape(self.shape)
        else:
            steps = np.tensordot(np.array(self.strides, int), np.indices(self.shape), axes=1)
        return np.asarray(self.storage.reshape(-1)[self.offset + steps])


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One call. Tensors among the arguments are `CaseTensor`s; the rest is as JSON gave it."""

    op: str
    id: str
    soc: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    status: int
    outputs: tuple[CaseTensor | None, ...] | None
    source: str
    why: str

    @property
    def tensors(self) -> list[CaseTensor]:
        """Every tensor argument, those in lists included."""
        found: list[CaseTensor] = []
        self.arguments(found.append)
        return found

    @property
    def has_data(self) -> bool:
        return any(tensor.storage is not None for tensor in self.tensors)

    def arguments(self, build: Callable[[CaseTensor], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The call's `(args, kwargs)`, with `build(tensor)` in place of each tensor."""

        def built(argument: Any) -> Any:
            if isinstance(argument, list):
                return [built(element) for element in argument]
            return build(argument) if isinstance(argument, CaseTensor) else argument

        args = [built(argument) for argument in self.args]
        return args, {name: built(argument) for name, argument in self.kwargs.items()}


@dataclasses.dataclass(frozen=True, eq=False)
class TilingCase:
    """One DynamicQuant tiling on a given platform. Only the fields present are compared."""

    id: str
    soc: str
    platform: Mapping[str, Any]
    input: Mapping[str, Any]
    expect: Mapping[str, int]
    per_core: tuple[Mapping[str, int], ...]


def load_cases(folder: Path | str, ops: Collection[str] | None = None) -> list[Case]:
    """The cases of the operators named, or of all."""
    paths = sorted(Path(folder).glob("*.json"))
    return [case for path in paths for case in _load_file(path, ops)]


def load_tiling_cases(folder: Path | str) -> list[TilingCase]:
    """The cases in `tiling/dynamic_quant.json`, or none if there is no such file."""
    path = Path(folder) / "tiling" / "dynamic_quant.json"
    if not path.exists():
        return []
    return [
        TilingCase(
            id=entry["id"],
            soc=entry["soc"],
            platform=entry["platform"],
            input=entry["input"],
            expect=entry["expect"],
            per_core=tuple(entry.get("per_core", ())),
        )
        for entry in json.loads(path.read_text(encoding="utf-8"))["cases"]
    ]


def _load_file(path: Path, ops: Collection[str] | None) -> list[Case]:
    document = json.loads(path.read_text(encoding="utf-8"))
    if ops is not None and document["op"] not in ops:
        return []
    arrays: dict[str, Array] = {}
    if path.with_suffix(".npz").exists():
        with np.load(path.with_suffix(".npz")) as archive:
            arrays = dict(archive)

    def parse(value: Any) -> Any:
        if isinstance(value, list):
            return [parse(element) for element in value]
        return _parse_tensor(value, arrays) if isinstance(value, dict) else value

    return [
        Case(
            op=document["op"],
            id=entry["id"],
            soc=entry["soc"],
            args=tuple(map(parse, entry["args"])),
            kwargs={name: parse(value) for name, value in entry.get("kwargs", {}).items()},
            status=entry.get("status", 0),
            outputs=tuple(map(parse, entry["outputs"])) if "outputs" in entry else None,
            source=entry.get("source", ""),
            why=entry.get("why", ""),
        )
        for entry in document["cases"]
    ]


def _parse_tensor(entry: Mapping[str, Any], arrays: Mapping[str, Array]) -> CaseTensor:
    dtype = numpy_dtype(entry["dtype"])
    shape = tuple(entry["shape"])
    storage_shape = tuple(entry.get("storage_shape", shape))
    storage = arrays[entry["data"]].view(dtype).reshape(storage_shape) if "data" in entry else None
    return CaseTensor(
        dtype=dtype,
        shape=shape,
        storage_shape=storage_shape,
        storage=storage,
        strides=tuple(entry["strides"]) if "strides" in entry else None,
        offset=entry.get("offset", 0),
        format=entry.get("format"),
        match=entry.get("match") or "bits",
        rows=entry.get("rows"),
    )

"""An operator call that can be run again with other arguments."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from jax_ascend.core.soc import Arch
from jax_ascend.core.spec import Spec
from jax_ascend.core.tensor import Tensor
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.ops.dispatch import Operator

Derived = TypeVar("Derived")
Words = Mapping[str, np.ndarray]  # Stored arrays, by the name of their result.


@dataclasses.dataclass(frozen=True)
class Blocks:
    """How the elements of an MX result share scales."""

    axis: int
    size: int
    count: int


@dataclasses.dataclass(frozen=True, eq=False)
class Expected:
    """One result. `words` is its dense storage, or its tiles if it has a tiled format."""

    name: str
    spec: Spec
    words: np.ndarray
    blocks: Blocks | None

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def is_mx_scale(self) -> bool:
        return self.name == "mxscale"


class Rerun:
    """A call that its chip accepts. The results are computed when first asked for."""

    def __init__(self, operator: Operator, arguments: Mapping[str, Any]) -> None:
        self._operator = operator
        self._call = operator.prepare(arguments)
        self.op, self.soc, self.tiling = operator.name, self._call.soc, self._call.recipe.tiling
        self.arguments = {name: _off_chip(value) for name, value in arguments.items()}
        self.arguments["soc"] = self.soc
        self.specs = dict(zip(operator.results, self._call.recipe.outputs, strict=True))
        self._derived: dict[Callable[..., Any], Any] = {}

    def remembered(self, derive: Callable[["Rerun"], Derived]) -> Derived:
        """`derive(self)`, worked out once."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return self._derived[derive]

    def changed(self, **changes: Any) -> "Rerun":
        return Rerun(self._operator, self.arguments | changes)

    @functools.cached_property
    def results(self) -> dict[str, Expected]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The chip's log says nothing about the bytes.
            returned = self._call(self.arguments)
        values = returned if isinstance(returned, tuple) else (returned,)
        return {
            name: Expected(name, spec, _words(value, spec), self._blocks(name))
            for (name, spec), value in zip(self.specs.items(), values, strict=True)
        }

    def floats(self, name: str) -> np.ndarray:
        """A tensor argument's values in float32."""
        return np.asarray(self.arguments[name]).astype(np.float32)

    def has(self, name: str) -> bool:
        """Whether an optional tensor is there and not empty."""
        value = self.arguments.get(name)
        return value is not None and 0 not in value.shape

    def leaves_undefined(self, name: str) -> bool:
        """Whether the chip writes nothing meaningful to a result."""
        if self.op == "add_rms_norm_dynamic_quant":
            return self.specs[name].rank == 0
        if self.soc.arch != Arch.ASCEND310P:
            return False
        if name == "offset":
            return self.specs["y"].shape[-1] > 4096
        return (self.op, name) == ("add_rms_norm", "rstd")

    def _blocks(self, name: str) -> Blocks | None:
        if "mxscale" not in self.specs or name not in ("y", "mxscale"):
            return None
        shape = next(iter(self.arguments.values())).shape
        axis = int(self.arguments.get("axis", -1)) % len(shape)
        size = int(self.arguments.get("block_size", 32))
        return Blocks(axis, size, ceil_div(shape[axis], size))


def _off_chip(value: Any) -> Any:
    """A tensor that remembers its chip would refuse every other."""
    if not isinstance(value, Tensor):
        return value
    leaves, layout = value.tree_flatten()
    return Tensor.tree_unflatten(layout._replace(soc=None), leaves)


def _words(value: Any, spec: Spec) -> np.ndarray:
    if isinstance(value, Tensor):
        value = value.dense() if spec.is_strided else value.storage
    return np.asarray(value)

"""An operator call that can be run again, with other arguments or with its arithmetic varied."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import Blocks, Operator, Result, Role
from jax_ascend.core.dtypes import is_64_bit
from jax_ascend.core.spec import Spec, native_order
from jax_ascend.core.tensor import Tensor
from jax_ascend.numerics.variation import Alternative, FreeStep, Variation

Words = Mapping[str, np.ndarray]  # Stored arrays, by the name of their result.


@dataclasses.dataclass(frozen=True, eq=False)
class Expected:
    """One result. `words` is its dense storage, or its tiles if it has a tiled format."""

    name: str
    result: Result
    words: np.ndarray
    defined: np.ndarray | None  # For the leading axes, if the chip writes only a part.

    @property
    def spec(self) -> Spec:
        return self.result.spec

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def blocks(self) -> Blocks | None:
        return self.result.blocks

    @property
    def is_mx_scale(self) -> bool:
        return self.result.role == Role.SCALE and self.blocks is not None

    @property
    def defined_share(self) -> Fraction:
        """How much of it the chip writes."""
        if self.defined is None or not self.defined.size:
            return Fraction(1)
        return Fraction(int(np.count_nonzero(self.defined)), self.defined.size)

    def where_defined(self, dump: np.ndarray) -> np.ndarray:
        """The dump, with the expected words wherever the chip writes none."""
        if self.defined is None:
            return dump
        merged = self.words.copy()
        merged[self.defined] = dump[self.defined]
        return merged


class Rerun:
    """A call that its chip accepts. The results are computed when first asked for."""

    def __init__(
        self,
        operator: Operator,
        arguments: Mapping[str, Any],
        taken: frozenset[Alternative] = frozenset(),
    ) -> None:
        """`taken` has the ways in which `varied` departs from the chip's."""
        self.taken = taken
        self.operator, self._call = operator, operator.prepare(arguments)
        self.soc, self.tiling = self._call.soc, self._call.recipe.tiling
        self.arguments = {name: _off_chip(value) for name, value in arguments.items()}
        self.arguments["soc"] = self.soc
        for name, parameter in operator.parameters.items():
            if parameter.holds_tensors:
                self.arguments[name] = jax.tree.map(on_device, self.arguments[name])
        self.declared, self.domains = self._call.results, self._call.recipe.domains
        self.free_steps = tuple(
            dict.fromkeys(step for result in self.declared.values() for step in result.free_steps)
        )
        self._remembered: dict[Any, Any] = {}

    def changed(self, taken: frozenset[Alternative] = frozenset(), /, **changes: Any) -> "Rerun":
        variant = Rerun(self.operator, self.arguments | changes, taken)
        variant.alternatives = self.alternatives  # Only these are tried, and this saves a trace.
        return variant

    @functools.cached_property
    def alternatives(self) -> tuple[Alternative, ...]:
        return self._call.alternatives(self.arguments)

    def remembered(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def forget(self) -> None:
        self._remembered.clear()

    @functools.cached_property
    def results(self) -> dict[str, Expected]:
        def expected(name: str, storage: jax.Array) -> Expected:
            result = self.declared[name]
            tensor = Tensor.tree_unflatten(result.spec.layout, [storage])
            words = np.asarray(tensor if result.spec.is_strided else storage)
            return Expected(name, result, words, self._call.defined_part(name, self.arguments))

        storages = self._call.run(self.arguments)
        return {name: expected(name, s) for name, s in zip(self.declared, storages, strict=True)}

    def varied(self, moved: Sequence[tuple[FreeStep, int]], *, unrounded: bool) -> Words:
        """The results with free steps moved by so many ulps, and perhaps before their last cast."""
        if not (self.free_steps or unrounded or self.taken):
            return {name: expected.words for name, expected in self.results.items()}
        ulps = tuple(np.int32(dict(moved).get(step, 0)) for step in self.free_steps)
        taken = tuple(np.int32(each in self.taken) for each in self.alternatives)
        variation = Variation(self.free_steps, ulps, unrounded, self.alternatives, taken)
        values = self._call.run_varied(self.arguments, variation)
        return {name: np.asarray(value) for name, value in values.items()}


def on_device(array: Any) -> Any:
    """JAX would copy a NumPy array for every run. It would narrow a 64-bit one here, though."""
    is_copied = isinstance(array, np.ndarray) and not is_64_bit(array.dtype)
    return jax.device_put(native_order(array)) if is_copied else array


def _off_chip(value: Any) -> Any:
    """A tensor that remembers its chip would refuse every other."""
    if isinstance(value, list | tuple):
        return list(map(_off_chip, value))
    if not isinstance(value, Tensor):
        return value
    leaves, layout = value.tree_flatten()
    return Tensor.tree_unflatten(layout._replace(soc=None), leaves)

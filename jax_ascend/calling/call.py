"""The second phase: running a call that passed its checks."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.calling import gradients
from jax_ascend.calling.parameters import Arguments, Kind, Parameter, as_integers, specs_in
from jax_ascend.calling.recipe import Kernel, Recipe
from jax_ascend.calling.results import Result, flattened
from jax_ascend.calling.sealing import refuse_fast_math, sealed
from jax_ascend.core.dtypes import is_64_bit
from jax_ascend.core.errors import UserTypeError
from jax_ascend.core.sharding import call_with_auto_axes
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec, unshared
from jax_ascend.core.tensor import Tensor, unwrapped
from jax_ascend.kernels.updates import Update
from jax_ascend.numerics.variation import Alternative, Survey, Variation, varied

# Within `with shapes_only(True)`, calls make all their checks but trace no kernel, and give zeros.
# It is for `jax.eval_shape` of a whole model, where tracing kernels would be most of the time.
shapes_only = jax.make_user_context(default_value=False)


class Call:
    """One static signature of an operator, with its compiled function.

    Everything that the signature decides is decided here once, so a repeated call is cheap.

    Attributes:
      results: in the operator's order, with those of a list `y` named `y0`, `y1` and so on.
      updates: by result, the argument that it updates in this call.
      patched: the `Patched` arguments. A caller who owns their memory may run the call with `None`
        for them. Each of their results is then the `Update`, for that caller to apply.
    """

    def __init__(
        self,
        name: str,
        soc: Soc,
        recipe: Recipe,
        result_names: Sequence[str],
        operands: Mapping[Parameter, Any],
        updates: Mapping[str, str],
        *,
        as_tensors: bool,
    ) -> None:
        """`operands` describes the arguments that are not static."""
        self.name, self.soc, self.recipe = name, soc, recipe
        chex.assert_equal(set(recipe.results), set(result_names))
        self._operands = {parameter.name: value for parameter, value in operands.items()}
        self.updates = {result: name for result, name in updates.items() if self._operands[name]}
        self._declared = {result: recipe.results[result] for result in result_names}
        for result, argument in self.updates.items():
            self._declared[result] = self._updating(result, self._operands[argument])
        self.results: dict[str, Result] = flattened(
            {name: each for name, each in self._declared.items() if each is not None}
        )
        self._integers = {each.name for each in operands if each.kind == Kind.INTEGERS}
        self._unread = {parameter.name for parameter in operands if not parameter.is_read}
        self._unread |= set(recipe.ignored)
        self.patched = [parameter.name for parameter in operands if parameter.is_patched]
        specs = [spec for value in operands.values() for spec in specs_in(value)]
        outputs = [result.spec for result in self.results.values()]
        for result, spec in zip(self.results, outputs, strict=True):
            if spec in specs and result not in self.updates and not recipe.returns_argument:
                raise TypeError(f"{name} writes `{spec.name}`, so its signature must say so.")
        self._as_tensors = as_tensors or any(spec.is_tensor for spec in specs)
        self._alternatives: tuple[Alternative, ...] | None = None
        self._layouts = [spec.layout._replace(soc=soc) for spec in outputs]
        self._has_lists = any(not isinstance(each, Result) for each in self._declared.values())
        self._needs_x64 = any(is_64_bit(spec.storage_dtype) for spec in [*specs, *outputs])
        # A destination that the result fills only lends its shape and dtype.
        self._inputs = [
            name
            for name, value in self._operands.items()
            if value is not None and name not in recipe.ignored
            if name not in self._unread or value.is_strided
        ]

        def compute(*storages: Any) -> list[jax.Array]:
            shapes = [spec.storage_shape for spec in outputs]
            return call_with_auto_axes(self._compute, storages, shapes)

        compute.__name__ = name
        self._compiled = jax.jit(compute, keep_unused=True)  # Empty inputs still name the devices.

    def _updating(self, name: str, argument: Spec) -> Result:
        """The result `name`, delivered through the view of the argument that it updates."""
        result = self.recipe.results[name]
        assert isinstance(result, Result)
        if (result.spec.shape, result.spec.dtype) != (argument.shape, argument.dtype):
            raise TypeError(
                f"{self.name}: `{name}` is {result.spec.text}, so it cannot update "
                f"`{argument.name}`, which is {argument.text}. The contract must refuse that."
            )
        return dataclasses.replace(result, spec=argument)

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        if self.recipe.warning:
            warnings.warn(f"{self.name}: {self.recipe.warning}", stacklevel=4)
        return self.wrap(self.run(arguments))

    def run(self, arguments: Mapping[str, Any]) -> list[jax.Array]:
        """The storage of each of `results`."""
        storages = self._storages(arguments)
        if shapes_only.value:
            specs = [result.spec for result in self.results.values()]
            return [jnp.zeros(spec.storage_shape, spec.storage_dtype) for spec in specs]
        if self.recipe.returns_argument:
            untouched = storages[self._inputs.index(self.recipe.returns_argument)]
            if isinstance(untouched, jax.Array):
                return [untouched]
        if self._needs_x64:
            with jax.enable_x64(True):
                return self._compiled(*storages)
        return self._compiled(*storages)

    def run_varied(
        self, arguments: Mapping[str, Any], variation: Variation
    ) -> dict[str, jax.Array]:
        """The results under `numerics.variation`, which is how `compare` plays another device."""
        with jax.enable_x64(self._needs_x64 or jax.enable_x64.value):
            static, numbers = (
                variation._replace(ulps=(), taken=()),
                (variation.ulps, variation.taken),
            )
            return self._compiled_varied(self._storages(arguments), *numbers, static)

    def alternatives(self, arguments: Mapping[str, Any]) -> tuple[Alternative, ...]:
        """The other ways to take its steps, which the kernel marks."""
        if self._alternatives is None:
            survey = Survey()
            jax.eval_shape(lambda: self.run_varied(arguments, Variation(survey=survey)))
            self._alternatives = tuple(survey.met)
        return self._alternatives

    def defined_part(self, name: str, arguments: Mapping[str, Any]) -> np.ndarray | None:
        """Where the chip writes the result `name`, if that depends on the arguments' values."""
        if (part := self.results[name].defined_part) is None:
            return None
        with jax.enable_x64(self._needs_x64 or jax.enable_x64.value):
            storages = jax.tree.map(jnp.asarray, self._storages(arguments))
            return np.asarray(part(self._arrays(storages)))

    @functools.cached_property
    def _compiled_varied(self) -> Callable[..., dict[str, jax.Array]]:
        def compute(
            storages: list[Any],
            ulps: tuple[jax.Array, ...],
            taken: tuple[jax.Array, ...],
            static: Variation,
        ) -> dict[str, jax.Array]:
            with varied(static._replace(ulps=ulps, taken=taken)):
                values = self._evaluate(self.recipe.kernel, self._arrays(storages))
            return {
                name: updated(name, storages, value) if isinstance(value, Update) else value
                for name, value in values.items()
            }

        def updated(name: str, storages: list[Any], update: Update) -> jax.Array:
            """Parts that skipped their last cast are wider than the argument, which follows."""
            index = self._inputs.index(self.updates[name])
            spec = self.results[name].spec
            if update.parts.dtype == spec.storage_dtype:
                return spec.read(self._updated(name, storages, update))
            return update.applied_to(spec.read(storages[index]).astype(update.parts.dtype))

        return jax.jit(compute, static_argnums=3)

    def wrap(self, storages: list[Any]) -> Any:
        """The results as the caller gets them."""
        if self._as_tensors:
            pairs = zip(self._layouts, storages, strict=True)
            storages = [
                each if isinstance(each, Update) else Tensor.tree_unflatten(layout, [each])
                for layout, each in pairs
            ]
        if self._has_lists:
            rest = iter(storages)
            storages = [
                next(rest)
                if isinstance(result, Result)
                else None
                if result is None
                else [next(rest) for _ in result]
                for result in self._declared.values()
            ]
        return storages[0] if len(storages) == 1 else tuple(storages)

    def _storages(self, arguments: Mapping[str, Any]) -> list[Any]:
        """The arrays that the call reads."""
        return [self._storage(name, arguments[name]) for name in self._inputs]

    def _arrays(self, storages: Sequence[Any]) -> Arguments:
        """`storages` as a kernel gets them."""
        given = dict(zip(self._inputs, storages, strict=True))

        def dense(name: str, described: Any) -> Any:
            if name in self.recipe.as_stored or not specs_in(described):
                return given.get(name)
            if isinstance(described, Spec):
                return described.read(given[name])
            return list(map(Spec.read, described, given[name]))

        hidden = {*self._unread, *self.patched}
        read = {name: each for name, each in self._operands.items() if name not in hidden}
        return Arguments(**{name: dense(name, described) for name, described in read.items()})

    def _evaluate(self, kernel: Kernel | None, arrays: Arguments) -> dict[str, jax.Array | Update]:
        """The dense values of each of `results`, or the parts that change."""
        returned = {} if kernel is None else kernel(arrays)
        if not isinstance(returned, Mapping):
            (only,) = self._declared
            returned = {only: returned}
        computed = flattened(returned)
        for name, result in self.results.items():
            spec, is_unwritten = result.spec, kernel is None or not result.is_defined
            if spec.is_empty or (is_unwritten and computed.get(name) is None):
                is_kept = name in self.updates and self.updates[name] not in self._unread
                computed[name] = (
                    self._no_update(spec) if is_kept else jnp.zeros(spec.shape, spec.storage_dtype)
                )
        return {name: computed[name] for name in self.results}

    def _no_update(self, spec: Spec) -> Update:
        shape = spec.storage_shape if spec.name in self.recipe.as_stored else spec.shape
        return Update(jnp.zeros((0, 0), jnp.int32), jnp.zeros((0, *shape), spec.storage_dtype))

    def _compute(self, *storages: Any) -> list[jax.Array]:
        recipe = self.recipe
        if recipe.returns_argument:
            return [storages[self._inputs.index(recipe.returns_argument)]]
        refuse_fast_math(self.name)
        kernel = self._finishing(sealed(functools.partial(self._deliver, recipe.kernel)))
        if recipe.has_gradient:
            unsealed = self._finishing(functools.partial(self._deliver, recipe.kernel))
            return gradients.with_gradient_of(unsealed, kernel)(storages)
        if recipe.kernel and not recipe.formula:
            return gradients.without_gradient(self.name, kernel)(storages)
        formula = self._finishing(functools.partial(self._deliver, recipe.formula, rounds=True))
        return gradients.with_derivatives_of(formula, kernel)(storages)

    def _finishing(
        self, deliver: Callable[[Sequence[Any]], list[jax.Array | Update]]
    ) -> Callable[[Sequence[Any]], list[jax.Array]]:
        """Applies each `Update` afterwards, since nothing inside a seal may be written over."""

        def finished(storages: Sequence[Any]) -> list[jax.Array]:
            pairs = zip(self._inputs, storages, strict=True)
            delivered = deliver([None if name in self.patched else each for name, each in pairs])
            return [
                self._updated(name, storages, value) if isinstance(value, Update) else value
                for name, value in zip(self.results, delivered, strict=True)
            ]

        return finished

    def _updated(self, name: str, storages: Sequence[Any], update: Update) -> Any:
        """The storage of the result `name`."""
        spec, argument = self.results[name].spec, self.updates[name]
        storage = storages[self._inputs.index(argument)]
        if storage is None:
            return update
        if argument in self.recipe.as_stored:
            return update.applied_to(storage)
        if spec.is_only_labelled:
            return update.applied_to(storage, spec.shape)
        return spec.write(storage, update.applied_to(spec.read(storage)))

    def _deliver(
        self, kernel: Kernel | None, storages: Sequence[Any], rounds: bool = False
    ) -> list[jax.Array | Update]:
        """Runs `kernel` from storage to storage. With `rounds`, it may return wider floats."""
        given = dict(zip(self._inputs, storages, strict=True))
        delivered: list[jax.Array | Update] = []
        for name, value in self._evaluate(kernel, self._arrays(storages)).items():
            if isinstance(value, Update):
                delivered.append(value)
                continue
            spec = self.results[name].spec
            value = value.astype(spec.storage_dtype) if rounds else value
            chex.assert_equal((value.shape, value.dtype), (spec.shape, spec.storage_dtype))
            delivered.append(spec.write(given.get(spec.name), value))
        return delivered

    def _storage(self, name: str, value: Any) -> Any:
        value = as_integers(value) if name in self._integers else value
        if isinstance(value, list | tuple):
            return [self._storage(name, item) for item in value]
        value = value.storage if type(value) is Tensor else unwrapped(value)
        if type(value) is jax.ShapeDtypeStruct:
            raise UserTypeError(
                f"{self.name}: `{name}` has a shape but no data. Pass an array, or use "
                f"`plan({self.name}, ...)` to check the call without running it."
            )
        if self.recipe.host_scalar and type(self._operands[name]) is str:
            return self.recipe.host_scalar(value)
        return unshared(value)

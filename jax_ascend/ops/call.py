"""The second phase: running a call that passed its checks."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jax_ascend.core.dtypes import is_64_bit
from jax_ascend.core.sharding import call_with_auto_axes
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec, unshared
from jax_ascend.core.tensor import Tensor
from jax_ascend.ops.recipe import Recipe


class Call:
    """One static signature of an operator, with its compiled function.

    Everything that the signature decides is decided here once, so a repeated call is cheap.
    """

    def __init__(
        self,
        name: str,
        soc: Soc,
        recipe: Recipe,
        operands: Mapping[str, Any],
        *,
        differentiable: bool,
        as_tensors: bool,
    ) -> None:
        """`operands` describes the tensors and scalars by name, in the contract's order."""
        self.name, self.soc, self.recipe = name, soc, recipe
        self._operands = operands
        self._differentiable = differentiable
        specs = [spec for spec in operands.values() if isinstance(spec, Spec)]
        self._as_tensors = as_tensors or any(spec.is_tensor for spec in specs)
        self._layouts = [spec.layout._replace(soc=soc) for spec in recipe.outputs]
        self._needs_x64 = any(is_64_bit(spec.storage_dtype) for spec in [*specs, *recipe.outputs])
        # A dense `out` only lends its shape and dtype.
        self._inputs = [
            name
            for name, spec in operands.items()
            if spec is not None and (name != "out" or spec.is_strided)
        ]

        def compute(*storages: jax.Array) -> list[jax.Array]:
            shapes = [spec.storage_shape for spec in recipe.outputs]
            return call_with_auto_axes(self._compute, storages, shapes)

        compute.__name__ = name
        self._compiled = jax.jit(compute, keep_unused=True)  # Empty inputs still name the devices.

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        if self.recipe.warning:
            warnings.warn(f"{self.name}: {self.recipe.warning}", stacklevel=4)
        storages = [self._storage(name, arguments[name]) for name in self._inputs]
        if self.recipe.returns_input and isinstance(storages[0], jax.Array):
            return self.wrap(storages)
        if self._needs_x64:
            with jax.enable_x64(True):
                return self.wrap(self._compiled(*storages))
        return self.wrap(self._compiled(*storages))

    def wrap(self, storages: list[Any]) -> Any:
        """The results as the caller gets them."""
        if self._as_tensors:
            pairs = zip(self._layouts, storages, strict=True)
            storages = [Tensor.tree_unflatten(layout, [storage]) for layout, storage in pairs]
        return storages[0] if len(storages) == 1 else tuple(storages)

    def _storage(self, name: str, value: Any) -> Any:
        if type(value) is Tensor:
            value = value.storage
        if type(value) is jax.ShapeDtypeStruct:
            raise TypeError(
                f"{self.name}: `{name}` has a shape but no data. Pass an array, or use "
                f"`plan({self.name}, ...)` to check the call without running it."
            )
        if self.recipe.host_scalar and type(self._operands[name]) is not Spec:
            return self.recipe.host_scalar(value)
        return unshared(value)

    def _compute(self, *inputs: jax.Array) -> list[jax.Array]:
        recipe, storages = self.recipe, dict(zip(self._inputs, inputs, strict=True))
        if recipe.returns_input:
            return [inputs[0]]
        if recipe.kernel is None:
            results = [jnp.zeros(spec.shape, spec.storage_dtype) for spec in recipe.outputs]
        else:
            dense = [
                spec.read(storages[name]) if isinstance(spec, Spec) else storages.get(name)
                for name, spec in self._operands.items()
                if name != "out"
            ]
            kernel = recipe.kernel if self._differentiable else self._guarded(recipe.kernel)
            results = jax.tree.leaves(kernel(*dense))
        for spec, result in zip(recipe.outputs, results, strict=True):
            chex.assert_equal((result.shape, result.dtype), (spec.shape, spec.storage_dtype))
        return [
            spec.write(storages.get(spec.name), result)
            for spec, result in zip(recipe.outputs, results, strict=True)
        ]

    def _guarded(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """Kernels work on bits, so JAX would find a gradient of zero and say nothing."""

        def backward(*_: Any) -> Any:
            raise NotImplementedError(
                f"{self.name} has no gradient. Wrap its inputs in `jax.lax.stop_gradient`, or "
                "give it a rule with `jax.custom_vjp`."
            )

        guarded = jax.custom_vjp(lambda *dense: kernel(*dense))
        guarded.defvjp(lambda *dense: (kernel(*dense), None), backward)
        return guarded

"""What kernels need to know about devices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from jax_ascend.core.checks import Shape


def may_be_sharded(x: jax.Array) -> bool:
    """Under Auto axes a trace is not told how its arguments are split, so this errs towards yes."""
    return jax.device_count() > 1 or not jax.typeof(x).sharding.mesh.empty


def call_with_auto_axes(
    function: Callable[..., list[jax.Array]], inputs: Sequence[Any], shapes: Sequence[Shape]
) -> list[jax.Array]:
    """Calls `function`, whose results have `shapes`, leaving Explicit mesh axes to the compiler.

    Kernels then need no sharding rules of their own. Each axis of a result is split like the same
    axis of the first input that has it, where the split divides it.
    """
    types = [jax.typeof(array) for array in jax.tree.leaves(inputs)]
    split = [type_ for type_ in types if any(type_.sharding.spec)]
    if not split:
        return function(*inputs)
    mesh = split[0].sharding.mesh

    def sharding(shape: Shape) -> NamedSharding:
        spec: list[tuple[str, ...]] = [()] * len(shape)
        for type_ in split:
            for axis, (size, names) in enumerate(zip(shape, type_.sharding.spec, strict=False)):
                names = (names,) if isinstance(names, str) else names or ()
                is_free = not spec[axis] and not any(set(names) & set(used) for used in spec)
                corresponds = size == type_.shape[axis] or len(shape) >= type_.ndim
                if is_free and corresponds and size % math.prod(mesh.shape[n] for n in names) == 0:
                    spec[axis] = names
        return NamedSharding(mesh, PartitionSpec(*(names or None for names in spec)))

    with jax.sharding.use_abstract_mesh(mesh):
        wrap = jax.sharding.auto_axes(
            axes=mesh.explicit_axes, out_sharding=list(map(sharding, shapes))
        )
        return wrap(function)(*inputs)

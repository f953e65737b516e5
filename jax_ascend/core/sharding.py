"""What kernels need to know about devices."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive
from jax.interpreters import batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from jax_ascend.core.checks import Shape

Tree = TypeVar("Tree")


def is_on_one_device(context: mlir.LoweringRuleContext) -> bool:
    """Whether the code that is being lowered sees its arrays whole, as inside `shard_map` too.

    A trace cannot tell, since under Auto axes it is not told how its arguments are split.
    """
    axes = context.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return all(size == 1 or name in axes.manual_axes for name, size in axes.mesh.shape.items())
    return axes.num_devices == 1


def is_for_export(context: mlir.LoweringRuleContext) -> bool:
    return context.module_context.lowering_parameters.for_export


def varying_like(inputs: object, state: Tree) -> Tree:
    """Inside `shard_map`, marks a loop's `state` as differing among devices where `inputs` do."""

    def axes(array: jax.Array) -> frozenset[str]:
        return jax.typeof(array).manual_axis_type.varying

    wanted = frozenset[str]().union(*map(axes, jax.tree.leaves(inputs)))
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(wanted - axes(x)), to="varying"), state)


def run_compiled(primitive: Primitive, *operands: Any, **params: Any) -> Any:
    """Evaluates a primitive that has nothing but a lowering."""
    with jax.disable_jit(False):
        return _bound(primitive, tuple(params.items()), *operands)


@jax.jit(static_argnums=(0, 1))
def _bound(primitive: Primitive, params: tuple[tuple[str, Any], ...], *operands: Any) -> Any:
    return primitive.bind(*operands, **dict(params))


def by_placement(
    on_one_cpu: Callable[[], jax.Array],
    elsewhere: Callable[[], jax.Array],
    *,
    any_platform: bool = False,
) -> Any:
    """One of two ways to the same array, chosen when the program is lowered.

    The first may cut its arrays up, which would gather one that is split among devices. With
    `any_platform`, one GPU or TPU takes it too.
    """
    branches = [jax.make_jaxpr(branch)() for branch in (on_one_cpu, elsewhere)]
    operands = [value for branch in branches for value in branch.consts]
    return _by_placement_p.bind(
        *operands, branches=tuple(_Branch.both(*branches)), any_platform=any_platform
    )


class _Branch(NamedTuple):
    """A function of all the operands that either branch closed over."""

    function: Callable[..., jax.Array]
    result: Any

    @classmethod
    def both(cls, first: ClosedJaxpr, second: ClosedJaxpr) -> Iterator["_Branch"]:
        count = len(first.consts)
        for branch, own in ((first, slice(count)), (second, slice(count, None))):
            yield cls(functools.partial(_evaluated, branch.jaxpr, own), branch.out_avals[0])


def _evaluated(jaxpr: Jaxpr, own: slice, *operands: jax.Array) -> jax.Array:
    return jax.core.eval_jaxpr(jaxpr, operands[own])[0]


def _batched(
    operands: Any, axes: Any, *, branches: tuple[_Branch, ...], any_platform: bool
) -> tuple[jax.Array, int]:
    mapped = (jax.vmap(branch.function, tuple(axes)) for branch in branches)
    first, second = (functools.partial(function, *operands) for function in mapped)
    return by_placement(first, second, any_platform=any_platform), 0


def _lower(
    context: Any, *operands: Any, branches: tuple[_Branch, ...], any_platform: bool, is_cpu: bool
) -> Any:
    branch = branches[0 if (is_cpu or any_platform) and is_on_one_device(context) else 1]
    return mlir.lower_fun(branch.function, multiple_results=False)(context, *operands)


_by_placement_p = Primitive("by_placement")
_by_placement_p.def_impl(functools.partial(run_compiled, _by_placement_p))
_by_placement_p.def_abstract_eval(lambda *operands, branches, **_: branches[1].result)
batching.primitive_batchers[_by_placement_p] = _batched
mlir.register_lowering(_by_placement_p, functools.partial(_lower, is_cpu=False))
mlir.register_lowering(_by_placement_p, functools.partial(_lower, is_cpu=True), platform="cpu")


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

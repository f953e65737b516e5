"""What the operators of the rotary position embedding share."""

from collections.abc import Callable, Sequence

import jax

from jax_ascend.calling import Arguments, Kernel, Recipe, Result, domains
from jax_ascend.core.checks import TILING, Stage
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.activation.positions import TableRotation

WIDEST_ON_950 = 1024


def check_tables(x: Spec, cos: Spec, sin: Spec) -> None:
    """The tables have an entry for each element of a row, and broadcast over the other axes."""
    remedy = f"Give it an axis of size 1 for each axis of `{x.name}` that shares its values"
    TILING.rank(cos, x.rank, x.rank, f"like `{x.name}`", remedy)
    TILING.same_shape(sin, cos)
    has_shape = f"`{cos.name}` has shape {list(cos.shape)}"
    TILING.require(
        all(n in (1, m) for n, m in zip(cos.shape[:-1], x.shape, strict=False)),
        cos,
        f"{has_shape}, which does not broadcast to `{x.name}`'s {list(x.shape)}",
        "Put the tables' axes in the order of the input's, with size 1 where they are shared",
    )
    TILING.require(
        cos.shape[-1] == x.shape[-1],
        cos,
        f"{has_shape}, but needs the last axis of `{x.name}`, {list(x.shape)}",
        "Give each element its own entry. Half-width tables go twice side by side for mode half, "
        "and each entry twice in a row for interleave",
    )


def check_width(x: Spec, widest: int | None) -> None:
    TILING.require(
        widest is None or x.shape[-1] <= widest,
        x,
        f"the last axis of `{x.name}` has size {x.shape[-1]}, but must be at most {widest}",
        "If it holds several heads, give them an axis of their own",
    )


def check_tokens(stage: Stage, tensor: Spec, count: int, query_count: int) -> None:
    stage.require(
        count == query_count,
        tensor,
        f"`{tensor.name}` has {count} tokens, but `query` has {query_count}",
        "Give every token a position, a query and a key",
    )


def by_table(
    rotation: TableRotation,
    args: Arguments,
    tokens: int,
    names: Sequence[str],
    steps: Sequence[str],
) -> Recipe:
    """Rotates `query` and `key` by `positions` in `cos_sin_cache`, into the results `names`."""

    def kernel(rotate: Callable[..., list[jax.Array]]) -> Kernel:
        def run(arrays: Arguments) -> dict[str, jax.Array]:
            positions = arrays.positions.reshape(-1, tokens)
            turned = rotate(positions, arrays.cos_sin_cache, arrays.query, arrays.key)
            return dict(zip(names, turned, strict=True))

        return run

    results = [Result.values(x.shape, x.dtype) for x in (args.query, args.key)]
    length = args.cos_sin_cache.shape[0]
    return Recipe(
        dict(zip(names, results, strict=True)),
        kernel(rotation.exact),
        tuple(steps),
        formula=kernel(rotation.plain),
        domains={"positions": domains.picks_among(length).within(0, length - 1)},
    )

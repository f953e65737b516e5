"""What all the attention operators share."""

import dataclasses
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.calling import Result, Role
from jax_ascend.calling.domains import Domain, Reader, picks_among
from jax_ascend.core.checks import TORCH, Shape, Stage, not_implemented
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention.context import clamped
from jax_ascend.numerics.variation import KEY_TILING

_LARGEST_TOTAL = 2**31 - 1


def attended(shape: Shape, like: Spec) -> Result:
    """A result of attention, in the dtype of `like`, whatever that is."""
    return Result(dataclasses.replace(like, shape=shape).like(), Role.VALUES).behind(KEY_TILING)


def statistic(shape: Shape) -> Result:
    return Result.values(shape, "float32").behind(KEY_TILING)


def check_at_most(
    stage: Stage, argument: Spec | str, what: str, count: int, most: int, remedy: str = ""
) -> None:
    stage.require(
        count <= most,
        argument,
        f"{what} is {count}, but must be at most {most}",
        remedy or "Split the call, or choose smaller sizes",
    )


def check_head_count(stage: Stage, name: str, heads: int) -> None:
    stage.require(
        heads >= 1,
        name,
        f"`{name}` is {heads}, but must be at least 1",
        "Pass the number of heads of `query`",
    )


def check_head_groups(stage: Stage, blamed: Spec | str, heads: int, key_heads: int) -> None:
    stage.require(
        key_heads > 0 and heads % key_heads == 0,
        blamed,
        f"there are {key_heads} key heads, but that must divide the {heads} query heads",
        "Give each key head the same number of query heads",
    )


def check_integer_lists(*lists: Spec | None) -> None:
    """On a device they are Python lists, so an array stands for one only if it could be one."""
    for tensor in filter(None, lists):
        TORCH.require(
            tensor.rank == 1 and tensor.storage_dtype.kind in "iu" and not tensor.layout.dtype,
            tensor,
            f"`{tensor.name}` is {tensor.text}, but must be integers of rank 1",
            "Pass a list of integers",
        )


def refuse_to_compute(feature: str, tensors: Iterable[Spec | None]) -> None:
    for tensor in filter(None, tensors):
        not_implemented(tensor, f"{feature}, which `{tensor.name}` asks for,", "Leave it out")


def lengths_of_totals(totals: jax.Array) -> jax.Array:
    """The differences of running totals, which are negative where a total falls."""
    return jnp.diff(clamped(totals, _LARGEST_TOTAL), prepend=jnp.int32(0))


def lengths_up_to(most: int) -> Domain:
    return Domain(lambda random, shape: random.integers(min(most, 1), most + 1, shape))


def totals_up_to(rows: int) -> Domain:
    """Equal shares, so that the totals of queries and of keys suit each other."""
    return Domain(lambda _, shape: np.arange(1, shape[0] + 1) * rows // max(shape[0], 1))


def used_blocks(
    blocks: int, table: Spec, slots: int, lengths: Callable[[Reader], np.ndarray]
) -> Domain:
    """The entries of a block table. A chip reads only those that a sequence's keys reach."""

    def is_used(read: Reader) -> np.ndarray:
        keys = np.zeros(table.shape[0], np.int64)
        known = lengths(read)[: len(keys)]
        keys[: len(known)] = known
        return np.arange(table.shape[1]) * slots < keys[:, None]

    return picks_among(blocks).within(0, blocks - 1, is_used)

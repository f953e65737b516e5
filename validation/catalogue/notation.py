"""How the catalogue writes tensors, chips and the two sides of a boundary."""

import dataclasses
import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numpy as np

import jax_ascend as ja
from jax_ascend.core.dtypes import DTYPES
from jax_ascend.core.storage_formats import storage_shape

Arguments = dict[str, Any]

ASCEND310P, ASCEND910, A2, ASCEND950 = "ascend310p", "ascend910", "ascend910b", "ascend950"
HALVES = ("bfloat16", "float16")
FLOATS = (*HALVES, "float32")
E4M3, E5M2, E8M0 = "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"
E2M1, E1M2 = "float4_e2m1fn", "float4_e1m2"
NARROW = ("int8", "int4", E4M3, E5M2, "hifloat8")


@dataclasses.dataclass(frozen=True)
class Pair:
    """What differs between two calls. It can stand for an argument, a dtype, a size or a rank."""

    first: Any
    second: Any


def sides(tree: Any) -> tuple[Any, Any]:
    """`tree` with the first of each `Pair` in it, and with the second."""
    return (
        jax.tree.map(lambda leaf: leaf.first if isinstance(leaf, Pair) else leaf, tree),
        jax.tree.map(lambda leaf: leaf.second if isinstance(leaf, Pair) else leaf, tree),
    )


def taking_pairs(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `function` return a `Pair` when it is given one."""

    @functools.wraps(function)
    def on_each_side(*args: Any) -> Any:
        if any(isinstance(arg, Pair) for arg in args):
            return Pair(*(function(*side) for side in sides(args)))
        return function(*args)

    return on_each_side


@taking_pairs
def tensor(dtype: str, *shape: int) -> jax.ShapeDtypeStruct:
    """An array of any ordinary values."""
    return jax.ShapeDtypeStruct(shape, np.dtype(getattr(ml_dtypes, dtype, dtype)))


@taking_pairs
def of_rank(rank: int, dtype: str = "bfloat16", width: int = 64) -> jax.ShapeDtypeStruct:
    """One row of `width` elements, behind as many axes as it takes."""
    return tensor(dtype, *[*[1] * (rank - 1), width][:rank])


@taking_pairs
def typed(dtype: str, *shape: int) -> ja.Tensor:
    """A `Tensor` of any logical dtype. `shape` counts elements, not words."""
    info = DTYPES[dtype]
    words = (*shape[:-1], shape[-1] // info.per_word)
    return ja.Tensor(jax.ShapeDtypeStruct(words, info.storage), dtype=dtype)


@taking_pairs
def nz(array: Any) -> ja.Tensor:
    """A tensor of the same shape and dtype in NZ, without values."""
    stored = storage_shape("FRACTAL_NZ", array.shape, array.dtype.itemsize)
    return ja.Tensor(jax.ShapeDtypeStruct(stored, array.dtype), shape=array.shape, format="NZ")


def or_in_nz(array: Any) -> Pair:
    return Pair(array, nz(array))


bf16, f16, f32, i8, u8, i32, i64 = (
    functools.partial(tensor, dtype)
    for dtype in ("bfloat16", "float16", "float32", "int8", "uint8", "int32", "int64")
)


def step_past(limit: float, toward: float) -> Pair:
    """A float attribute at `limit`, and at the next float32."""
    return Pair(limit, float(np.nextafter(np.float32(limit), np.float32(toward))))


def is_tensor(value: Any) -> bool:
    """Whether `value` is a tensor or a list of them, with or without data."""
    leaves = jax.tree.leaves(value)
    return bool(leaves) and all(isinstance(a, np.ndarray | jax.ShapeDtypeStruct) for a in leaves)


def is_wrapped(value: Any) -> bool:
    return isinstance(value, ja.Tensor)


def filled(arguments: Arguments) -> Arguments:
    """Gives values to the tensors that have none. They depend only on the name and the shape."""

    def fill(path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            return leaf
        rng = np.random.default_rng(zlib.crc32(jax.tree_util.keystr(path).encode()))
        if leaf.dtype.kind in "iu":  # Never zero, so that they can divide.
            values = rng.integers(1, 100, leaf.shape) * rng.choice([-1, 1], leaf.shape)
        else:
            values = 3 * rng.standard_normal(leaf.shape)
        return np.asarray(values > 0 if leaf.dtype == bool else values).astype(leaf.dtype)

    return jax.tree.map_with_path(fill, arguments)

"""Valid values for tensors in which any random number will not do. `golden` draws from these."""

import math
from collections.abc import Callable

import numpy as np

from jax_ascend.core.checks import Shape

# Draws integers of a shape. They are converted to the tensor's own integer type.
Domain = Callable[[np.random.Generator, Shape], np.ndarray]


def picks_among(count: int) -> Domain:
    """Numbers below `count`, which differ within a row if there are enough."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        if len(shape) < 2 or shape[-1] > count:
            return random.integers(max(count, 1), size=shape)
        return random.random((*shape[:-1], count)).argsort()[..., : shape[-1]]

    return draw


def permutation(random: np.random.Generator, shape: Shape) -> np.ndarray:
    return random.permutation(math.prod(shape)).reshape(shape)


def group_ends(rows: int) -> Domain:
    """The row at which each group ends. The last ends at `rows`."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        ends = np.sort(random.integers(rows + 1, size=shape[0]))
        ends[-1:] = rows
        return ends

    return draw


def group_sizes(rows: int) -> Domain:
    """Sizes that add up to `rows`. A shape `[E, 2]` gets (group, size) pairs, empty groups last."""

    def draw(random: np.random.Generator, shape: Shape) -> np.ndarray:
        sizes = np.diff(group_ends(rows)(random, shape), prepend=0)
        order = np.argsort(sizes == 0, kind="stable")
        return sizes if len(shape) == 1 else np.stack([order, sizes[order]], -1)

    return draw


def exponent_codes(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """E8M0 scales from 2**-7 to 1."""
    return random.integers(120, 128, shape)


def scale_words(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """64-bit scales that hold a float32 from 2**-10 to 2**-6."""
    return random.integers(117 << 10, 121 << 10, shape) << 13 | 1 << 46

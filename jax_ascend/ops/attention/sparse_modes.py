"""What `sparse_mode` means, and the fixed mask that goes with three of its values."""

import functools
import weakref

import jax
import numpy as np

from jax_ascend.calling.domains import Domain
from jax_ascend.core.checks import Stage, not_implemented
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention import Band

BANDED, FULL, CAUSAL_FROM_START, CAUSAL_FROM_END, WINDOW = MODES = range(5)
COMPRESSED_MODES = (CAUSAL_FROM_START, CAUSAL_FROM_END, WINDOW)
COMPRESSED_SHAPE = (2048, 2048)
UNLIMITED = 2**31 - 1
PASS_COMPRESSED = "Pass `np.triu(np.ones((2048, 2048), bool), 1)`, whatever the lengths are"

# A JAX array never changes, so one look at it is enough.
_inspected = weakref.WeakValueDictionary[int, jax.Array]()


def band_of(mode: int, before: int, after: int) -> Band:
    """For a call that has a mask. Without one, every key is seen."""
    return {
        BANDED: Band(before, after),
        FULL: Band(),
        CAUSAL_FROM_START: Band(after=0),
        CAUSAL_FROM_END: Band.causal(),
        WINDOW: Band(before, after, from_end=True),
    }[mode]


def check_compressed_shape(stage: Stage, mask: Spec, mode: int, leading_ones: int) -> None:
    shapes = [(1,) * count + COMPRESSED_SHAPE for count in range(leading_ones + 1)]
    stage.shape(mask, *shapes, when=f"in sparse mode {mode}", remedy=PASS_COMPRESSED)


def check_compressed_values(mask: np.ndarray | jax.Array | None) -> None:
    """A chip cuts its tiles from this mask unchecked, so any other gives it wrong results."""
    if mask is None or _inspected.get(id(mask)) is mask:
        return
    entries, wanted = np.ascontiguousarray(mask).reshape(COMPRESSED_SHAPE), _above_diagonal()
    has_same_bytes = np.array_equal(entries.view(np.uint64), wanted.view(np.uint64))
    if not (has_same_bytes or np.array_equal(entries != 0, wanted)):
        not_implemented(
            "atten_mask",
            "sparse mode 2, 3 or 4 with a mask that does not hide exactly the keys above its "
            "diagonal",
            f"{PASS_COMPRESSED}. A true entry hides a key, unlike in torch",
        )
    if isinstance(mask, jax.Array):
        _inspected[id(mask)] = mask


@functools.cache
def _above_diagonal() -> np.ndarray:
    return ~np.tri(*COMPRESSED_SHAPE, dtype=bool)


def masks(are_compressed: bool) -> Domain:
    if are_compressed:
        return Domain(lambda random, shape: _above_diagonal().reshape(shape))
    return Domain(lambda random, shape: random.random(shape) < 0.25)

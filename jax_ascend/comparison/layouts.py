"""Faults that store the right elements in the wrong places."""

import functools
import math

import numpy as np

from jax_ascend.comparison import elements
from jax_ascend.comparison.faults import Fault
from jax_ascend.comparison.rerun import Expected
from jax_ascend.core.storage_formats import TILED_FORMATS, Tiles


def _swap_nibbles(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    if not elements.is_packed(expected.dtype) or flat.size != expected.words.size:
        return None
    data = elements.flat_bytes(flat)
    return (data << 4 | data >> 4).view(flat.dtype).reshape(expected.words.shape)


def _reverse_words(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    return _swap_nibbles(flat.byteswap(), expected) if expected.dtype == "int4" else None


def _pair_scales(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    if not (expected.is_mx_scale and expected.blocks):
        return None
    axis, shape = expected.blocks.axis, expected.words.shape
    before, pairs, after = shape[:axis], shape[axis], shape[axis + 1 : -1]
    others = math.prod(before + after)
    if flat.size not in (others * expected.blocks.count, others * 2 * pairs):
        return None
    scales = flat.reshape(math.prod(before), -1, math.prod(after))
    padded = np.pad(scales, [(0, 0), (0, 2 * pairs - scales.shape[1]), (0, 0)])
    return padded.reshape(len(scales), pairs, 2, -1).swapaxes(2, 3).reshape(shape)


def _clear_spare_scales(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    blocks = expected.blocks
    if not (expected.is_mx_scale and blocks and blocks.count % 2):
        return None
    if flat.size != expected.words.size:
        return None
    scales = flat.reshape(expected.words.shape).copy()
    np.moveaxis(scales, blocks.axis, 0)[-1, ..., 1] = 0
    return scales


def _untile(flat: np.ndarray, expected: Expected, narrow: bool = False) -> np.ndarray | None:
    """Tiles are as wide as `format_cast` makes them, or if `narrow` 32 bytes of 4-byte words."""
    if not _is_matrix(expected) or (narrow and flat.itemsize != 4):
        return None
    tiles = Tiles("FRACTAL_NZ", expected.words.shape, flat.itemsize, 8 if narrow else None)
    if flat.size != math.prod(tiles.storage):
        if flat.size != expected.words.size:
            return None
        if tiles.shape[-2] == 1 or tiles.shape[-1] <= tiles.storage[-1]:
            return flat.reshape(tiles.shape)  # One row or column of tiles is in row-major order.
        # The tiles at the edges are cut short.
        is_inside = tiles.laid_out(np.ones(tiles.shape, bool))
        whole = np.zeros(tiles.storage, flat.dtype)
        whole[is_inside] = flat
        flat = whole
    return tiles.values(flat)


def _transpose(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    if not _is_matrix(expected) or flat.size != expected.words.size:
        return None
    *batch, rows, columns = expected.words.shape
    return flat.reshape(*batch, columns, rows).swapaxes(-1, -2)


def _unpad_rows(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    if not _is_matrix(expected):
        return None
    *leading, width = expected.words.shape
    pitch = width + -width % (32 // flat.itemsize)
    if pitch == width or flat.size != math.prod(leading) * pitch:
        return None
    return flat.reshape(*leading, pitch)[..., :width]


def tile(flat: np.ndarray, expected: Expected) -> np.ndarray | None:
    """Row-major values in the tiled format that a result should have."""
    spec = expected.spec
    if spec.format not in TILED_FORMATS or flat.size != spec.size:
        return None
    tiles = Tiles(spec.format, spec.shape, flat.itemsize)
    return tiles.laid_out(flat).reshape(expected.words.shape)


def _is_matrix(expected: Expected) -> bool:
    is_tiled = expected.spec.format in TILED_FORMATS
    return expected.words.ndim >= 2 and not is_tiled and not expected.is_mx_scale


# These may change the number of words, so they can fit a dump that is too long or too short.
ARRANGEMENTS = (
    Fault("layout=nz", "FRACTAL_NZ tiles in place of ND rows", undo=_untile),
    Fault(
        "layout=nz8",
        "FRACTAL_NZ tiles of 8 words a row in place of ND rows",
        undo=functools.partial(_untile, narrow=True),
    ),
    Fault("layout=nd", "ND rows in place of the tiled format", undo=tile),
    Fault("layout=transposed", "the last two axes swapped", undo=_transpose),
    Fault("layout=padded", "a wrong row pitch: each row padded to 32 bytes", undo=_unpad_rows),
    Fault("flat_scales", "MX scales flat, one per block, in place of paired", undo=_pair_scales),
)
LAYOUT_FAULTS = (
    *ARRANGEMENTS,
    Fault("nibbles=swapped", "the two nibbles of each byte swapped", undo=_swap_nibbles),
    Fault("nibbles=reversed", "the first int4 highest in each int32", undo=_reverse_words),
    Fault("spare_scales", "the spare slot after an odd MX block not 0", undo=_clear_spare_scales),
)

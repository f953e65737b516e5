"""A call, under one set of names."""

import dataclasses
from typing import NamedTuple

from jax_ascend.core.checks import Shape
from jax_ascend.core.spec import Spec
from jax_ascend.ops.attention import sparse_modes
from jax_ascend.ops.attention.layouts import PLAIN_LAYOUTS, Axes

ROPE_SIZE = 64
USUAL_HEAD_SIZES = (64, 128)
TILED_RANK = 5  # Of a paged cache.


class Quantisation(NamedTuple):
    """The scales and offsets of int8 keys and values. `scales` and `offsets` hold those of both."""

    key_scale: Spec | None = None
    value_scale: Spec | None = None
    key_offset: Spec | None = None
    value_offset: Spec | None = None
    scales: Spec | None = None
    offsets: Spec | None = None


class Names(NamedTuple):
    """What the operator calls the arguments that a refusal may blame without having them."""

    heads: str = "num_heads"
    query_lengths: str = "actual_seq_lengths"
    key_lengths: str = "actual_seq_lengths_kv"
    key_scale: str = "key_antiquant_scale"


@dataclasses.dataclass(frozen=True)
class Request:
    """The properties make sense of any call whose ranks are right, since some checks come late.

    Attributes:
      key_heads: as given, with 0 already replaced.
      has_mask_by_sequence: a mask of rank 2 has a row for each sequence, and not for each query.
      is_fast_tnd: it takes A2's route of that name, which lets spare rows and entries pass.
    """

    query: Spec
    key: Spec
    value: Spec
    layout: str
    heads: int
    key_heads: int
    scale: float
    names: Names = dataclasses.field(default_factory=Names)
    query_rope: Spec | None = None
    key_rope: Spec | None = None
    query_lengths: Spec | None = None
    key_lengths: Spec | None = None
    table: Spec | None = None
    block_size: int = 0
    mask: Spec | None = None
    mode: int = sparse_modes.BANDED
    before: int = sparse_modes.UNLIMITED
    after: int = sparse_modes.UNLIMITED
    bias: Spec | None = None
    sink: Spec | None = None
    quantisation: Quantisation = dataclasses.field(default_factory=Quantisation)
    inner_precise: int = 0
    wants_lse: bool = False
    has_mask_by_sequence: bool = False
    is_fast_tnd: bool = False

    def without_band(self) -> "Request":
        unlimited = sparse_modes.UNLIMITED
        return dataclasses.replace(self, before=unlimited, after=unlimited)

    @property
    def axes(self) -> Axes:
        return Axes(self.layout.partition("_")[0])

    @property
    def out_axes(self) -> Axes:
        return Axes(self.layout.rpartition("_")[2])

    @property
    def is_plain(self) -> bool:
        return self.layout in PLAIN_LAYOUTS

    @property
    def batch(self) -> int:
        if self.axes.is_packed:
            return self.query_lengths.size if self.query_lengths else 0
        return self.axes.batch(self.query)

    @property
    def length(self) -> int:
        """The rows of `query` for each sequence, or for all of them if they are packed."""
        return self.axes.length(self.query)

    @property
    def key_capacity(self) -> int:
        """The same for the keys."""
        return self.table.shape[1] * self.block_size if self.table else self.axes.length(self.key)

    @property
    def head_size(self) -> int:
        return self.axes.head_size(self.query, self.heads)

    @property
    def value_size(self) -> int:
        shape = self.value.shape
        if not self.table:
            return self.axes.head_size(self.value, self.key_heads)
        if len(shape) == TILED_RANK:
            return shape[2] * shape[4]
        return shape[-1] // (max(self.key_heads, 1) if len(shape) == 3 else 1)

    @property
    def has_rope(self) -> bool:
        return bool(self.query_rope or self.key_rope)

    @property
    def is_ordinary(self) -> bool:
        return self.head_size == self.value_size and not self.has_rope

    @property
    def is_latent_decode(self) -> bool:
        return self.has_rope and self.head_size == self.value_size == 512

    @property
    def is_uneven(self) -> bool:
        sizes = self.head_size, self.value_size
        return not self.has_rope and sizes[0] != sizes[1] and 0 < min(sizes) < max(sizes) <= 128

    @property
    def is_int8(self) -> bool:
        return self.key.dtype == "int8"

    @property
    def has_tiled_cache(self) -> bool:
        return bool(self.table) and self.value.rank == TILED_RANK

    @property
    def has_compressed_mask(self) -> bool:
        return bool(self.mask) and self.mode in sparse_modes.COMPRESSED_MODES

    @property
    def has_full_mask(self) -> bool:
        return bool(self.mask) and not self.has_compressed_mask

    @property
    def has_band(self) -> bool:
        """Whether the token counts matter."""
        return bool(self.mask) and self.mode in (sparse_modes.BANDED, sparse_modes.WINDOW)

    def out_shape(self, axes: Axes, size: int) -> Shape:
        return axes.shape(self.axes.batch(self.query), self.length, self.heads, size)

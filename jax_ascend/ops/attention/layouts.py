"""The layouts of attention's tensors, and their relation to the rows that the kernel takes."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_ascend.core.checks import Shape
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention import Pages

PLAIN_LAYOUTS = ("BSH", "BSND", "BNSD")


@dataclasses.dataclass(frozen=True)
class Axes:
    """A letter for each axis: B for sequences, S for their padded length, T for all of them end to
    end, N for heads, D for a head's size, and H for N and D merged."""

    letters: str

    @property
    def rank(self) -> int:
        return len(self.letters)

    @property
    def is_packed(self) -> bool:
        return "T" in self.letters

    def batch(self, tensor: Spec) -> int:
        """A packed tensor counts as one long sequence."""
        return 1 if self.is_packed else tensor.shape[self.letters.index("B")]

    def length(self, tensor: Spec) -> int:
        return tensor.shape[self.letters.index("T" if self.is_packed else "S")]

    def head_size(self, tensor: Spec, heads: int) -> int:
        return tensor.shape[-1] // (max(heads, 1) if "H" in self.letters else 1)

    def shape(self, batch: int, length: int, heads: int, size: int) -> Shape:
        sizes = {"B": batch, "S": length, "T": length, "N": heads, "D": size, "H": heads * size}
        return tuple(sizes[letter] for letter in self.letters)

    def to_rows(self, array: jax.Array, heads: int) -> jax.Array:
        """As `[rows, heads, head size]`, with one sequence after another."""
        if "H" in self.letters:
            array = array.reshape(*array.shape[:-1], heads, -1)
        ordered = jnp.einsum(f"{self._split}->{self._in_order}", array)
        return jax.lax.collapse(ordered, 0, -2)

    def from_rows(self, rows: jax.Array, batch: int) -> jax.Array:
        ordered = rows if self.is_packed else rows.reshape(batch, -1, *rows.shape[1:])
        array = jnp.einsum(f"{self._in_order}->{self._split}", ordered)
        return jax.lax.collapse(array, -2) if "H" in self.letters else array

    def to_pages(self, array: jax.Array) -> Pages:
        """A page for each sequence, or one for all if they are packed. Only SBH is copied."""
        array = array[None] if self.is_packed else array
        array = array.swapaxes(0, 1) if self.letters == "SBH" else array
        return Pages.of_tiles(array) if self.letters in ("BNSD", "NTD") else Pages.of_rows(array)

    @property
    def _split(self) -> str:
        return self.letters.replace("H", "ND")

    @property
    def _in_order(self) -> str:
        return "TND" if self.is_packed else "BSND"

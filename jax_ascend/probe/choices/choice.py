"""How a Choice is written down."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax_ascend.core.soc import Arch

EARLY = (Arch.ASCEND910, Arch.ASCEND310P)

# Why no call decides a Choice.
UNWRITTEN = "the card leaves whatever was in its memory"
RACE = "the card's answer can change from run to run"
OUT_OF_BOUNDS = "the card would reach outside its tensors"

Call = tuple[str, dict[str, Any]]


def call(op: str, /, **arguments: Any) -> Call:
    """Tensors are NumPy arrays, or text for `Trial.spelled`."""
    return op, arguments


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """A row of the manual's tables of Choices.

    Attributes:
      row: words from that row, which no other has.
      ours: what jax_ascend does, or why no call decides it if there are no `calls`.
      chips: those on which it is open.
      refuses: whether jax_ascend refuses the calls.
      whole: the results that it is about, if `compare` would leave a part of them out.
    """

    page: str
    row: str
    ours: str
    calls: Sequence[Call] = ()
    chips: Sequence[Arch] = tuple(Arch)
    refuses: bool = False
    whole: Sequence[str] = ()

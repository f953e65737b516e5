"""What an explanation is made of."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jax_ascend.comparison.rerun import Expected
from jax_ascend.numerics.variation import Alternative

# Takes the flat words of a dump, and gives them as the result should have been stored. `None`
# says that this result, or a dump of this size, cannot have the fault.
Undo = Callable[[np.ndarray, Expected], np.ndarray | None]


@dataclasses.dataclass(frozen=True, eq=False)
class Fault:
    """One way in which a device may depart from the call.

    Attributes:
      name: stable, for programs. The part before "=" is its kind, and two faults of one kind
        exclude each other.
      text: for people.
      arguments: what the device behaved as if it had been passed.
      cast: how its last conversion differs, as fields of `casts.Cast`.
      undo: puts a result that it stored wrongly back in order.
      alternative: the other way in which it took a marked step.
    """

    name: str
    text: str
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    cast: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    undo: Undo | None = None
    alternative: Alternative | None = None

    @property
    def kind(self) -> str:
        return self.name.partition("=")[0]

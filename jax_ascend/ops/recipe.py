"""What a contract returns for a call that it accepts."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import Tiling


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The outputs of a call, how to compute them, and what the chip would do.

    Attributes:
      outputs: one per result. An argument's own `Spec` here means delivery through its view.
      kernel: takes the tensors and scalars other than `out`, dense and in the contract's order.
        `None` stands for a call that writes nothing, whose outputs are zeros.
      steps: the low-level operators that the chip's executor would record.
      tiling: how the chip would divide the work, where that is known.
      warning: what the chip would log.
      host_scalar: converts a scalar that is known on the host, before JAX can narrow it.
      returns_input: the one output is the first argument, untouched.
    """

    outputs: tuple[Spec, ...]
    kernel: Callable[..., Any] | None = None
    steps: tuple[str, ...] = ()
    tiling: Tiling | None = None
    warning: str | None = None
    host_scalar: Callable[[Any], Any] | None = None
    returns_input: bool = False

    @property
    def workspace_size(self) -> int | None:
        return getattr(self.tiling, "workspace", None) if self.steps else 0


def launch(name: str, *inputs: Spec | None, outputs: int = 1) -> tuple[str, ...]:
    """The steps of an operator that is one kernel between dense tensors."""
    gathers = ["Contiguous" for spec in inputs if spec is not None]
    return (*gathers, name, *["ViewCopy"] * outputs)

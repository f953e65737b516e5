"""What a contract returns for a call that it accepts."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax.typing import ArrayLike

from jax_ascend.calling.domains import Domain
from jax_ascend.calling.parameters import Arguments
from jax_ascend.calling.results import Result
from jax_ascend.core.spec import Spec
from jax_ascend.core.tiling import Tiling

# Takes a call's arrays, and returns a dict of its results by name, or else the only one.
# For a result that updates an argument, it may give an `Update`.
Kernel = Callable[[Arguments], Any]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The results of a call, how to compute them, and what the chip would do.

    Attributes:
      results: by the names that the operator declares. A list gives the caller a list, and `None`
        gives `None`.
      kernel: gets each tensor dense and row-major. `None` stands for a call that writes nothing,
        whose results are zeros, or else the arguments that they update.
      steps: the low-level operators that the chip's executor would record.
      tiling: how the chip would divide the work, where that is known.
      warning: what the chip would log. Each call raises it as a Python warning.
      notes: what else a plan should say of the call.
      formula: the kernel in plain arithmetic, whose derivatives become the operator's. It gives
        whole arrays, and no `Update`.
      has_gradient: the kernel has reverse-mode derivatives of its own, and needs no `formula`.
      domains: by argument, the values that an integer tensor may hold, such as a list of groups.
      as_stored: the arguments that the kernel wants as they lie in memory, to read only a part of
        them or in their own order. `Spec.read` gives their dense values.
      ignored: the arguments that the kernel does not get, which then never enter its program.
      host_scalar: converts a scalar that is known on the host, before JAX can narrow it.
      returns_argument: names the argument that is, untouched, the only result.
      torch_checks: those that only torch tensors must pass, such as demands on strides. The
        stand-in makes them.
      value_checks: those on the values of `Integers`, which every call makes after all the others.
        It gets each such argument as a NumPy array, or as `None` if it is absent or traced.
      inspected: the tensors that `value_checks` gets as well. A JAX array stays one.
    """

    results: Mapping[str, Result | Sequence[Result] | None]
    kernel: Kernel | None = None
    steps: tuple[str, ...] = ()
    tiling: Tiling | None = None
    warning: str | None = None
    notes: tuple[str, ...] = ()
    formula: Kernel | None = None
    has_gradient: bool = False
    domains: Mapping[str, Domain] = dataclasses.field(default_factory=dict)
    as_stored: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    host_scalar: Callable[[ArrayLike], ArrayLike] | None = None
    returns_argument: str | None = None
    torch_checks: Callable[[], None] | None = None
    value_checks: Callable[[Arguments], None] | None = None
    inspected: tuple[str, ...] = ()

    @property
    def workspace_size(self) -> int | None:
        return getattr(self.tiling, "workspace", None) if self.steps else 0


def launch(name: str, *inputs: Spec | None, outputs: int = 1) -> tuple[str, ...]:
    """The steps of an operator that is one kernel between dense tensors."""
    gathers = ["Contiguous" for spec in inputs if spec is not None]
    return (*gathers, name, *["ViewCopy"] * outputs)

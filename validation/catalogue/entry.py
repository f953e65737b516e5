"""The parts of an entry."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jax_ascend.calling import OPERATORS
from validation.catalogue.drawing import Draw
from validation.catalogue.notation import HALVES, Arguments, sides
from validation.harness.matching import Rule

Results = dict[str, Any]  # By name: a NumPy array, or a list of them.


class Rows(enum.Enum):
    """What a row's results depend on, which decides what sharding the rows may cost."""

    INDEPENDENT = "the row alone"
    NUMBERED = "the row and its position, as with groups of rows"
    POOLED = "a few statistics of all rows"
    MIXED = "any other row, as in routing"


class Sample:
    """A valid call. An argument or a result has a row axis if its first axis grows with `rows`.

    The sample without a name is the main one. In the default run only it is transformed, and the
    others are compared with the oracle at the cost of one compilation each.

    Args:
      rows: how the rows depend on each other.
      lean: whether XLA's temporaries must stay under a tenth of the largest argument.
      free_sum: whether a transformation may reorder a float sum. Its results are then held to the
        oracle's rule, and not to the bytes of the bare call.
      slow: leaves the sample out of the default run.
    """

    def __init__(
        self,
        name: str = "",
        /,
        *,
        rows: Rows = Rows.INDEPENDENT,
        lean: bool = False,
        free_sum: bool = False,
        slow: bool = False,
        **arguments: Any,
    ) -> None:
        self.name, self.arguments = name, arguments
        self.rows, self.lean, self.free_sum, self.slow = rows, lean, free_sum, slow


class Limit:
    """A call that is just accepted and one that is just refused: the two sides of each `Pair`.

    `stage` must refuse the second, with a text in which the pattern `message` is found. For a
    multiple of n, pair n with an odd multiple of n / 2. Nothing is run, so limits cost no time.
    """

    def __init__(self, stage: str, message: str, /, *, status: Any = 161002, **call: Any) -> None:
        self.stage, self.message, self.status = stage, message, status
        self.accepted, self.refused = sides(call)


class Threshold:
    """Two valid calls, a smaller and a larger, whose sizes select different arithmetic.

    The larger gets the values of the smaller, padded with zeros. Both must match the oracle. To
    show that they can tell the two kinds of arithmetic apart, the results that they share must
    differ, and must not change again when the sizes grow by the same step once more.
    """

    def __init__(self, name: str, /, *, slow: bool = False, **call: Any) -> None:
        self.name, self.slow = name, slow
        self.smaller, self.larger = sides(call)


@dataclasses.dataclass(frozen=True)
class Probe:
    """A row of the support table.

    Attributes:
      call: makes the arguments, of `typed` tensors, for an input dtype and a result dtype.
      to: if the caller chooses the result's dtype, one that every input dtype can give.
      note: tells the rows of one operator apart.
    """

    call: Callable[[str, Any], Arguments]
    to: str | None = None
    note: str = ""


def bits(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    return "bits"


def close(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """For floats behind an exponential or a free sum: a step of the narrowest type on the way."""
    if want.dtype.kind in "iub":
        return "bits"
    arrays = [want, *(a for a in jax.tree.leaves(arguments) if isinstance(a, np.ndarray))]
    return {"rtol": 2**-7 if any(a.dtype.name in HALVES for a in arrays) else 1e-5, "atol": 1e-4}


@dataclasses.dataclass(frozen=True)
class Entry:
    """All that the generic tests know of an operator.

    Attributes:
      oracle: takes the operator's arguments by name, as dense arrays, and returns its results.
      samples: valid calls for a number of rows, and a width that is a multiple of 16.
      random: draws a call that is mostly valid. A chip is added unless it names one, and so are
        wrong shapes, wrong dtypes, junk and strided views.
      rule: given the arguments, a result's name and its expected value, a rule of `matching.py`.
        Give a tolerance only where the chip's bits are not defined.
      lend: given the oracle, the arguments and the results, further arguments for the oracle that
        fix a sum whose order is free; see `sums.py`.
    """

    name: str
    oracle: Callable[..., Any]
    _: dataclasses.KW_ONLY
    samples: Callable[[int, int], Sequence[Sample]]
    random: Callable[[Draw], Arguments]
    limits: Sequence[Limit]
    probes: Sequence[Probe]
    thresholds: Sequence[Threshold] = ()
    rule: Callable[[Arguments, str, np.ndarray], Rule] = bits
    lend: Callable[[Callable[..., Results], Arguments, Results], Arguments] | None = None

    @property
    def function(self) -> Callable[..., Any]:
        return OPERATORS[self.name].function

    @property
    def parameters(self) -> list[str]:
        return list(OPERATORS[self.name].parameters)

    @property
    def results(self) -> list[str]:
        return list(OPERATORS[self.name].results)

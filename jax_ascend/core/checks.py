"""The vocabulary in which an operator's contract states its checks.

A check belongs to the stage that makes it on a device: `TORCH.rank(x, 2)`, `ACLNN.dtype(...)`.
Each has a general remedy. Where following it would change what the call means, pass another.
What differs between chips is a table by `Arch` beside the contract, and `Stage.chip` refuses a chip
that is not in it. Anything else that a chip lacks is `Stage.available`, what jax_ascend does not
compute is `not_implemented`, and what only earlier releases of CANN refuse is `refused_earlier`.
"""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NoReturn, Protocol

from jax_ascend.core.errors import (
    INVALID_ARGUMENT,
    NULL_ARGUMENT,
    AclnnError,
    StageName,
    UnimplementedError,
)
from jax_ascend.core.soc import Arch, Soc

Shape = tuple[int, ...]
MAX_RANK = 8
PAD_WITH_ZEROS = "Pad it with zeros, which change no scale, and drop their codes afterwards"


class Described(Protocol):
    """A named tensor argument, without its data."""

    @property
    def name(self) -> str: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> str: ...


# The argument that a check blames: a tensor, a parameter's name, or `None` for the whole call.
Blamed = Described | str | None


class Refusal(Exception):
    """A failed check, before it is known which operator and chip to name."""

    def __init__(self, stage: "Stage", argument: Blamed, rule: str, remedy: str) -> None:
        super().__init__(rule)
        self.stage, self.argument = stage, parameter_name(argument)
        self.rule, self.remedy = rule, remedy

    def error(self, operator: str, soc: str = "", accepting: Sequence[str] = ()) -> AclnnError:
        """The error to show for a call on `soc`, which the `accepting` chips would take."""
        stage, subject = self.stage, f"{operator} on {soc}" if soc else operator
        elsewhere = f" The same call is accepted on {', '.join(accepting)}." if accepting else ""
        device = f"; a device reports {stage.device_code}" if stage.device_code else ""
        return AclnnError(
            f"{subject}: {self.rule}. {self.remedy}.{elsewhere} "
            f"[status {stage.status}, {stage.name} stage{device}]",
            stage.status,
            stage.name,
            operator=operator,
            argument=self.argument,
            rule=self.rule,
            remedy=self.remedy,
        )


@dataclasses.dataclass(frozen=True)
class Stage:
    """A layer of the vendor's stack, with what a device reports where that is not `status`."""

    name: StageName
    device_code: str = ""
    status: int = INVALID_ARGUMENT

    def reporting(self, device_code: str) -> "Stage":
        return dataclasses.replace(self, device_code=device_code)

    def refuse(self, argument: Blamed, rule: str, remedy: str) -> NoReturn:
        raise Refusal(self, argument, rule, remedy)

    def require(self, holds: object, argument: Blamed, rule: str, remedy: str) -> None:
        if not holds:
            self.refuse(argument, rule, remedy)

    def one_of(
        self,
        argument: str,
        value: object,
        allowed: Collection[object],
        when: str = "",
        remedy: str = "",
    ) -> None:
        self.require(
            value in allowed,
            argument,
            f"`{argument}` is {value}, but must be {either(allowed)}{_clause(when)}",
            remedy or f"Pass `{argument}` as {either(allowed)}",
        )

    def dtype(
        self, tensor: Described, allowed: Collection[str], when: str = "", remedy: str = ""
    ) -> None:
        wanted = either(allowed) if len(allowed) == 1 else "one of those"
        self.require(
            tensor.dtype in allowed,
            tensor,
            f"`{tensor.name}` has dtype {tensor.dtype}, "
            f"but must be {either(allowed)}{_clause(when)}",
            remedy or f"Convert `{tensor.name}` to {wanted}, if that holds its values",
        )

    def same_dtype(self, tensor: Described, other: Described) -> None:
        self.dtype(tensor, [other.dtype], f"like `{other.name}`")

    def shape(self, tensor: Described, *allowed: Shape, when: str = "", remedy: str = "") -> None:
        wanted = either([list(shape) for shape in allowed])
        self.require(
            tensor.shape in allowed,
            tensor,
            f"`{tensor.name}` has shape {list(tensor.shape)}, but must be {wanted}{_clause(when)}",
            remedy or f"Pass a `{tensor.name}` of shape {list(allowed[0])}",
        )

    def same_shape(self, tensor: Described, other: Described) -> None:
        self.shape(tensor, other.shape, when=f"like `{other.name}`")

    def rank(
        self,
        tensor: Described,
        least: int = 0,
        most: int | None = None,
        when: str = "",
        remedy: str = "",
    ) -> None:
        rank = len(tensor.shape)
        too_low = rank < least
        bound = least if too_low else most
        reshaping = "adding" if too_low else "merging"
        slack = "" if least == most else " or more" if too_low else " or less"
        self.require(
            not too_low and (most is None or rank <= most),
            tensor,
            f"`{tensor.name}` has rank {rank} (shape {list(tensor.shape)}), "
            f"but needs rank {bound}{slack}{_clause(when)}",
            remedy or f"Reshape `{tensor.name}` to rank {bound}, by {reshaping} leading axes",
        )

    def multiple(
        self, tensor: Described, axis: int, factor: int, when: str = "", remedy: str = ""
    ) -> None:
        size = tensor.shape[axis]
        self.require(
            size % factor == 0,
            tensor,
            f"axis {axis} of `{tensor.name}` has size {size}, "
            f"but must be a multiple of {factor}{_clause(when)}",
            remedy or f"Choose a size that is, such as {size + -size % factor}",
        )

    def axis(self, argument: str, value: int, tensor: Described) -> int:
        """Checks an axis of `tensor`, and returns it counted from the front."""
        rank = len(tensor.shape)
        self.require(
            -rank <= value < rank,
            argument,
            f"`{argument}` names axis {value}, but `{tensor.name}` has rank {rank}",
            f"Name an axis from {-rank} to {rank - 1}" if rank else "Give the tensor an axis",
        )
        return value % rank

    def broadcast(self, *tensors: Described, skipping: int = 0) -> Shape:
        """Checks that `tensors` broadcast but for their last `skipping` axes. Gives the outcome."""
        shapes = [tensor.shape[: len(tensor.shape) - skipping] for tensor in tensors]
        rank = max(map(len, shapes))
        padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
        outcome = tuple(next((n for n in axis if n != 1), 1) for axis in zip(*padded, strict=True))
        *names, last = (f"`{tensor.name}`" for tensor in tensors)
        for tensor, shape in zip(tensors, padded, strict=True):
            self.require(
                all(size in (1, whole) for size, whole in zip(shape, outcome, strict=True)),
                tensor,
                f"{'the batch axes of ' * bool(skipping)}{', '.join(names)} and {last} "
                f"have shapes {', '.join(str(list(s)) for s in shapes)}, which do not broadcast",
                "Make each axis, counted from the last, equal or 1",
            )
        return outcome

    def not_empty(self, tensor: Described, remedy: str = "Skip the call") -> None:
        self.require(0 not in tensor.shape, tensor, f"`{tensor.name}` is empty", remedy)

    def chip(self, soc: Soc, having_it: Collection[Arch]) -> None:
        """Refuses a chip that lacks the operator. `having_it` may be a table with their rows."""
        self.available(soc.arch in having_it)

    def available(
        self,
        present: object,
        what: str = "the operator",
        argument: Blamed = None,
        remedy: str = "Choose another `soc`",
    ) -> None:
        self.require(present, argument, f"this chip does not have {what}", remedy)


TORCH = Stage("torch", "a RuntimeError with no status")
ACLNN = Stage("aclnn")
LOOKUP = ACLNN.reporting("an unknown status")  # Where aclnn looks for the chip's kernel.
NULL = Stage("aclnn", status=NULL_ARGUMENT)
TILING = Stage("tiling", "561002 or 561103")


def not_implemented(argument: Blamed, what: str, remedy: str = "") -> NoReturn:
    """Stops a call that the chip may take. The operator's name is added further up."""
    rule = f"{what} is not implemented"
    message = f"{rule}. {remedy}." if remedy else f"{rule}."
    raise UnimplementedError(message, argument=parameter_name(argument), rule=rule, remedy=remedy)


def refused_earlier(what: str, source: str, remedy: str = "") -> str:
    """A plan's note on a call that today's CANN accepts. `source` says which releases did not."""
    return f"Earlier CANN releases refuse {what} ({source})." + f" {remedy}." * bool(remedy)


def parameter_name(argument: Blamed) -> str | None:
    """An item of a list, which is named like `weight[0]`, counts as the list."""
    if argument is None or isinstance(argument, str):
        return argument
    return argument.name.partition("[")[0]


def either(options: Collection[object]) -> str:
    *rest, last = dict.fromkeys(map(str, options))
    return f"{', '.join(rest)} or {last}" if rest else last


def _clause(when: str) -> str:
    return f" {when}" if when else ""

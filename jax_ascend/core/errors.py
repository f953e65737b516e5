"""The errors that are raised on purpose: a chip's refusal, and input that cannot be used."""

import copy
from typing import Literal, Self

NULL_ARGUMENT = 161001
INVALID_ARGUMENT = 161002

StageName = Literal["torch", "aclnn", "tiling", "atb"]


class UserError(Exception):
    """A request that cannot be met as it stands. Its message gives the cause and a way out.

    Each subclass is also the built-in error that a caller expects. The command line prints these
    as one line, and takes a plain `ValueError` or `TypeError` for a bug.
    """


class UserValueError(UserError, ValueError):
    """An argument, or a file's content, that cannot be used."""


class UserTypeError(UserError, TypeError):
    """An argument of the wrong kind."""


class CallError(UserError):
    """An error that keeps the parts of its message as fields, for programs to read."""

    def __init__(
        self,
        message: str,
        *,
        operator: str | None = None,
        argument: str | None = None,
        rule: str = "",
        remedy: str = "",
    ) -> None:
        super().__init__(message)
        self.operator, self.argument, self.rule, self.remedy = operator, argument, rule, remedy

    def reworded(self, message: str) -> Self:
        """An error of the same type and with the same fields."""
        other = copy.copy(self)
        other.args = (message,)
        return other


class UnimplementedError(CallError, NotImplementedError):
    """Something that a chip or a server may take, but that jax_ascend cannot compute.

    From an operator, it has the `operator`, `argument`, `rule` and `remedy` of an `AclnnError`.
    """

    def in_operator(self, name: str) -> Self:
        named = self.reworded(f"{name}: {self}")
        named.operator = name
        return named


class UnfitSchemeError(CallError, UserValueError):
    """A scheme that cannot hold a layer, on any chip."""

    @classmethod
    def because(cls, rule: str, remedy: str) -> Self:
        return cls(f"{rule}. {remedy}.", argument="scheme", rule=rule, remedy=remedy)


class MissingExtraError(UserError, ModuleNotFoundError):
    """An optional dependency that is not installed."""


class AclnnError(CallError, UserValueError):
    """A call that the chip's software would refuse.

    Attributes:
      status: 161001 for a missing argument, 161002 for an invalid one.
      stage: the layer that refuses on a device: "torch", "aclnn", "tiling" or "atb".
      operator: the operator's name, such as "quant_matmul".
      argument: the name of the argument at fault, or `None` if the chip lacks the operator.
      rule: what is wrong, such as "`x` has rank 1 (shape [8]), but needs rank 2 or more".
      remedy: a way out, for the operator's caller. Neither this nor `rule` ends in a full stop.
    """

    def __init__(
        self,
        message: str,
        status: int = INVALID_ARGUMENT,
        stage: StageName = "aclnn",
        *,
        operator: str | None = None,
        argument: str | None = None,
        rule: str = "",
        remedy: str = "",
    ) -> None:
        super().__init__(message, operator=operator, argument=argument, rule=rule, remedy=remedy)
        self.status, self.stage = status, stage

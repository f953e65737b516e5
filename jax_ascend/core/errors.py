"""The errors that are raised on purpose: a chip's refusal, and input that cannot be used."""

from typing import Any, Literal

NULL_ARGUMENT = 161001
INVALID_ARGUMENT = 161002

StageName = Literal["torch", "aclnn", "tiling"]


class UserError(Exception):
    """A request that cannot be met as it stands. Its message gives the cause and a way out.

    Each subclass is also the built-in error that a caller expects. The command line prints these
    as one line, and takes a plain `ValueError` or `TypeError` for a bug.
    """


class UserValueError(UserError, ValueError):
    """An argument, or a file's content, that cannot be used."""


class UserTypeError(UserError, TypeError):
    """An argument of the wrong kind."""


class UnimplementedError(UserError, NotImplementedError):
    """Something that a chip or a server may take, but that jax_ascend cannot compute."""


class MissingExtraError(UserError, ModuleNotFoundError):
    """An optional dependency that is not installed."""


class AclnnError(UserValueError):
    """A call that the chip's software would refuse.

    Attributes:
      status: 161001 for a missing argument, 161002 for an invalid one.
      stage: the layer that refuses on a device: "torch", "aclnn" or "tiling".
    """

    def __init__(
        self, message: str, status: int = INVALID_ARGUMENT, stage: StageName = "aclnn"
    ) -> None:
        super().__init__(message)
        self.status = status
        self.stage = stage

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.status, self.stage)

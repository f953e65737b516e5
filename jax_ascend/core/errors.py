"""The error that stands for a chip's refusal."""

from typing import Any, Literal

NULL_ARGUMENT = 161001
INVALID_ARGUMENT = 161002

StageName = Literal["torch", "aclnn", "tiling"]


class AclnnError(ValueError):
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

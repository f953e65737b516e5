"""The checks that all operators of the ATB library make, in the order in which it makes them.

A contract goes down this page: `check_written`, its `ATTRIBUTE` checks, `check_not_empty`, its
`MIX` checks with `check_plain`, `check_bfloat16`, and then its `RANK`, `SIZE` and `KERNEL` checks.
"""

from jax_ascend.core.checks import TORCH, Stage
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.storage_formats import TILED_FORMATS


def _failing(phase: str, status: str) -> Stage:
    return Stage("atb", f"that {phase} failed, with status {status} in ATB's log")


ATTRIBUTE = _failing("creation", "1")
_EMPTY = _failing("setup", "9")
MIX = _failing("setup", "13")  # Of dtypes and formats.
_BFLOAT16 = _failing("setup", "6")
RANK = _failing("setup", "8, 9 or 16")
SIZE = _failing("setup", "8 or 9")
KERNEL = Stage("atb", "that setup failed")


def is_labelled(tensor: Spec) -> bool:
    """Whether it has the format FRACTAL_NZ, which tells ATB that its shape is one of tiles."""
    return tensor.format == "FRACTAL_NZ"


def check_written(*tensors: Spec) -> None:
    for tensor in tensors:
        TORCH.require(
            tensor.is_contiguous,
            tensor,
            f"`{tensor.name}` is written, but is not contiguous",
            "Pass a contiguous tensor",
        )


def check_not_empty(*tensors: Spec | None) -> None:
    for tensor in filter(None, tensors):
        _EMPTY.not_empty(tensor)


def check_plain(*tensors: Spec | None) -> None:
    """Refuses a tiled format."""
    for tensor in filter(None, tensors):
        MIX.require(
            tensor.format not in TILED_FORMATS,
            tensor,
            f"`{tensor.name}` has format {tensor.format}, but must be in ND",
            "Convert it with `format_cast`",
        )


def check_labels(first: Spec, second: Spec) -> bool:
    """Checks that two caches are both labelled or both plain, and says if they are labelled."""
    if not (is_labelled(first) or is_labelled(second)):
        check_plain(first, second)
        return False
    for cache, other in ((first, second), (second, first)):
        MIX.require(
            is_labelled(cache),
            cache,
            f"`{other.name}` has format FRACTAL_NZ, but `{cache.name}` has {cache.format}",
            "Give both caches one format, with `format_cast`",
        )
    return True


def check_bfloat16(soc: Soc, *tensors: Spec) -> None:
    for tensor in tensors:
        is_fine = soc.has_bfloat16 or tensor.dtype != "bfloat16"
        _BFLOAT16.available(is_fine, "bfloat16", tensor, "Convert the tensors to float16")

"""Refusals in the form that torch_npu gives them."""

import contextlib
from collections.abc import Iterator

from jax_ascend.calling import OPERATORS
from jax_ascend.core.checks import Refusal
from jax_ascend.core.errors import AclnnError, StageName
from jax_ascend.torch_npu import chip


class RefusedError(RuntimeError):
    """An `AclnnError` as the `RuntimeError` that code written for torch_npu catches."""

    status: int
    stage: StageName
    operator: str | None
    argument: str | None
    rule: str
    remedy: str


@contextlib.contextmanager
def as_runtime_errors(name: str) -> Iterator[None]:
    """Converts the refusals of the operator `name`, and of the checks made on its behalf."""
    try:
        yield
    except Refusal as refusal:
        raise _converted(name, refusal.error(name, chip.current().name)) from None
    except AclnnError as error:
        raise _converted(name, error) from None


def _converted(name: str, error: AclnnError) -> RefusedError:
    known = OPERATORS.get(name) or OPERATORS.get(name.removesuffix("_"))
    if known and known.atb_name:
        failed_call = f"{known.atb_name} failed\n"
    else:
        aclnn_name = known.aclnn_names[0] if known else f"aclnn{name.title().replace('_', '')}"
        failed_call = f"call {aclnn_name} failed, error code is {error.status}\n"
    converted = RefusedError(f"{'' if error.stage == 'torch' else failed_call}{error}")
    vars(converted).update(vars(error))
    return converted

"""All that the stand-in needs of torch's experimental and private APIs."""

import contextlib
import functools
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch
import torch.utils.backend_registration

TESTED_TORCH = "2.13.0"
DEVICE_TYPE = "npu"

_NEEDED = (
    "utils.backend_registration._setup_privateuseone_for_python_backend",
    "Tensor._make_wrapper_subclass",
    "library.Library.fallback",
    "_C._AutoDispatchBelowAutograd",
    "_C._disabled_torch_function_impl",
    "_C._get_privateuse1_backend_name",
    "_C._set_conj",
    "_C._set_neg",
    "_utils._rebuild_device_tensor_from_cpu_tensor",
)

Wrapper = TypeVar("Wrapper", bound=torch.Tensor)
Kernel = Callable[..., Any]
Op = Any  # An overload, such as `torch.ops.aten.exp.out`.


def check_torch() -> None:
    """Fails, before anything is changed, if this torch cannot host the device."""
    for name in _NEEDED:
        try:
            operator.attrgetter(name)(torch)
        except AttributeError:
            raise RuntimeError(
                f"torch {torch.__version__} lacks torch.{name}, on which the npu device rests. "
                f"Install torch {TESTED_TORCH}, the version that the stand-in is tested with."
            ) from None
    owner = torch._C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise RuntimeError(
            f"torch has one slot for an outside device, and {owner!r} holds it. Install the "
            "stand-in in a process that does not load that back end."
        )


def register_device(module: ModuleType) -> None:
    """Adds the device type, `Tensor.npu` and its like, and `module` as `torch.npu`."""
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(DEVICE_TYPE, module)


@functools.cache  # torch drops a library's registrations along with the object.
def library(namespace: str, kind: str) -> torch.library.Library:
    return torch.library.Library(namespace, kind)


def register_device_kernel(name: str, kernel: Kernel) -> None:
    library("aten", "IMPL").impl(name, kernel, "PrivateUse1")


def register_device_fallback(kernel: Kernel) -> None:
    """`kernel(op, *args, **kwargs)` gets the calls that name the device but hold no wrapper."""
    library("_", "IMPL").fallback(kernel, "PrivateUse1")


def new_wrapper(cls: type[Wrapper], like: torch.Tensor) -> Wrapper:
    """A tensor without memory that reports the device, and in all else is as `like` is."""
    wrapper = torch.Tensor._make_wrapper_subclass(
        cls,
        like.shape,
        strides=like.stride(),
        storage_offset=like.storage_offset(),
        dtype=like.dtype,
        device=torch.device(DEVICE_TYPE, 0),
    )
    torch._C._set_conj(wrapper, like.is_conj())
    torch._C._set_neg(wrapper, like.is_neg())
    return wrapper


def set_metadata(wrapper: torch.Tensor, source: torch.Tensor) -> None:
    """torch's own `wrapper.data = source`, which leaves Python attributes as they are."""
    torch._C.TensorBase.data.__set__(wrapper, source)  # type: ignore[attr-defined]


def no_torch_function() -> Any:
    return torch._C._disabled_torch_function_impl


def below_autograd() -> contextlib.AbstractContextManager[None]:
    return torch._C._AutoDispatchBelowAutograd()


def pickled(values: torch.Tensor, like: torch.Tensor) -> tuple[Any, ...]:
    """Pickles CPU `values` for `like`'s device, in a form that `weights_only` accepts."""
    rebuild = torch._utils._rebuild_device_tensor_from_cpu_tensor
    return rebuild, (values, like.dtype, str(like.device), like.requires_grad)


def schema(op: Op) -> torch.FunctionSchema:
    return op._schema


def by_name(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a call. The dispatcher leaves out those that equal their default."""
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(schema(op).arguments)
    }

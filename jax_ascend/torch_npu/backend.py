"""All that the stand-in needs of torch's experimental and private APIs."""

import contextlib
import ctypes
import functools
import operator
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.utils._device
import torch.utils.backend_registration

TESTED_TORCH = "2.13.0"
DEVICE_TYPE = "npu"
DEVICE_KEY, AUTOGRAD_KEY = "PrivateUse1", "AutogradPrivateUse1"  # The dispatcher's names for it.

_NEEDED = (
    "utils.backend_registration._setup_privateuseone_for_python_backend",
    "utils._device._device_constructors",
    "library.Library.fallback",
    "jit._builtins._register_builtin",
    "UntypedStorage._swap_data_ptr_",
    "_C._AutoDispatchBelowAutograd",
    "autograd._engine_run_backward",
    "_C._acc.DeviceGuard",
    "_C._acc.create_empty_tensor",
    "_C._construct_storage_from_data_pointer",
    "_C._dispatch_get_registrations_for_dispatch_key",
    "_C._get_privateuse1_backend_name",
    "_C._set_conj",
    "_C._set_neg",
)
_CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_raise_if_pending = ctypes.pythonapi.PyErr_Occurred  # ctypes raises it after any such call.
_set_aside = threading.local()
_SET_VIEW = torch.ops.aten.set_.source_Storage_storage_offset
empty_on_cpu = torch.empty  # Taken before it is wrapped to drop `pin_memory`.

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
    guard = type("DeviceGuard", (torch._C._acc.DeviceGuard,), {"type_": _device_type})()
    setup = torch.utils.backend_registration._setup_privateuseone_for_python_backend
    setup(DEVICE_TYPE, module, device_guard=guard)
    wrap(torch.autograd, "_engine_run_backward", _run_backward)


def _device_type(guard: Any) -> Any:
    """torch also calls this while a hook's exception is pending, and aborts if the call fails.

    Any call fails then, so the exception is set aside for `_run_backward`.
    """
    try:
        _raise_if_pending()
    except BaseException as error:
        _set_aside.error = error
    return torch._C._autograd.DeviceType.PrivateUse1


def _run_backward(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Stays on the caller's thread, as for CPU tensors."""
    try:
        with torch.autograd.set_multithreading_enabled(False):
            return original(*args, **kwargs)
    except SystemError as error:
        raise vars(_set_aside).pop("error", error) from None


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Replaces a function of torch's. `replacement` gets the original, and then the arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, function)


def wrap_builtin(name: str, replacement: Callable[..., Any]) -> None:
    """`wrap` for `torch.<name>`, which torch's own tools then still recognise."""
    torch.utils._device._device_constructors()  # `with torch.device(...)` must keep the originals.
    wrap(torch, name, replacement)
    getattr(torch, name).__qualname__ = name  # For pickle.
    torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")


def finished_work(result: object) -> torch.distributed.Work:
    future: torch.futures.Future[object] = torch.futures.Future()
    future.set_result(result)
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]


@functools.cache  # torch drops a library's registrations along with the object.
def library(namespace: str, kind: str = "FRAGMENT") -> torch.library.Library:
    return torch.library.Library(namespace, kind)


def aten_names(key: str) -> set[str]:
    """The overloads of torch's own that have a kernel for the dispatch key, as `exp.out`."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


@functools.cache
def find_op(namespace: str, name: str) -> Op:
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def aten_schema(name: str) -> torch.FunctionSchema:
    """The schema of one of `aten_names`, without the cost of making its `Op`."""
    packet, _, overload = name.partition(".")
    return torch._C._get_schema(f"aten::{packet}", overload)


def schema(op: Op) -> torch.FunctionSchema:
    return op._schema


def by_name(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a call. The dispatcher leaves out those that equal their default."""
    defaults = _defaults(op)
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


@functools.cache
def _defaults(op: Op) -> dict[str, Any]:
    return {argument.name: argument.default_value for argument in schema(op).arguments}


def cpu_kernel(op: Op) -> Kernel:
    """Gives device tensors to a CPU kernel, which must touch only their metadata."""
    return functools.partial(op._handle.redispatch_boxed, _CPU_KEYS)


def is_in_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()


def below_autograd() -> contextlib.AbstractContextManager[None]:
    return torch._C._AutoDispatchBelowAutograd()


def borrowed_storage(owner: torch.UntypedStorage, device: torch.device) -> Any:
    """`owner`'s memory, reported as on `device`. It is valid only while `owner` keeps it."""
    return torch._C._construct_storage_from_data_pointer(owner.data_ptr(), device, owner.nbytes())


def repoint(storage: torch.UntypedStorage, owner: torch.UntypedStorage) -> None:
    """Makes a borrowed storage, and so each of its tensors, follow an owner that was resized."""
    for source in (torch.UntypedStorage(0), owner):  # A swap needs equal sizes, or an empty side.
        storage._swap_data_ptr_(borrowed_storage(source, storage.device))  # type: ignore[attr-defined]


def empty_on_device(dtype: torch.dtype) -> torch.Tensor:
    return torch._C._acc.create_empty_tensor((0,), dtype)


def set_view(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor) -> None:
    """Makes `tensor` the view of `storage` that `like` is of its own."""
    cpu_kernel(_SET_VIEW)(tensor, storage, like.storage_offset(), like.shape, like.stride())
    copy_lazy_signs(tensor, like)


def copy_lazy_signs(tensor: torch.Tensor, like: torch.Tensor) -> None:
    if like.is_conj():
        torch._C._set_conj(tensor, True)
    if like.is_neg():
        torch._C._set_neg(tensor, True)


def pickled_with_state(tensor: torch.Tensor, protocol: int, state: dict[str, Any]) -> Any:
    """What `Tensor.__reduce_ex__` would give if the tensor had the attributes `state`."""
    rebuild, arguments = tensor._reduce_ex_internal(protocol)
    return torch._tensor._rebuild_from_type_v2, (rebuild, type(tensor), arguments, state)

"""Storage formats as labels. `format_cast` decides which casts a chip takes, and no value moves."""

import enum
import warnings
from typing import Any

import torch

from jax_ascend.calling.planning import plan
from jax_ascend.core.checks import NULL, TORCH, Shape
from jax_ascend.core.dtypes import DTYPES, dtype_name
from jax_ascend.core.soc import Arch
from jax_ascend.core.storage_formats import FORMAT_CODES, TILED_FORMATS, format_name, storage_shape
from jax_ascend.core.tensor import Tensor
from jax_ascend.torch_npu import bridge, chip
from jax_ascend.torch_npu.backend import Kernel
from jax_ascend.torch_npu.tensor import Label, NpuTensor

Format = enum.IntEnum("Format", FORMAT_CODES)  # type: ignore[misc]


def get_npu_format(input: torch.Tensor | None) -> Any:
    """The `Format` of a tensor's storage."""
    if not isinstance(input, NpuTensor):
        raise RuntimeError("get_npu_format: `input` is not an npu tensor. Move it with `.npu()`.")
    return Format[input.format_label.format]


def _cast(input: NpuTensor, **target: Any) -> NpuTensor:
    old, new = _labels(input, **target)
    if old.format == new.format or not {old.format, new.format} & set(TILED_FORMATS):
        input.format_label = Label(new.format, old.shape)
        return input
    result = NpuTensor(input.host.clone(memory_format=torch.contiguous_format))
    result.format_label = new if new.format in TILED_FORMATS else Label(new.format, input.shape)
    return result


def _cast_in_place(input: NpuTensor, **target: Any) -> NpuTensor:
    input.format_label = _labels(input, **target)[1]
    return input


def _labels(
    input: NpuTensor | None,
    acl_format: int | None = None,
    dst: NpuTensor | None = None,
    **dtypes: int | None,
) -> tuple[Label, Label]:
    """Checks a cast, and returns the labels before and after it."""
    if input is None or (acl_format is None and dst is None):
        NULL.refuse("a tensor is None, but is required", "Pass a value for it")
    for name, code in dtypes.items():  # They choose the tiles' size, which a label does not show.
        if code is not None:
            TORCH.one_of(name, dtype_name(code), DTYPES)
    soc, old = chip.current(), input.format_label
    target = format_name(get_npu_format(dst) if acl_format is None else acl_format)
    is_tiled = old.format in TILED_FORMATS
    TORCH.require(
        soc.arch != Arch.ASCEND950 or not is_tiled or input.is_contiguous(),
        f"`input` is a non-contiguous view in {old.format}, which this chip does not cast",
        "Cast the tensor first, and take the view afterwards",
    )
    # From A2 on a cast goes through aclnn, which does not read the setting.
    if target in TILED_FORMATS and soc.arch < Arch.A2 and not chip.config.allow_internal_format:
        warnings.warn(
            f"npu_format_cast: the result is not {target}, since "
            "`torch.npu.config.allow_internal_format` is off.",
            stacklevel=2,
        )
        target = Label.new(input.shape).format

    is_flat_to_nz = soc.arch == Arch.A2 and target == "FRACTAL_NZ" and input.ndim < 2
    shape: Shape = old.shape if is_tiled or is_flat_to_nz else tuple(input.shape)
    storage = bridge.describe(storage_shape(old.format, shape, input.element_size()), input.dtype)
    source = Tensor(storage, shape=shape, format=old.format)
    outcome = plan("format_cast", source, target, soc=soc.name).outputs.format
    if (old.format, outcome, input.ndim) == ("NC1HWC0", "ND", 4):
        outcome = "NCHW"
    return old, Label(outcome, shape)


_OPTIONS = "int? customize_dtype=None, int? input_dtype=None"
KERNELS: dict[str, Kernel] = {
    f"npu_format_cast{suffix}{overload}({tensor} input, {target}, {_OPTIONS}) -> {tensor}": kernel
    for suffix, tensor, kernel in (("", "Tensor", _cast), ("_", "Tensor(a!)", _cast_in_place))
    for overload, target in (("", "int acl_format"), (".Tensor", "Tensor dst"))
}

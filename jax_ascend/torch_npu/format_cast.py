"""Storage formats as labels. `format_cast` decides which casts a chip takes, and no value moves."""

import dataclasses
import enum
import inspect
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch

from jax_ascend.calling import OPERATORS, Arguments
from jax_ascend.calling.planning import plan
from jax_ascend.core.checks import NULL, TORCH
from jax_ascend.core.dtypes import DTYPES, dtype_name
from jax_ascend.core.spec import Layout, Spec
from jax_ascend.core.storage_formats import FORMAT_CODES, TILED_FORMATS, format_name
from jax_ascend.torch_npu import bridge, chip
from jax_ascend.torch_npu.backend import Kernel
from jax_ascend.torch_npu.memory import DEVICE, Label, is_on_device, label_of, set_label
from jax_ascend.torch_npu.refusals import as_runtime_errors

Format = enum.IntEnum("Format", FORMAT_CODES)  # type: ignore[misc]

# Where torch reports another label than the one asked for: by source, target and rank.
_REPORTED = {("NC1HWC0", "ND", 4): "NCHW"}


def get_npu_format(input: torch.Tensor | None) -> Any:
    """The `Format` of a tensor's storage."""
    if not isinstance(input, torch.Tensor) or not (is_on_device(input) or input.is_meta):
        raise RuntimeError("get_npu_format: `input` is not an npu tensor. Move it with `.npu()`.")
    return Format[label_of(input).format]


def empty_with_format(
    size: Sequence[int], *, acl_format: int = FORMAT_CODES["ND"], **options: Any
) -> torch.Tensor:
    """`torch.empty`, in the format `acl_format`."""
    options.setdefault("device", DEVICE)
    tensor = torch.empty(size, **options)
    with as_runtime_errors("format_cast"):
        return _cast_in_place(tensor, acl_format=acl_format)


def _cast(input: torch.Tensor, **target: Any) -> torch.Tensor:
    """The same values in the format `acl_format`, which is a `Format` or a tensor that has it.

    A cast between plain formats relabels `input` and returns it. `jax_ascend.format_cast` gives
    the rules.
    """
    old, new = _labels(input, **target)
    if old.format == new.format or not {old.format, new.format} & set(TILED_FORMATS):
        set_label(input, Label(new.format, old.shape))
        return input
    result = input.clone(memory_format=torch.contiguous_format)
    set_label(result, new if new.format in TILED_FORMATS else Label(new.format, _shape(input)))
    return result


def _cast_in_place(input: torch.Tensor, **target: Any) -> torch.Tensor:
    """`npu_format_cast`, but it relabels `input` and every view of it."""
    set_label(input, _labels(input, **target)[1])
    return input


def backward(cotangents: list[Any], is_wanted: list[bool], **_: Any) -> list[Any]:
    """The gradient passes to `input`. A tensor that only lends its format gets none."""
    return list(itertools.compress([*cotangents, None], is_wanted))


def _labels(
    input: torch.Tensor | None,
    acl_format: int | None = None,
    dst: torch.Tensor | None = None,
    **dtypes: int | None,
) -> tuple[Label, Label]:
    """Checks a cast, and returns the labels before and after it."""
    if input is None or (acl_format is None and dst is None):
        NULL.refuse(None, "a tensor is None, but is required", "Pass a value for it")
    for name, code in dtypes.items():  # They choose the tiles' size, which a label does not show.
        if code is not None:
            TORCH.one_of(name, dtype_name(code), DTYPES)
    old, rules, shape = label_of(input), chip.format_rules(), _shape(input)
    target = format_name(get_npu_format(dst) if acl_format is None else acl_format)
    if target in TILED_FORMATS and rules.casts_obey_it and not chip.config.allow_internal_format:
        warnings.warn(
            f"npu_format_cast: the result is not {target}, since "
            "`torch.npu.config.allow_internal_format` is off.",
            stacklevel=2,
        )
        target = Label.new(shape).format

    is_flat_to_nz = target == "FRACTAL_NZ" and input.ndim < 2
    if old.format in TILED_FORMATS or (is_flat_to_nz and rules.flat_views_keep_their_rank):
        shape = tuple(map(int, old.shape))
    # A label needs no tiles, so FP4, whose tiles are not published, is checked as its bytes.
    word = torch.uint8 if input.dtype == torch.float4_e2m1fn_x2 else input.dtype
    source = bridge.describe_storage(shape, word, old.format)
    outcome = plan("format_cast", source, target, soc=chip.current().name).outputs.format
    if old.format in TILED_FORMATS:
        _check_view(input, Spec.of("x", source.storage), old.format, target)
    return old, Label(_REPORTED.get((old.format, outcome, input.ndim), outcome), shape)


def _check_view(input: torch.Tensor, storage: Spec, format: str, target: str) -> None:
    """Asks the contract itself, since torch has views of tiled storage that no `Tensor` has."""
    view = bridge.view_of(input)
    x = dataclasses.replace(storage, shape=view.shape, layout=Layout(view, format))
    OPERATORS["format_cast"].contract(chip.current(), Arguments(x=x, format=target))


def _shape(tensor: torch.Tensor) -> tuple[int, ...]:
    return bridge.view_of(tensor).shape


SIGNATURE = inspect.signature(lambda input, acl_format, customize_dtype=None, input_dtype=None: 0)
_OPTIONS = "int? customize_dtype=None, int? input_dtype=None"
KERNELS: dict[str, Kernel] = {
    f"npu_format_cast{suffix}{overload}({tensor} input, {target}, {_OPTIONS}) -> {tensor}": kernel
    for suffix, tensor, kernel in (("", "Tensor", _cast), ("_", "Tensor(a!)", _cast_in_place))
    for overload, target in (("", "int acl_format"), (".Tensor", "Tensor dst"))
}

"""What building vllm-ascend against CANN would have made, for the chip that is played."""

from types import ModuleType

import torch

from jax_ascend.torch_npu import chip
from jax_ascend.torch_npu.missing import add_module, placeholder
from jax_ascend.torch_npu.vllm import compressed_masks, custom_operators, importing, releases


def prepare() -> None:
    importing.before("vllm", lambda _: releases.check_installed())
    importing.before("vllm_ascend", _add_built_modules)
    importing.after("torchvision.extension", _declare_vision_operators)
    # It would search this host's PCI bus, and take it for a board that shares memory with its chip.
    importing.replace("vllm_ascend.utils", _IS_RC_DEVICE=False)
    importing.after("vllm_ascend.worker.worker", _skip_warming_atb)


def _add_built_modules(_: ModuleType) -> None:
    """The installer freezes one chip into `_build_info`. With ours, one installation plays all."""
    releases.check_installed()
    add_module("vllm_ascend._build_info", __device_type__=releases.device_type(chip.current()))
    add_module("vllm_ascend.vllm_ascend_C")
    add_module("vllm_ascend.meta_registration")
    custom_operators.register()
    compressed_masks.register()
    add_module("acl")
    add_module("acl.rt", memcpy=placeholder("acl.rt.memcpy"))


def _declare_vision_operators(extension: ModuleType) -> None:
    """PyPI's torchvision cannot load its C++ beside a CPU torch, and then fails without these."""
    if not extension._has_ops():
        for name in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)


def _skip_warming_atb(worker: ModuleType) -> None:
    """It is one product whose result is dropped, by an operator that no model uses."""
    worker.NPUWorker._warm_up_atb = lambda self: None

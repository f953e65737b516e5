"""A small NumPy tool that writes quantised checkpoints, and says what their layers mean."""

import functools
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn
from tiny_checkpoints import change_json, write_tensors

DESCRIPTION, WEIGHTS = "quant_model_description.json", "quant_model_weights.safetensors"
GROUP = 32
_LARGEST = {"int8": 127, "int4": 7, float8_e4m3fn: 448, float4_e2m1fn: 6}


class Stored(NamedTuple):
    """A layer's tensors, the weight that they stand for, and what it does to its inputs."""

    tensors: dict
    weight: np.ndarray
    on_inputs: Callable = lambda x: x


def _rounded(values, element):
    values = np.clip(values, -_LARGEST[element], _LARGEST[element])
    return np.rint(values).astype(np.int8) if isinstance(element, str) else values.astype(element)


def _scaled(x, element, tile=None, mx=False):
    """Codes, a scale for each tile or row, and the values that they stand for."""
    rows, columns = tile or (1, x.shape[1])
    peaks = np.maximum.reduceat(np.abs(x), range(0, len(x), rows))
    peaks = np.maximum.reduceat(peaks, range(0, x.shape[1], columns), axis=1)
    scale = np.float32(peaks / _LARGEST[element])
    if mx:
        scale = 2 ** (np.floor(np.log2(peaks)) - np.floor(np.log2(_LARGEST[element])))
    spread = scale.repeat(rows, 0).repeat(columns, 1)[: len(x), : x.shape[1]]
    codes = _rounded(x / spread, element)
    return codes, scale, codes.astype(float) * spread


def _fake(element, **options):
    return lambda x: _scaled(x, element, **options)[2]


def _nibbles(codes):
    """Two to a byte along the last axis, the first in the low bits."""
    bits = codes.view(np.uint8) & 15
    return bits[:, 0::2] | bits[:, 1::2] << 4


def _per_channel(element, inputs, weight, bias, scale_dtype=np.float32):
    codes, scale, _ = _scaled(weight, element)
    scale = scale.astype(bfloat16).astype(scale_dtype)
    on_inputs = _fake(inputs) if inputs else lambda x: x
    return Stored({"weight": codes, "weight_scale": scale}, codes.astype(float) * scale, on_inputs)


def _static(weight, bias, step=1 / 32, offset=3, in_words=False):
    codes, scale, meant = _scaled(weight, "int8")
    deq_scale = np.float32(step * scale[:, 0])
    quant_bias = np.rint(bias / deq_scale - offset * codes.sum(1)).astype(np.int32)
    tensors = {
        "weight": codes,
        "input_scale": np.float32([step]),
        "input_offset": np.float32([offset]),
        "deq_scale": deq_scale.view(np.int32).astype(np.int64) if in_words else deq_scale,
        "quant_bias": quant_bias,
    }
    return Stored(
        tensors, meant, lambda x: (np.clip(np.rint(x / step + offset), -128, 127) - offset) * step
    )


def _symmetric_static(weight, bias):
    tensors, meant, _ = _per_channel("int8", None, weight, bias, bfloat16)
    tensors["input_scale"] = np.array([1 / 32], bfloat16)
    return Stored(tensors, meant, _static(weight, bias, offset=0).on_inputs)


def _weight_only(weight, bias):
    stored = _per_channel("int8", None, weight, bias)
    stored.tensors["weight_offset"] = np.zeros_like(stored.tensors["weight_scale"])
    return stored


def _mix(weight, bias):
    dynamic = _per_channel("int8", "int8", weight, bias)
    return dynamic._replace(tensors=_static(weight, bias).tensors | dynamic.tensors)


def _mx(element, inputs, weight, bias):
    codes, scale, meant = _scaled(weight, element, (1, GROUP), mx=True)
    tensors = {
        "weight": _nibbles(codes) if element is float4_e2m1fn else codes,
        "weight_scale": (np.log2(scale) + 127).astype(np.uint8),
    }
    fake = _fake(inputs, tile=(1, GROUP), mx=True)
    # FP4 inputs round their ties away from zero.
    return Stored(
        tensors, meant, (lambda x: fake(x * (1 + 1e-4))) if inputs is float4_e2m1fn else fake
    )


def _w4a8(weight, bias, tile=None):
    codes, scale, meant = _scaled(weight, "int4", tile)
    tensors = {"weight": _nibbles(codes.T).T.view(np.int8), "weight_scale": scale}
    if tile:
        tensors["weight_scale"] = scale.max(1, keepdims=True) / 16
        tensors["weight_scale_second"] = np.float16(scale / tensors["weight_scale"])
    tensors["scale_bias"] = np.float32(8 * meant.reshape(len(meant), 16, -1).sum(2))
    return Stored(tensors, meant, _fake("int8"))


def _block_fp8(weight, bias):
    codes, scale, meant = _scaled(weight, float8_e4m3fn, (128, 128))
    on_inputs = _fake(float8_e4m3fn, tile=(1, 128))
    return Stored({"weight": codes, "weight_scale_inv": scale}, meant, on_inputs)


# What follows a colon is a variant, and no part of the label.
METHODS = {
    "W8A8": _static,
    "W8A8S": _static,
    "W8A8:words": functools.partial(_static, in_words=True),
    "W8A8:coarse": functools.partial(_static, step=1 / 8),
    "W8A8:symmetric": _symmetric_static,
    "W8A8_DYNAMIC": functools.partial(_per_channel, "int8", "int8"),
    "W8A8_MIX": _mix,
    "W8A16": _weight_only,
    "W4A4_DYNAMIC": functools.partial(_per_channel, "int4", "int4"),
    "W4A8_DYNAMIC": _w4a8,
    "W4A8_DYNAMIC:groups": functools.partial(_w4a8, tile=(1, GROUP)),
    "WFP8AFP8_DYNAMIC": functools.partial(_per_channel, float8_e4m3fn, float8_e4m3fn),
    "W8A8_MXFP8": functools.partial(_mx, float8_e4m3fn, float8_e4m3fn),
    "W4A4_MXFP4": functools.partial(_mx, float4_e2m1fn, float4_e2m1fn),
    "W4A8_MXFP": functools.partial(_mx, float4_e2m1fn, float8_e4m3fn),
    "block FP8": _block_fp8,
}


class Quantised(NamedTuple):
    tensors: dict
    layers: dict  # The `Stored` of each quantised layer.


def quantise(folder, tensors, methods, quantization_config=None):
    """Replaces the float weights in `folder`. `methods` goes by the first part of a name to match.

    Without a `quantization_config`, the files are msModelSlim's.
    """
    tensors, layers, labels = dict(tensors), {}, dict.fromkeys(tensors, "FLOAT")
    for name in [name.removesuffix(".weight") for name in tensors if name.endswith(".weight")]:
        method = next((methods[part] for part in methods if part in name), None)
        if method and "_proj" in name:
            bias = tensors.get(f"{name}.bias", np.zeros(1)).astype(float)
            layers[name] = METHODS[method](tensors[f"{name}.weight"].astype(float), bias)
            tensors |= {f"{name}.{key}": value for key, value in layers[name].tensors.items()}
            labels[f"{name}.weight"] = method.partition(":")[0]
    for path in folder.glob("*.safetensors*"):
        path.unlink()
    if quantization_config:
        change_json(folder / "config.json", quantization_config=quantization_config)
        write_tensors(folder, tensors)
    else:
        has_groups = any("MXFP" in str(m) or "groups" in str(m) for m in methods.values())
        labels |= {"group_size": GROUP * has_groups, "version": "1.0.0", "metadata": {}}
        (folder / DESCRIPTION).write_text(json.dumps({"lm_head.weight": "FLOAT"} | labels))
        write_tensors(folder, tensors, WEIGHTS)
    return Quantised(tensors, layers)


def compressed_tensors(inputs, weights=None, ignore=("lm_head",), **others):
    side = {"num_bits": 8, "type": "int", "symmetric": True, "dynamic": False}
    group = {
        "targets": ["Linear"],
        "weights": side | {"strategy": "channel"} | (weights or {}),
        "input_activations": side | inputs,
    }
    return {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "config_groups": {"group_0": group},
        "ignore": list(ignore),
        **others,
    }


PER_TOKEN, PER_TENSOR = {"strategy": "token", "dynamic": True}, {"strategy": "tensor"}
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}

"""Show the operators at work on built-in data."""

import argparse
import functools
import statistics
import textwrap
import time
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numpy as np

import jax_ascend as ja
from jax_ascend.core.display import table, type_text

_SHAPE = (1024, 4096)
_SAMPLE = (0.5, -1.0, 1.5, 2.5, -3.0, 0.1, 5.0, -6.0)
_TIMED_CALLS = 7
_PER_TOKEN = {"INT8 per token": "int8", "INT4 per token": "int4", "HiFloat8 per token": "hifloat8"}
_MX = {"MXFP8 (E4M3)": "float8_e4m3fn", "MXFP4 (E2M1)": "float4_e2m1fn"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has no options."""


def run(arguments: argparse.Namespace) -> int:
    print(f"jax_ascend {ja.__version__}: Ascend operators in JAX, here on {jax.default_backend()}.")
    print("The bytes follow Huawei's published code and documents. No NPU has checked them.")
    random = np.random.default_rng(0)
    x, residual = _activations(random), _activations(random)
    _show_bytes()
    _show_round_trips(x)
    _show_fused_layer(x, residual)
    _show_refusal(x)
    print("\nNext, ask all five chips about a call of your own:")
    print("  jax-ascend check dynamic_quant 'bf16[4096,7168]'")
    return 0


def _show_bytes() -> None:
    _heading("1. The bytes: dynamic_mx_quant packs eight values as FP4")
    x = ja.Tensor(np.array([_SAMPLE], ml_dtypes.bfloat16))
    y, mxscale = ja.dynamic_mx_quant(x, dst_type="float4_e2m1fn")
    restored = np.asarray(ja.anti_mx_quant(y, mxscale), np.float32)[0]
    rows = [
        ["input", *[f"{value:g}" for value in _SAMPLE]],
        ["4-bit code", *[f"{code:x}" for code in np.ravel(ja.formats.unpack(y))]],
        ["restored", *[f"{value:g}" for value in restored]],
    ]
    scale = int(np.ravel(mxscale)[0])
    print(textwrap.indent(table(rows, right_aligned_from=1), "  "))
    print(f"  Stored as {np.asarray(y).tobytes().hex(' ')}, low nibble first, ", end="")
    print(f"with the scale byte {scale:x} for 2^{scale - 127}.")


def _show_round_trips(x: jax.Array) -> None:
    _heading(f"2. Round trips: {type_text(x.dtype, x.shape)} with outlier channels, on ascend950")
    rows = [("scheme", "bits a value", "relative RMS error", "time to quantise")]
    exact = np.asarray(x, np.float32)
    for label, dtype in (_PER_TOKEN | _MX).items():
        operator = ja.dynamic_mx_quant if label in _MX else ja.dynamic_quant
        quantise = functools.partial(operator, ja.Tensor(x), dst_type=dtype)
        y, scale = quantise()
        if label in _MX:
            restored = np.asarray(ja.anti_mx_quant(y, scale, dst_type="float32"))
        else:
            levels = ja.formats.decode(ja.formats.unpack(y), dtype)
            restored = np.asarray(levels) * np.asarray(scale)[:, None]
        bits = 8 * (y.storage.nbytes + scale.storage.nbytes) / x.size
        error = np.sqrt(np.square(restored - exact).sum() / np.square(exact).sum())
        rows.append((label, f"{bits:.2f}", f"{error:6.2%}", _speed(quantise, x.nbytes)))
    print(textwrap.indent(table(rows, right_aligned_from=1), "  "))


def _show_fused_layer(x: jax.Array, residual: jax.Array) -> None:
    _heading("3. Under jax.jit: add_rms_norm_dynamic_mx_quant adds, normalises and quantises")
    gamma = jax.device_put(np.ones(x.shape[-1], x.dtype))
    layer = jax.jit(functools.partial(ja.add_rms_norm_dynamic_mx_quant, output_rstd=True))
    plan = ja.plan(ja.add_rms_norm_dynamic_mx_quant, x, residual, gamma, output_rstd=True)
    print(repr(plan).partition("\n")[2])
    print(f"  time: {_speed(lambda: layer(x, residual, gamma), 2 * x.nbytes).strip()}")


def _show_refusal(x: jax.Array) -> None:
    _heading("4. A refusal: FP8 on a chip that has none")
    try:
        ja.dynamic_quant(x, dst_type="float8_e4m3fn", soc="ascend910b")
    except ja.AclnnError as error:
        print(textwrap.indent(textwrap.fill(f"AclnnError: {error}", 86), "  "))


def _activations(random: np.random.Generator) -> jax.Array:
    """Normal values with a few loud channels, as a language model has."""
    values = random.standard_normal(_SHAPE, np.float32)
    values[:, ::512] *= 20
    return jax.device_put(values.astype(ml_dtypes.bfloat16))


def _speed(call: Callable[[], Any], bytes_read: int) -> str:
    jax.block_until_ready(call())  # Compiles.
    durations = []
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        jax.block_until_ready(call())
        durations.append(time.perf_counter() - start)
    seconds = statistics.median(durations)
    return f"{seconds * 1e3:5.1f} ms, {bytes_read / seconds / 1e9:.1f} GB/s of input"


def _heading(text: str) -> None:
    print(f"\n{text}", flush=True)

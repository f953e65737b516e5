"""The quantisers of an MoE layer, beside compiled torch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jax_ascend as ja
from validation.benchmark import peers
from validation.benchmark.jobs import INT8, MXFP8, Job, data
from validation.benchmark.section import OURS, Row, Section, Settings
from validation.benchmark.timing import compile_cold, race


def _dequant_swiglu_quant(x: jax.Array, columns: jax.Array, rows: jax.Array) -> Any:
    return ja.dequant_swiglu_quant(x, weight_scale=columns, activation_scale=rows, quant_mode=1)


def _jobs(shape: tuple[int, int]) -> dict[str, Job]:
    x, (rows, width) = data(*shape), shape
    gamma, scales, zero_points = (data(width, seed=seed) for seed in (2, 3, 4))
    product = (1000 * x.astype(np.float32)).astype(np.int32)
    factors = data(width, dtype=np.float32) / 1000, data(rows, 1, dtype=np.float32)
    return {
        "dynamic_block_quant": (functools.partial(ja.dynamic_block_quant, dst_type="e4m3"), x),
        "dequant_swiglu_quant": (_dequant_swiglu_quant, product, *factors),
        "swiglu_mx_quant": (functools.partial(ja.swiglu_mx_quant, dst_type="e4m3"), x),
        "clipped_swiglu": (lambda x: [ja.clipped_swiglu(x)], x),
        "add_rms_norm_quant": (
            lambda *arrays: ja.add_rms_norm_quant(*arrays)[::2],
            *(x, data(*shape, seed=1), gamma, scales / 32, zero_points),
        ),
    }


def plain_torch(torch: Any) -> dict[str, Callable[..., Any]]:
    quantisers = peers.plain_torch(torch)

    def swiglu(values: Any) -> Any:
        up, gate = values.chunk(2, -1)
        return torch.nn.functional.silu(gate) * up

    def blocks(x: Any) -> Any:
        values = x.float().unflatten(-1, (-1, 128))
        scale = values.abs().amax(-1, keepdim=True) / 448
        return (values / scale).flatten(-2).to(torch.float8_e4m3fn), scale

    def clipped(x: Any) -> Any:
        pairs = x.view(torch.int32)  # Faster than strided slices.
        gate, up = (half.view(torch.float32) for half in (pairs << 16, pairs & -65536))
        gate, up = gate.clamp(max=7), up.clamp(-7, 7)
        return [(gate * torch.sigmoid(1.702 * gate) * (up + 1)).to(x.dtype)]

    def norm(x1: Any, x2: Any, gamma: Any, scales: Any, zero_points: Any) -> Any:
        total = x1.float() + x2.float()
        values = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-6) * gamma.float()
        codes = (values / scales.float() + zero_points.float()).round().clamp(-128, 127)
        return codes.to(torch.int8), total.to(x1.dtype)

    return {
        "dynamic_block_quant": blocks,
        "dequant_swiglu_quant": lambda x, s, p: quantisers[INT8](swiglu(x.float() * s * p)),
        "swiglu_mx_quant": lambda x: quantisers[MXFP8](swiglu(x.float()).to(x.dtype)),
        "clipped_swiglu": clipped,
        "add_rms_norm_quant": norm,
    }


def _measure(settings: Settings) -> list[Row]:
    rows, torch = list[Row](), peers.torch_beside_jax()
    for name, (function, *arrays) in _jobs(settings.shape).items():
        build = compile_cold(function, *arrays)
        contenders = {OURS: build.contender}
        if torch:
            compiled = torch.compile(plain_torch(torch)[name], dynamic=False)
            contenders[peers.COMPILED] = peers.in_torch(compiled, *arrays)
            ours, theirs = (contender.launch()[0] for contender in contenders.values())
            if np.mean(theirs.view(torch.uint8).cpu().numpy() != ours.view(np.uint8)) > 0.05:
                raise RuntimeError(f"The torch code for {name} does another job than ours.")
        times = race(contenders, settings.rounds)
        row: Row = {"job": name, **times}
        if torch:
            row["gain on torch.compile"] = times[peers.COMPILED] / times[OURS]
        rows.append(row | {"temporaries, % of input": build.temporary_percent})
    return rows


SECTION = Section(
    "Quantisers in an MoE layer",
    """\
Milliseconds, with FP8 results where the operator has a choice. `add_rms_norm_quant` has one set of
scales, and its second result is not used.""",
    _measure,
    position=74,
)

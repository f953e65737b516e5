"""The other operators of rows and elements, beside the floor and compiled torch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from validation.benchmark import peers
from validation.benchmark.jobs import INT8, MXFP8, Job, bytes_moved, data, floor_of, mxfp8
from validation.benchmark.section import FLOOR, OURS, OVER_FLOOR, Row, Section, Settings
from validation.benchmark.timing import compile_cold, jitted, race

_HEAD = 128


def _dequant_swiglu_quant(x: jax.Array, columns: jax.Array, rows: jax.Array) -> Any:
    return ja.dequant_swiglu_quant(x, weight_scale=columns, activation_scale=rows, quant_mode=1)


def _jobs_of_positions(shape: tuple[int, int]) -> dict[str, Job]:
    """Keys have a quarter of the heads. The latent job has about as many bytes as the others."""
    x, (rows, width) = data(*shape), shape
    key, table = data(rows, max(width // 4, _HEAD), seed=1), jnp.cos(data(4 * rows, _HEAD))
    positions, angles = jnp.arange(rows) * 3, data(1, rows, 1, _HEAD)
    heads = [array.reshape(1, rows, -1, _HEAD) for array in (x, key)]
    tables, tokens = (jnp.cos(angles), jnp.sin(angles)), rows * width // 512
    latent = data(tokens, 1, 1, 576), data(512), *(data(tokens, 1, 1, 64, seed=n) for n in (1, 2))
    return {
        "mrope": (lambda q, k, at, t: ja.mrope(at, q, k, t, _HEAD), x, key, positions, table),
        "rotary_embedding": (
            lambda q, k, at, t: ja.rotary_embedding(at, q, k, _HEAD, t, True),
            *(x, key, positions, table),
        ),
        "apply_rotary_pos_emb": (ja.apply_rotary_pos_emb, *heads, *tables),
        "interleave_rope": (lambda *arrays: [ja.interleave_rope(*arrays)], heads[0], *tables),
        "kv_rmsnorm_rope_cache": (_latent_and_rope, *latent),
    }


def _latent_and_rope(kv: jax.Array, gamma: jax.Array, cos: jax.Array, sin: jax.Array) -> Any:
    """The arithmetic alone, since no token has a slot. The section on caches times the writes."""
    ropes, latents = (jnp.zeros((1, 16, 1, size), kv.dtype) for size in (64, 512))
    options: dict[str, Any] = {"cache_mode": "PA", "is_output_kv": True, "epsilon": 1e-6}
    index = jnp.full(len(kv), -1)
    return ja.kv_rmsnorm_rope_cache(kv, gamma, cos, sin, index, ropes, latents, **options)[:1:-1]


def _jobs(shape: tuple[int, int]) -> dict[str, Job]:
    x, (rows, width) = data(*shape), shape
    gamma, scales, zero_points = (data(width, seed=seed) for seed in (2, 3, 4))
    product = (1000 * x.astype(np.float32)).astype(np.int32)
    factors = data(width, dtype=np.float32) / 1000, data(rows, 1, dtype=np.float32)
    other, (codes, mxscale), angles = data(*shape, seed=1), mxfp8(x), data(1, rows, 1, _HEAD)
    return {
        "dynamic_quant_asymmetric": (ja.dynamic_quant_asymmetric, x),
        "quantize": (lambda x, s, z: [ja.quantize(x, s, z, "int8")], x, scales / 32, zero_points),
        "anti_mx_quant": (lambda *arrays: [ja.anti_mx_quant(*arrays)], codes, mxscale),
        "rms_norm": (ja.rms_norm, x, gamma),
        "gemma_rms_norm": (ja.gemma_rms_norm, x, gamma),
        "add_rms_norm": (ja.add_rms_norm, x, other, gamma),
        "add_rms_norm_dynamic_quant": (ja.add_rms_norm_dynamic_quant, x, other, gamma),
        "rms_norm_dynamic_mx_quant": (
            functools.partial(ja.rms_norm_dynamic_mx_quant, dst_type="e4m3"),
            *(x, gamma),
        ),
        "swiglu": (lambda x: [ja.swiglu(x)], x),
        "rotary_mul": (
            lambda *arrays: [ja.rotary_mul(*arrays)],
            *(x.reshape(1, rows, -1, _HEAD), jnp.cos(angles), jnp.sin(angles)),
        ),
        **_jobs_of_positions(shape),
        "fast_gelu": (lambda x: [ja.fast_gelu(x)], x),
        "exp": (lambda x: [ja.exp(x)], x),
        "addcdiv": (lambda x, a, b: [ja.addcdiv(x, a, b, 0.5)], x, other, data(*shape, seed=2)),
        "dynamic_block_quant": (functools.partial(ja.dynamic_block_quant, dst_type="e4m3"), x),
        "dequant_swiglu_quant": (_dequant_swiglu_quant, product, *factors),
        "swiglu_mx_quant": (functools.partial(ja.swiglu_mx_quant, dst_type="e4m3"), x),
        "clipped_swiglu": (lambda x: [ja.clipped_swiglu(x)], x),
        "add_rms_norm_quant": (
            lambda *arrays: ja.add_rms_norm_quant(*arrays)[::2],
            *(x, other, gamma, scales / 32, zero_points),
        ),
    }


def plain_torch(torch: Any) -> dict[str, Callable[..., Any]]:
    quantisers = peers.plain_torch(torch)

    def swiglu(values: Any, gates_with_left: bool = False) -> Any:
        gate, up = values.chunk(2, -1)[:: 1 if gates_with_left else -1]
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

    def normalised(x: Any, gamma: Any) -> Any:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gamma.float()

    def after_sum(finish: Callable[..., Any]) -> Callable[..., Any]:
        def fused(x1: Any, x2: Any, gamma: Any, *rest: Any) -> Any:
            total = x1.float() + x2.float()
            return *finish(normalised(total, gamma), *rest), total.to(x1.dtype)

        return fused

    def static(x: Any, scales: Any, zero_points: Any) -> Any:
        codes = (x.float() / scales.float() + zero_points.float()).round().clamp(-128, 127)
        return [codes.to(torch.int8)]

    def asymmetric(x: Any) -> Any:
        high, low = x.float().amax(-1, keepdim=True), x.float().amin(-1, keepdim=True)
        scale = (high - low) / 255
        return *static(x, scale, offset := 127 - high / scale), scale, offset

    def dequantize(codes: Any, mxscale: Any) -> Any:
        scales = (mxscale.flatten(-2).int() << 23).view(torch.float32)[..., None]
        return [(codes.float().unflatten(-1, (-1, 32)) * scales).flatten(-2).bfloat16()]

    def rotate(x: Any, cos: Any, sin: Any) -> Any:
        (a, b), (cos_a, cos_b), (sin_a, sin_b) = (t.float().chunk(2, -1) for t in (x, cos, sin))
        halves = a * cos_a - b * sin_a, b * cos_b + a * sin_b
        return [torch.cat([half.to(x.dtype) for half in halves], -1)]

    def by_table(query: Any, key: Any, positions: Any, table: Any) -> Any:
        cos, sin = (half.repeat(1, 2)[:, None] for half in table[positions].chunk(2, -1))
        return [rotate(x.unflatten(-1, (-1, _HEAD)), cos, sin)[0].flatten(1) for x in (query, key)]

    def rotate_pairs(x: Any, cos: Any, sin: Any) -> Any:
        pairs = x.contiguous().view(torch.int32)
        halves = [half.view(torch.float32) for half in (pairs << 16, pairs & -65536)]
        return [rotate(torch.cat(halves, -1), cos, sin)[0].to(x.dtype)]

    def latent_and_rope(kv: Any, gamma: Any, cos: Any, sin: Any) -> Any:
        latent, rope = kv.split([512, 64], -1)
        return normalised(latent.float(), gamma).to(kv.dtype), *rotate_pairs(rope, cos, sin)

    return {
        "dynamic_quant_asymmetric": asymmetric,
        "quantize": static,
        "anti_mx_quant": dequantize,
        "rms_norm": lambda x, gamma: [normalised(x.float(), gamma).to(x.dtype)],
        "gemma_rms_norm": lambda x, gamma: [normalised(x.float(), gamma.float() + 1).to(x.dtype)],
        "add_rms_norm": after_sum(lambda values: [values.bfloat16()]),
        "add_rms_norm_dynamic_quant": after_sum(quantisers[INT8]),
        "rms_norm_dynamic_mx_quant": lambda x, gamma: quantisers[MXFP8](
            normalised(x.float(), gamma).to(x.dtype)
        ),
        "swiglu": lambda x: [swiglu(x.float(), gates_with_left=True).to(x.dtype)],
        "rotary_mul": rotate,
        "mrope": by_table,
        "rotary_embedding": by_table,
        "apply_rotary_pos_emb": lambda q, k, *tables: [*rotate(q, *tables), *rotate(k, *tables)],
        "interleave_rope": rotate_pairs,
        "kv_rmsnorm_rope_cache": latent_and_rope,
        "fast_gelu": lambda x: [(x.float() * torch.sigmoid(1.702 * x.float())).to(x.dtype)],
        "exp": lambda x: [x.exp()],
        "addcdiv": lambda x, top, bottom: [torch.addcdiv(x, top, bottom, value=0.5)],
        "dynamic_block_quant": blocks,
        "dequant_swiglu_quant": lambda x, s, p: quantisers[INT8](swiglu(x.float() * s * p)),
        "swiglu_mx_quant": lambda x: quantisers[MXFP8](swiglu(x.float()).to(x.dtype)),
        "clipped_swiglu": clipped,
        "add_rms_norm_quant": after_sum(static),
    }


def _measure(settings: Settings) -> list[Row]:
    rows, torch = list[Row](), None if settings.quick else peers.torch_beside_jax()
    floor = floor_of(INT8, (None, data(*settings.shape)))
    for name, (function, *arrays) in _jobs(settings.shape).items():
        build = compile_cold(function, *arrays)
        contenders = {FLOOR: jitted(*floor), OURS: build.contender}
        if torch:
            compiled = torch.compile(plain_torch(torch)[name], dynamic=False)
            contenders[peers.COMPILED] = peers.in_torch(compiled, *arrays)
            ours, theirs = (contenders[key].launch()[0] for key in (OURS, peers.COMPILED))
            if np.mean(theirs.view(torch.uint8).cpu().numpy() != ours.view(np.uint8)) > 0.05:
                raise RuntimeError(f"The torch code for {name} does another job than ours.")
        times = race(contenders, settings.rounds)
        times[FLOOR] *= bytes_moved(function, *arrays) / bytes_moved(*floor)
        row: Row = {"job": name, **times, OVER_FLOOR: times[OURS] / times[FLOOR]}
        if torch:
            row["gain on torch.compile"] = times[peers.COMPILED] / times[OURS]
        rows.append(row | {"temporaries, %": build.temporary_percent, "compile, s": build.seconds})
    return rows


SECTION = Section(
    "The other operators",
    """\
Milliseconds, with FP8 results where the operator has a choice. The floor is that of per-token int8,
scaled to the operator's bytes. `add_rms_norm_quant` has one set of scales, and its second result is
not used.""",
    _measure,
    position=35,
    guarded=(OVER_FLOOR,),
)

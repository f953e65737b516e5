"""What is measured. Each section returns the rows of a table."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja
from validation.benchmark import peers
from validation.benchmark.timing import Contender, jitted, race

Shape = tuple[int, int]
Row = dict[str, Any]
Job = tuple[Any, ...]  # A function, then its arguments.

OURS, FLOOR = "jax_ascend", "floor"
_mxfp8 = functools.partial(ja.dynamic_mx_quant, dst_type="e4m3")
_fused8 = functools.partial(ja.add_rms_norm_dynamic_mx_quant, dst_type="e4m3")


@functools.lru_cache(maxsize=8)
def _data(*shape: int, dtype: Any = jnp.bfloat16, seed: int = 0) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32), dtype)


def _headline_jobs(shape: Shape) -> dict[str, Job]:
    x, other, gamma = _data(*shape), _data(*shape, seed=1), _data(shape[1], seed=2)
    return {
        peers.INT8: (ja.dynamic_quant, x),
        peers.MXFP8: (_mxfp8, x),
        peers.MXFP4: (ja.dynamic_mx_quant, x),
        peers.FUSED8: (_fused8, x, other, gamma),
        peers.FUSED4: (ja.add_rms_norm_dynamic_mx_quant, x, other, gamma),
    }


def _floor(x: jax.Array, other: jax.Array | None = None, *, packs: bool) -> Any:
    """Reads and writes the job's bytes, with only the bit operations that keep them alive."""

    def shrink(a: jax.Array) -> jax.Array:
        if not packs:
            return (lax.bitcast_convert_type(a, jnp.uint16) >> 8).astype(jnp.uint8)
        pairs = lax.bitcast_convert_type(a.reshape(len(a), -1, 2), jnp.uint32)
        return (pairs ^ pairs >> 24).astype(jnp.uint8)

    if other is None:
        return shrink(x)
    return shrink(x) ^ shrink(other), x.view(jnp.uint16) ^ other.view(jnp.uint16)


def headline(shape: Shape, rounds: int) -> list[Row]:
    rows = []
    for job, (function, *arrays) in _headline_jobs(shape).items():
        contenders = {
            FLOOR: jitted(functools.partial(_floor, packs="FP4" in job), *arrays[:2]),
            OURS: jitted(function, *arrays),
            **peers.peers(job, function(*arrays)[0], *arrays),
        }
        if jax.default_backend() != "cpu":
            contenders["device copy"] = jitted(jnp.copy, arrays[0])
        times = race(contenders, rounds)
        row = {"job": job, **times, "× floor": times[OURS] / times[FLOOR]}
        if peers.COMPILED in times:
            row["gain on torch.compile"] = times[peers.COMPILED] / times[OURS]
        if "device copy" in times:
            copy_rate = 2 * arrays[0].nbytes / times["device copy"]
            row["% of copy bandwidth"] = (
                100 * _bytes_moved(function, *arrays) / times[OURS] / copy_rate
            )
        rows.append(row)
    return rows


def _families(shape: Shape) -> dict[str, dict[str, Job]]:
    x, half, gamma = _data(*shape), _data(*shape, dtype=jnp.float16), _data(shape[1], seed=2)
    odd = {
        f"{rows} x {width}": _data(rows, width)
        for rows, width in ((2047, 4304), (65536, 128), (8, 1048576))
    }
    ends = jnp.arange(1, 9, dtype=jnp.int32) * (shape[0] // 8)
    partial, quant, mx = functools.partial, ja.dynamic_quant, ja.dynamic_mx_quant
    return {
        "`dynamic_quant`": {
            "int8": (quant, x),
            "float16": (quant, half),
            **{name: (partial(quant, dst_type=name), x) for name in ("int4", "e4m3", "hifloat8")},
            "asymmetric": (ja.dynamic_quant_asymmetric, x),
            "smoothed": (lambda a, s: quant(a, smooth_scales=s), x, gamma),
            "MoE": (lambda a, s, g: quant(a, smooth_scales=s, group_index=g), x, x[:8], ends),
            **{mode: (partial(quant, quant_mode=mode), x) for mode in ("pertensor", "perchannel")},
            **{soc: (partial(quant, soc=soc), half) for soc in ("ascend910b", "ascend310p")},
            **{name: (quant, array) for name, array in odd.items()},
        },
        "MX": {
            "FP8": (_mxfp8, x),
            "FP4": (mx, x),
            "float16": (_mxfp8, half),
            "float32": (_mxfp8, _data(*shape, dtype=jnp.float32)),
            "FP4, floor": (partial(mx, round_mode="floor"), x),
            "axis 0": (partial(_mxfp8, axis=0), x),
            "FP4, axis 0": (partial(mx, axis=0), x),
            "blocks of 128": (partial(_mxfp8, block_size=128), x),
            **{name: (_mxfp8, array) for name, array in odd.items()},
            "dequantise FP8": (ja.anti_mx_quant, *_mxfp8(x)),
            "dequantise FP4": (partial(ja.anti_mx_quant, src_type="e2m1"), *mx(x)),
        },
        "fused": {
            "FP8": (_fused8, x, -x[::-1], gamma),
            "FP4": (ja.add_rms_norm_dynamic_mx_quant, x, -x[::-1], gamma),
            "float16": (_fused8, half, -half[::-1], half[0]),
            "beta": (lambda a, b, g, c: _fused8(a, b, g, beta=c), x, -x[::-1], gamma, x[0]),
            "no add": (partial(ja.rms_norm_dynamic_mx_quant, dst_type="e4m3"), x, gamma),
            "int8": (ja.add_rms_norm_dynamic_quant, x, -x[::-1], gamma),
            **{name: (_fused8, array, -array[::-1], array[0]) for name, array in odd.items()},
        },
    }


def variants(shape: Shape, rounds: int) -> list[Row]:
    rows = []
    for family, jobs in _families(shape).items():
        costs = {name: _compile(*job) for name, job in jobs.items()}
        times = race({name: jitted(*job) for name, job in jobs.items()}, rounds)
        per_byte = {name: times[name] / _bytes_moved(*job) for name, job in jobs.items()}
        rows += [
            {
                "family": family,
                "variant": name,
                "ms": times[name],
                "× best, per byte": per_byte[name] / min(per_byte.values()),
                **costs[name],
            }
            for name in jobs
        ]
    return rows


def scaling(shape: Shape, rounds: int) -> list[Row]:
    tall = _headline_jobs((10 * shape[0], shape[1]))
    decodes = {f"{rows} x 7168, µs": _headline_jobs((rows, 7168)) for rows in (1, 16)}
    rows = []
    for job, base in _headline_jobs(shape).items():
        times = race({"base": jitted(*base), "tall": jitted(*tall[job])}, max(rounds // 2, 1))
        floors = race(
            {
                name: jitted(functools.partial(_floor, packs="FP4" in job), *jobs[1:3])
                for name, jobs in (("base", base), ("tall", tall[job]))
            },
            max(rounds // 2, 1),
        )
        latency = race({name: _bare(*jobs[job]) for name, jobs in decodes.items()}, rounds)
        rows.append(
            {
                "job": job,
                "10 × the rows": times["tall"] / times["base"],
                "the floor's growth": floors["tall"] / floors["base"],
                "temporaries then, %": _compile(*tall[job])["temporaries, %"],
                **{name: 1e3 * ms for name, ms in latency.items()},
            }
        )
    return rows


def others(shape: Shape, rounds: int) -> list[Row]:
    rows = []

    def add(job: str, ours: Contender, name: str, baseline: Contender, eager: Any = None) -> None:
        times = race({OURS: ours, name: baseline, **({"eager": eager} if eager else {})}, rounds)
        row = {
            "job": job,
            "ms": times[OURS],
            "baseline": name,
            "× baseline": times[OURS] / times[name],
        }
        rows.append(row | ({"× eager torch": times[OURS] / times["eager"]} if eager else {}))

    def bare_addcdiv(x: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        return x + 0.5 * (a / b)

    torch, addcdiv = peers.torch_beside_jax(), functools.partial(ja.addcdiv, value=0.5)
    for dtype in ("float32", "bfloat16"):
        x, *rest = three = [_data(*shape, dtype=dtype, seed=seed) for seed in range(3)]
        eager = torch and peers.in_torch(torch.exp, x)
        add(f"`exp`, {dtype}", _bare(ja.exp, x), "`jax.numpy`", jitted(jnp.exp, x), eager)
        eager = torch and peers.in_torch(functools.partial(torch.addcdiv, value=0.5), *three)
        baseline = jitted(bare_addcdiv, *three)
        add(f"`addcdiv`, {dtype}", _bare(addcdiv, x, *rest), "`jax.numpy`", baseline, eager)
        for axes, request in (("one axis", (77, 1)), ("two axes", ((5, 77), (0, 1)))):
            add(
                f"`roll`, {axes}, {dtype}",
                _bare(ja.roll, x, *request),
                "a copy",
                jitted(jnp.copy, x),
            )

    small = _data(4, 8, dtype=jnp.float32)
    small_jobs: list[tuple[str, Job, Job]] = [
        ("exp", (ja.exp, small), (jnp.exp, small)),
        ("addcdiv", (addcdiv, *[small] * 3), (bare_addcdiv, *[small] * 3)),
        ("roll", (ja.roll, small, 1, 1), (lambda a: jnp.roll(a, 1, 1), small)),
    ]
    for name, ours, plain in small_jobs:
        add(f"`{name}`, 4 x 8, called bare", _bare(*ours), "a jitted call", jitted(*plain))

    x, weight = _data(512, 2048), _data(2048, 2048, seed=1)
    dot = jitted(
        functools.partial(jnp.dot, precision="highest"), x.astype("f4"), weight.astype("f4")
    )
    for name, quantize, along_k in (
        ("int8", ja.dynamic_quant, {"quant_mode": "perchannel"}),
        ("MXFP8", _mxfp8, {"axis": 0}),
        ("MXFP4", ja.dynamic_mx_quant, {"axis": 0}),
    ):
        (q, p), (w, s) = quantize(ja.Tensor(x)), quantize(ja.Tensor(weight), **along_k)
        product = functools.partial(ja.quant_matmul, pertoken_scale=p, output_dtype="bfloat16")
        add(
            f"`quant_matmul`, {name}, 512 x 2048 x 2048",
            _bare(product, q, w, s),
            "float32 `dot`",
            dot,
        )
    return rows


def _bare(function: Callable[..., Any], *args: Any) -> Contender:
    return Contender(lambda: function(*args))


def _bytes_moved(function: Callable[..., Any], *args: jax.Array) -> int:
    arrays = jax.tree.leaves((args, jax.eval_shape(function, *args)))
    return sum(array.size * array.dtype.itemsize for array in arrays)


def _compile(function: Callable[..., Any], *args: jax.Array) -> Row:
    """Traces and compiles from cold caches."""
    jax.clear_caches()
    start = time.perf_counter()
    memory = jax.jit(function).lower(*args).compile().memory_analysis()
    seconds = time.perf_counter() - start
    assert memory is not None
    return {
        "temporaries, %": 100 * memory.temp_size_in_bytes / args[0].nbytes,
        "compile, s": seconds,
    }


SECTIONS = {section.__name__: section for section in (headline, variants, scaling, others)}

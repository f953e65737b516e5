"""The quantisers' other types, modes and shapes."""

from functools import partial

import jax.numpy as jnp

import jax_ascend as ja
from validation.benchmark.jobs import INT8, Job, bytes_moved, data, floor_of, fused8, mxfp8
from validation.benchmark.section import FLOOR, OVER_FLOOR, Row, Section, Settings
from validation.benchmark.timing import compile_cold, jitted, race

# Each stands for a loop that no other section times.
_QUICK = ("int4", "e4m3", "MoE", "perchannel", "axis 0", "dequantise FP4")


def _families(settings: Settings) -> dict[str, dict[str, Job]]:
    shape = settings.shape
    x, other, gamma = data(*shape), data(*shape, seed=1), data(shape[1], seed=2)
    half, ends = data(*shape, dtype=jnp.float16), jnp.arange(1, 9) * (shape[0] // 8)
    shapes = () if settings.quick else ((2047, 4304), (65536, 128), (8, 1048576))
    odd = {f"{rows} x {width}": data(rows, width) for rows, width in shapes}
    quant, mx = ja.dynamic_quant, ja.dynamic_mx_quant
    return {
        "`dynamic_quant`": {
            "float16": (quant, half),
            **{name: (partial(quant, dst_type=name), x) for name in ("int4", "e4m3", "hifloat8")},
            "asymmetric": (ja.dynamic_quant_asymmetric, x),
            "smoothed": (lambda a, s: quant(a, smooth_scales=s), x, gamma),
            "MoE": (lambda a, s, g: quant(a, smooth_scales=s, group_index=g), x, x[:8], ends),
            **{mode: (partial(quant, quant_mode=mode), x) for mode in ("pertensor", "perchannel")},
            "ascend910b": (partial(quant, soc="ascend910b"), x),
            "ascend310p": (partial(quant, soc="ascend310p"), half),
            **{name: (quant, array) for name, array in odd.items()},
        },
        "MX": {
            "float16": (mxfp8, half),
            "float32": (mxfp8, data(*shape, dtype=jnp.float32)),
            "FP4, floor": (partial(mx, round_mode="floor"), x),
            "axis 0": (partial(mxfp8, axis=0), x),
            "blocks of 128": (partial(mxfp8, block_size=128), x),
            **{name: (mxfp8, array) for name, array in odd.items()},
            "dequantise FP4": (partial(ja.anti_mx_quant, src_type="e2m1"), *mx(x)),
        },
        "norm": {
            "MXFP8, float16": (fused8, half, -half[::-1], half[0]),
            "MXFP8, beta": (lambda a, b, g, c: fused8(a, b, g, beta=c), x, other, gamma, x[0]),
            **{f"MXFP8, {name}": (fused8, a, -a[::-1], a[0]) for name, a in odd.items()},
        },
    }


def _measure(settings: Settings) -> list[Row]:
    rows: list[Row] = []
    floor = floor_of(INT8, (None, data(*settings.shape)))
    for family, jobs in _families(settings).items():
        jobs = {name: job for name, job in jobs.items() if not settings.quick or name in _QUICK}
        if not jobs:
            continue
        built = {name: compile_cold(*job) for name, job in jobs.items()}
        contenders = {name: build.contender for name, build in built.items()}
        times = race({FLOOR: jitted(*floor), **contenders}, settings.rounds)
        floor_per_byte = times[FLOOR] / bytes_moved(*floor)
        rows += [
            {
                "family": family,
                "variant": name,
                "ms": times[name],
                OVER_FLOOR: times[name] / (floor_per_byte * bytes_moved(*job)),
                "temporaries, %": built[name].temporary_percent,
                "compile, s": built[name].seconds,
            }
            for name, job in jobs.items()
        ]
    return rows


SECTION = Section(
    "Variants",
    """\
The floor here is that of per-token int8, scaled to the bytes of the variant's arguments and
results. Temporaries are a share of the first input. Compile time includes tracing.""",
    _measure,
    position=40,
    guarded=(OVER_FLOOR,),
)

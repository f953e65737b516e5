"""`kv_rmsnorm_rope_cache`."""

from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.cache.scattering import scattered
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    E4M3,
    E5M2,
    HALVES,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i64,
    taking_pairs,
    tensor,
    typed,
)
from validation.harness.matching import Rule

_sum = taking_pairs(lambda a, b: a + b)


def _call(
    mode: str = "PA",
    latent: Any = 512,
    rope: Any = 64,
    *,
    tokens: tuple[int, int] = (2, 3),
    dtype: Any = "float16",
    ropes: Any = None,
    latents: Any = None,
    slots: Any = 32,
    **changes: Any,
) -> Arguments:
    """`ropes` and `latents` are the dtypes of 8-bit caches, and `slots` those of a block."""
    batch, length = tokens
    leading = (2, slots, 1) if mode.startswith("PA") else (batch, 1, slots)
    table = tensor(dtype, batch, 1, length, rope)
    return {
        "kv": tensor(dtype, batch, 1, length, _sum(latent, rope)),
        "gamma": tensor(dtype, latent),
        "cos": table,
        "sin": table,
        "index": scattered(batch * length, 64 if mode.startswith("PA") else 32, "int64"),
        "k_cache": tensor(ropes or dtype, *leading, rope),
        "ckv_cache": tensor(latents or dtype, *leading, latent),
        "k_rope_scale": ropes and f32(rope),
        "c_kv_scale": latents and f32(latent),
        "cache_mode": mode,
    } | changes


def _samples(rows: int, width: int) -> list[Sample]:
    def sample(name: str, *form: Any, **changes: Any) -> Sample:
        return Sample(
            name, rows=Rows.MIXED, slow=bool(name), **_call(*form, tokens=(rows, 2), **changes)
        )

    shifted = {"k_rope_offset": f32(1), "c_kv_offset": f32(96)}
    return [
        sample("", "PA", width, 32, dtype="bfloat16", is_output_kv=True),
        sample("tiles of FP8", "PA_NZ", 96, 32, ropes=E4M3, latents=E4M3, **shifted),
        sample("int8 latents", "PA_BNSD", latents="int8", c_kv_offset=f32(512), soc=A2),
        sample("unpaged", "Norm", width, 6),
    ]


def _random(draw: Draw) -> Arguments:
    mode, dtype = draw.choice(["PA", "Norm", "PA_NZ", "PA_BNSD", "other"]), draw.choice(HALVES)
    latent, rope = draw.choice([(512, 64), (96, 32), (40, 2), (1, 6)])
    tokens, codes = draw.choice([(2, 3), (1, 1), (5, 1)]), draw.choice(["int8", E4M3, E5M2])
    caches = {"ropes": draw.maybe(codes), "latents": draw.maybe(codes)}
    call = _call(mode, latent, rope, tokens=tokens, dtype=dtype, **caches)
    if draw.one_in(3):
        call |= dict.fromkeys(("cos", "sin"), tensor(dtype, tokens[0], 1, 1, rope))
    return call | draw.some(
        is_output_kv=[True], epsilon=[1e-6, 0.5], c_kv_offset=[f32(1)], k_rope_offset=[f32(1, rope)]
    )


def _rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """The order of the sum of squares is free, and can move a rare latent by one step."""
    if name in ("k_cache", "k_rope"):
        return "bits"
    return {"codes": 0.002 + 1 / max(want.size, 1), "as": want.dtype.name}


def _tables(table: Any) -> Arguments:
    return {"cos": table, "sin": table}


def _int8(**changes: Any) -> Arguments:
    return _call(ropes="int8", latents="int8", **changes)


_950_OR_A2, _A2_OR_950 = Pair(ASCEND950, A2), Pair(A2, ASCEND950)
_LIMITS = [
    Limit("torch", "needs rank 4", **_call(kv=Pair(f16(2, 1, 3, 576), f16(2, 3, 576)))),
    Limit("torch", "needs rank 1", **_call(gamma=Pair(f16(512), f16(1, 512)))),
    Limit("aclnn", "does not have", **_call(), soc=Pair(A2, ASCEND310P)),
    Limit("tiling", "dtype float32", **_call(dtype=Pair("bfloat16", "float32"))),
    Limit("tiling", "like `kv`", **_call(gamma=Pair(f16(512), bf16(512)))),
    Limit("tiling", "dtype int16", **_call(index=tensor(Pair("int32", "int16"), 6))),
    Limit("tiling", "float16 or int8", **_call(ropes=E5M2), soc=_950_OR_A2),
    Limit("tiling", "in mode Norm", **_call("Norm", latents="int8"), soc=_950_OR_A2),
    Limit("tiling", "`kv` is empty", **_call(kv=f16(2, 1, Pair(3, 0), 576))),
    Limit("tiling", "`k_cache` is empty", **_call(slots=Pair(16, 0)), soc=A2),
    Limit("tiling", "`kv` has shape", **_call(kv=f16(2, Pair(1, 2), 3, 576))),
    Limit("tiling", "`kv` has shape", **_call(kv=f16(2, 1, 3, Pair(576, 578)))),
    Limit("tiling", "`cos` has shape", **_call(**_tables(f16(Pair(2, 1), 1, 1, 64)))),
    Limit("tiling", "like `cos`", **_call(sin=f16(2, 1, Pair(3, 1), 64))),
    Limit("tiling", "`index` has shape", **_call(index=i64(3, Pair(2, 1)))),
    Limit("tiling", "`gamma` has shape", **_call("PA", 256), soc=_950_OR_A2),
    Limit("tiling", "`cos` has shape", **_call("PA", 512, 32), soc=_950_OR_A2),
    Limit("tiling", "multiple of 2", **_call("PA", 8, Pair(2, 3))),
    Limit("tiling", "is missing", **_int8(c_kv_scale=Pair(f32(512), None))),
    Limit("tiling", "is given", **_call(k_rope_scale=Pair(None, f32(64)))),
    Limit("tiling", "must be float32", **_int8(k_rope_scale=Pair(f32(64), f16(64)))),
    Limit("tiling", "`c_kv_scale` has shape", **_int8(c_kv_scale=f32(1)), soc=_950_OR_A2),
    Limit("tiling", "`c_kv_scale` has shape", **_int8(c_kv_scale=f32(2, Pair(256, 1)))),
    Limit("tiling", "like `k_rope_scale`", **_int8(c_kv_scale=f32(1, 512)), soc=_950_OR_A2),
    Limit("tiling", "`c_kv_offset` has", **_int8(c_kv_offset=f32(3)), soc=_A2_OR_950),
    Limit("tiling", "like `k_cache`", **_call(ropes=E4M3, latents=Pair(E4M3, E5M2))),
    Limit("tiling", "in mode PA", **_call(k_cache=f16(2, 32, Pair(1, 2), 64)), soc=A2),
    Limit("tiling", 'cache_mode="PA"', **_call(cache_mode=Pair("PA", "pa"))),
    Limit("tiling", "in mode Norm", **_call("Norm", k_cache=f16(Pair(2, 3), 1, 32, 64))),
    Limit("tiling", "3 of 32", **_call(k_cache=f16(Pair(2, 3), 32, 1, 64))),
    Limit("tiling", "16 as a block", **_call(slots=24), soc=_A2_OR_950),
    Limit("tiling", "32 as a block", **_call(latents="int8", slots=Pair(32, 48))),
    Limit("tiling", "16 for a cache of tiles", **_call("PA_NZ", Pair(16, 24))),
    Limit("tiling", "32 for a cache of tiles", **_call("PA_NZ", 16, Pair(32, 48), ropes="int8")),
]


def _probed(dtype: str, _: Any) -> Arguments:
    call = _call()
    floats = ("kv", "gamma", "cos", "sin", "k_cache", "ckv_cache")
    return call | {name: typed(dtype, *call[name].shape) for name in floats}


ENTRIES = [
    Entry(
        "kv_rmsnorm_rope_cache",
        oracle.kv_rmsnorm_rope_cache,
        samples=_samples,
        random=_random,
        limits=_LIMITS,
        probes=[Probe(_probed)],
        rule=_rule,
    )
]

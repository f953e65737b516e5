"""A valid call of each form of the grouped products, at any size."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from validation.catalogue.notation import (
    A2,
    ASCEND950,
    E2M1,
    E4M3,
    E5M2,
    E8M0,
    Arguments,
    bf16,
    f16,
    f32,
    i8,
    i32,
    tensor,
)


@dataclasses.dataclass(frozen=True)
class Sizes:
    """M rows, and E experts of K by N."""

    m: int = 6
    k: int = 64
    n: int = 32
    e: int = 3

    def rounded_up(self, k: int = 1, n: int = 1) -> "Sizes":
        """With K and N raised to multiples of these."""
        return dataclasses.replace(self, k=self.k + -self.k % k, n=self.n + -self.n % n)

    @property
    def ends(self) -> np.ndarray:
        """Groups that grow. The first of several is empty, and the last row is in none."""
        return (np.linspace(1, 0, self.e)[::-1] ** 2 * max(self.m - 1, 0)).astype(np.int64)


def scales(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Small factors, under which nothing saturates and the order of a float sum hardly shows."""
    return np.random.default_rng(shape).uniform(2**-8, 2**-6, shape).astype(dtype)


def words(*shape: int) -> np.ndarray:
    """64-bit scales, whose floats have more bits than the matrix unit keeps."""
    return scales(*shape).view(np.uint32).astype(np.int64) | 1 << 46


def exponents(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).integers(122, 127, shape, np.uint8)


def nibbles(*shape: int, dtype: Any = np.int32) -> np.ndarray:
    """Words of any 4-bit codes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(shape).bytes(size), dtype).reshape(shape)


def _stacked(s: Sizes, soc: str, list_type: int = 0, **arguments: Any) -> Arguments:
    """Puts each tensor in a list."""
    listed = {n: [v] if hasattr(v, "shape") else v for n, v in arguments.items()}
    return {**listed, "split_item": 2, "group_type": 0, **_groups(s, soc, list_type)}


def _groups(s: Sizes, soc: str, list_type: int) -> Arguments:
    sizes = np.diff(s.ends, prepend=0)
    pairs = np.stack([np.arange(s.e)[::-1], sizes[::-1]], 1)
    return {
        "group_list": (s.ends, sizes, pairs)[list_type],
        "group_list_type": list_type,
        "soc": soc,
    }


def _mx_scales(s: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """Those of the weight, and those of the rows."""
    pairs = math.ceil(s.k / 64)
    return exponents(s.e, pairs, s.n, 2), exponents(s.m, pairs, 2)


def _int8(s: Sizes, soc: str, list_type: int = 0, **others: Any) -> Arguments:
    operands = {"x": i8(s.m, s.k), "weight": i8(s.e, s.k, s.n), "bias": i32(s.e, s.n)}
    return _stacked(s, soc, list_type, **operands | others)


def _w4a8(s: Sizes, soc: str, slices: int = 1, **others: Any) -> Arguments:
    given = {
        "weight": nibbles(s.e, s.k, s.n // 8),
        "scale": words(s.e, slices, s.n),
        "per_token_scale": f32(s.m),
        "bias": f32(s.e, s.n),
    }
    return _int8(s, soc, 1, **given | others, output_dtype="float16")


def _weight_only(s: Sizes, soc: str, weight: Any, *slices: int) -> Arguments:
    table = s.e, *slices, s.n
    given = {
        "antiquant_scale": scales(*table, dtype=jnp.bfloat16),
        "antiquant_offset": bf16(*table),
    }
    return _stacked(s, soc, x=bf16(s.m, s.k), weight=weight, bias=f32(s.e, s.n), **given)


def _float8(s: Sizes, list_type: int = 0, **others: Any) -> Arguments:
    operands = {"x": tensor(E5M2, s.m, s.k), "weight": tensor(E4M3, s.e, s.k, s.n)}
    return _stacked(s, ASCEND950, list_type, **operands | others, output_dtype="bfloat16")


def _blocks(s: Sizes) -> Arguments:
    depth, width = math.ceil(s.k / 128), math.ceil(s.n / 128)
    return _float8(s, scale=scales(s.e, depth, width), per_token_scale=scales(s.m, depth))


def _mx(s: Sizes, scale_name: str = "scale", **others: Any) -> Arguments:
    given = dict(zip((scale_name, "per_token_scale"), _mx_scales(s), strict=True))
    return _float8(s, 0, **given, scale_dtype=E8M0, per_token_scale_dtype=E8M0, **others)


def _fp4_pair(s: Sizes) -> Arguments:
    x, weight = nibbles(s.m, s.k // 2, dtype=np.uint8), nibbles(s.e, s.k // 2, s.n, dtype=np.uint8)
    return {"x": x, "weight": weight, "x_dtype": E2M1, "weight_dtype": E2M1}


def _hifloat8_pair(s: Sizes) -> Arguments:
    """The mask keeps the codes of values near 1."""
    x, weight = (nibbles(*shape, dtype=np.uint8) & 0x9F for shape in [(s.m, s.k), (s.e, s.k, s.n)])
    return {"x": x, "weight": weight, "x_dtype": "hifloat8", "weight_dtype": "hifloat8"}


def fp4_weight(s: Sizes) -> Arguments:
    weight, scale = nibbles(s.e, s.k, s.n // 8, dtype=np.float32), exponents(s.e, s.k // 32, s.n)
    return _stacked(s, ASCEND950, x=f16(s.m, s.k), weight=weight, antiquant_scale=scale)


def fp8_by_fp4(s: Sizes) -> Arguments:
    operands = {"x": tensor(E4M3, s.m, s.k), "weight": _fp4_pair(s)["weight"]}
    return _mx(s, "antiquant_scale", **operands, weight_dtype=E2M1, bias=bf16(s.e, s.n))


PRODUCTS: dict[str, Callable[[Sizes], Arguments]] = {
    "w8a8": lambda s: _int8(
        s, A2, scale=scales(s.e, s.n), per_token_scale=f32(s.m), output_dtype="float16"
    ),
    "bfloat16": lambda s: _stacked(
        s,
        A2,
        1,
        x=bf16(s.m, s.k),
        weight=scales(s.e, s.k, s.n, dtype=jnp.bfloat16),
        bias=f32(s.e, s.n),
    ),
    "sums": lambda s: _int8(s, ASCEND950, 2, output_dtype="int32"),
    "requantised": lambda s: _int8(s, A2, scale=words(s.e, s.n) - (2 << 23) + (5 << 37)),
    "w4a8": lambda s: _w4a8(s, A2, offset=scales(s.e, 1, s.n), per_token_scale=f32(s.m, 1)),
    "w4a8 without offset": lambda s: _w4a8(s, A2),
    "w4a8 on ascend950": lambda s: _w4a8(s, ASCEND950, offset=scales(s.e, 1, s.n)),
    "w4a8 in slices": lambda s: _w4a8(s.rounded_up(k=256), ASCEND950, math.ceil(s.k / 256)),
    "w8a16": lambda s: _weight_only(s, A2, i8(s.e, s.k, s.n)),
    "w4a16": lambda s: _weight_only(s, ASCEND950, nibbles(s.e, s.k // 8, s.n), s.k // 32),
    "w4a16 mx": lambda s: fp4_weight(s.rounded_up(k=64, n=64)),
    "fp8": lambda s: _float8(s, 2, scale=scales(s.e, s.n), per_token_scale=f32(s.m)),
    "hifloat8": lambda s: _float8(s, **_hifloat8_pair(s), scale=words(s.e, s.n)),
    "blocks": _blocks,
    "mxfp8": _mx,
    "mxfp4": lambda s: _mx(s, **_fp4_pair(s), bias=f32(s.e, s.n)),
    "w4a8 mx": lambda s: fp8_by_fp4(s.rounded_up(k=64, n=64)),
}


def listed(call: Arguments) -> Arguments:
    """A stacked call with values, as one with a tensor for each expert."""
    names = "weight", "bias", "scale", "antiquant_scale", "antiquant_offset", "weight_scale"
    return call | {name: list(call[name][0]) for name in names if name in call}


def _first_version(s: Sizes, **others: Any) -> Arguments:
    operands = {"x": i8(s.m, s.k), "weight": i8(s.e, s.k, s.n), "group_list": s.ends}
    return operands | {"weight_scale": scales(s.e, s.n), "x_scale": scales(s.m), "soc": A2} | others


def _int4_weight(s: Sizes, *slices: int) -> Arguments:
    return {"weight": nibbles(s.e, s.k, s.n // 8), "weight_scale": words(s.e, *slices, s.n)}


def _second_version(s: Sizes, soc: str, list_type: int = 0, **others: Any) -> Arguments:
    given = _first_version(s, dequant_dtype="float32") | _groups(s, soc, list_type) | others
    lists = ("weight", "weight_scale", "weight_assist_matrix")
    return {name: [value] if name in lists else value for name, value in given.items()}


def _gated_fp8(s: Sizes, **others: Any) -> Arguments:
    operands = {"x": tensor(E4M3, s.m, s.k), "weight": tensor(E5M2, s.e, s.k, s.n)}
    return _second_version(s, ASCEND950, 0, **operands | {"quant_dtype": E4M3} | others)


def _gated_mx(s: Sizes, is_fp4: bool = False) -> Arguments:
    s = s.rounded_up(n=128)
    given = dict(zip(("weight_scale", "x_scale"), _mx_scales(s), strict=True))
    modes = {"dequant_mode": 2, "quant_mode": 2, "weight_scale_dtype": E8M0, "x_scale_dtype": E8M0}
    fp4 = {**_fp4_pair(s), "quant_dtype": E2M1} if is_fp4 else {}
    return _gated_fp8(s, **given, **modes, **fp4)


FIRST_VERSION: dict[str, Callable[[Sizes], Arguments]] = {
    "w8a8": _first_version,
    "w4a8": lambda s: _first_version(s, **_int4_weight(s, 2), bias=f32(s.e, s.n)),
}
SECOND_VERSION: dict[str, Callable[[Sizes], Arguments]] = {
    "w8a8": lambda s: _second_version(s, ASCEND950, 1),
    "w8a8 on A2": lambda s: _second_version(s, A2),
    "w4a8": lambda s: _second_version(s, A2, **_int4_weight(s), weight_assist_matrix=f32(s.e, s.n)),
    "w4a4": lambda s: _second_version(
        s, A2, x=nibbles(s.m, s.k // 8), **_int4_weight(s), smooth_scale=f32(s.e, s.n // 2)
    ),
    "fp8": _gated_fp8,
    "hifloat8": lambda s: _gated_fp8(s, **_hifloat8_pair(s), quant_dtype="hifloat8"),
    "mxfp8": _gated_mx,
    "mxfp4": lambda s: _gated_mx(s, is_fp4=True),
}

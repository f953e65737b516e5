"""`quant_matmul` with the few rows of decoding, and with many."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from validation.benchmark import peers
from validation.benchmark.jobs import data
from validation.benchmark.section import OURS, Row, Section, Settings
from validation.benchmark.timing import Contender, bare, jitted, race

_DOT, _TORCH = "× float32 dot", "× torch._int_mm"
_MX = {"MXFP8": "e4m3", "MXFP4": "e2m1"}
_PLAIN, _ALONG_N, _VIEW, _NZ = "[K, N]", "[K, N] packed along N", "view of [N, K]", "NZ"
_QUICK = [("int8", _PLAIN), ("int4", _VIEW), ("MXFP8", _PLAIN), ("MXFP4", _VIEW)]
_EVERY = [
    *(("int8", layout) for layout in (_PLAIN, _VIEW, _NZ)),
    *(("int4", layout) for layout in (_ALONG_N, _VIEW)),
    ("FP8", _PLAIN),
    *(("MXFP8", layout) for layout in (_PLAIN, _VIEW, _NZ)),
    *(("MXFP4", layout) for layout in (_ALONG_N, _VIEW)),
]
_LARGE = [("int8", _PLAIN), ("MXFP8", _PLAIN), ("MXFP4", _VIEW)]


@functools.cache
def _codes(kind: str, rows: int, columns: int) -> ja.Tensor:
    """Finite codes, packed along the last axis."""
    dtype = {"FP8": "e4m3", **_MX}.get(kind, kind)
    word = {"int8": np.int8, "int4": np.int32, "e4m3": jnp.float8_e4m3fn, "e2m1": np.uint8}[dtype]
    width = columns // 2 if "4" in kind else columns
    stored = np.random.default_rng(0).integers(0, 120, (rows, width), np.uint8).view(word)
    return ja.Tensor(jax.device_put(stored), dtype=dtype)


def _product(kind: str, layout: str, m: int, size: int) -> Contender:
    """The weight is square, so one array can play each layout."""
    weight = _codes(kind, size, size)
    if layout in (_NZ, _VIEW):
        weight = weight.T if layout == _VIEW else ja.format_cast(weight, "NZ")
    scale: Any = data(size, dtype=jnp.float32)
    row_scale: Any = data(m, dtype=jnp.float32)
    if kind in _MX:
        scale, row_scale = (
            ja.Tensor(jax.device_put(np.full(shape, 120, np.uint8)), dtype="e8m0")
            for shape in ((size // 64, size, 2), (m, size // 64, 2))
        )
    product = functools.partial(ja.quant_matmul, pertoken_scale=row_scale, output_dtype="bfloat16")
    return bare(product, _codes(kind, m, size), weight, scale)


def _table(m: int, size: int, jobs: list[tuple[str, str]], settings: Settings) -> list[Row]:
    floats = data(m, size, dtype=jnp.float32), data(size, size, dtype=jnp.float32)
    contenders = {_DOT: jitted(functools.partial(jnp.dot, precision="highest"), *floats)}
    contenders |= {f"{kind} {layout}": _product(kind, layout, m, size) for kind, layout in jobs}
    torch = None if settings.quick else peers.torch_beside_jax()
    if torch and jax.default_backend() == "cpu" and torch.cpu._is_vnni_supported():
        operands = (_codes("int8", rows, size).storage for rows in (m, size))
        contenders[_TORCH] = peers.in_torch(torch._int_mm, *operands)
    times = race(contenders, min(settings.rounds, 7))

    def row(kind: str, layout: str) -> Row:
        ours = times[f"{kind} {layout}"]
        baselines = [_DOT, _TORCH] if kind == "int8" and _TORCH in times else [_DOT]
        names: Row = {"M x K x N": f"{m} x {size} x {size}", "operands": kind, "weight": layout}
        return names | {OURS: ours} | {name: ours / times[name] for name in baselines}

    return [row(*job) for job in jobs]


def _measure(settings: Settings) -> list[Row]:
    size = settings.shape[1] // 128 * 128
    rows = _table(1, size, _QUICK if settings.quick else _EVERY, settings)
    rows += _table(16, size, _QUICK[::2] if settings.quick else _EVERY, settings)
    return rows + ([] if settings.quick else _table(512, size // 2, _LARGE, settings))


SECTION = Section(
    "Decoding",
    """\
`quant_matmul` in milliseconds, and over XLA's float32 `dot` of the same size. A view of 4-bit codes
is packed along K. `torch._int_mm` is timed only on processors with VNNI, since on others it has no
fast kernel.""",
    _measure,
    position=60,
    guarded=(_DOT,),
)

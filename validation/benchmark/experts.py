"""int8 `grouped_matmul` over many experts, beside a loop in torch."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jax_ascend as ja
from validation.benchmark.peers import in_torch, torch_beside_jax
from validation.benchmark.section import FLOOR, OURS, OVER_FLOOR, Row, Section, Settings
from validation.benchmark.timing import Contender, compile_cold, jitted, race

_EXPERTS, _DEPTH, _WIDTH = 128, 2048, 1536
_TORCH = "torch loop"
_LONGEST_LOOP = 1.0  # Seconds.


def _product(weight: jax.Array, x: jax.Array, sizes: jax.Array) -> jax.Array:
    options: dict[str, Any] = {"group_type": 0, "split_item": 2, "group_list_type": 1}
    return ja.grouped_matmul([x], [weight], group_list=sizes, output_dtype="int32", **options)[0]


def _floor(used: jax.Array, x: jax.Array, one: jax.Array) -> Any:
    """Reads the bytes of the experts in use, and does as many multiplications with one of them."""
    return used.max(), lax.dot(x, one, preferred_element_type=jnp.int32)


def _torch_loop(weight: jax.Array, x: jax.Array, sizes: Sequence[int]) -> tuple[Contender, float]:
    """The loop over some of the rows, and how many times more there are in all."""
    torch = torch_beside_jax()

    def over(weight: jax.Array, sizes: Sequence[int]) -> Contender:
        def loop(weight: Any, x: Any) -> Any:
            groups = enumerate(x.split(sizes))
            return torch.cat([torch._int_mm(rows, weight[e]) for e, rows in groups if len(rows)])

        return in_torch(loop, weight, x[: sum(sizes)])

    # A small group spends its time reading the weight, so it would overstate the time per row.
    average = len(x) // int(np.count_nonzero(sizes))
    sample, factor = over(weight[:1], [average]), len(x) / average
    is_slow = min(sample.seconds() for _ in range(3)) * factor > _LONGEST_LOOP
    return (sample, factor) if is_slow else (over(weight, sizes), 1)


def _measure(settings: Settings) -> list[Row]:
    random = np.random.default_rng(0)

    def codes(*shape: int) -> np.ndarray:
        return np.frombuffer(random.bytes(math.prod(shape)), np.int8).reshape(shape)

    weight = jnp.tile(codes(8, _DEPTH, _WIDTH), (_EXPERTS // 8, 1, 1))
    even, skewed = np.ones(_EXPERTS), 1 / np.arange(1, _EXPERTS + 1)
    routings = [(8, "even", even), (4096, "even", even), (4096, "skewed", skewed)]
    rows: list[Row] = []
    for count, name, odds in routings[: 2 if settings.quick else None]:
        sizes = random.multinomial(count, odds / odds.sum())
        x = jnp.asarray(codes(count, _DEPTH))
        build = compile_cold(_product, weight, x, jnp.asarray(sizes))
        used = jnp.ones((np.count_nonzero(sizes), _DEPTH, _WIDTH // 4), jnp.float32)
        contenders = {OURS: build.contender, FLOOR: jitted(_floor, used, x, weight[0])}
        # On a GPU, `_int_mm` refuses groups of 16 rows or fewer.
        has_peer = not settings.quick and jax.default_backend() == "cpu" and torch_beside_jax()
        if has_peer:
            contenders[_TORCH], factor = _torch_loop(weight, x, sizes.tolist())
        times = race(contenders, min(settings.rounds, 3))
        row: Row = {"rows": str(count), "routing": name, OURS: times[OURS]}
        row[OVER_FLOOR] = times[OURS] / times[FLOOR]
        if has_peer:
            row[f"× {_TORCH}"] = times[OURS] / (times[_TORCH] * factor)
        rows.append(row | {"compile, s": build.seconds, "temporaries, %": build.temporary_percent})
    return rows


SECTION = Section(
    "Experts",
    f"Milliseconds for int8 `grouped_matmul` with {_EXPERTS} experts of {_DEPTH} x {_WIDTH}. In "
    "the skewed routing, the n-th expert gets 1/n of the first one's rows. The floor reads the "
    "experts in use once, and multiplies all rows by one of them. The torch loop calls `_int_mm` "
    "for each group. That has no fast kernel on some processors, and the loop's time is then "
    "scaled up from an average group's. Temporaries are a share of the weights' size.",
    _measure,
    position=65,
    guarded=(OVER_FLOOR,),
)

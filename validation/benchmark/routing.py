"""Routing tokens to their experts and back, beside a plain gather."""

import functools
from typing import Any

import jax
import numpy as np

import jax_ascend as ja
from validation.benchmark.jobs import Job, data
from validation.benchmark.section import OURS, Row, Section, Settings
from validation.benchmark.timing import jitted, race

_TOKENS, _WIDTH, _EXPERTS, _PICKS = 4096, 2048, 128, 8
_GATHER, _OVER_GATHER = "gather", "× gather"

_route = functools.partial(
    ja.moe_init_routing_v2,
    expert_num=_EXPERTS,
    expert_tokens_num_type=1,
    expert_tokens_num_flag=True,
)


def _gather(rows: jax.Array, indices: jax.Array) -> jax.Array:
    return rows.at[indices].get(mode="promise_in_bounds")


def _finalize(rows: jax.Array, indices: jax.Array, weights: jax.Array) -> Any:
    return ja.moe_finalize_routing(rows, None, None, None, weights, indices, None, 2)


def _jobs() -> dict[str, tuple[Job, Job]]:
    """Each job, and a gather of as many rows of the same array."""
    x, logits = data(_TOKENS, _WIDTH), data(_TOKENS, _EXPERTS, dtype=np.float32)
    weights, experts, _ = ja.moe_gating_top_k(logits, _PICKS)
    rows, places, *_ = _route(x, experts)
    # As integers, since XLA would move bfloat16 by way of float32.
    outward = _gather, x.view(np.uint16), places.argsort() // _PICKS
    back = _gather, rows.view(np.uint16), places
    return {
        "moe_gating_top_k": ((functools.partial(ja.moe_gating_top_k, k=_PICKS), logits), outward),
        "moe_init_routing_v2": ((_route, x, experts), outward),
        "the same, to int8": ((functools.partial(_route, quant_mode=1), x, experts), outward),
        "the same, to MXFP8": ((functools.partial(_route, quant_mode=3), x, experts), outward),
        "moe_token_permute": ((ja.moe_token_permute, x, experts), outward),
        "moe_token_unpermute": ((ja.moe_token_unpermute, rows, places, weights), back),
        "moe_finalize_routing": ((_finalize, rows, places, weights.astype(x.dtype)), back),
    }


def _measure(settings: Settings) -> list[Row]:
    rows: list[Row] = []
    for name, (job, gather) in _jobs().items():
        if settings.quick and name not in ("moe_init_routing_v2", "moe_token_unpermute"):
            continue
        times = race({_GATHER: jitted(*gather), OURS: jitted(*job)}, settings.rounds // 2 + 1)
        rows.append({"job": name, **times, _OVER_GATHER: times[OURS] / times[_GATHER]})
    return rows


SECTION = Section(
    "Routing",
    f"""\
Milliseconds for {_TOKENS} bfloat16 tokens of width {_WIDTH}, each sent to {_PICKS} of {_EXPERTS}
experts. The gather copies one row for each pick, and is given the order.""",
    _measure,
    position=72,
    guarded=(_OVER_GATHER,),
)

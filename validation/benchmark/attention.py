"""A decode step over paged caches, and a causal prefill."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from validation.benchmark import peers
from validation.benchmark.jobs import data
from validation.benchmark.section import FLOOR, OURS, OVER_FLOOR, Row, Section, Settings
from validation.benchmark.timing import Contender, compile_cold, jitted, race

_SEQUENCES, _CONTEXT, _PAGE, _PROMPT, _SIZE = 8, 2048, 128, 4096, 128
_TORCH, _OVER_TORCH, _TEMPORARIES = "torch", "× torch", "temporaries over query"
_attention: Callable[..., Any] = functools.partial(
    ja.fused_infer_attention_score, input_layout="TND", scale=_SIZE**-0.5, soc="ascend910b"
)


def _in_torch(ours: jax.Array, *arrays: jax.Array, is_causal: bool) -> dict[str, Contender]:
    """torch's attention on `[sequences, heads, tokens, size]`, which must give `ours`."""
    if not (torch := peers.torch_beside_jax()):
        return {}
    attention = torch.nn.functional.scaled_dot_product_attention
    function = functools.partial(attention, is_causal=is_causal, enable_gqa=is_causal)
    peer = peers.in_torch(function, *arrays)
    theirs = peer.launch().float().cpu().numpy()
    if not np.allclose(np.asarray(ours, np.float32), theirs, rtol=2**-6, atol=2**-7):
        raise RuntimeError("torch's attention does another job than ours.")
    return {_TORCH: peer}


def _read(*caches: jax.Array) -> Any:
    """The maximum of float32 rows is XLA's fastest way to read an array on all its threads."""
    return [cache.max(-1) for cache in caches]


def _decode(settings: Settings) -> Row:
    def step(query: Any, keys: Any, values: Any, table: Any, lengths: Any) -> jax.Array:
        paging = {"block_table": table, "block_size": _PAGE, "actual_seq_lengths_kv": lengths}
        heads = {"num_heads": 32, "num_key_value_heads": 8}
        ends = range(1, _SEQUENCES + 1)
        return _attention(query, keys, values, actual_seq_lengths=list(ends), **heads, **paging)[0]

    pages = _SEQUENCES * _CONTEXT // _PAGE
    table = jnp.asarray(np.random.default_rng(0).permutation(pages).reshape(_SEQUENCES, -1), "i4")
    query, caches = (
        data(_SEQUENCES, 32, _SIZE),
        [data(pages, _PAGE, 8 * _SIZE, seed=s) for s in (1, 2)],
    )
    ours = jitted(step, query, *caches, table, jnp.full(_SEQUENCES, _CONTEXT, jnp.int32))
    words = [jnp.array(np.asarray(cache).view(np.float32).reshape(-1, 4096)) for cache in caches]
    contenders = {OURS: ours, FLOOR: jitted(_read, *words)}
    if not settings.quick:
        dense = (x[table].reshape(_SEQUENCES, _CONTEXT, 8, _SIZE).swapaxes(1, 2) for x in caches)
        # torch is much faster when the heads of a group pose as the queries of one head.
        folded = (x.reshape(_SEQUENCES, 8, -1, _SIZE) for x in (ours.launch(), query))
        contenders |= _in_torch(*folded, *dense, is_causal=False)
    return _row("decode", race(contenders, settings.rounds))


def _prefill(settings: Settings) -> Row:
    def prefill(query: Any, key: Any, value: Any, mask: Any) -> jax.Array:
        ends = {"actual_seq_lengths": [_PROMPT], "actual_seq_lengths_kv": [_PROMPT]}
        heads = {"num_heads": 16, "num_key_value_heads": 4}
        return _attention(query, key, value, atten_mask=mask, sparse_mode=3, **heads, **ends)[0]

    arrays = [data(_PROMPT, heads, _SIZE, seed=seed) for seed, heads in enumerate((16, 4, 4))]
    build = compile_cold(prefill, *arrays, ~jnp.tri(2048, dtype=bool))
    wide = (x.swapaxes(0, 1)[None].astype(jnp.float32) for x in (build.contender.launch(), *arrays))
    contenders = {OURS: build.contender} | _in_torch(*wide, is_causal=True)
    row = _row("prefill", race(contenders, min(settings.rounds, 3)))
    return row | {_TEMPORARIES: build.temporary_percent / 100}


def _row(job: str, times: dict[str, float]) -> Row:
    baselines = {OVER_FLOOR: FLOOR, _OVER_TORCH: _TORCH}
    ratios = {name: times[OURS] / times[of] for name, of in baselines.items() if of in times}
    return {"job": job, **times, **ratios}


def _measure(settings: Settings) -> list[Row]:
    return [job(settings) for job in ([_decode] if settings.quick else [_decode, _prefill])]


SECTION = Section(
    "Attention",
    f"""\
`fused_infer_attention_score` on bfloat16 heads of {_SIZE}, in milliseconds. Decode has
{_SEQUENCES} sequences of {_CONTEXT} tokens in shuffled pages of {_PAGE}, with 32 heads and 8 key
heads. Its floor reads both caches, and torch gets them dense. The causal prefill has {_PROMPT}
tokens, 16 heads and 4 key heads, and torch computes it in float32.""",
    _measure,
    position=65,
    guarded=(OVER_FLOOR,),
)

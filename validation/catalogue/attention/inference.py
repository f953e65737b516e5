"""`fused_infer_attention_score` and `fused_infer_attention_score_v2`."""

import functools
from typing import Any

import numpy as np

from validation import oracle
from validation.catalogue.attention.calls import CAUSAL, mask, retyped, within_roundings
from validation.catalogue.attention.inference_calls import (
    call,
    in_second_names,
    int8,
    int8_tiles,
    latent_decode,
    random_call,
)
from validation.catalogue.attention.inference_limits import LIMITS, SINK_LIMITS
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Probe, Rows, Sample
from validation.catalogue.notation import A2, Arguments, bf16, tensor

_sample = functools.partial(Sample, rows=Rows.MIXED, free_sum=True)


def _samples(rows: int, width: int) -> list[Sample]:
    lengths = np.arange(rows, dtype=np.int32) * 7 % 21
    paged = {"batch": rows, "cache_rank": 3, "actual_seq_lengths_kv": lengths}
    causal = {"atten_mask": CAUSAL, "sparse_mode": 3, "softmax_lse_flag": True}
    joint = {"key_antiquant_scale": None, "value_antiquant_scale": None}
    joint |= dict.fromkeys(["antiquant_scale", "antiquant_offset"], bf16(2, 2, 64))
    return [
        _sample(
            **call(
                "BSH", queries=1, size=min(width, 128), **paged | {"actual_seq_lengths_kv": [19]}
            )
        ),
        _sample("prefill", slow=True, **call("TND", queries=rows, **causal), soc=A2),
        _sample("latent", slow=True, **latent_decode("BNSD_NBSD", **paged | {"cache_rank": 4})),
        _sample("int8 tiles", slow=True, **int8_tiles(batch=rows, keys=130)),
        _sample("int8", slow=True, **int8(batch=rows, **joint), soc=A2),
    ]


def _samples_v2(rows: int, width: int) -> list[Sample]:
    masked = {"atten_mask": mask(rows, 3, 20), "learnable_sink": bf16(4), "softmax_lse_flag": True}
    window = {"atten_mask": CAUSAL, "sparse_mode": 4, "pre_tokens": 4, "next_tokens": 0}
    latent = call("TND", "float16", queries=rows, size=128, rope=64, **window)
    return [
        _sample(**in_second_names(call("BSND", batch=rows, **masked))),
        _sample("latent prefill", slow=True, **in_second_names(latent)),
    ]


def _random_v2(draw: Draw) -> Arguments:
    arguments = random_call(draw)
    sink = tensor(arguments["query"].dtype.name, arguments["num_heads"])
    return in_second_names(arguments) | {"learnable_sink": sink if draw.one_in(3) else None}


def _probed(dtype: str, _: Any) -> Arguments:
    return retyped(call(), dtype, "query", "key", "value")


ENTRIES = [
    Entry(
        "fused_infer_attention_score",
        oracle.fused_infer_attention_score,
        samples=_samples,
        random=random_call,
        limits=LIMITS,
        probes=[Probe(_probed)],
        rule=within_roundings,
    ),
    Entry(
        "fused_infer_attention_score_v2",
        oracle.fused_infer_attention_score_v2,
        samples=_samples_v2,
        random=_random_v2,
        limits=SINK_LIMITS,
        probes=[Probe(lambda dtype, to: in_second_names(_probed(dtype, to)))],
        rule=within_roundings,
    ),
]

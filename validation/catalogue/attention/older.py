"""`prompt_flash_attention` and `incre_flash_attention`."""

import functools
from typing import Any

from validation import oracle
from validation.catalogue.attention import inference_calls
from validation.catalogue.attention.calls import CAUSAL, mask, retyped, within_roundings
from validation.catalogue.attention.inference_calls import (
    random_lengths,
    random_masking,
    random_sizes,
)
from validation.catalogue.drawing import Draw
from validation.catalogue.entry import Entry, Limit, Probe, Rows, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND950,
    Arguments,
    Pair,
    f16,
    tensor,
)

_sample = functools.partial(Sample, rows=Rows.MIXED, free_sum=True)
_tiling = functools.partial(Limit, "tiling")
_PLAIN_LAYOUTS = ["BNSD", "BSH", "BSND"]


def _prompt(layout: Any = "BNSD", dtype: Any = "float16", **changes: Any) -> Arguments:
    arguments = {"soc": A2} | inference_calls.call(layout, dtype, **changes)
    return {"scale_value": arguments.pop("scale")} | arguments


def _incre(layout: Any = "BNSD", **changes: Any) -> Arguments:
    arguments = _prompt(layout, **{"queries": 1} | changes)
    return {"actual_seq_lengths": arguments.pop("actual_seq_lengths_kv", None)} | arguments


def _on_310p(**changes: Any) -> Arguments:
    return {"soc": ASCEND310P, "heads": 2} | changes


def _prompt_samples(rows: int, width: int) -> list[Sample]:
    causal = {"atten_mask": CAUSAL, "sparse_mode": 12, "pse_shift": f16(1, 4, 3, 20)}
    return [
        _sample(**_prompt("BSH", batch=rows, size=min(width, 128), actual_seq_lengths_kv=[17])),
        _sample("causal", slow=True, **_prompt("BNSD_BSND", batch=rows, **causal)),
    ]


def _incre_samples(rows: int, width: int) -> list[Sample]:
    int8 = {"cache_dtype": "int8", "antiquant_scale": f16(2, 128), "scale": 2e-4}
    return [
        _sample(**_incre(batch=rows, size=min(width, 128))),
        _sample("masked", slow=True, **_incre("BSH", batch=rows, atten_mask=mask(rows, 20))),
        _sample("int8", slow=True, **_incre(batch=rows, cache_rank=4, block=32, **int8)),
    ]


def _random_prompt(draw: Draw) -> Arguments:
    sizes = random_sizes(draw)
    batch, queries, keys = (sizes[name] for name in ("batch", "queries", "keys"))
    options = draw.some(
        actual_seq_lengths=[random_lengths(draw, batch, queries)],
        actual_seq_lengths_kv=[random_lengths(draw, batch, keys)],
        pse_shift=[tensor(sizes["dtype"], batch, sizes["heads"], queries, keys)],
    )
    layout, soc = draw.choice([*_PLAIN_LAYOUTS, "BNSD_BSND"]), draw.choice([A2, A2, ASCEND310P])
    return _prompt(layout, **sizes, **options, **random_masking(draw, sizes), soc=soc)


def _random_incre(draw: Draw) -> Arguments:
    sizes = random_sizes(draw) | {"queries": 1}
    options = draw.some(
        actual_seq_lengths_kv=[random_lengths(draw, sizes["batch"], sizes["keys"])],
        pse_shift=[tensor(sizes["dtype"], 1, sizes["heads"], 1, 320)],
        atten_mask=[mask(sizes["batch"], 320), mask(sizes["batch"], 1, 1, 320)],
        cache_rank=[3, 4],
    )
    layout, soc = draw.choice(_PLAIN_LAYOUTS), draw.choice([A2, A2, ASCEND310P])
    return _incre(layout, **sizes, **options, soc=soc)


_WINDOW = {"sparse_mode": 4, "atten_mask": mask(2048, 2048), "next_tokens": 99}
_PROMPT_LIMITS = [
    Limit("torch", "does not have", **_prompt(soc=Pair(A2, ASCEND950))),
    _tiling("dtype bfloat16", **_prompt(dtype="bfloat16", **_on_310p(soc=Pair(A2, ASCEND310P)))),
    _tiling("at most 256", **_prompt(heads=Pair(256, 257), key_heads=Pair(256, 257))),
    _tiling("at most 64", **_prompt(heads=Pair(64, 65), key_heads=1)),
    _tiling("at most 512", **_prompt(size=Pair(511, 513))),
    _tiling("`sparse_mode`", **_prompt(sparse_mode=Pair(10, 20))),
    _tiling("columns", **_prompt(atten_mask=mask(3, Pair(20, 19)), actual_seq_lengths_kv=[9])),
    _tiling("rows", **_prompt(pse_shift=f16(1, 4, Pair(3, 1), 20))),
    _tiling("`next_tokens` is -3", **_prompt(atten_mask=mask(3, 20), next_tokens=Pair(-2, -3))),
    _tiling("`pre_tokens` is -3", **_prompt(**_WINDOW, pre_tokens=Pair(-2, -3))),
    _tiling("`next_tokens` is -20", **_prompt(**_WINDOW | {"next_tokens": Pair(-19, -20)})),
    _tiling(
        "as many", **_prompt(**_on_310p(queries=16, keys=Pair(16, 32), atten_mask=mask(16, 32)))
    ),
    _tiling("at most 65536", **_prompt(**_on_310p(keys=Pair(65536, 65537)))),
]
_INCRE_LIMITS = [
    Limit("torch", "does not have", **_incre(soc=Pair(A2, ASCEND950))),
    _tiling("`input_layout`", **_incre(Pair("BNSD", "BNSD_BSND"))),
    _tiling("is empty", **_incre(batch=Pair(1, 0))),
    _tiling("at most 16", **_incre(queries=Pair(1, 17))),
    _tiling("at most 256", **_incre(heads=Pair(512, 514), key_heads=Pair(256, 257))),
    _tiling("at most 64", **_incre(heads=Pair(64, 65), key_heads=1)),
    _tiling("`inner_precise`", **_incre(inner_precise=Pair(1, 2))),
    _tiling("each sequence", **_incre(atten_mask=mask(Pair(2, 1), 1, 20))),
    _tiling("one row", **_incre(pse_shift=f16(1, 4, Pair(1, 2), 20))),
    _tiling(
        "needs 32",
        **_incre(cache_rank=3, actual_seq_lengths_kv=[9], atten_mask=mask(2, Pair(32, 16))),
    ),
    _tiling("up to 512", **_incre(cache_rank=3, block=Pair(512, 528))),
    _tiling("rank 4", **_incre(Pair("BNSD", "BSND"), cache_rank=4)),
    _tiling("multiple of 16", **_incre(**_on_310p(size=Pair(16, 24)))),
    _tiling("at most 256", **_incre(**_on_310p(batch=Pair(256, 257)))),
    _tiling("at most 65536", **_incre(**_on_310p(keys=Pair(65536, 65537)))),
    _tiling("at most 128", **_incre(**_on_310p(heads=4, size=Pair(128, 144)))),
    _tiling("at most 32", **_incre(**_on_310p(heads=Pair(64, 66)))),
    _tiling("grouped heads", **_incre("BSH", **_on_310p(heads=Pair(2, 4)))),
]


def _probe(call: Arguments) -> Probe:
    del call["soc"]
    return Probe(lambda dtype, _: retyped(call, dtype, "query", "key", "value"))


ENTRIES = [
    Entry(
        "prompt_flash_attention",
        oracle.prompt_flash_attention,
        samples=_prompt_samples,
        random=_random_prompt,
        limits=_PROMPT_LIMITS,
        probes=[_probe(_prompt(heads=2))],
        rule=within_roundings,
    ),
    Entry(
        "incre_flash_attention",
        oracle.incre_flash_attention,
        samples=_incre_samples,
        random=_random_incre,
        limits=_INCRE_LIMITS,
        probes=[_probe(_incre())],
        rule=within_roundings,
    ),
]

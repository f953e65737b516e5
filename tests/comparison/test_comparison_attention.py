"""`compare` lets a chip choose its tiles of keys, and still notices a lost key."""

import numpy as np
import pytest
from catalogued import case
from support import BF16, F16, F32, normal

import jax_ascend as ja

KEYS, SCALE = 700, 0.125


def in_tiles(query, key, value, size, in_half=False, keys=KEYS):
    """One head, with a running maximum."""

    def rounded(x):
        return F32(x.astype(F16)) if in_half else x

    scores = rounded(rounded(F32(query) @ F32(key[:keys]).T) * F32(SCALE))
    out, total, largest = 0, 0, np.full((len(query), 1), -np.inf, F32)
    for start in range(0, keys, size):
        tile = scores[:, start : start + size]
        earlier, largest = largest, np.maximum(largest, tile.max(1, keepdims=True))
        weights, fading = np.exp(rounded(tile - largest)), np.exp(earlier - largest)
        values = F32(value[start : start + tile.shape[1]])
        out = out * fading + F32(weights.astype(query.dtype)) @ values
        total = total * fading + weights.sum(1, keepdims=True)
    return (rounded(out) / rounded(total)).astype(query.dtype)


def served(arrays, out):
    query, key, value = (x[None] for x in arrays)
    op = "fused_infer_attention_score"
    return ja.compare(op, query, key, value, scale=SCALE, actual={"out": out[None]})


def through_atb(arrays, out):
    query, key, value = (x[:, None] for x in arrays)
    arguments = query, key, value, [KEYS], SCALE, 1, 1, query
    return ja.compare("flash_attention_unpad", *arguments, actual=out[:, None], soc="A2")


@pytest.mark.parametrize(
    ("report", "dtype"),
    [
        case(served, BF16, id="bfloat16"),
        case(served, F16, id="float16", slow=True),
        case(through_atb, F16, id="float16 scores", slow=True),
    ],
)
def test_any_tiling_passes_and_a_lost_key_fails(report, dtype):
    arrays, in_half = normal((3, KEYS, 64), dtype), report is through_atb
    for size in (16, 128, KEYS):
        passed = report(arrays, in_tiles(*arrays, size, in_half))
        assert (passed.passed, passed.identical) == (True, False)
    assert not report(arrays, in_tiles(*arrays, 128, in_half, KEYS - 1)).passed

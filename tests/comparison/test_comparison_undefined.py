"""Calls on which no verdict can be given: those that write nothing, and those with bad indices."""

import jax
import numpy as np
import pytest
from comparison.planting import normal

import jax_ascend as ja
from jax_ascend.comparison import compare

ROWS = normal((6, 64), np.float16)
WEIGHT = normal((3, 64, 16), np.float16, seed=1)
CODES = np.ones((6, 64), np.int8), np.ones((3, 64, 64), np.int8)
SCALES = np.ones((3, 64), np.float32), np.ones(6, np.float32)
A2 = "ascend910b"


def product(entries, kind):
    options = {
        "group_list": np.int64(entries),
        "group_list_type": kind,
        "group_type": 0,
        "split_item": 2,
    }
    return "grouped_matmul", ([ROWS], [WEIGHT]), options


def sparse(pairs):
    options = product(pairs, 2)[2] | {"scale": [SCALES[0]], "output_dtype": "float16", "soc": A2}
    return "grouped_matmul", ([CODES[0]], [CODES[1]]), options


def along_k(ends):
    x = ja.Tensor(ROWS, shape=(64, 6), strides=(1, 64))
    options = {"group_list": np.int64(ends), "group_type": 2, "split_item": 2}
    return "grouped_matmul", ([x], [ROWS]), options


def fused(ends):
    weight = ja.format_cast(CODES[1], "NZ", soc=A2)
    return "grouped_matmul_swiglu_quant", (CODES[0], weight, np.int64(ends), *SCALES), {"soc": A2}


def gate(name, sizes, **options):
    return name, (ROWS,), dict(group_index=np.int64(sizes), **options)


def smoothed(ends, smooth=ROWS[:2]):
    return "dynamic_quant", (ROWS,), {"smooth_scales": smooth, "group_index": np.int32(ends)}


def unpermute(index, soc, weight=1):
    args = ROWS, np.int32([0, index]), np.float16([[1, weight]])
    return "moe_token_unpermute", args, {"soc": soc}


def finalize(index, expert=1, soc="ascend950", mode=2):
    rows = ROWS[:2].reshape(2, 1, 64) if mode == 3 else ROWS[:2]
    picks = np.float16([[1, 1]]), np.int32([0, index]), np.int32([[0, expert]])
    return "moe_finalize_routing", (rows, None, None, ROWS[:2], *picks, mode), {"soc": soc}


def against_itself(name, args, options):
    results = jax.tree.leaves(getattr(ja, name)(*args, **options))
    return compare(name, *args, **options, actual=results)


@pytest.mark.parametrize(
    ("valid", "invalid", "cause"),
    [
        (product([2, 2, 6], 0), product([2, 2, 7], 0), "at 7, but there are 6 rows"),
        (product([0, 2, 5], 0), product([-1, 2, 5], 0), "ends group 0 at -1"),
        (product([3, 3, 6], 0), product([3, 2, 6], 0), "ends group 1 at 2, before its start at 3"),
        (product([2, 0, 4], 1), product([2, 1, 4], 1), "add up to 7"),
        (product([2, 0, 3], 1), product([2, -1, 3], 1), "the size -1"),
        (product([0, 0, 1], 1), product([2**63 - 1, 2**63 - 1, 3], 1), f"add up to {2**64 + 1}"),
        (product([0, 0, 1], 0), product([0, 0, 0], 0), "nothing to compare"),
        (sparse([[2, 1], [0, 5], [1, 0]]), sparse([[3, 1], [0, 5], [1, 0]]), "expert 3"),
        (sparse([[0, 1], [0, 0], [0, 0]]), sparse([[-1, 1], [0, 0], [0, 0]]), "expert -1"),
        (sparse([[0, 1], [2, 5], [1, 0]]), sparse([[0, 1], [1, 0], [2, 5]]), "empty ones last"),
        (along_k([0, 6]), along_k([0, 7]), "at 7"),
        (fused([1, 2, 6]), fused([1, 2, 7]), "at 7"),
        (fused([0, 0, 1]), fused([0, 0, 0]), "nothing to compare"),
        (gate("clipped_swiglu", [5, 9]), gate("clipped_swiglu", [5, -1]), "the size -1"),
        (gate("clipped_swiglu", [0, 1]), gate("clipped_swiglu", [0, 0]), "nothing to compare"),
        (gate("swiglu_mx_quant", [5, 1]), gate("swiglu_mx_quant", [5, 2]), "add up to 7"),
        (
            gate("dequant_swiglu_quant", [5, 1], quant_mode=1),
            gate("dequant_swiglu_quant", [5, 2], quant_mode=1),
            "add up to 7",
        ),
        (smoothed([0, 9]), smoothed([0, 5]), "at 5, but there are 6 rows"),
        (smoothed([-1, 6], smooth=None), smoothed([-1, 6]), "at -1"),
        (unpermute(-1, "ascend950"), unpermute(-2, "ascend950"), "holds -2"),
        (unpermute(6, A2), unpermute(-1, A2), "holds -1"),
        (unpermute(-1, A2, weight=0), unpermute(-1, A2), "holds -1"),
        (finalize(1), finalize(2), "`expanded_src_to_dst_row` holds 2"),
        (finalize(-1), finalize(-2), "holds -2"),
        (finalize(-1, soc=A2, mode=3), finalize(-1, soc=A2), "holds -1"),
        (finalize(-1, expert=2), finalize(1, expert=2), "`export_for_source_row` holds 2"),
        (finalize(1, expert=0), finalize(1, expert=-1), "`export_for_source_row` holds -1"),
        (("exp", (ROWS[:1],), {}), ("exp", (ROWS[:0],), {}), "nothing to compare"),
    ],
)
def test_only_a_call_with_defined_results_gets_a_verdict(valid, invalid, cause):
    assert against_itself(*valid).passed
    with pytest.raises(ValueError, match=cause):
        against_itself(*invalid)


def test_a_result_that_is_never_written_does_not_count_as_compared():
    call = "moe_init_routing_v2", ROWS, np.full((6, 1), 3, np.int32)
    options = {"expert_num": 4, "active_expert_range": (0, 2), "expert_tokens_num_flag": True}
    report = compare(*call, **options, actual=[ROWS, np.full(6, -1, np.int32)])
    assert (report.passed, list(report.results)) == (True, ["expanded_row_idx"])
    with pytest.raises(ValueError, match="Give a dump of expanded_row_idx or expert_tokens"):
        compare(*call, **options, actual=ROWS)

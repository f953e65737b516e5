"""The oracle's routing operators, on worked examples."""

import numpy as np
import pytest
from worked_examples import A2, BF16, E4M3, E5M2, INF, NAN, assert_same

from validation import oracle

pytestmark = pytest.mark.filterwarnings("error")

TOKENS = np.float16([[10], [20], [30]])
PICKS = np.int32([[2, 0], [9, 2], [-1, 2]])  # Of four experts, so 9 and -1 name none.


def test_softmax_gating_breaks_ties_by_index_and_marks_finished_rows():
    x = np.float32([[-INF, 0, 0], [0, -INF, 0], [0, NAN, 5]])
    y, experts, rows = oracle.moe_gating_top_k_softmax(x, np.array([False, True, False]), 2)
    assert_same(y, [[0.5, 0.5], [0.5, 0.5], [NAN, NAN]])
    assert_same(experts, [[1, 2], [3, 3], [0, 1]], np.int32)
    assert_same(rows, [[0, 3], [1, 4], [2, 5]], np.int32)


@pytest.mark.parametrize(
    ("soc", "experts", "k", "best"),
    [
        (A2, 7, 1, 1),
        (A2, 9, 1, 0),
        (A2, 16, 8, 1),
        (A2, 16, 9, 0),
        (A2, 1024, 1, 1),
        (A2, 1032, 1, 0),
        ("ascend950", 9, 1, 1),
    ],
)
def test_where_float16_probabilities_are_ranked_after_rounding(soc, experts, k, best):
    x = np.zeros((1, experts), np.float16)
    x[0, 1] = 1e-5
    assert oracle.moe_gating_top_k_softmax(x, k=k, soc=soc)[1][0, 0] == best


@pytest.mark.parametrize(("select_mode", "want"), [(0, [0, 1]), (1, [3, 2])])
def test_the_bias_steers_groups_and_picks_but_not_weights(select_mode, want):
    groups = {"group_count": 2, "group_select_mode": select_mode}
    x, bias = np.zeros((1, 4), np.float32), np.float32([5, -INF, 3, 4])
    y, experts, out = oracle.moe_gating_top_k(x, 2, bias=bias, **groups)
    assert (y.tolist(), experts.tolist(), out.tolist()) == ([[0.25] * 2], [want], [[0] * 4])


def test_sigmoid_gating_renormalises_and_ranks_nan_first():
    x, options = np.float32([[0, -INF, 0], [0, INF, NAN]]), {"norm_type": 1, "out_flag": True}
    y, experts, out = oracle.moe_gating_top_k(x, 2, routed_scaling_factor=3, **options)
    assert_same(y, [[1.5, 1.5], [NAN, NAN]])
    assert_same(experts, [[0, 2], [2, 1]], np.int32)
    assert_same(out, [[0.5, 0, 0.5], [0.5, 1, NAN]])


def routed(x=TOKENS, picks=PICKS, **options):
    defaults = {"expert_num": 4, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
    return oracle.moe_init_routing_v2(x, picks, **defaults | options)


def test_routing_sorts_stably_and_leaves_out_unknown_experts():
    rows, index, counts, scale = routed(scale=np.float32([1, 2, 3]))
    assert_same(rows[:, 0], [10, 10, 20, 30, 0, 0], np.float16)
    assert_same(index, [1, 0, -1, 2, -1, 3], np.int32)
    assert_same(counts, [1, 0, 3, 0], np.int64)
    assert_same(scale, [1, 1, 2, 3, 0, 0])


def test_active_num_cuts_only_the_rows():
    rows, index, counts, _ = routed(active_num=2, active_expert_range=[1, 3], row_idx_type=1)
    assert rows.tolist() == [[10], [20]]
    assert (index.tolist(), counts.tolist()) == ([0, 3, 5, 2, 1, 4], [0, 3])


@pytest.mark.parametrize(
    ("options", "want", "dtype"),
    [
        ({"expert_tokens_num_type": 0}, [1, 1, 4, 4], np.int64),
        ({"expert_tokens_num_type": 2}, [[0, 1], [2, 3], [0, 0], [0, 0]], np.int64),
        ({"expert_tokens_num_flag": False, "soc": A2}, [0] * 4, np.int64),
        ({"expert_tokens_num_flag": False, "soc": "ascend310p"}, [1, 1, 4, 4], np.int32),
    ],
)
def test_the_forms_of_the_counts(options, want, dtype):
    assert_same(routed(**options)[2], want, dtype)


def test_a_full_expert_drops_its_later_tokens_but_counts_them():
    rows, index, counts, _ = routed(drop_pad_mode=1, expert_capacity=2)
    assert rows[..., 0].tolist() == [[10, 0], [0, 0], [10, 20], [0, 0]]
    assert (index.tolist(), counts.tolist()) == ([4, 0, -1, 5, -1, -1], [1, 0, 3, 0])


def quantised(row, mode, **options):
    y, _, _, scale = routed(np.array([row], BF16), np.int32([[1]]), quant_mode=mode, **options)
    return y[0], scale[0]


@pytest.mark.parametrize(
    ("mode", "row", "options", "codes", "dtype", "scale"),
    [
        (0, [1, 2], {"scale": np.float32([2]), "offset": np.float32([1])}, [3, 5], "i1", 0),
        (1, [127, 2.5], {}, [127, 3], "i1", 1),
        (1, [127, 2.5], {"soc": A2}, [127, 2], "i1", 1),
        (1, [127, 2], {"scale": np.float32([[0, 0], [1, 3], [0, 0], [0, 0]])}, [127, 6], "i1", 1),
        (4, [3 * 57344, 4], {}, [40960, 1], E5M2, [4]),
        (5, [896, 4], {}, [448, 2], E4M3, [2]),
        (5, [0, 0], {}, [0, 0], E4M3, [0]),
        (14, [0, 2**-29], {}, [0, 1], E5M2, [2**-29]),
        (15, [0, 2**-22], {}, [0, 1], E4M3, [2**-22]),
        (6, [1, 0.5], {}, [0x08, 0x18], "u1", 0),
        (7, [2, 1], {"scale": np.float32([0.5])}, [0x08, 0x18], "u1", 0),
        (8, [65536, 2], {}, [0x6E, 0x08], "u1", 2),
        (11, [57344 / 2, 1], {}, [57344, 2], E5M2, [[0.5, 0]]),
        (12, [INF, 1], {}, [0, 0], E4M3, [[NAN, 0]]),
        (13, [-1, 2.5, 7, 0], {}, [0x2F, 0x07], "u1", 1),
    ],
)
def test_routing_with_float_scales(mode, row, options, codes, dtype, scale):
    y, s = quantised(row, mode, **options)
    assert_same(y, codes, dtype)
    assert_same(s, scale)


@pytest.mark.parametrize(
    ("mode", "value", "element", "code"),
    [
        (3, 448, 448, 127),
        (3, 450, 224, 128),
        (2, 57344, 57344, 127),
        (3, -0.0, -0.0, 0),
        (3, 2.0**-126, 1, 1),
        (3, -INF, 0, 255),
        (17, 0, 0, 113 - 8),
        (16, 2.0**-29, 1, 113 - 15),
    ],
)
def test_routing_rounds_an_mx_scale_up(mode, value, element, code):
    y, scale = quantised([value], mode)
    assert_same(y, [element], E4M3 if mode % 2 else E5M2)
    assert (scale.dtype.name, scale.view(np.uint8).tolist()) == ("float8_e8m0fnu", [code, 0])


@pytest.mark.parametrize("mode", [-1, *range(10), *range(11, 18)])
def test_routing_no_tokens_counts_zero(mode):
    rows, index, counts, scale = routed(np.ones((0, 64), BF16), PICKS[:0], quant_mode=mode)
    assert (len(rows), len(index), counts.tolist(), len(scale)) == (0, 0, [0] * 4, 0)


@pytest.mark.parametrize(("kept", "length"), [(None, 6), (0, 6), (2, 2), (9, 6), (-1, 5)])
def test_permute_cuts_the_rows_and_returns_the_whole_inverse(kept, length):
    rows, index = oracle.moe_token_permute(TOKENS, PICKS, kept)
    assert_same(rows[:, 0], [30, 10, 10, 20, 30, 20][:length], np.float16)
    assert_same(index, [2, 1, 5, 3, 0, 4], np.int32)


@pytest.mark.parametrize(
    ("soc", "want"), [(A2, [7, 4, -0.0, 0, 2]), ("ascend950", [7, NAN, 0, 0, 2])]
)
def test_which_terms_unpermute_skips(soc, want):
    rows = np.float32([[1], [2], [NAN], [-0.0]])
    index = np.int32([0, 1, 2, 1, 3, 4, -1, -2, 9, 0])
    probs = np.float32([[3, 2], [0, 2], [1, 1], [1, 1], [1, 2]])
    assert_same(oracle.moe_token_unpermute(rows, index, probs, soc=soc)[:, 0], want)


@pytest.mark.parametrize(("mode", "want"), [(0, [122, 302]), (2, [120, 303])])
def test_finalize_reads_its_index_by_mode_and_skips_a_dropped_bias(mode, want):
    rows, skip = np.float32([[1], [2], [3], [4]]), np.float32([[50], [150]])
    bias, experts = np.float32([[0], [7]]), np.int32([[0, 1], [5, 1]])
    scales, index = np.float32([[2, 2], [1, 1]]), np.int32([0, 1, 2, -1])
    y = oracle.moe_finalize_routing(rows, skip, skip, bias, scales, index, experts, mode)
    assert_same(y[:, 0], want)


@pytest.mark.parametrize(("soc", "want"), [(A2, 2048), ("ascend950", 2050)])
def test_a2_finalizes_float16_in_float16(soc, want):
    one, skip = np.float16([[1]]), np.float16([[2048]])
    y = oracle.moe_finalize_routing(one, skip, one, None, None, np.int32([0]), None, soc=soc)
    assert_same(y, [[want]], np.float16)

"""The oracle's matrix products, on worked examples."""

import numpy as np
import pytest
from worked_examples import A2, BF16, E4M3, INF, NAN, assert_same, int64_scale, packed

from validation import oracle

pytestmark = pytest.mark.filterwarnings("error")

ONE_AND_A_BIT = 1 + 2.0**-11  # The matrix unit's 10 fraction bits hold this as 1.


def test_an_int64_scale_holds_a_cut_float_a_zero_point_and_a_flag():
    words = oracle.trans_quant_param(np.float32([ONE_AND_A_BIT]), np.float32([2.5, -1, 999, NAN]))
    assert_same(words, [0x3F800000 | z << 37 | 1 << 46 for z in (2, 511, 255, 0)], np.int64)


def test_a_rounded_int64_scale_ties_to_even_and_carries_into_infinity():
    bits = np.uint32([0x3F801000, 0x3F803000, 0x7F7FFFFF, 0x807FFFFF, 0x7FFFFFFF])
    words = oracle.trans_quant_param(bits.view(np.float32), round_mode=1)
    want = [0x3F800000, 0x3F804000, 0x7F800000, 0x80000000, 0x7FFFE000]
    assert (words % 2**32).tolist() == want


@pytest.mark.parametrize(("scale", "shape"), [((1,), (1, 3)), ((3,), (3,)), ((1, 3), (1, 3))])
def test_the_shape_of_an_int64_scale(scale, shape):
    assert oracle.trans_quant_param(np.ones(scale, "f4"), np.ones((1, 3), "f4")).shape == shape


def test_weights_are_packed_without_rounding_or_a_range_check():
    integers = np.int32([[[1, -1, 17, 0, 0, 0, 0, 7]], [[2] * 8]])
    assert oracle.convert_weight_to_int4pack(integers).tolist() == [[[0x700001F1]], [[0x22222222]]]
    assert oracle.convert_weight_to_int4pack(integers, soc=A2).tolist() == [[0x700001F1]]
    floats = np.float32([[1.4, 7, 0.75, -0.25, 8, NAN, -0.0, -1.5]])
    assert_same(oracle.convert_weight_to_int4pack(floats), np.uint32([[0xB8000072]]).view("f4"))


def test_an_int8_result_is_rounded_and_clamped_before_its_zero_point():
    x, w = np.int8([[5]]), np.int8([[1, 120, 120]])
    y = oracle.quant_matmul(x, w, np.float32([0.5]), offset=np.float32([1, -200, 0]))
    assert_same(y, [[2 + 1, 255 - 200, 127]], np.int8)
    y = oracle.quant_matmul(x, w, int64_scale([0.5]), offset=np.float32([1]))
    assert_same(y, [[2, 127, 127]], np.int8)


def test_without_a_token_scale_fp8_adds_its_bias_before_a_cut_scale():
    x, scale = np.array([[2]], E4M3), np.float32([2 * ONE_AND_A_BIT])
    y = oracle.quant_matmul(x, x, scale, bias=np.float32([1]), output_dtype="float32")
    assert_same(y, [[10]])


def test_block_scales_cover_ragged_blocks():
    x = np.ones((129, 129), E4M3)
    p, s = np.float32([[1, 2], [3, 4]]), np.float32([[1, 10], [100, 1000]])
    y = oracle.quant_matmul(x, x, s, pertoken_scale=p, output_dtype="float32")
    assert_same(y[127:, 127:], [[128 + 200, 1280 + 2000], [384 + 400, 3840 + 4000]])


def test_int8_by_int4_needs_an_offset_to_make_up_for_the_split():
    x, w = np.int8([[-17, 35]]), packed([[1] * 8, [2] * 8])
    common = {"pertoken_scale": np.float32([2]), "output_dtype": "float16", "soc": A2}
    for offset, want in [(8 * 3, 2 * 53), (0, 2 * (53 - 24))]:
        offsets = np.full(8, offset, np.float32)
        y = oracle.quant_matmul(x, w, int64_scale([1] * 8), offset=offsets, **common)
        assert_same(y, [[want] * 8], np.float16)


def test_int4_by_int4_subtracts_each_groups_offset():
    x, w = packed(np.ones((1, 512))), packed(np.full((1, 512), 3)).T
    scales = {"scale": np.float32([[1], [2]]), "pertoken_scale": np.float32([[0.5]])}
    y = oracle.quant_matmul(x, w, offset=np.float16([[1], [2]]), output_dtype="float16", **scales)
    assert_same(y, [[(256 * 2 + 256 * 2) / 2]], np.float16)


def test_batched_fp4_may_be_packed_along_its_rows():
    fp4 = "float4_e2m1fn"
    x, w = packed(np.full((1, 4, 2), [1, 3]), fp4).swapaxes(1, 2), packed(np.ones((4, 2)), fp4)
    p, s = np.uint8([[[[127, 0]], [[128, 0]]]]), np.uint8([[[127, 0], [126, 0]]])
    types = {"x1_dtype": fp4, "x2_dtype": fp4, "output_dtype": "float32"}
    assert_same(oracle.quant_matmul(x, w, s, pertoken_scale=p, **types), [[[4, 2], [24, 12]]])


@pytest.mark.parametrize(("soc", "want"), [("ascend950", 384), (A2, 386)])
def test_only_a2_keeps_a_bfloat16_weight_plus_offset_unrounded(soc, want):
    x, scale, offset = (np.array(values, BF16) for values in ([[1]], [3], [1.5]))
    y = oracle.weight_quant_batchmatmul(x, np.int8([[127]]), scale, offset, soc=soc)
    assert_same(y, [[want]], BF16)


def test_the_last_group_of_a_weight_may_be_short():
    x, w, scale = np.ones((1, 40), "f2"), np.ones((40, 1), "i1"), np.float16([[1], [10]])
    y = oracle.weight_quant_batchmatmul(x, w, scale, bias=np.float16([1]), antiquant_group_size=32)
    assert_same(y, [[32 + 80 + 1]], np.float16)


def test_float32_words_hold_fp4_weights():
    w = packed([[0.5, 1, 1.5, 2, 3, 4, 6, -6]], "float4_e2m1fn").view(np.float32)
    y = oracle.weight_quant_batchmatmul(
        np.float16([[1]]), w, np.full((1, 8), 128, np.uint8), antiquant_group_size=32
    )
    assert_same(y, [[1, 2, 3, 4, 6, 8, 12, -12]], np.float16)


@pytest.mark.parametrize(
    ("list_type", "group_list", "want"),
    [
        (0, [2, 2, 3], [1, 1, 3, 0]),
        (1, [2, 0, 1], [1, 1, 3, 0]),
        (2, [[2, 1], [0, 2], [1, 0]], [3, 1, 1, 0]),
        (0, [2, -5, 3], [1, 1, 3, 0]),
        (1, [-1, 1, 2], [2, 3, 3, 0]),
        (1, [1, 2**63 - 1, 2**63 - 1], [1, 2, 2, NAN]),
        (2, [[7, 1], [-7, 1], [1, -1]], [3, 1, 0, 0]),
    ],
)
def test_each_row_meets_its_expert_and_the_rest_are_zero(list_type, group_list, want):
    x, w = np.float32([[1], [1], [1], [NAN]]), np.float32([[[1]], [[2]], [[3]]])
    options = {"group_list": np.int64(group_list), "group_list_type": list_type, "group_type": 0}
    for weight in ([w], list(w)):
        [y] = oracle.grouped_matmul([x], weight, split_item=2, **options)
        assert_same(y[:, 0], want)


def test_joined_separate_and_along_k():
    x, w = [np.float32([[1, 2]]), np.float32([[3]])], [np.float32([[4], [5]]), np.float32([[6]])]
    assert_same(oracle.grouped_matmul(x, w, split_item=2, group_type=0)[0], [[14], [18]])
    assert [y.tolist() for y in oracle.grouped_matmul(x, w, group_type=-1)] == [[[14]], [[18]]]
    [y] = oracle.grouped_matmul(x[:1], w[:1], group_list=np.int64([1, 1, 2]), group_type=2)
    assert_same(y, [[[4]], [[0]], [[10]]])


def one_group(x, weight, soc="ascend950", output_dtype="float32", **tensors):
    """All but `per_token_scale` are the expert's own, without the leading axis."""
    lists = {k: [v if k == "per_token_scale" else v[None]] for k, v in tensors.items()}
    layout = {"group_list": np.int64([len(x)]), "group_list_type": 1, "group_type": 0}
    return oracle.grouped_matmul(
        [x], [weight[None]], output_dtype=output_dtype, soc=soc, **layout, **lists
    )[0]


def test_an_integer_bias_precedes_the_scales_and_a_float_one_follows():
    x, s, p = np.int8([[2]]), np.float32([3]), np.float32([5])
    for bias, want in [(np.int32([1]), 75), (np.float32([1]), 61)]:
        y = one_group(x, x, output_dtype="float16", scale=s, per_token_scale=p, bias=bias)
        assert_same(y, [[want]], np.float16)
    assert_same(one_group(x, x, output_dtype="int32", scale=s, bias=np.int32([1])), [[5]], "i4")
    assert_same(one_group(x, x, output_dtype=None, scale=int64_scale([0.625])), [[2]], "i1")


@pytest.mark.parametrize(("soc", "want"), [("ascend950", 2 * (37 + 37)), (A2, 2 * (29 + 100 + 37))])
def test_only_a2_splits_int8_by_int4_and_reads_the_bias(soc, want):
    rest = {"bias": np.full(8, 100, "f4"), "offset": np.ones((1, 8), "f4")}
    scales = {"scale": int64_scale([[1] * 8]), "per_token_scale": np.float32([2])}
    y = one_group(np.int8([[37]]), packed([[1] * 8]), soc, "float16", **scales, **rest)
    assert_same(y, [[want] * 8], np.float16)


@pytest.mark.parametrize(("scales", "want"), [([2048, 1, 1], 2048), ([4e4, 4e4, -4e4], INF)])
def test_the_running_sum_of_int8_by_int4_is_float16(scales, want):
    x = np.zeros((1, 768), np.int8)
    x[:, ::256] = 1
    s = int64_scale(np.outer(scales, np.ones(8)))
    y = one_group(x, packed(np.ones((768, 8))), output_dtype="bfloat16", scale=s)
    assert_same(y, [[want] * 8], BF16)


def test_fp8_groups_take_channel_block_and_mx_scales():
    x, w = np.ones((1, 160), E4M3), np.ones((160, 1), E4M3)
    assert_same(one_group(x, w, scale=np.float32([2]), per_token_scale=np.float32([3])), [[960]])
    assert_same(one_group(x, w, scale=int64_scale([ONE_AND_A_BIT])), [[160]])
    p, s = np.float32([[1, 2]]), np.float32([[1], [5]])
    assert_same(one_group(x, w, scale=s, per_token_scale=p), [[128 + 320]])
    p, s = np.uint8([[[127, 127], [127, 127], [129, 255]]]), np.full((3, 1, 2), 126, np.uint8)
    assert_same(one_group(x, w, scale=s, per_token_scale=p), [[64 + 64]])
    fp4 = packed(np.ones((1, 160)), "float4_e2m1fn").view(np.float32).T
    y = one_group(x, fp4, output_dtype="float16", antiquant_scale=s, per_token_scale=p)
    assert_same(y, [[128]], np.float16)


def test_the_first_fused_swiglu_rounds_twice_and_the_second_once():
    # The gate is linear at 128, so the row is 128 times [127, 64.51]. As float16 that is a tie.
    x, w, ends = np.int8([[1], [1]]), np.ones((1, 1, 4), np.int8), np.int64([1])
    s, p = np.float32([[128, 128, 127, 64.51]]), np.float32([1, NAN])
    y, scale, offset = oracle.grouped_matmul_swiglu_quant(x, w, ends, s, p, soc=A2)
    assert (y.tolist(), scale.tolist(), offset.tolist()) == ([[127, 64], [0, 0]], [128, 0], 0)
    y, scale = oracle.grouped_matmul_swiglu_quant_v2(x, [w], [s], p, ends, soc=A2)
    assert (y.tolist(), scale.tolist()) == ([[127, 65], [0, 0]], [128, 0])
    for dtype, code in [("float32", 65), ("bfloat16", 64), ("int8", 64)]:
        y, _ = oracle.grouped_matmul_swiglu_quant_v2(x, [w], [s], p, ends, dequant_dtype=dtype)
        assert y[0, 1] == code


def test_a_fused_swiglu_reads_a_weight_of_rank_five_as_tiles():
    rng = np.random.default_rng(0)
    x, w = rng.integers(-9, 9, (3, 32), np.int8), rng.integers(-9, 9, (1, 32, 64), np.int8)
    rest = np.int64([3]), np.full((1, 64), 0.01, np.float32), np.ones(3, np.float32)
    plain, tiled = (
        oracle.grouped_matmul_swiglu_quant(x, each, *rest, soc=A2)[0]
        for each in (w, oracle.format_cast(w, "FRACTAL_NZ"))
    )
    assert_same(tiled, plain, np.int8)

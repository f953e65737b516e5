import functools

import jax
import numpy as np
import pytest
from ops.checked_calls import check, quick_first, slow, special
from support import BF16, E2M1, E4M3, F16, F32, assert_same, every_value, normal, planted, shaped

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from validation import oracle
from validation.catalogue.moe.routing import QUANT_MODES_OF_950, indices_below

A2, I32 = "ascend910b", np.int32
COUNTING = {"expert_num": 8, "expert_tokens_num_type": 1, "expert_tokens_num_flag": True}
MX_MODES = (2, 3, 9, 16, 17)


def check_routing(x, picks=2, **options):
    ids = indices_below(8, len(x), picks)
    ids[:1, :2] = np.resize([np.iinfo(I32).min, np.iinfo(I32).max], ids[:1, :2].shape)
    return check("moe_init_routing_v2", x=x, expert_idx=ids, **COUNTING | options)


@pytest.mark.parametrize("dtype", quick_first(BF16, F16))
@pytest.mark.parametrize(
    "mode", [pytest.param(m, marks=[slow] * (m not in (13, 15))) for m in QUANT_MODES_OF_950]
)
def test_every_quantiser_on_special_values(mode, dtype):
    dtype = F32 if (mode, dtype) == (13, F16) else dtype
    x = (planted if mode in MX_MODES else special)((200, 1090), dtype)
    # A mode that names no scale or offset ignores them.
    scale = normal({1: (8, 1090), 13: (1, 1090)}.get(mode, 1), F32)
    check_routing(x, quant_mode=mode, scale=scale, offset=None if mode == 13 else scale)


@slow
@pytest.mark.parametrize(("mode", "dtype"), [(17, BF16), (2, BF16), (3, F16), (16, F16)])
def test_mxfp8_rounds_up_the_scale_of_every_maximum(mode, dtype):
    x = np.stack([every_value(dtype), np.zeros(2**16, dtype)], -1)
    check_routing(x, picks=1, quant_mode=mode)


@slow
@pytest.mark.parametrize("dtype", [BF16, F16, F32])
@pytest.mark.parametrize(("mode", "rows"), [(0, None), (1, 1), (1, 5), (1, None)])
def test_the_quantisers_of_a2(mode, rows, dtype):
    given = {"scale": F32([3.3]), "offset": F32([-0.5])} if mode == 0 else {}
    given |= {"scale": normal((rows, 1090), F32)} if rows else {}
    options = {"active_expert_range": [2, 7], "active_num": 150, "soc": A2}
    check_routing(special((200, 1090), dtype), quant_mode=mode, **given, **options)


@pytest.mark.parametrize(("soc", "codes"), quick_first(("ascend950", [3, -1]), (A2, [2, 0])))
def test_int8_ties_go_away_from_zero_only_on_ascend950(soc, codes):
    x, ids = F32([[127, 2.5, -0.5]]), I32([[0]])
    rows, *_ = ja.moe_init_routing_v2(x, ids, quant_mode=1, soc=soc, **COUNTING)
    assert rows[0, 1:].tolist() == codes


@pytest.mark.parametrize(
    "options",
    quick_first(
        {"drop_pad_mode": 1, "expert_capacity": 70, "scale": normal(256, F32)},
        {"expert_tokens_num_type": 2, "active_expert_range": [1, 6], "row_idx_type": 1},
        {"expert_tokens_num_type": 2, "expert_num": 3},
        {"expert_tokens_num_flag": False, "active_num": 99, "soc": A2},
        {"active_num": 512, "expert_tokens_num_type": 2, "row_idx_type": 1, "soc": "ascend310p"},
    ),
)
def test_copies_keep_every_bit(options):
    rows, *_ = check_routing(x := every_value(F16).reshape(256, 256), **options)
    words = np.asarray(rows).view(np.uint16).reshape(-1, 256)
    copies = words[words[:, 1] != 0]
    assert (copies == x.view(np.uint16)[copies[:, 0] // 256]).all()  # NaNs keep their payloads.


@slow
@pytest.mark.parametrize("mode", [-1, *QUANT_MODES_OF_950])
@pytest.mark.parametrize(("tokens", "width", "picks"), [(0, 6, 2), (3, 0, 2), (3, 6, 0)])
def test_empty_inputs(tokens, width, picks, mode):
    scale = F32([2]) if mode == 7 else None
    check_routing(normal((tokens, width)), picks, quant_mode=mode, scale=scale)


def test_one_program_serves_every_routing_with_counts_as_wide_as_jax_allows():
    route, x = jax.jit(functools.partial(ja.moe_init_routing_v2, **COUNTING)), normal((4, 8))
    for expert in (1, 5):
        counts = route(x, np.full((4, 2), expert, I32))[2]
        assert_same(counts, 8 * np.eye(8, dtype=I32)[expert])
    assert route._cache_size() == 1
    with jax.enable_x64(True):
        assert jax.eval_shape(route, x, shaped(I32, 4, 2))[2].dtype == np.int64


def test_a_tensor_says_what_its_bytes_hold():
    codes = ja.Tensor(shaped(np.uint8, 4, 64), dtype=E2M1)
    scales = ja.Tensor(shaped(np.uint8, 4, 2, 2), dtype="e8m0")
    call = functools.partial(ja.plan, ja.moe_init_routing_v2, codes, shaped(I32, 4, 3), **COUNTING)
    rows, _, _, row_scales = call(scale=scales).outputs
    assert (rows.dtype, rows.shape) == (codes.dtype, (12, 64))
    assert (row_scales.dtype, row_scales.shape) == (scales.dtype, (12, 2, 2))
    with pytest.raises(ja.AclnnError, match="`x_dtype` is hifloat8"):
        call(x_dtype="hifloat8")


@pytest.mark.parametrize("op", [ja.moe_init_routing_v2, oracle.moe_init_routing_v2])
def test_inactive_positions_follow_the_order(op):
    """First those past the range, by expert, and then those before it, as they come."""
    experts = I32([[1, 7], [3, 0], [5, 2], [-1, 4]])
    options = COUNTING | {"active_expert_range": [2, 4], "row_idx_type": 1}
    assert op(normal((4, 8)), experts, **options)[1].tolist() == [5, 2, 7, 4, 1, 0, 3, 6]


def test_the_rows_that_a_chip_writes_are_declared():
    operator = OPERATORS["moe_init_routing_v2"]
    options = COUNTING | {"expert_tokens_num_type": 2, "row_idx_type": 1, "quant_mode": 1}
    arguments = operator.bind(normal((2, 8)), I32([[3, 9], [3, 0]]), **options)
    call = operator.prepare(arguments)
    for name, length in zip(call.results, (4, 4, 8, 4), strict=True):
        assert call.defined_part(name, arguments).tolist() == [n < 3 for n in range(length)]


ON_310P = {"soc": "ascend310p", "active_num": 8}


@pytest.mark.parametrize(
    ("x", "options", "form"),
    [
        (shaped(F16, 4, 16), {"quant_mode": 0}, "`quant_mode` 0"),
        (shaped(np.int8, 4, 16), {"quant_mode": 1, "soc": A2}, "int8 `x`"),
        (shaped(F16, 4, 16), ON_310P | {"active_expert_range": [1, 8]}, "leaves experts out"),
        (shaped(F16, 4, 16), ON_310P | {"drop_pad_mode": 1, "expert_capacity": 1}, "drop_pad"),
        (shaped(F16, 4, 16), ON_310P | {"active_num": -1}, "other than 8"),
        (shaped(F16, 4, 24), ON_310P, "multiple of 16"),
    ],
)
def test_forms_of_routing_that_are_out_of_scope(x, options, form):
    with pytest.raises(NotImplementedError, match=form):
        ja.plan(ja.moe_init_routing_v2, x, shaped(I32, 4, 2), **COUNTING, **options)


@pytest.mark.parametrize("dtype", quick_first(np.int64, I32))
def test_permuting_many_tokens_is_stable(dtype):
    experts = np.random.default_rng(0).choice([-(2**24), -1, 0, 7, 2**24], (5000, 8)).astype(dtype)
    check("moe_token_permute", tokens=planted((5000, 24)), indices=experts, num_out_tokens=-9)


def test_experts_past_2_to_the_24_tie_as_float32_does():
    _, places = ja.moe_token_permute(normal((2, 8)), I32([2**24 + 1, 2**24]))
    assert places.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("dtype", "picks", "soc"),
    quick_first((F32, 3, A2), (BF16, 8, "ascend950"), (F16, 19, "ascend310p"), quick=2),
)
def test_unpermuting_special_values(dtype, picks, soc):
    rows, weights = special((500, 1090), dtype), special((200, picks), dtype, seed=1)
    rows[:, 0], weights[::5, 0] = -0.0, 0
    call = {"permuted_tokens": rows, "sorted_indices": indices_below(500, 200 * picks)}
    check("moe_token_unpermute", **call, probs=np.abs(weights), soc=soc)


@pytest.mark.parametrize(
    ("dtype", "mode", "skips", "soc"),
    quick_first((F16, 3, 2, A2), (F16, 0, 0, "ascend950"), (BF16, 1, 0, A2), (F32, 2, 1, A2)),
)
def test_finalizing_special_values(dtype, mode, skips, soc):
    rows = special((10, 60, 1090) if mode % 2 else (600, 1090), dtype)
    rows[..., 0] = -0.0
    check(
        "moe_finalize_routing",
        expanded_permuted_rows=rows,
        skip1=special((200, 1090), dtype, 1) if skips else None,
        skip2=special((200, 1090), dtype, 2) if skips == 2 else None,
        bias=-np.abs(normal((10, 1090), dtype)) * dtype(np.arange(1090) > 0),
        scales=np.abs(special((200, 3), dtype, 3)),
        expanded_src_to_dst_row=indices_below(600, 600),
        export_for_source_row=indices_below(9, 200, 3),
        drop_pad_mode=mode,
        soc=soc,
    )


def test_a_subnormal_term_is_kept():
    assert_same(ja.moe_token_unpermute(F32([[1e-40]]), I32([0])), F32([[1e-40]]))


@pytest.mark.parametrize("picks", [16, 17, pytest.param(48, marks=slow)])
def test_many_picks_are_added_in_order(picks):
    rows, probs = normal((5, 40), F32), normal((3, picks), F32, 1)
    call = rows, indices_below(5, 3 * picks), probs
    assert_same(ja.moe_token_unpermute(*call), oracle.moe_token_unpermute(*call))


@pytest.mark.parametrize("options", [{"k": 2}, {"soc": "ascend310p"}])
def test_forms_of_finalizing_that_are_out_of_scope(options):
    call = shaped(F16, 4, 16), *[None] * 4, shaped(I32, 4), None
    with pytest.raises(NotImplementedError, match="moe_token_unpermute"):
        ja.plan(ja.moe_finalize_routing, *call, **options)


@slow
def test_fp8_codes_are_routed_with_their_scales():
    codes, scales = ja.dynamic_mx_quant(planted((50, 96)), dst_type=E4M3)
    check_routing(np.asarray(codes), scale=np.asarray(scales).view("float8_e8m0fnu"))

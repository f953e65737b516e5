import jax
import numpy as np
import pytest
from ops.checked_calls import check, quick_first
from support import BF16, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend.kernels.moe import gating

A2 = "ascend910b"


def logits(rows, experts, dtype):
    """Multiples of 1/8, so that scores are equal or far apart, with special values in some rows."""
    x = (np.round(16 * normal((rows, experts), F32)) / 8).astype(dtype)
    x[0], x[1, 5], x[2, 7], x[3, 3:], x[4] = 0, np.nan, np.inf, -np.inf, -np.inf
    x[5, 2] = -np.nan
    return x


@pytest.mark.parametrize(
    ("dtype", "experts", "k", "soc"),
    quick_first((BF16, 129, 8, "ascend950"), (F32, 2048, 1024, A2), (F16, 60, 60, "ascend310p")),
)
def test_softmax_on_ties_and_special_values(dtype, experts, k, soc):
    x, finished = logits(300, experts, dtype), np.arange(300) % 7 == 6
    check("moe_gating_top_k_softmax", x=x, finished=finished, k=k, soc=soc)


@pytest.mark.parametrize(
    ("experts", "k", "soc", "ties"),
    quick_first(
        (16, 9, A2, True),
        (16, 8, A2, False),
        (7, 2, A2, False),
        (9, 2, A2, True),
        (1024, 2, A2, False),
        (1032, 2, A2, True),
        (9, 2, "ascend950", False),
        quick=2,
    ),
)
def test_a2_rounds_float16_scores_before_ranking_for_most_shapes(experts, k, soc, ties):
    x = np.full((1, experts), -30, F16)
    x[0, :2] = 0, 2.0**-14
    _, picks, _ = check("moe_gating_top_k_softmax", x=x, k=k, soc=soc)
    assert picks[0, :2].tolist() == ([0, 1] if ties else [1, 0])


@pytest.mark.parametrize(
    "options",
    quick_first(
        {"group_count": 8, "k_group": 3, "norm_type": 1, "out_flag": True},
        {"group_count": 160, "k_group": 9, "renorm": 1, "eps": 0.25, "soc": A2},
        {"group_count": 4, "k_group": 4, "group_select_mode": 1, "routed_scaling_factor": -2.5},
    ),
)
def test_groups_on_ties_and_special_values(options):
    bias = np.float32([0, -2, 0, 0.25, -np.inf] * 32)
    check("moe_gating_top_k", x=logits(300, 160, F32), k=8, bias=bias, **options)


def test_a_group_can_score_its_two_best_and_the_bias_only_steers():
    x, bias = F32([[9, -9, 0, 0]]), F32([0, 0, 0, 0.125])
    options = {"group_count": 2, "group_select_mode": 1, "norm_type": 1}
    y, picks, _ = ja.moe_gating_top_k(x, 2, bias=bias, **options)
    assert (y.tolist(), picks.tolist()) == ([[0.5, 0.5]], [[3, 2]])


def test_scores_are_summed_in_pairs_whatever_the_machine():
    terms = np.abs(normal((64, 100), F32))
    total = terms
    while total.shape[1] > 1:
        total = np.add(*np.split(np.pad(total, [(0, 0), (0, total.shape[1] % 2)]), 2, 1))
    assert (total != terms.cumsum(1)[:, -1:]).any()
    got = gating.weights(terms, epsilon=0.0, factor=1.0, dtype=F32, flushes=False)
    assert_same(got, terms / total)


@pytest.mark.parametrize(("soc", "second"), [(A2, 2), ("ascend950", 1)])
def test_subnormal_scores_are_ordered_unless_the_chip_flushes_them(soc, second):
    _, picks, _ = ja.moe_gating_top_k_softmax(F32([[0, -95, -90]]), k=2, soc=soc)
    assert picks.tolist() == [[0, second]]


@pytest.mark.parametrize(
    "options", [{"norm_type": 2}, dict.fromkeys(["input_ids", "tid2eid"], shaped(np.int32, 4))]
)
def test_forms_that_are_out_of_scope(options):
    with pytest.raises(NotImplementedError, match=next(iter(options))):
        ja.plan(ja.moe_gating_top_k, shaped(F32, 4, 8), 2, **options)


def test_plans_note_what_was_reported_of_cards():
    def notes(op, *shape, soc):
        return " ".join(ja.plan(op, jax.ShapeDtypeStruct(shape, "float16"), k=2, soc=soc).notes)

    assert "before 8.3" in notes(ja.moe_gating_top_k, 4, 128, soc="A2")
    assert "before 8.3" in notes(ja.moe_gating_top_k, 4, 384, soc="A2")
    assert not notes(ja.moe_gating_top_k, 4, 256, soc="A2")
    assert "Inf above 1024" in notes(ja.moe_gating_top_k_softmax, 5, 205, 8, soc="ascend310p")
    assert not notes(ja.moe_gating_top_k_softmax, 1024, 8, soc="ascend310p")
    assert not notes(ja.moe_gating_top_k_softmax, 1025, 8, soc="A2")

"""Patterns, the ranking of groups, and the search within a budget."""

import json

import jax
import numpy as np
import pytest
from outlier_model import SCORING, STORY, TOKENS, WINDOW, write_outlier_model
from tiny_checkpoints import LATENT, MIXTURE, write_config

from jax_ascend import llm
from jax_ascend.llm.checkpoint.contents import Checkpoint
from jax_ascend.llm.quantising.mixing import Mix, groups_of

PLANTED = {"model.layers.0.self_attn.q_proj", "model.layers.1.mlp.down_proj"}
SEARCH = {"text": STORY[:256], "window": WINDOW, "progress": False, "smooth": "none"}
SHARED_EXPERTS = LATENT | {"first_k_dense_replace": 0, "n_routed_experts": 16, "n_group": 1}
SHARED_EXPERTS |= {"topk_group": 1, "moe_intermediate_size": 64}


def schemes(folder, scheme, layers=None, skip=(), **settings):
    write_config(folder, **settings | {"num_hidden_layers": 2})
    config = Checkpoint(folder).config
    plan = Mix.of(scheme, layers, skip).plan(config, "bfloat16", "ascend910b")
    return [group.scheme_in(plan).name for group in groups_of(config)]


def test_a_later_pattern_overrides_an_earlier_and_skip_overrides_both(tmp_path):
    layers = {"layers.1": "w8a16", "layers.1.self_attn": "bf16", "layers.0.*.k_proj": "w8a8-static"}
    assert schemes(tmp_path, "w8a8", layers, "down_proj") == [
        *("w8a8-static", "w8a8", "w8a8", "float"),
        *("float", "float", "w8a16", "float"),
    ]


@pytest.mark.slow
def test_w8a8_goes_where_a_server_cannot_have_the_scheme(tmp_path):
    assert schemes(tmp_path, "w4a8", **MIXTURE) == [*["w8a8"] * 6, "w4a8"]
    static = schemes(tmp_path, "w8a8-static", **SHARED_EXPERTS)
    assert static == [*["w8a8-static"] * 2, *["w8a8"] * 3] * 2


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            {"q_proj": "w8a8", "v_proj": "w8a16"},
            "as one, but the patterns make them w8a8 and w8a16",
        ),
        ({"experts": "w8a8", "experts.2.down_proj": "float"}, "A server runs mlp.experts"),
        ({"lm_head": "w8a8"}, "matches no layer that can be quantised"),
        ({"mlp.gate": "w8a8"}, "matches no layer that can be quantised"),
        ({"o_proj": "w9a9"}, "There is no scheme 'w9a9'"),
        ({"o_proj": llm.Scheme("mine", "int8", dtype="float16")}, "the model is bfloat16"),
    ],
)
def test_patterns_that_cannot_be_followed_are_refused(layers, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        schemes(tmp_path, "w8a8", layers, **MIXTURE)


def test_a_scheme_applied_in_memory_is_the_one_applied_on_loading(folder, model):
    loaded = llm.load_model(folder, "w8a8", soc="ascend910b", skip="layers.0.mlp")
    applied = llm.apply_scheme(model, "w8a8", skip="layers.0.mlp")
    jax.tree.map(np.testing.assert_array_equal, applied.anonymous, loaded.anonymous)


@pytest.fixture(scope="module")
def ranking(model):
    return llm.sensitivity(model, "w8a8", **SCORING)


def test_the_ranking_finds_the_planted_layers(ranking):
    names, costs = list(ranking.groups), list(ranking.groups.values())
    assert len(names) == 8
    assert set(names[:2]) == PLANTED
    assert [cost.kl.mean for cost in costs] == sorted((c.kl.mean for c in costs), reverse=True)
    assert costs[0].lead == ranking.difference(*names[:2])
    assert costs[-1].lead is None
    assert ranking.groups["model.layers.1.mlp.down_proj"].saved_bytes == 64 * 96 - 64 * 2
    assert json.loads(json.dumps(ranking.to_dict()))["groups"][names[0]]["kl"]["error"] > 0
    assert names[0] in repr(ranking)


@pytest.mark.slow
def test_costs_and_paired_errors_are_those_of_the_models_logits(model):
    ranking = llm.sensitivity(model, "w8a8", text=STORY[:WINDOW], window=WINDOW)
    wanted, kl = jax.nn.log_softmax(model(TOKENS)), {}
    for name in PLANTED:
        got = jax.nn.log_softmax(llm.apply_scheme(model, "float", layers={name: "w8a8"})(TOKENS))
        kl[name] = np.float64((np.exp(wanted) * (wanted - got)).sum(1))[:-1]
        assert ranking.groups[name].kl.mean == pytest.approx(kl[name].mean(), rel=0.01)
    gaps = np.subtract(*kl.values())
    runs = [run.sum() - len(run) * gaps.mean() for run in (gaps[:32], gaps[32:])]
    error = np.sqrt(2 * np.square(runs).sum()) / len(gaps)
    assert ranking.difference(*kl) == pytest.approx((gaps.mean(), error), rel=0.02)


@pytest.fixture(scope="module")
def unmixed(model):
    return llm.quantize(model, max_kl=100, **SEARCH)


def test_a_model_within_the_budget_is_left_alone(unmixed):
    assert set(unmixed.schemes.values()) == {"w8a8"}
    assert unmixed.search.attempts == ((unmixed.model.weight_bytes, unmixed.search.kl),)
    assert unmixed.sensitivity is None


def test_a_budget_spares_the_layers_that_cost_most(model, ranking):
    budget = min(ranking.groups[name].kl.mean for name in PLANTED)
    result = llm.quantize(model, max_kl=budget, **SEARCH)
    search, size = result.search, result.model.weight_bytes
    spared = {name for name, scheme in result.schemes.items() if scheme == "float"}
    assert spared >= PLANTED
    assert len(spared) <= 4
    assert (size, search.kl) in search.attempts
    assert search.kl.mean <= budget
    assert all(kl.mean > budget for smaller, kl in search.attempts if smaller < size)
    assert (search.tokens, search.unseen_tokens) == (192, 64)
    assert str(search.unseen_kl) in repr(result)
    again = llm.apply_scheme(model, "w8a8", layers=result.schemes)
    jax.tree.map(np.testing.assert_array_equal, again.anonymous, result.model.anonymous)


def test_an_unreachable_budget_gives_the_best_figure(model, unmixed):
    best = f"The best has {unmixed.search.kl.mean:.3g}"
    with pytest.raises(ValueError, match=best):
        llm.quantize(model, max_kl=1e-9, fallbacks=[], **SEARCH)
    with pytest.raises(ValueError, match=r"at most 1e-09\. The best has") as caught:
        llm.quantize(model, max_kl=1e-9, **SEARCH)
    assert best not in str(caught.value)
    with pytest.raises(ValueError, match="has 255 tokens, but a search needs 256"):
        llm.quantize(model, max_kl=1, max_tokens=255, **SEARCH)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {"scheme": "mxfp4", "soc": "ascend950", "layers": {"o_proj": "w8a16"}}),
        (MIXTURE, {"scheme": "w8a8-static", "soc": "ascend910b", "kv_cache": "int8"}),
    ],
)
def test_the_reported_loss_is_that_of_the_model_on_the_unseen_text(settings, options, tmp_path):
    write_outlier_model(tmp_path, **settings)
    options = SEARCH | options | {"smooth": 0.5}
    loose = llm.quantize(tmp_path, max_kl=100, **options)
    result = llm.quantize(tmp_path, max_kl=loose.search.kl.mean * 0.6, **options)
    assert len(set(result.schemes.values())) >= 3
    assert result.tokens == 192
    assert (result.model.weight_bytes, result.search.kl) in result.search.attempts
    scored = llm.evaluate(result.model, **SCORING | {"text": STORY[192:256]}).schemes["stored"]
    wanted = scored.kl_divergence, scored.kl_error
    assert result.search.unseen_kl == pytest.approx(wanted, rel=0.01)

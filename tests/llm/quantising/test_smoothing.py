"""`smooth`: its factors, its search, and what they save."""

import jax
import numpy as np
import pytest
from outlier_model import CALIBRATION, OUTLIERS, TOKENS, write_outlier_model
from tiny_checkpoints import MIXTURE

from jax_ascend import llm
from jax_ascend.llm.quantising.smoothing import _errors
from jax_ascend.nn.fitting import fit
from validation.suites.checkpoints import relative_error


@pytest.fixture(scope="module")
def smoothing(model, calibration):
    return llm.smooth(model, calibration, "w8a8")


def divergence(model, scheme, **options):
    """On tokens that calibration has not seen in that order."""
    quantised = llm.apply_scheme(model, scheme, **options)
    wanted, got = (jax.nn.log_softmax(own(TOKENS[::-1])) for own in (model, quantised))
    return float((np.exp(wanted) * (wanted - got)).sum(1).mean())


def test_a_strength_weighs_the_inputs_peaks_against_the_weights(model, calibration):
    factors = llm.smooth(model, calibration, "w8a8", 0.75).factors["down"][1]
    sizes = abs(np.asarray(model.projections["down"].of_layer(1).weight, float))
    columns = (sizes / sizes.max(1, keepdims=True)).max(0)
    wanted = calibration["model.layers.1.mlp.down_proj"].peak ** 0.75 / columns**0.25
    np.testing.assert_allclose(factors, wanted / np.exp(np.log(wanted).mean()), rtol=1e-4)


def test_folding_leaves_the_float_model_as_it_was(model, calibration):
    strong = llm.smooth(model, calibration, "w8a8", 1)
    assert len(strong.by_layer()) == 8
    assert all(factors.std(1).min() > 0.1 for factors in strong.factors.values())
    folded = llm.apply_scheme(model, "float", smoothing=strong)
    assert relative_error(folded(TOKENS), model(TOKENS)) < 0.04


def test_the_search_finds_the_outliers_and_halves_the_loss(model, smoothing):
    for factors in (smoothing.factors["qkv"][0], smoothing.factors["down"][1]):
        assert sorted(np.argsort(factors)[-3:]) == OUTLIERS
    assert 0.3 <= smoothing.by_layer()["model.layers.0.self_attn.q_proj"] <= 0.7
    assert divergence(model, "w8a8", smoothing=smoothing) < divergence(model, "w8a8") / 2


def test_only_the_inputs_of_quantised_layers_are_smoothed(model, calibration):
    some = llm.smooth(model, calibration, "w8a8", 0.5, skip="layers.0,self_attn")
    assert some.by_layer() == {f"model.layers.1.mlp.{n}_proj": 0.5 for n in ("gate", "down")}
    assert (some.factors["qkv"] == 1).all()
    assert llm.smooth(model, calibration, "w8a8", "none").by_layer() == {}


@pytest.mark.parametrize("strength", [-0.01, 1.01, np.nan, True, "strong", None])
def test_a_strength_that_means_nothing_is_refused(model, calibration, strength):
    with pytest.raises(ValueError, match="auto, none, or from 0 to 1"):
        llm.smooth(model, calibration, "w8a8", strength)


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "soc"), [("w8a8", "ascend950"), ("w4a8", "ascend910b")])
def test_each_expert_gets_its_own_factors(scheme, soc, tmp_path):
    write_outlier_model(tmp_path, **MIXTURE)
    model = llm.load_model(tmp_path, soc=soc)
    smoothing = llm.smooth(model, llm.calibrate(model, **CALIBRATION), scheme)
    factors = smoothing.factors["expert_down"][1]
    assert all(sorted(np.argsort(own)[-3:]) == OUTLIERS for own in factors)
    assert len(np.unique(factors, axis=0)) == 4
    assert divergence(model, scheme, smoothing=smoothing) < divergence(model, scheme) * 0.7


@pytest.mark.slow
def test_with_four_bit_inputs_the_first_token_counts_for_a_fifth():
    """Counted like the rest, it leaves SmolLM2 worse under mxfp4 than no smoothing does."""
    row, weight = np.split(np.random.default_rng(0).normal(size=(65, 64)).astype("bfloat16"), [1])
    scheme, ones = fit(llm.SCHEMES["mxfp4"], "ascend950"), np.ones((2, 64), np.float32)
    first, everyone = (
        _errors(scheme, "ascend950", False, row.repeat(128, 0), counted, ones, weight, ones)
        for counted in (np.arange(128) == 0, np.ones(128, bool))
    )
    np.testing.assert_allclose(first / everyone, 0.2, atol=0.01)

"""`evaluate` gives a `Model` the figures that it gives the checkpoint."""

import pytest
from outlier_model import SCORING, write_outlier_model

from jax_ascend import llm


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("float")
    write_outlier_model(folder, num_hidden_layers=1)
    return folder


def test_a_float_model_and_a_quantised_one(folder):
    named = llm.evaluate(folder, schemes="w8a8", **SCORING)
    floats, quantised = llm.load_model(folder), llm.load_model(folder, "w8a8")
    assert llm.evaluate(floats, schemes="w8a8", **SCORING) == named
    for reference in (None, folder, floats):
        held = llm.evaluate(quantised, reference=reference, **SCORING)
        assert held.schemes == {"bf16": named.schemes["bf16"], "stored": named.schemes["w8a8"]}
    for options, message in [
        ({"schemes": "fp8"}, "already quantised"),
        ({"soc": "ascend910b"}, "Leave `soc` out"),
        ({"revision": "main"}, "already loaded"),
        ({"reference": quantised}, "The reference .* is quantised"),
    ]:
        with pytest.raises(ValueError, match=message):
            llm.evaluate(quantised, **options)


@pytest.mark.slow
def test_a_float_model_takes_the_type_of_another_chip(folder):
    options = SCORING | {"schemes": "w8a8", "soc": "ascend310p"}
    assert llm.evaluate(llm.load_model(folder), **options) == llm.evaluate(folder, **options)


@pytest.mark.slow
def test_a_loaded_checkpoint_needs_its_reference_named(folder, tmp_path):
    llm.save_model(llm.load_model(folder, "w8a8"), tmp_path)
    for options in (SCORING, SCORING | {"reference": folder}):
        assert llm.evaluate(llm.load_model(tmp_path), **options) == llm.evaluate(
            tmp_path, **options
        )

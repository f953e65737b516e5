"""`calibrate` and `capture`, and the scales that come from a calibration."""

import dataclasses
import tracemalloc

import jax
import numpy as np
import pytest
import safetensors.numpy
from outlier_model import CALIBRATION, STORY, WINDOW
from tiny_checkpoints import IDS

from jax_ascend import llm
from validation.suites.checkpoints import relative_error

Q_PROJ, DOWN = "model.layers.0.self_attn.q_proj", "model.layers.1.mlp.down_proj"


def assert_describes(statistics, inputs, tolerance):
    x = np.asarray(inputs, float)
    assert statistics.tokens == len(x)
    assert relative_error(statistics.low, x.min(0, initial=0)) <= tolerance
    assert relative_error(statistics.high, x.max(0, initial=0)) <= tolerance
    assert relative_error(statistics.peak, abs(x).max(0)) <= tolerance
    assert relative_error(statistics.rms, np.sqrt((x * x).mean(0))) <= tolerance + 1e-6


@pytest.fixture(scope="module")
def first_inputs(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    x = tensors["model.embed_tokens.weight"][[IDS[c] for c in CALIBRATION["text"]]].astype(float)
    gamma = tensors["model.layers.0.input_layernorm.weight"].astype(float)
    return x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * gamma


def test_the_first_layer_gets_the_normalised_embeddings_and_no_padding(calibration, first_inputs):
    assert len(first_inputs) % WINDOW
    assert_describes(calibration[Q_PROJ], first_inputs, 0.004)


def test_statistics_and_samples_are_those_of_the_captured_inputs(model, calibration):
    inputs = llm.capture(model, DOWN, **CALIBRATION)
    assert (inputs.shape, inputs.dtype) == ((300, 96), model.embedding.dtype)
    assert_describes(calibration[DOWN], inputs, 0)
    places = {row.tobytes(): place for place, row in reversed(list(enumerate(inputs)))}
    sampled = {places[row.tobytes()] for row in calibration.samples["down"][1]}
    assert {place // WINDOW for place in sampled} == set(range(5))
    assert 0 in sampled
    assert len(sampled) > 120


def test_memory_does_not_grow_with_the_text(model, calibration):
    def peak(windows):
        tracemalloc.start()
        seen = llm.calibrate(model, text=STORY, max_tokens=windows * WINDOW, window=WINDOW)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert seen[DOWN].tokens == seen.tokens == windows * WINDOW
        assert jax.tree.map(np.shape, seen.samples) == jax.tree.map(np.shape, calibration.samples)
        return most

    assert peak(2) * 1.2 > peak(30)


def test_a_static_layer_spans_its_smoothed_inputs(model, calibration, first_inputs):
    smoothing = llm.smooth(model, calibration, "w8a8-static", 0.5)
    options = {"calibration": calibration, "smoothing": smoothing}
    static = llm.apply_scheme(model, "w8a8-static", **options)
    x, weights = first_inputs / smoothing.factors["qkv"][0], static.projections["qkv"].of_layer(0)
    ends = np.array([x.min(), x.max()]) / weights.input_scale + weights.input_offset
    np.testing.assert_allclose(ends, [-128, 127], atol=1.5)
    assert weights.bias is None  # A server adds only `quant_bias`.
    assert relative_error(static.linear(Q_PROJ)(x), model.linear(Q_PROJ)(first_inputs)) < 0.02


def test_cache_scales_span_the_smoothed_values_and_the_keys_at_any_position(
    folder, model, calibration, first_inputs
):
    smoothing = llm.smooth(model, calibration, "w8a8", 0.5)
    options = {"calibration": calibration, "smoothing": smoothing, "kv_cache": "int8"}
    vectors = llm.apply_scheme(model, "float", **options).cache_vectors
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    keys, values = (
        first_inputs @ tensors[f"{name}.weight"].astype(float).T + tensors[f"{name}.bias"]
        for name in (Q_PROJ.replace("q_proj", own) for own in ("k_proj", "v_proj"))
    )
    values /= smoothing.factors["output"][0].reshape(2, 2, 16)[:, 0].ravel()
    first, second = np.split(keys.reshape(-1, 2, 16), 2, axis=2)
    turns = np.linspace(0, np.pi, 64)[:, None, None, None]
    rotated = abs(first * np.cos(turns) - second * np.sin(turns)).max((0, 1))
    for name, peaks in {"k": np.tile(rotated, 2).ravel(), "v": abs(values).max(0)}.items():
        scale = vectors[f"self_attn.{name}_proj.kv_cache_scale"][0]
        np.testing.assert_allclose(127 * np.float32(scale), peaks, rtol=0.02)
        assert not vectors[f"self_attn.{name}_proj.kv_cache_offset"].any()


def test_refusals(model, calibration):
    with pytest.raises(ValueError, match=r"Did you mean 'model\.layers\.1\.mlp\.down_proj'"):
        llm.capture(model, "model.layers.1.mlp.down")
    with pytest.raises(TypeError, match="must be a Model"):
        llm.calibrate("a/name")
    with pytest.raises(ValueError, match="already quantised"):
        llm.calibrate(llm.apply_scheme(model, "w8a8"))
    for needs in ({"scheme": "w8a8-static"}, {"scheme": "w8a8", "kv_cache": "int8"}):
        with pytest.raises(ValueError, match=r"calibration=llm\.calibrate"):
            llm.apply_scheme(model, **needs)
    smoothed = llm.apply_scheme(model, "float", smoothing=llm.smooth(model, calibration, "w8a8", 1))
    with pytest.raises(ValueError, match="before it was smoothed"):
        llm.apply_scheme(smoothed, "w8a8-static", calibration=calibration)
    gamma = model.norms["post_attention_layernorm"].at[1, 0].set(np.inf)
    broken = dataclasses.replace(model, norms=model.norms | {"post_attention_layernorm": gamma})
    with pytest.raises(ValueError, match=r"gives model\.layers\.1\.mlp\.gate_proj inputs that are"):
        llm.calibrate(broken, **CALIBRATION)

"""A prefill and then single steps give what one whole pass gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny_checkpoints import LATENT, write_checkpoint

from jax_ascend import llm
from jax_ascend.llm.model.cache import DenseCache
from jax_ascend.llm.model.decoder import forward
from jax_ascend.nn.methods.float_inputs import float_product

FLOAT32 = llm.Scheme("float32", dtype="float32")
WINDOWED = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
TOKENS = np.random.default_rng(0).integers(100, size=10, dtype=np.int32)
PREFILL, CAPACITY = 6, 12


@jax.jit
def run(model, tokens, positions, cache):
    hidden, cache, _ = forward(model, tokens, positions, cache)
    return float_product(hidden, model.head), cache


def tiny(folder, scheme=FLOAT32, **changes):
    write_checkpoint(folder, vocab_size=100, num_hidden_layers=2, **changes)
    return llm.load_model(folder, scheme)


def full_of_nan(model):
    cache = DenseCache.empty(model.config, CAPACITY, model.embedding.dtype)
    return jax.tree.map(lambda leaf: jnp.full_like(leaf, np.nan), cache)


@pytest.mark.parametrize(
    ("changes", "scheme", "tolerance"),
    [
        (WINDOWED, FLOAT32, 1e-4),
        (LATENT, FLOAT32, 1e-4),
        pytest.param({}, "w8a8", 0.05, marks=pytest.mark.slow),
    ],
    ids=["grouped queries", "latent", "int8"],
)
def test_single_steps_give_the_logits_of_one_pass(changes, scheme, tolerance, tmp_path):
    model, positions = tiny(tmp_path, scheme, **changes), np.arange(len(TOKENS), dtype=np.int32)
    cache, logits = full_of_nan(model), []

    for own in np.split(positions, range(PREFILL, len(TOKENS))):
        rows, cache = run(model, TOKENS[own], own, cache)
        logits.extend(rows)

    np.testing.assert_allclose(logits, model(TOKENS), atol=tolerance, equal_nan=False)


def test_a_position_outside_the_cache_gives_nan_and_writes_nothing(tmp_path):
    model = tiny(tmp_path, **WINDOWED)
    empty = DenseCache.empty(model.config, CAPACITY, model.embedding.dtype)
    for position, is_inside in {-1: False, 0: True, CAPACITY - 1: True, CAPACITY: False}.items():
        logits, cache = run(model, TOKENS[:1], np.int32([position]), empty)
        assert np.isfinite(logits).any() == is_inside
        for stored in (cache.keys, cache.values):
            assert np.flatnonzero(np.any(stored, (0, 2, 3))).tolist() == [position] * is_inside

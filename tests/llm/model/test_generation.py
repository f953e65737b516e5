"""`generate` picks the tokens that the logits of one whole pass call for."""

import dataclasses

import jax
import numpy as np
import pytest
from tiny_checkpoints import IDS, change_json, write_checkpoint, write_tokenizer

from jax_ascend import llm
from jax_ascend.cli import main
from jax_ascend.llm.model import generation, limits

PROMPTS = np.random.default_rng(0).integers(5000, size=(3, 5))
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_checkpoint(folder, num_hidden_layers=2)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return llm.load_model(folder)


def logits_before(model, tokens):
    return np.asarray(model(np.hstack([PROMPTS, tokens])))[:, PROMPTS.shape[1] - 1 : -1]


def test_each_token_is_the_likeliest(model):
    tokens = np.asarray(model.generate(PROMPTS, 12))
    assert (tokens.shape, tokens.dtype) == ((3, 12), np.int32)
    logits = logits_before(model, tokens)
    chosen = np.take_along_axis(logits, tokens[..., None], 2)[..., 0]
    assert np.all(chosen > logits.max(2) - 0.2)  # A step and a whole pass round differently.
    assert np.mean(chosen == logits.max(2)) > 0.8


def test_another_count_runs_the_same_loop(model, monkeypatch):
    longer = model.generate(PROMPTS, 12)
    monkeypatch.delattr(generation, "forward")  # Tracing again would need it.
    np.testing.assert_array_equal(model.generate(PROMPTS, 4), longer[:, :4])


def test_a_sequence_repeats_the_token_that_ends_it(model):
    free = np.asarray(model.generate(PROMPTS, 12))
    for stop in (free[:1, 3], free[:, 0], free[:, 5]):
        want = free.copy()
        for row in want:
            for end in np.flatnonzero(np.isin(row, stop))[:1]:
                row[end:] = row[end]
        np.testing.assert_array_equal(model.generate(PROMPTS, 12, stop=np.resize(stop, 3)), want)


def test_a_sample_follows_its_key_and_stays_among_the_likeliest(model):
    options = {"temperature": 5.0, "top_k": 4, "top_p": 0.99}
    first, again, other = (
        np.asarray(model.generate(PROMPTS, 12, key=key, **options))
        for key in (KEY, KEY, jax.random.key(1))
    )
    assert (first == again).all()
    assert (first != other).any()
    logits = logits_before(model, first)
    chosen = np.take_along_axis(logits, first[..., None], 2)[..., 0]
    assert np.all(chosen > np.sort(logits)[..., -4] - 0.2)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, np.array([0.25, 0.09, 0.0225, 0.0025]) / 0.365),
        ({"top_k": 3, "top_p": 0.6}, [0.625, 0.375, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(options, shares):
    logits = np.tile(np.log(np.float32([0.5, 0.3, 0.15, 0.05])), (20000, 1))
    tokens = jax.jit(generation.Sampling.choose)(
        generation.Sampling.checked(KEY, **options), logits, 0
    )
    np.testing.assert_allclose(np.bincount(tokens, minlength=4) / len(tokens), shares, atol=0.012)


def test_nan_gives_no_token(model):
    broken = dataclasses.replace(model, final_norm=model.final_norm.at[0].set(np.nan))
    assert np.all(broken.generate(PROMPTS, 3) == -1)


@pytest.mark.slow
def test_it_runs_under_jit_with_x64_on(model):
    with jax.enable_x64(True):
        tokens = jax.jit(lambda model, ids: model.generate(ids, 4))(model, PROMPTS)
    np.testing.assert_array_equal(tokens, model.generate(PROMPTS, 4))


@pytest.mark.parametrize(
    ("ids", "count", "options", "message"),
    [
        ([1, 2], 1, {}, r"must be \[B, S\]"),
        ([[]], 1, {}, "not empty"),
        ([[1], [1, 2]], 1, {}, "differ in length"),
        ([[5000]], 1, {}, "integers from 0 to 4999"),
        ([[-1]], 1, {}, "integers from 0 to 4999"),
        ([[2**32 + 1]], 1, {}, "integers from 0 to 4999"),
        ([[1.0]], 1, {}, "integers from 0 to 4999"),
        ([[1]], 1, {"stop": [5000]}, "`stop` must hold integers"),
        ([[1]], 0, {}, "`max_tokens` is 0"),
        ([[1]], 2.0, {}, "`max_tokens` is 2.0"),
        ([[1]], 1, {"top_k": 5}, "there is no `key`"),
        ([[1]], 1, {"key": 0}, "`key` is 0"),
        ([[1]], 1, {"key": KEY, "temperature": 0}, "`temperature` is 0"),
        ([[1]], 1, {"key": KEY, "top_k": 0}, "`top_k` is 0"),
        ([[1]], 1, {"key": KEY, "top_p": float("nan")}, "`top_p` is nan"),
    ],
)
def test_bad_arguments_are_named(model, ids, count, options, message):
    with pytest.raises(ValueError, match=message):
        model.generate(ids, count, **options)


def test_the_cache_has_a_limit():
    assert generation.cache_capacity(2, 1, limits.CACHED_TOKENS // 2 - 1) == 2**20
    with pytest.raises(ValueError, match="the limit is 2097152"):
        generation.cache_capacity(2, 1, limits.CACHED_TOKENS // 2)


def test_the_command_prints_the_text_up_to_its_end(tmp_path, capsys, monkeypatch):
    write_checkpoint(tmp_path, num_hidden_layers=1)
    write_tokenizer(tmp_path)
    change_json(tmp_path / "config.json", eos_token_id=IDS["."])
    seen = {}

    def generate(self, ids, max_tokens, **options):
        seen.update(options, ids=ids, max_tokens=max_tokens, scheme=self.scheme.name, soc=self.soc)
        return np.array([[IDS[character] for character in "c\r.."]])

    monkeypatch.setattr(llm.Model, "generate", generate)
    command = ["generate", str(tmp_path), "--prompt", "ab", "--soc", "a2", "--scheme", "w8a8"]
    assert main([*command, "--max-tokens", "4", "--quiet"]) == 0
    assert capsys.readouterr().out.replace(" ", "") == "<s>abc\\r\n"
    assert seen == {
        "ids": [[1, IDS["a"], IDS["b"]]],
        "max_tokens": 4,
        "stop": [IDS["."]],
        "scheme": "w8a8",
        "soc": "ascend910b",
    }
    assert main([*command, "--top-p", "2"]) == 2
    assert "`top_p` is 2.0" in capsys.readouterr().err

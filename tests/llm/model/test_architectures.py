"""Reading config.json."""

import math

import pytest
from tiny_checkpoints import MIXTURE, SETTINGS, write_config

from jax_ascend import llm
from jax_ascend.llm.checkpoint.skip_patterns import select, skipped_names
from jax_ascend.llm.model.architectures import read_config
from jax_ascend.llm.model.settings import Settings


def parse(**changes):
    return read_config(Settings(SETTINGS | changes))


@pytest.mark.parametrize("key", ["rope_type", "type"])
def test_old_and_new_rope_spellings_agree(key):
    scaling = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    scaling["original_max_position_embeddings"] = 64
    old = parse(rope_theta=500, rope_scaling=scaling | {key: "llama3"})
    assert old == parse(rope_parameters=scaling | {"rope_type": "llama3", "rope_theta": 500})
    assert (old.rope_theta, old.rope_scaling.factor) == (500, 8)


YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256}


def test_scaling_added_to_rope_parameters_keeps_their_base():
    added = parse(rope_parameters={"rope_type": "default", "rope_theta": 5e5}, rope_scaling=YARN)
    assert added == parse(rope_theta=5e5, rope_scaling=YARN)
    assert added.rope_theta == 5e5


@pytest.mark.parametrize(
    "scaling", [YARN, YARN | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}]
)
def test_the_original_length_at_the_top_overrides_the_nested_one(scaling):
    length = {"original_max_position_embeddings": 4096}
    assert parse(rope_scaling=scaling, **length) == parse(rope_scaling=scaling | length)
    assert parse(rope_scaling=scaling, **length) != parse(rope_scaling=scaling)


@pytest.mark.parametrize(
    ("key", "most", "others"),
    [
        ("num_hidden_layers", 1024, {}),
        ("num_experts", 8192, MIXTURE),
        ("n_routed_experts", 8192, {"model_type": "deepseek_v3", "num_hidden_layers": 4}),
        ("num_attention_heads", 8192, {"head_dim": 2}),
        ("head_dim", 8192, {}),
        ("hidden_size", 2**20, {"head_dim": 2}),
        ("vocab_size", 2**24, {}),
        ("sliding_window", 2**31 - 1, {"use_sliding_window": True}),
        ("num_hidden_layers", 33, MIXTURE | {"num_experts": 8192}),
    ],
)
def test_both_sides_of_each_limit(key, most, others):
    parse(**others | {key: most})
    for value in (most + 1, 4 * 10**9):
        with pytest.raises(ValueError, match=f"(?=.*`{key}`).*limit"):
            parse(**others | {key: value})


@pytest.mark.parametrize(
    ("changes", "last"),
    [
        ({"sliding_window": 7}, None),
        ({"use_sliding_window": True, "sliding_window": 7}, 7),
        ({"use_sliding_window": True, "sliding_window": None}, None),
        ({"use_sliding_window": True}, 4096),
    ],
)
def test_sliding_windows(changes, last):
    assert parse(max_window_layers=2, **changes).spans == (None, None, last)


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({**MIXTURE, "decoder_sparse_step": 2, "mlp_only_layers": [3]}, (1, 5)),
        ({"model_type": "deepseek_v3"}, (3, 4, 5)),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 1, "moe_layer_freq": 2}, (2, 4)),
    ],
)
def test_which_layers_have_experts(changes, layers):
    assert parse(**changes | {"num_hidden_layers": 6}).mixture.layers == layers


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mixtral"}, "mixtral"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "Qwen2ForSequenceClassification"),
        ({"architectures": "Qwen2ForCausalLM"}, "`architectures` .* a list of strings"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "dynamic"),
        ({"rope_scaling": {"type": "llama3"}}, "`factor` .* is missing"),
        ({"rope_scaling": "none"}, "`rope_scaling` .* an object"),
        ({"rope_theta": "n/a"}, '`rope_theta` .* is "n/a"'),
        ({"rope_theta": math.nan}, "`rope_theta` .* is NaN"),
        ({"rope_parameters": {"rope_theta": 0}}, "`rope_theta` .* is 0"),
        ({"rms_norm_eps": -1}, "`rms_norm_eps` .* is -1"),
        ({"tie_word_embeddings": "false"}, "`tie_word_embeddings` .* without quotes"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"hidden_size": None}, "`hidden_size` .* is missing"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({**MIXTURE, "num_experts_per_tok": 5}, "at most the 4"),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 0, "n_group": 3}, "n_group"),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 0, "scoring_func": "x"}, "scoring"),
    ],
)
def test_refusals_name_the_key_and_the_file(changes, named, tmp_path):
    write_config(tmp_path, **changes)
    with pytest.raises((NotImplementedError, ValueError), match=named) as caught:
        llm.load_model(tmp_path)
    assert str(tmp_path / "config.json") in str(caught.value)


@pytest.mark.parametrize(("last", "beyond"), [(1e100, 1e101), (1e-100, 1e-101)])
@pytest.mark.parametrize("key", ["beta_fast", "beta_slow", "mscale_all_dim"])
def test_yarn_refuses_numbers_that_could_overflow(key, last, beyond):
    yarn = {"rope_type": "yarn", "factor": 4}
    assert math.isfinite(parse(rope_scaling=yarn | {key: last}).rope_scaling.latent_score_factor)
    with pytest.raises(ValueError, match=f"`{key}`.*a number from"):
        parse(rope_scaling=yarn | {key: beyond})


def test_patterns_match_whole_components_and_take_joined_layers_together():
    def skipped(config, *patterns):
        names = skipped_names(config, select(config, patterns))
        return [name.removeprefix("model.layers.") for name in names]

    dense = parse(num_hidden_layers=12)
    assert {name.split(".")[0] for name in skipped(dense, "layers.1")} == {"1"}
    assert skipped(dense, "model.layers.3.mlp.up_proj") == ["3.mlp.gate_proj", "3.mlp.up_proj"]
    assert skipped(dense, "layers.1?.*.o_proj", "lm_head") == [
        f"{layer}.self_attn.o_proj" for layer in (10, 11)
    ]
    assert skipped(parse(**MIXTURE), "experts.3.down_proj") == [
        f"1.mlp.experts.*.{name}_proj" for name in ("gate", "up", "down")
    ]
    with pytest.raises(ValueError, match="'dwon_proj' matches no linear layer"):
        skipped(dense, "dwon_proj")

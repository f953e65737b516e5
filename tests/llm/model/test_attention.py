"""Each route makes a server's calls, and its steps give the logits of one whole pass."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogued import case
from support import BF16, F16, assert_same, normal
from tiny_checkpoints import LATENT, write_config, write_tensors

from jax_ascend import llm
from jax_ascend.calling import OPERATORS
from jax_ascend.llm.checkpoint.contents import DESCRIPTION, Checkpoint
from jax_ascend.llm.model.attention.int8_cache import Channels
from jax_ascend.llm.model.attention.routes import empty_cache
from jax_ascend.llm.model.config import in_layer
from jax_ascend.llm.model.decoder import forward
from jax_ascend.nn.methods.float_inputs import float_product

FLOAT32, FLOAT16 = (llm.Scheme(name, dtype=name) for name in ("float32", "float16"))
A2, P310 = "ascend910b", "ascend310p"
WINDOWED = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
REAL_LATENT = LATENT | {"kv_lora_rank": 512, "num_attention_heads": 3, "q_lora_rank": 48}
REAL_LATENT |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
# Decoding crosses from one block to the next.
TOKENS, PREFILL = np.random.default_rng(0).integers(100, size=(2, 131), dtype=np.int32), 126

FIA, SCATTER = "fused_infer_attention_score", "scatter_pa_kv_cache"
FUSED = {"mrope", SCATTER, FIA}
FUSED_LATENT = {"interleave_rope", "kv_rmsnorm_rope_cache", "transpose_batchmatmul"}
FUSED_LATENT |= {FIA, f"{FIA}_v2"}
ATB = {"reshape_and_cache", "flash_attention", "paged_attention"}
PORTABLE = {"rotary_mul", SCATTER}


def write_model(folder, kv_scale=None, biases=(), **changes):
    """Any sizes, with scores that are far from even. With `kv_scale`, the cache is int8."""
    write_config(folder, vocab_size=100, num_hidden_layers=2, **changes)
    config, random = Checkpoint(folder).config, np.random.default_rng(0)
    shapes = {"model.embed_tokens.weight": (100, config.width), "model.norm.weight": config.width}
    for layer in range(config.layers):
        shapes |= {in_layer(layer, f"{name}.weight"): n for name, n in config.norms.items()}
        shapes |= {in_layer(layer, f"{name}.bias"): n for name, n in biases}
        for projection in config.projections.values():
            for name, outputs in zip(projection.names(layer), projection.widths, strict=True):
                shapes[f"{name}.weight"] = outputs, projection.inputs
                shapes |= {f"{name}.bias": outputs} if projection.has_bias else {}

    def draw(name, shape):
        if isinstance(shape, int):
            return random.normal(name.endswith("weight"), 0.3, shape)
        return random.normal(0, 1.2 * shape[1] ** -0.5, shape)

    tensors = {name: draw(name, shape).astype(BF16) for name, shape in shapes.items()}
    if kv_scale:
        for name, width in config.with_int8_cache().cache_vectors.items():
            for layer in range(config.layers):
                scales = kv_scale * random.uniform(1, 2, width) * name.endswith("scale")
                tensors[in_layer(layer, name)] = scales.astype(BF16)
        labels = dict.fromkeys([*tensors, "lm_head.weight"], "FLOAT") | {"kv_cache_type": "C8"}
        (folder / DESCRIPTION).write_text(json.dumps(labels))
    write_tensors(folder, tensors)
    return folder


@jax.jit
def run(model, tokens, positions, cache):
    hidden, cache, _ = forward(model, tokens, jnp.broadcast_to(positions, tokens.shape), cache)
    logits = float_product(hidden.reshape(tokens.size, -1), model.head)
    return logits.reshape(*tokens.shape, -1), cache


def cache_for(model, tokens):
    return empty_cache(model.config, model.embedding.dtype, model.soc, *tokens.shape)


def step_by_step(model):
    """The logits, from a cache that starts full of garbage, and the operators that were called."""

    def garbage(leaf):
        return leaf if leaf.ndim == 2 else jnp.full_like(leaf, 99 if leaf.itemsize == 1 else np.nan)

    cache, logits, called = jax.tree.map(garbage, cache_for(model, TOKENS)), [], set()
    steps = np.split(np.arange(TOKENS.shape[1], dtype=np.int32), range(PREFILL, TOKENS.shape[1]))
    for positions in steps:
        arguments = model, TOKENS[:, positions], positions[None], cache
        if len(logits) < 2:
            called |= set(re.findall(r"name=(\w+)", str(run.trace(*arguments).jaxpr)))
        rows, cache = run(*arguments)
        logits.append(rows)
    return np.concatenate(logits, 1), called & OPERATORS.keys() - {
        "rms_norm",
        "add_rms_norm",
        "swiglu",
    }


def worst_error(logits, wanted):
    """Relative, of the token that is furthest off."""
    return np.max(np.linalg.norm(logits - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1))


LATENT_BIASES = [("self_attn.kv_a_layernorm", 512), ("self_attn.kv_b_proj", 768)]
ROUTES = {
    "fused": ({"head_dim": 64} | WINDOWED, FLOAT16, A2, FUSED),
    "latent": (REAL_LATENT | {"biases": LATENT_BIASES}, "bf16", A2, FUSED_LATENT),
    "atb": ({"head_dim": 64}, FLOAT16, P310, ATB | {"rotary_embedding"}),
    "tiny latent": (LATENT, FLOAT32, None, PORTABLE),
    "narrow heads": ({}, "bf16", None, {"rotary_mul", SCATTER, FIA}),
    "latent in halves": (REAL_LATENT | {"rope_interleave": False}, FLOAT16, None, FUSED_LATENT),
    "wide atb": ({"head_dim": 128}, FLOAT16, P310, ATB | {"apply_rotary_pos_emb"}),
    "windows in atb": (WINDOWED, FLOAT16, P310, PORTABLE),
    "windows in float32": (WINDOWED, FLOAT32, None, PORTABLE),
}


@pytest.mark.parametrize("name", [case(n, id=n, slow=i > 2) for i, n in enumerate(ROUTES)])
def test_single_steps_give_the_logits_of_one_pass_in_float32(name, tmp_path):
    changes, scheme, soc, calls = ROUTES[name]
    model = llm.load_model(write_model(tmp_path, **changes), scheme, soc=soc)
    logits, called = step_by_step(model)
    assert called == calls
    is_bfloat16 = scheme == "bf16" or changes.get("kv_lora_rank") == 512
    tolerance = 1e-4 if scheme == FLOAT32 else 0.06 if is_bfloat16 else 0.01
    assert worst_error(logits, llm.load_model(tmp_path, FLOAT32)(TOKENS)) < tolerance


@pytest.mark.parametrize(
    ("width", "calls"),
    [
        case(128, FUSED, id="fused"),
        case(32, PORTABLE, id="tiny", slow=True),
        case(16, PORTABLE, id="under a tile"),
    ],
)
def test_an_int8_cache_spares_a_prefill_and_is_scored_as_it_decodes(width, calls, tmp_path_factory):
    def load(kv_scale):
        folder = write_model(tmp_path_factory.mktemp("model"), kv_scale, head_dim=width)
        return llm.load_model(folder, soc=A2)

    floats, fine, clipping = load(None)(TOKENS), load(1 / 32), load(1 / 512)
    logits, called = step_by_step(fine)
    assert called == calls
    assert worst_error(logits, floats) < 0.1
    assert worst_error(fine(TOKENS), floats) < 0.1
    logits, _ = step_by_step(clipping)
    assert worst_error(logits[:, :PREFILL], floats[:, :PREFILL]) < 0.06
    for through_the_cache in (logits, clipping(TOKENS)):
        assert worst_error(through_the_cache[:, PREFILL:], floats[:, PREFILL:]) > 0.3


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_each_step_to_an_int8_code_rounds_to_the_models_type(dtype):
    x, offset = normal((64, 2, 32), dtype), (3 * normal((2, 32), dtype, 1)).astype(dtype)
    scale = np.random.default_rng(0).uniform(0.01, 0.03, (2, 32)).astype(dtype)
    codes = np.rint((x * (dtype(1) / scale) + offset).astype(np.float32)).clip(-128, 127)
    codes = codes.astype(np.int8)
    channels = Channels(*map(jnp.asarray, (scale, offset)))
    assert_same(channels.codes(x), codes)
    assert_same(channels.values(codes), codes.astype(dtype) * scale)


def test_a_position_outside_the_cache_gives_nan_and_writes_nothing(tmp_path):
    model, tokens = llm.load_model(write_model(tmp_path, **LATENT), FLOAT32), TOKENS[:, :1]
    empty = cache_for(model, TOKENS)
    for position, is_inside in {-1: False, 0: True, 255: True, 256: False}.items():
        logits, cache = run(model, tokens, np.int32([[position]]), empty.holding(empty.blocks))
        assert np.isfinite(logits).any() == is_inside
        for stored in cache.blocks:
            written = np.any(stored, (2, 3)).reshape(-1, 256)
            assert np.flatnonzero(written.any(0)).tolist() == [position] * is_inside


@pytest.mark.parametrize(
    ("changes", "reason", "way_out"),
    [
        ({"head_dim": 64}, None, None),
        (REAL_LATENT, None, None),
        ({"head_dim": 128, "kv_scale": 1}, None, None),
        ({"head_dim": 512}, FIA, "Choose a chip that takes this attention: ascend950."),
        ({"head_dim": 64, "kv_scale": 1}, FIA, "Leave the cache unquantised"),
        ({"head_dim": 16, "kv_scale": 1}, SCATTER, "Leave the cache unquantised"),
        (LATENT, "interleave_rope", "No chip takes this attention"),
    ],
)
def test_a_head_size_that_the_chip_refuses_is_a_problem(changes, reason, way_out, tmp_path):
    report = llm.check_model(write_model(tmp_path, **{"model_type": "qwen3"} | changes), soc=A2)
    problems = report.chips[A2].problems
    assert [problem.reason.split()[0] for problem in problems] == [reason] * bool(reason)
    assert all(problem.way_out.startswith(way_out) for problem in problems)
    assert not any("attention" in item for item in report.not_checked)

"""The operators of a serving step mean what the like layers of transformers do."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
from support import F32, assert_same, normal

import jax_ascend as ja

pytestmark = pytest.mark.slow

TOKENS, HEADS, SIZE = 9, 2, 128
QUERY, KEY = normal((2, TOKENS, HEADS * SIZE), F32)
ANGLES = np.outer(np.arange(50), 1e4 ** -np.linspace(0, 1, SIZE // 2)).astype(F32)
TABLE = np.hstack([np.cos(ANGLES), np.sin(ANGLES)])
POSITIONS = np.random.default_rng(0).integers(50, size=(3, TOKENS))


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


def model(name):
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def assert_close(got, want):
    assert_same(np.asarray(got).reshape(want.shape), want.numpy(), {"rtol": 1e-5, "atol": 1e-5})


def by_heads(torch):
    """Queries and keys as `[1, tokens, heads, size]`."""
    return [torch.from_numpy(x).view(1, TOKENS, HEADS, SIZE) for x in (QUERY, KEY)]


def cos_and_sin(torch, positions):
    angles = torch.from_numpy(np.tile(ANGLES[positions], 2)).unsqueeze(-3)
    return angles.cos(), angles.sin()


def test_llama(torch):
    tables, heads = cos_and_sin(torch, POSITIONS[0]), by_heads(torch)
    _, want = model("llama").apply_rotary_pos_emb(*heads, *tables, unsqueeze_dim=2)
    assert_close(ja.mrope(POSITIONS[0], QUERY, KEY, TABLE, SIZE)[1], want)
    arrays = [x.numpy() for x in heads] + [table.numpy()[:, :, None] for table in tables]
    assert_close(ja.apply_rotary_pos_emb(*arrays)[1], want)


@pytest.mark.parametrize(
    ("name", "layer", "sections", "cache_mode"),
    [
        ("qwen2_vl", "Qwen2VLRotaryEmbedding", [16, 24, 24], "default"),
        ("qwen3_vl", "Qwen3VLTextRotaryEmbedding", [24, 20, 20], "interleave"),
    ],
)
def test_positions_on_three_axes(torch, name, layer, sections, cache_mode):
    module, heads = model(name), by_heads(torch)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": sections}
    config = SimpleNamespace(max_position_embeddings=50, head_dim=SIZE, rope_parameters=rope)
    embedding = getattr(module, layer)(config)
    tables = embedding(heads[0], torch.from_numpy(POSITIONS)[:, None])
    want, _ = module.apply_rotary_pos_emb(*heads, *tables, unsqueeze_dim=2)
    angles = F32(np.outer(np.arange(50), embedding.inv_freq))
    table = np.hstack([np.cos(angles), np.sin(angles)])
    options = {"mrope_section": sections, "cache_mode": cache_mode}
    assert_close(ja.mrope(POSITIONS, QUERY, KEY, table, SIZE, **options)[0], want)


def test_deepseek(torch):
    tables, heads = cos_and_sin(torch, POSITIONS[0]), by_heads(torch)
    rotate = model("deepseek_v3").apply_rotary_pos_emb_interleave
    want, _ = rotate(*[x.transpose(1, 2) for x in heads], *tables)
    arrays = heads[0].transpose(1, 2).numpy(), *(table.numpy()[None] for table in tables)
    assert_close(ja.interleave_rope(*arrays), want)


def test_gemma_and_quick_gelu(torch):
    norm, x = model("gemma").GemmaRMSNorm(HEADS * SIZE), torch.from_numpy(QUERY)
    norm.weight.requires_grad_(False).copy_(torch.from_numpy(KEY[0]))
    assert_close(ja.gemma_rms_norm(QUERY, KEY[0])[0], norm(x))
    activations = importlib.import_module("transformers.activations")
    assert_close(ja.fast_gelu(QUERY), activations.QuickGELUActivation()(x))


def test_sampling(torch):
    transformers = importlib.import_module("transformers")
    kept = transformers.TopKLogitsWarper(40)(None, torch.from_numpy(QUERY))
    want = transformers.TopPLogitsWarper(0.8)(None, kept).numpy()
    p, k = np.full(TOKENS, 0.8, F32), np.full(TOKENS, 40, np.int32)
    assert_same(ja.top_k_top_p(QUERY, p, k), want)

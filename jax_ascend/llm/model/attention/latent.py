"""The route for DeepSeek's attention, whose cache holds one low-rank vector for each token."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

import jax_ascend as ja
from jax_ascend.llm.model.architectures.deepseek_v3 import KV_NORM, LATENT_EPSILON, LatentConfig
from jax_ascend.llm.model.attention.batch import Batch, causal_mask
from jax_ascend.llm.model.attention.cache import BLOCK_SIZE, Blocks
from jax_ascend.llm.model.config import Config, Steps
from jax_ascend.llm.model.norms import Norm, plus
from jax_ascend.nn.operands import padded, rounded
from jax_ascend.numerics import exact


@dataclasses.dataclass(frozen=True)
class Latent:
    """A prefill expands the keys and values. Decoding moves that expansion onto the query."""

    def block_types(self, config: Config, dtype: DTypeLike) -> list[jax.ShapeDtypeStruct]:
        assert isinstance(config, LatentConfig)
        widths = config.head_width, config.kv_rank
        return [jax.ShapeDtypeStruct((BLOCK_SIZE, 1, width), dtype) for width in widths]

    def __call__(
        self, layer: Steps, qkv: jax.Array, batch: Batch, blocks: Blocks | None
    ) -> tuple[jax.Array, Blocks | None]:
        config, norm, (cos, sin) = layer.config, layer.norm_weights(KV_NORM), batch.cos_and_sin()
        assert isinstance(config, LatentConfig)
        plain, rotary, latent, rotary_key = config.latent_parts(layer, qkv)
        rotary = ja.interleave_rope(config.in_pairs(rotary)[:, :, None], cos, sin)[:, :, 0]
        kv = jnp.concatenate([latent, config.in_pairs(rotary_key)], 1)[:, None, None]
        unused = (jnp.zeros((1, *t.shape), t.dtype) for t in self.block_types(config, kv.dtype))
        *written, rotary_key, latent = ja.kv_rmsnorm_rope_cache(
            *(kv, norm.weight, cos, sin, batch.slots.astype(int), *(blocks or unused)),
            epsilon=LATENT_EPSILON,
            cache_mode="PA",
            is_output_kv=batch.is_fresh,
        )
        blocks = blocks and (written[0], written[1])
        if blocks and not batch.is_fresh:
            return _decode(layer, config, batch, plain, rotary, blocks, norm), blocks
        keys, values = config.expanded(layer, plus(latent[:, 0, 0], norm.bias))
        rotary_keys = jnp.broadcast_to(rotary_key[:, 0], rotary.shape)
        return _prefill(config, batch, plain, keys, values, rotary, rotary_keys), blocks


def _prefill(config: LatentConfig, batch: Batch, *heads: jax.Array) -> jax.Array:
    """A server runs it in bfloat16 even for a float16 model."""
    dtype = jnp.bfloat16 if heads[0].dtype == jnp.float16 else heads[0].dtype
    queries, keys, values, query_rope, key_rope = (rounded(x, dtype) for x in heads)
    mixed, _ = ja.fused_infer_attention_score(
        *(queries, keys, values),
        query_rope=query_rope,
        key_rope=key_rope,
        atten_mask=causal_mask(),
        actual_seq_lengths=batch.ends,
        actual_seq_lengths_kv=batch.ends,
        num_heads=config.heads,
        num_key_value_heads=config.heads,
        scale=config.score_scale,
        input_layout="TND",
        sparse_mode=3,
        softmax_lse_flag=True,
    )
    return rounded(mixed, heads[0].dtype)


def _decode(
    layer: Steps,
    config: LatentConfig,
    batch: Batch,
    plain: jax.Array,
    rotary: jax.Array,
    blocks: Blocks,
    norm: Norm,
) -> jax.Array:
    """A bias on every key changes no weight, and one on every value adds itself to the result."""
    for_keys, for_values = config.by_head(rounded(layer.float_weight("kv_up"), plain.dtype))
    _, bias = config.expanded(layer, jnp.zeros((1, config.kv_rank), plain.dtype))
    wide = jnp.einsum("nhd,rhd->nhr", *map(exact.widen, (plain, for_keys)), precision="highest")
    heads = 1 << (config.heads - 1).bit_length()
    queries, query_rope = (
        padded(x, heads - config.heads, 1)[:, :, None] for x in (rounded(wide, plain.dtype), rotary)
    )
    key_rope, latent = (cache.reshape(len(cache), 1, BLOCK_SIZE, -1) for cache in blocks)
    mixed, _ = ja.fused_infer_attention_score_v2(
        *(queries, latent, latent),
        query_rope=query_rope,
        key_rope=key_rope,
        actual_seq_kvlen=batch.lengths,
        block_table=batch.table,
        block_size=BLOCK_SIZE,
        num_query_heads=heads,
        num_key_value_heads=1,
        softmax_scale=config.score_scale,
        input_layout="BNSD_NBSD",
    )
    by_head = plus(mixed[: config.heads, :, 0], norm.bias)
    values = ja.transpose_batchmatmul(by_head, for_values.swapaxes(0, 1), perm_y=[1, 0, 2])
    return plus(values, bias)

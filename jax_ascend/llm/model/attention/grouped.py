"""The chips' routes for heads of queries that share heads of keys and values."""

import abc
import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

import jax_ascend as ja
from jax_ascend.core.checks import not_implemented
from jax_ascend.core.errors import UnimplementedError
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.llm.model.attention.batch import Batch, causal_mask
from jax_ascend.llm.model.attention.cache import BLOCK_SIZE, Blocks
from jax_ascend.llm.model.attention.int8_cache import Channels, channels_of
from jax_ascend.llm.model.config import Config, Heads, Pair, Steps
from jax_ascend.nn.quantized import ANY_FORMAT_SOC

_INT8_TILE, _FLOAT16_TILE = 32, 16


@dataclasses.dataclass(frozen=True)
class Grouped(abc.ABC):
    """Rotates, writes to the cache, and attends. `window` counts a query's own key too."""

    def block_types(self, config: Config, dtype: DTypeLike) -> list[jax.ShapeDtypeStruct]:
        stored = jnp.int8 if config.has_int8_cache else dtype
        return [jax.ShapeDtypeStruct((BLOCK_SIZE, *s), stored) for s in config.key_value_shapes()]

    def __call__(
        self, layer: Steps, qkv: jax.Array, batch: Batch, blocks: Blocks | None
    ) -> tuple[jax.Array, Blocks | None]:
        heads = layer.config.attention_heads(layer, qkv, functools.partial(self.rotate, batch))
        tokens, channels = [heads.keys, heads.values], channels_of(layer)
        if channels:
            tokens = [own.codes(x) for own, x in zip(channels, tokens, strict=True)]
        if blocks is not None:
            blocks = self.write(batch, tokens[0], tokens[1], blocks)
        elif channels:  # A text is scored as a server would decode it, which is from the cache.
            keys, values = (own.values(x) for own, x in zip(channels, tokens, strict=True))
            heads = heads._replace(keys=keys, values=values)
        if blocks is None or batch.is_fresh:
            return layer.with_window(functools.partial(self.prefill, batch, heads)), blocks
        decode = functools.partial(self.decode, batch, heads, blocks, channels)
        return layer.with_window(decode), blocks

    def rotate(self, batch: Batch, queries: jax.Array, keys: jax.Array) -> Pair:
        cos, sin = batch.cos_and_sin()
        queries, keys = (
            ja.rotary_mul(x[:, None], cos, sin, soc=ANY_FORMAT_SOC)[:, 0] for x in (queries, keys)
        )
        return queries, keys

    @abc.abstractmethod
    def write(self, batch: Batch, keys: jax.Array, values: jax.Array, blocks: Blocks) -> Blocks: ...

    @abc.abstractmethod
    def prefill(self, batch: Batch, heads: Heads, window: int | None) -> jax.Array: ...

    @abc.abstractmethod
    def decode(
        self,
        batch: Batch,
        heads: Heads,
        blocks: Blocks,
        channels: list[Channels],
        window: int | None,
    ) -> jax.Array: ...


class Fused(Grouped):
    """From A2 on, with a cache of floats."""

    def rotate(self, batch: Batch, queries: jax.Array, keys: jax.Array) -> Pair:
        positions, width = batch.positions.astype(int), queries.shape[2]
        try:
            rotated = ja.mrope(
                positions,
                _flat(queries),
                _flat(keys),
                batch.rotations,
                width,
                mrope_section=[0] * 3,
            )
        except UnimplementedError:  # A server's Triton kernel has that arithmetic for any width.
            return super().rotate(batch, queries, keys)
        return rotated[0].reshape(queries.shape), rotated[1].reshape(keys.shape)

    def write(self, batch: Batch, keys: jax.Array, values: jax.Array, blocks: Blocks) -> Blocks:
        return ja.scatter_pa_kv_cache(keys, values, *blocks, batch.slots, cache_mode="Norm")

    def prefill(self, batch: Batch, heads: Heads, window: int | None) -> jax.Array:
        return self._packed(batch, heads, window, heads.keys, heads.values, batch.ends)

    def decode(
        self,
        batch: Batch,
        heads: Heads,
        blocks: Blocks,
        channels: list[Channels],
        window: int | None,
    ) -> jax.Array:
        keys, values = (cache.reshape(len(cache), BLOCK_SIZE, -1) for cache in blocks)
        return self._packed(batch, heads, window, keys, values, batch.lengths, batch.table)

    def _packed(
        self,
        batch: Batch,
        heads: Heads,
        window: int | None,
        keys: jax.Array,
        values: jax.Array,
        lengths: jax.Array | list[int],
        table: jax.Array | None = None,
    ) -> jax.Array:
        band: dict[str, Any] = {"sparse_mode": 3}
        if window:
            band = {"sparse_mode": 4, "pre_tokens": window - 1, "next_tokens": 0}
        return ja.fused_infer_attention_score(
            heads.queries,
            keys,
            values,
            atten_mask=causal_mask(),
            actual_seq_lengths=batch.ends,
            actual_seq_lengths_kv=lengths,
            block_table=table,
            block_size=BLOCK_SIZE,
            input_layout="TND",
            **_counts_and_scale(heads),
            **band,
        )[0]


class FusedInt8(Fused):
    """From A2 on, with a cache of int8 in tiles."""

    def block_types(self, config: Config, dtype: DTypeLike) -> list[jax.ShapeDtypeStruct]:
        # Rounded down, a narrow head would get an empty cache, which every operator accepts.
        tiles = (config.kv_heads, ceil_div(config.head_width, _INT8_TILE), BLOCK_SIZE, _INT8_TILE)
        return [jax.ShapeDtypeStruct(tiles, jnp.int8)] * 2

    def write(self, batch: Batch, keys: jax.Array, values: jax.Array, blocks: Blocks) -> Blocks:
        return ja.scatter_pa_kv_cache(keys, values, *blocks, batch.slots)

    def decode(
        self,
        batch: Batch,
        heads: Heads,
        blocks: Blocks,
        channels: list[Channels],
        window: int | None,
    ) -> jax.Array:
        _refuse_window(window, "an int8 cache")
        return ja.fused_infer_attention_score(
            heads.queries[:, :, None],
            *blocks,
            key_antiquant_scale=channels[0].scale[:, None],
            value_antiquant_scale=channels[1].scale[:, None],
            actual_seq_lengths_kv=batch.lengths,
            block_table=batch.table,
            block_size=BLOCK_SIZE,
            input_layout="BNSD",
            inner_precise=1,
            **_counts_and_scale(heads),
        )[0][:, :, 0]


class Atb(Grouped):
    """Before A2, with a cache of float16 in tiles."""

    def block_types(self, config: Config, dtype: DTypeLike) -> list[jax.ShapeDtypeStruct]:
        columns = ceil_div(config.kv_heads * config.head_width, _FLOAT16_TILE)
        return [jax.ShapeDtypeStruct((columns, BLOCK_SIZE, _FLOAT16_TILE), dtype)] * 2

    def rotate(self, batch: Batch, queries: jax.Array, keys: jax.Array) -> Pair:
        if (width := queries.shape[2]) == 128:
            cos, sin = (table.swapaxes(0, 1) for table in batch.cos_and_sin())
            rotated = ja.apply_rotary_pos_emb(queries[None], keys[None], cos, sin)
        else:
            flat = _flat(queries), _flat(keys)
            rotated = ja.rotary_embedding(batch.positions, *flat, width, batch.rotations, True)
        return rotated[0].reshape(queries.shape), rotated[1].reshape(keys.shape)

    def write(self, batch: Batch, keys: jax.Array, values: jax.Array, blocks: Blocks) -> Blocks:
        return ja.reshape_and_cache(keys, values, *blocks, batch.slots)

    def prefill(self, batch: Batch, heads: Heads, window: int | None) -> jax.Array:
        indices = jnp.arange(batch.new_tokens[0])
        distance = indices[:, None] - indices[None]
        is_seen = (distance >= 0) & (distance < (window or len(indices)))
        return ja.flash_attention(
            *(heads.queries, heads.keys, heads.values),
            mask=jnp.where(is_seen, 0, -math.inf).astype(heads.queries.dtype)[None],
            seq_len=batch.new_tokens,
            **self._sizes_and_out(heads),
        )

    def decode(
        self,
        batch: Batch,
        heads: Heads,
        blocks: Blocks,
        channels: list[Channels],
        window: int | None,
    ) -> jax.Array:
        _refuse_window(window, "`paged_attention`")
        return ja.paged_attention(
            heads.queries,
            *blocks,
            block_table=batch.table,
            context_lens=batch.lengths,
            **self._sizes_and_out(heads),
        )

    def _sizes_and_out(self, heads: Heads) -> dict[str, Any]:
        counts = {"num_heads": heads.queries.shape[1], "num_kv_heads": heads.keys.shape[1]}
        return counts | {"scale_value": heads.scale, "out": jnp.zeros_like(heads.queries)}


def _flat(heads: jax.Array) -> jax.Array:
    return heads.reshape(len(heads), -1)


def _counts_and_scale(heads: Heads) -> dict[str, Any]:
    counts = {"num_heads": heads.queries.shape[1], "num_key_value_heads": heads.keys.shape[1]}
    return counts | {"scale": heads.scale}


def _refuse_window(window: int | None, means: str) -> None:
    if window:
        not_implemented(
            "sliding_window", f"decoding a sliding window with {means}", "Turn the window off"
        )

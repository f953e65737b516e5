"""The route for a model whose attention its chip refuses, such as a tiny one or one in float32."""

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.kernels.attention import Band, Context, Pages, Scoring, Spans, attend
from jax_ascend.llm.model.attention.batch import Batch
from jax_ascend.llm.model.attention.cache import Blocks
from jax_ascend.llm.model.attention.grouped import Grouped
from jax_ascend.llm.model.attention.int8_cache import Channels
from jax_ascend.llm.model.config import Heads
from jax_ascend.nn.quantized import ANY_FORMAT_SOC


class Portable(Grouped):
    """The operators' own arithmetic, without their limits. Latent keys are cached expanded."""

    def write(self, batch: Batch, keys: jax.Array, values: jax.Array, blocks: Blocks) -> Blocks:
        return ja.scatter_pa_kv_cache(
            keys, values, *blocks, batch.slots, cache_mode="Norm", soc=ANY_FORMAT_SOC
        )

    def prefill(self, batch: Batch, heads: Heads, window: int | None) -> jax.Array:
        keys, values = (Pages.of_rows(x[None]) for x in (heads.keys, heads.values))
        context = Context.packed(keys, values, jnp.int32(batch.new_tokens))
        return _attend(batch, heads, context, window)

    def decode(
        self,
        batch: Batch,
        heads: Heads,
        blocks: Blocks,
        channels: list[Channels],
        window: int | None,
    ) -> jax.Array:
        keys, values = map(Pages.of_rows, blocks)
        if channels:
            keys, values = (
                Pages(keys.words, channels[0].scale),
                Pages(values.words, channels[1].scale),
            )
        return _attend(
            batch, heads, Context.paged(keys, values, batch.table, batch.lengths), window
        )


def _attend(batch: Batch, heads: Heads, context: Context, window: int | None) -> jax.Array:
    spans = Spans.packed(jnp.int32(batch.new_tokens), len(heads.queries))
    return attend(heads.queries, spans, context, Scoring(heads.scale), Band.causal(window)).out

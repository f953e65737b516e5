"""The one attention behind every attention operator, which takes any head size.

    context = Context.paged(Pages.of_rows(key_cache), Pages.of_rows(value_cache), table, lengths)
    queries = Spans.packed(new_tokens, len(query))  # `query` is [tokens, heads, head size].
    out = attend(query, queries, context, Scoring(scale), Band.causal()).out

`context` says where tokens lie, and `scoring` which of them a query sees and how it weighs them.
`tiles` walks over both, for `softmax`, for its derivatives in `backward`, and for the `allowance`
that `compare` makes. `paths` chooses between `softmax` and machine code. `merging` joins attention
over separate sets of keys.
"""

from jax_ascend.kernels.attention.context import Context, Pages, Spans
from jax_ascend.kernels.attention.core import attend
from jax_ascend.kernels.attention.scoring import Band, Scoring
from jax_ascend.kernels.attention.softmax import Attended

__all__ = ["Attended", "Band", "Context", "Pages", "Scoring", "Spans", "attend"]

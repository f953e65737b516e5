"""Attention as machine code, which reads keys and values in their pages.

A *query* here is one head of one row. The queries that share a key head are numbered through the
rows, and a unit of work is a tile of them. `launching` checks a call and makes its `plan`, for
which `loops` writes the code, with `tokens` to read the pages and `weights` for the softmax.
"""

from jax_ascend.native.attention.launching import Tokens, weighted_sums
from jax_ascend.native.attention.plan import Row

__all__ = ["Row", "Tokens", "weighted_sums"]

"""`attend`."""

import chex
import jax
import jax.numpy as jnp

from jax_ascend.kernels.attention import allowance, backward, mistakes, paths, softmax
from jax_ascend.kernels.attention.backward import Inputs
from jax_ascend.kernels.attention.context import Context, Spans
from jax_ascend.kernels.attention.scoring import Band, Scoring
from jax_ascend.kernels.attention.softmax import Attended
from jax_ascend.kernels.attention.tiles import Problem
from jax_ascend.numerics import exact


def attend(
    query: jax.Array,
    spans: Spans,
    context: Context,
    scoring: Scoring,
    band: Band | None = None,
    *,
    mask: jax.Array | None = None,
    bias: jax.Array | None = None,
    sink: jax.Array | None = None,
) -> Attended:
    """Attention in float32, with weights rounded to the query's dtype before they are normalised.

    Memory is linear in the lengths, and nothing past a sequence's end is read. It has reverse-mode
    derivatives for the query, for float keys and values, and for the bias and the sink.

    Args:
      query: `[rows, heads, head size]`. With H heads to a key, head n reads `n // (heads / H)`.
      spans: the rows of each sequence. Other rows see no key.
      band: which keys each query sees. By default, all those of its sequence.
      mask: `[B or 1, heads or 1, queries or 1, keys]`, indexed within each sequence. An entry other
        than zero hides a key.
      bias: shaped likewise, and added to the scores.
      sink: `[heads]`, one more score for each query, which is not scaled and has no value.
    """
    mask, bias = (None if x is None or x.size == 0 else x for x in (mask, bias))
    band, mask = mistakes.of_masking((band or Band()).bounded(), mask)
    scoring = mistakes.of_scale(scoring, query.shape[2])
    problem = Problem(query, spans, context, band, mask, bias, sink, scoring)
    chex.assert_equal_shape([*spans, *context.spans])
    chex.assert_is_divisible(query.shape[1], problem.key_heads)
    chex.assert_is_divisible(context.values.token_size, problem.key_heads)
    return _attend(Inputs.of(problem), problem)


def _unrounded(problem: Problem) -> Attended:
    return softmax.normalised(problem, paths.weighted_sums(problem))


def _rounded(problem: Problem, result: Attended) -> Attended:
    result = mistakes.with_blind_queries_free(allowance.varied(problem, result))
    return result._replace(out=exact.narrow(result.out, problem.query.dtype))


@jax.custom_vjp
def _attend(inputs: Inputs, problem: Problem) -> Attended:
    """`inputs` repeats a part of `problem`, to receive its derivatives."""
    return _rounded(problem, _unrounded(problem))


def _forward(inputs: Inputs, problem: Problem) -> tuple[Attended, tuple[Problem, Attended]]:
    result = _unrounded(problem)
    return _rounded(problem, result), (problem, result)


def _backward(saved: tuple[Problem, Attended], cotangents: Attended) -> tuple[Inputs, None]:
    def typed(gradient: jax.Array, like: jax.Array) -> jax.Array | None:
        return gradient.astype(like.dtype) if jnp.issubdtype(like.dtype, jnp.floating) else None

    return jax.tree.map(typed, backward.gradients(*saved, cotangents), Inputs.of(saved[0])), None


_attend.defvjp(_forward, _backward)

"""What ATB's attention operators share."""

import dataclasses

import jax
import jax.numpy as jnp

from jax_ascend.calling import Arguments, Result
from jax_ascend.core import atb
from jax_ascend.core.movement import bit_for_bit
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention import Spans
from jax_ascend.ops.attention import rules


def check_attributes(args: Arguments) -> int:
    """Returns the number of key heads."""
    atb.check_written(args.out)
    rules.check_head_count(atb.ATTRIBUTE, "num_heads", args.num_heads)
    key_heads = args.num_kv_heads or args.num_heads
    rules.check_head_groups(atb.ATTRIBUTE, "num_kv_heads", args.num_heads, key_heads)
    return key_heads


def check_floats(soc: Soc, query: Spec, *others: Spec) -> None:
    atb.MIX.dtype(query, ["float16", "bfloat16"])
    for tensor in others:
        atb.MIX.same_dtype(tensor, query)
    atb.check_bfloat16(soc, query)


def check_head_sizes(query: Spec, value: Spec, sizes: tuple[int, int], most: int) -> None:
    for tensor, size in zip((query, value), sizes, strict=True):
        rules.check_at_most(atb.KERNEL, tensor, f"the head size of `{tensor.name}`", size, most)


def check_equal_sizes(value: Spec, sizes: tuple[int, int], otherwise: str = "") -> None:
    atb.KERNEL.require(
        sizes[0] == sizes[1],
        value,
        f"the head sizes of `query` and `{value.name}` are {sizes[0]} and {sizes[1]}, but must be "
        f"equal{otherwise} on this chip",
        "Pad the smaller heads with zeros",
    )


def result_in(out: Spec) -> Result:
    return dataclasses.replace(rules.attended(out.shape, out), spec=out)


def written(out: jax.Array, computed: jax.Array, spans: Spans) -> jax.Array:
    """`out`, with the computed rows that are part of a sequence. The others keep their bits."""
    sequence, index = spans.locate(len(out))
    is_written = (index < spans.lengths[sequence])[:, None, None]
    padding = [(0, len(out) - len(computed)), (0, 0), (0, 0)]
    return bit_for_bit(
        lambda new, old: jnp.where(is_written, jnp.pad(new, padding), old), computed, out
    )

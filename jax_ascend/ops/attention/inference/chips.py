"""How the chips differ."""

from typing import NamedTuple

from jax_ascend.core.soc import Arch


class Rules(NamedTuple):
    """One chip's rules for `fused_infer_attention_score`.

    Attributes:
      has_routes: single tokens and most TND calls go to kernels with checks of their own.
      aligns_heads: a prefill needs a head size that is a multiple of 16, and TND one of three.
      has_uneven_heads: small values may differ from the keys in head size.
      takes_rank_2_masks: a full mask needs no axis for the sequences.
      masks_any_latent_heads: latent decode takes a full mask with any number of heads.
      has_general_sinks: a sink works in padded layouts too, and has the query's dtype.
      runs_int8_as_decode: int8 keys go to the kernel of `incre_flash_attention`, with its limits.
    """

    has_routes: bool
    aligns_heads: bool
    has_uneven_heads: bool
    takes_rank_2_masks: bool
    masks_any_latent_heads: bool
    has_general_sinks: bool
    runs_int8_as_decode: bool


RULES = {
    Arch.A2: Rules(
        has_routes=True,
        aligns_heads=True,
        has_uneven_heads=False,
        takes_rank_2_masks=True,
        masks_any_latent_heads=True,
        has_general_sinks=False,
        runs_int8_as_decode=True,
    ),
    Arch.ASCEND950: Rules(
        has_routes=False,
        aligns_heads=False,
        has_uneven_heads=True,
        takes_rank_2_masks=False,
        masks_any_latent_heads=False,
        has_general_sinks=True,
        runs_int8_as_decode=False,
    ),
}
# The two older operators, on every chip that has them.
OLDER_RULES = RULES[Arch.A2]._replace(has_routes=False, aligns_heads=False)
# Those chips, and whether their kernels have the narrow limits of an inference card.
IS_RESTRICTED = {Arch.ASCEND310P: True, Arch.A2: False}
LONGEST_RESTRICTED = 65536

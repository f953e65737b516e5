"""`kv_rmsnorm_rope_cache`."""

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    Operand,
    Out,
    Patched,
    Recipe,
    Result,
    Update,
    dispatch,
    domains,
    each,
    launch,
    operator,
)
from jax_ascend.core.soc import Soc
from jax_ascend.kernels.cache.latent import Quantising, latent_and_rope
from jax_ascend.kernels.norm.rms import Norm
from jax_ascend.kernels.quant.static import GivenScales
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.numerics.variation import CACHED_NORM_SUM
from jax_ascend.ops.cache.latent_rules import CHIPS, PAGED_MODES, Target, checked_targets
from jax_ascend.ops.norm.rules import USUAL_EPSILONS


def _contract(soc: Soc, args: Arguments) -> Recipe:
    targets = checked_targets(soc, args)
    kv, chip, is_paged = args.kv, CHIPS[soc.arch], args.cache_mode in PAGED_MODES
    batch, pages = kv.shape[0], targets[0].pages
    norm = Norm(args.epsilon, soc.divider_flushes, divides=True, free_step=CACHED_NORM_SUM)
    has_outputs = args.is_output_kv and is_paged

    def kernel(arrays: Arguments) -> dict[str, jax.Array | Update]:
        quantisings = [_quantising(target, arrays) for target in targets]
        rows = arrays.kv, arrays.cos, arrays.sin
        made = map_rows(
            latent_and_rope, None, *rows, gamma=arrays.gamma, norm=norm, quantisings=quantisings
        )
        slots = arrays.index.ravel() if is_paged else pages.own_slots(arrays.index)
        results: dict[str, jax.Array | Update] = {}
        for target, (rounded, cached) in zip(targets, made, strict=True):
            stored = rounded if cached is None else cached
            results[target.cache.name] = target.pages.store(stored, slots)
            results |= {target.name: rounded} if has_outputs else {}
        return results

    results = {}
    for target, free in zip(targets, ([CACHED_NORM_SUM], []), strict=True):
        cache, shape = target.cache, (*kv.shape[:3], target.pages.head_size)
        described = Result.codes if target.scale else Result.values
        results[cache.name] = described(cache.shape, cache.dtype).behind(*free)
        results[target.name] = Result.values(shape, kv.dtype).behind(*free).defined_if(has_outputs)
    slots = domains.slots_among(
        pages.slots if is_paged else pages.block_size,
        may_overrun=chip.skips_slots_past_the_end,
        caches=1 if is_paged else batch,
    )
    has_offsets = args.k_rope_offset or args.c_kv_offset
    ignored = ["This chip ignores the offsets."] if has_offsets and not chip.uses_offsets else []
    steps = launch("KvRmsNormRopeCache", kv, args.gamma, args.cos, args.sin, args.index, outputs=2)
    return Recipe(results, kernel, steps, notes=tuple(ignored), domains={"index": slots})


def _quantising(target: Target, arrays: Arguments) -> Quantising | None:
    if target.scale is None:
        return None

    def per_element(name: str) -> jax.Array:
        return jnp.broadcast_to(getattr(arrays, name).ravel(), target.pages.head_size)

    offset = per_element(target.offset.name) if target.offset else None
    encode = GivenScales(target.cache.dtype, divides=False)
    return Quantising(encode, per_element(target.scale.name), offset)


@operator(
    _contract,
    "k_cache",
    "ckv_cache",
    "k_rope",
    "c_kv",
    look_alikes=[*USUAL_EPSILONS, *each(cache_mode=("PA", "PA_NZ"))],
)
def kv_rmsnorm_rope_cache(
    kv: Operand[Out],
    gamma: Operand[Out],
    cos: Operand[Out],
    sin: Operand[Out],
    index: Operand[Out],
    k_cache: Patched[Out],
    ckv_cache: Patched[Out],
    *,
    k_rope_scale: Operand[Out] | None = None,
    c_kv_scale: Operand[Out] | None = None,
    k_rope_offset: Operand[Out] | None = None,
    c_kv_offset: Operand[Out] | None = None,
    v: Operand[Out] | None = None,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    soc: str | None = None,
) -> tuple[Out, Out, Out, Out]:
    """Fills the two caches of DeepSeek's latent attention, from A2 on.

    The first Dc elements of each token are normalised, and go to `ckv_cache`. The other Dr are
    rotated as by `interleave_rope`, and go to `k_cache`. A2 and A3 need Dc = 512 and Dr = 64.

    Args:
      kv: float16 or bfloat16 `[B, 1, L, Dc + Dr]`.
      gamma: `[Dc]`, in the same dtype.
      cos: `[B, 1, L, Dr]` or `[B, 1, 1, Dr]`, in the same dtype.
      sin: like `cos`.
      index: where each of the B L tokens goes: int64, or int32 while x64 is off. A negative one
        writes nothing.
      k_cache: in the dtype of `kv`, in int8, or on ascend950 in FP8.
      ckv_cache: likewise, and it may differ from `k_cache`.
      k_rope_scale: float32 `[Dr]`, by which the values for an 8-bit `k_cache` are multiplied.
      c_kv_scale: float32 `[Dc]`, the same for `ckv_cache`.
      k_rope_offset: on ascend950, what is added after the scale. A2 and A3 ignore it.
      c_kv_offset: the same for `ckv_cache`.
      v: not implemented.
      epsilon: what is added to the mean square.
      cache_mode: with "PA" or "PA_BNSD" a cache is `[P, S, 1, D]`, and an index is a slot. "PA_NZ"
        has that shape too, but its bytes are tiles. With any other name a cache is `[B, 1, S, D]`,
        and an index is a row of the token's own batch entry.
      is_output_kv: in the paged modes, whether the last two results are filled.
      soc: the chip.

    Returns:
      Both caches, updated, and then the rotated and the normalised parts of every token.

    >>> kv, one = jnp.float16([[[[3, -3, 1, 2]]]]), jnp.ones((1, 1, 1, 2), jnp.float16)
    >>> cache = jnp.zeros((1, 1, 2, 2), jnp.float16)
    >>> ropes, latents, _, _ = kv_rmsnorm_rope_cache(
    ...     kv, one[0, 0, 0], 0 * one, one, jnp.array([1]), cache, cache
    ... )
    >>> ropes[0, 0].tolist(), latents[0, 0].tolist()
    ([[0.0, 0.0], [-2.0, 1.0]], [[0.0, 0.0], [1.0, -1.0]])
    """
    return dispatch(kv_rmsnorm_rope_cache, locals())

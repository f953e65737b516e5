"""The checks of `kv_rmsnorm_rope_cache`."""

from typing import NamedTuple

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import LOOKUP, TILING, TORCH, not_implemented
from jax_ascend.core.dtypes import FP8, count_dtype
from jax_ascend.core.soc import Arch, Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.cache.pages import Pages
from jax_ascend.ops.cache import layouts

PAGED_MODES = ("PA", "PA_BNSD", "PA_NZ")


class _Chip(NamedTuple):
    code_dtypes: tuple[str, ...]
    only_sizes: tuple[int, int] | None = None  # Of the latent and of the rotated part.
    quantises_only_pages: bool = False
    takes_any_scale_shape: bool = False  # With a value for each element, or one for all.
    uses_offsets: bool = False
    needs_whole_tiles_of_slots: bool = False
    skips_slots_past_the_end: bool = False


CHIPS = {
    Arch.A2: _Chip(("int8",), only_sizes=(512, 64), quantises_only_pages=True),
    Arch.ASCEND950: _Chip(
        ("int8", *FP8),
        takes_any_scale_shape=True,
        uses_offsets=True,
        needs_whole_tiles_of_slots=True,
        skips_slots_past_the_end=True,
    ),
}


class Target(NamedTuple):
    """Where the part `name` of a token goes. An unpaged cache has a block for each batch entry."""

    name: str
    cache: Spec
    pages: Pages
    scale: Spec | None
    offset: Spec | None


def checked_targets(soc: Soc, args: Arguments) -> tuple[Target, Target]:
    """Those of the latent and of the rotated part."""
    kv, gamma, cos = args.kv, args.gamma, args.cos
    for tensor, rank in ((kv, 4), (cos, 4), (gamma, 1)):
        TORCH.rank(tensor, rank, rank)
    LOOKUP.chip(soc, CHIPS)
    if args.v:
        not_implemented("v", "a separate `v`", "Write it with `scatter_nd_update_`")
    if args.cache_mode in ("PA_BLK_BNSD", "PA_BLK_NZ"):
        remedy = "Give each token its own slot, in mode PA or PA_NZ"
        not_implemented("cache_mode", f"mode {args.cache_mode}", remedy)
    chip = CHIPS[soc.arch]
    _check_dtypes(args, chip)
    _check_tokens(args, chip)
    latent = _target(args, chip, "c_kv", args.ckv_cache, gamma.size)
    rope = _target(args, chip, "k_rope", args.k_cache, cos.shape[-1])
    layouts.check_same_slots(TILING, latent.cache, latent.pages, rope.cache, rope.pages)
    if latent.scale and rope.scale:
        TILING.same_dtype(latent.cache, rope.cache)
        if not chip.takes_any_scale_shape:
            TILING.rank(latent.scale, rope.scale.rank, rope.scale.rank, "like `k_rope_scale`")
    return latent, rope


def _check_dtypes(args: Arguments, chip: _Chip) -> None:
    kv, is_paged = args.kv, args.cache_mode in PAGED_MODES
    TILING.dtype(kv, ["float16", "bfloat16"])
    for tensor in (args.gamma, args.cos, args.sin):
        TILING.same_dtype(tensor, kv)
    TILING.dtype(args.index, ["int64", count_dtype()])
    for cache in (args.k_cache, args.ckv_cache):
        TILING.dtype(cache, [kv.dtype, *chip.code_dtypes])
        if chip.quantises_only_pages and not is_paged:
            TILING.dtype(cache, [kv.dtype], "in mode Norm", 'Page it, and pass `cache_mode="PA"`')


def _check_tokens(args: Arguments, chip: _Chip) -> None:
    kv, gamma, cos, index = args.kv, args.gamma, args.cos, args.index
    for tensor in vars(args).values():
        if isinstance(tensor, Spec):
            TILING.not_empty(tensor)
    (batch, _, length, _), rope_size = kv.shape, cos.shape[-1]
    TILING.shape(kv, (batch, 1, length, gamma.size + rope_size), when="for `gamma` and `cos`")
    TILING.shape(cos, (batch, 1, length, rope_size), (batch, 1, 1, rope_size))
    TILING.same_shape(args.sin, cos)
    if index.size != batch * length:
        TILING.shape(index, (batch * length,), (batch, length), when="for the tokens of `kv`")
    if chip.only_sizes:
        apart = "Call `rms_norm`, `rotary_mul` and `scatter_nd_update_`"
        TILING.shape(gamma, chip.only_sizes[:1], remedy=apart)
        TILING.shape(cos, cos.shape[:3] + chip.only_sizes[1:], remedy=apart)
    TILING.multiple(cos, -1, 2, "to turn pairs")


def _target(args: Arguments, chip: _Chip, name: str, cache: Spec, size: int) -> Target:
    scale = getattr(args, f"{name}_scale")
    offset = getattr(args, f"{name}_offset") if chip.uses_offsets else None
    holds_codes = cache.dtype != args.kv.dtype
    TILING.require(
        holds_codes == (scale is not None),
        f"{name}_scale",
        f"`{cache.name}` has dtype {cache.dtype}, "
        f"but `{name}_scale` is {'missing' if holds_codes else 'given'}",
        "Pass a scale for each 8-bit cache, and for no other",
    )
    for vector in filter(None, (scale, offset)):
        TILING.dtype(vector, ["float32"])
        if not chip.takes_any_scale_shape:
            TILING.shape(vector, (size,), (1, size))
        elif vector.size not in (1, size):
            TILING.shape(vector, (size,), (1,))
    return Target(name, cache, _pages(args, chip, cache, size), scale, offset)


def _pages(args: Arguments, chip: _Chip, cache: Spec, size: int) -> Pages:
    TILING.rank(cache, 4, 4)
    if args.cache_mode not in PAGED_MODES:
        batch, length = args.kv.shape[0], cache.shape[2]
        remedy = 'For caches of shape [P, S, 1, D], pass `cache_mode="PA"`'
        TILING.shape(cache, (batch, 1, length, size), when="in mode Norm", remedy=remedy)
        return Pages(batch, length, 1, size)
    (blocks, block_size, _, _), width = cache.shape, layouts.tile_width(cache)
    TILING.shape(cache, (blocks, block_size, 1, size), when=f"in mode {args.cache_mode}")
    if chip.needs_whole_tiles_of_slots:
        TILING.multiple(cache, 1, width, "as a block")
    if args.cache_mode != "PA_NZ":
        return Pages(blocks, block_size, 1, size)
    TILING.multiple(cache, -1, width, "for a cache of tiles")
    return Pages(blocks, block_size, 1, size, width)

"""The checks on the sparse mode, the mask and `pse_shift`."""

from jax_ascend.core.checks import TILING, not_implemented
from jax_ascend.core.spec import Spec
from jax_ascend.ops.attention import sparse_modes
from jax_ascend.ops.attention.inference.chips import Rules
from jax_ascend.ops.attention.inference.lengths import Lengths
from jax_ascend.ops.attention.inference.request import Request
from jax_ascend.ops.attention.sparse_modes import BANDED, CAUSAL_FROM_END, CAUSAL_FROM_START, WINDOW


def check_mode(call: Request) -> None:
    mode = call.mode
    TILING.require(
        call.mask or mode == BANDED,
        "atten_mask",
        f"`atten_mask` is None, but sparse mode {mode} needs one",
        sparse_modes.PASS_COMPRESSED if mode in sparse_modes.COMPRESSED_MODES else "Pass a mask",
    )
    if call.is_latent_decode:
        TILING.one_of("sparse_mode", mode, [BANDED, CAUSAL_FROM_END, WINDOW], "for latent decode")
    if call.is_uneven:
        modes = [BANDED, CAUSAL_FROM_START, CAUSAL_FROM_END]
        TILING.one_of("sparse_mode", mode, modes, "for these head sizes")
    TILING.require(
        not call.has_band or call.before + call.after >= 0,
        "pre_tokens",
        f"`pre_tokens` and `next_tokens` add up to {call.before + call.after}, which is negative",
        "Widen the band",
    )
    TILING.require(
        not (call.is_fast_tnd and call.mask and mode == BANDED),
        "atten_mask",
        "TND with grouped heads takes no mask in sparse mode 0",
        "Use sparse mode 3 or 4, or a padded layout",
    )


def check_mask(call: Request, chip: Rules) -> None:
    if not (mask := call.mask):
        return
    if call.has_compressed_mask:
        sparse_modes.check_compressed_shape(TILING, mask, call.mode, leading_ones=2)
        return
    is_usual = call.is_ordinary and (call.is_plain or call.layout == "BNSD_BSND")
    least = 2 if chip.takes_rank_2_masks and is_usual else 3
    TILING.rank(mask, least, 4, "as a full mask in this call")
    if mask.rank > 2:
        heads = (1,) * (mask.rank - 3)
        shapes = [(batch, *heads, *mask.shape[-2:]) for batch in (call.batch, 1)]
        TILING.shape(mask, *shapes, when="as a full mask, which all heads share")
    TILING.require(
        chip.masks_any_latent_heads or not call.is_latent_decode or call.heads.bit_count() == 1,
        call.names.heads,
        f"there are {call.heads} heads, but latent decode with a full mask needs a power of two",
        "Pad `query` with heads of zeros",
    )
    if not call.axes.is_packed:
        check_rows(mask, call.length)


def check_bias(call: Request) -> None:
    if not (bias := call.bias):
        return
    TILING.same_dtype(bias, call.query)
    TILING.rank(bias, 4, 4)
    shapes = [(batch, call.heads, *bias.shape[2:]) for batch in (call.batch, 1)]
    TILING.shape(bias, *shapes, when="for the sequences and the query heads")
    if not call.table:
        check_columns(bias, call.key_capacity)
    if bias.shape[2] == 1 < call.length:
        not_implemented(bias, "one row of `pse_shift` for several queries", "Repeat the row")
    check_rows(bias, call.length)


def check_decode_forms(call: Request) -> None:
    """What the kernel of `incre_flash_attention` asks of a call with one query to a sequence."""
    TILING.one_of("inner_precise", call.inner_precise, [0, 1], "in this call")
    if mask := call.mask:
        shapes = [(call.batch, *[1] * ones, *mask.shape[-1:]) for ones in range(3)]
        TILING.shape(mask, *shapes, when="to have one row for each sequence")
    if (bias := call.bias) and bias.rank == 4:
        TILING.shape(bias, (*bias.shape[:2], 1, bias.shape[3]), when="to have one row")
    for tensor in filter(None, (call.mask, call.bias)):
        if call.table and tensor.rank:
            check_columns(tensor, call.key_capacity)


def check_against_lengths(call: Request, lengths: Lengths) -> None:
    for tensor in filter(None, (call.mask if call.has_full_mask else None, call.bias)):
        if lengths.queries is not None:
            check_rows(tensor, int(lengths.queries.max()))
        if lengths.keys is not None:
            keys = int(lengths.keys.max())
            check_columns(tensor, keys + -keys % call.block_size if call.table else keys)


def check_columns(tensor: Spec, least: int) -> None:
    TILING.require(
        tensor.shape[-1] >= least,
        tensor,
        f"`{tensor.name}` has {tensor.shape[-1]} columns, but needs {least} to cover the keys",
        "Pad it on the right",
    )


def check_rows(tensor: Spec, least: int) -> None:
    TILING.require(
        tensor.shape[-2] >= least,
        tensor,
        f"`{tensor.name}` has {tensor.shape[-2]} rows, but needs {least} to cover the queries",
        "Give it a row for each query, since it does not broadcast along them",
    )

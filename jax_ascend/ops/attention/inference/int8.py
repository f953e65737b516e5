"""int8 keys and values, with a scale for each channel or one for all."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from jax_ascend.calling import Arguments
from jax_ascend.core.checks import TILING, Shape, either, not_implemented
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.attention import Pages
from jax_ascend.ops.attention import sparse_modes
from jax_ascend.ops.attention.inference import masks, shapes
from jax_ascend.ops.attention.inference.chips import Rules
from jax_ascend.ops.attention.inference.request import Quantisation, Request

_MOST_TILED_QUERIES = 16


def check_scope(call: Request, chip: Rules, modes: Mapping[str, int]) -> None:
    if not call.is_int8:
        return
    for name, mode in modes.items():
        if mode:
            not_implemented(name, f"`{name}` {mode}", "Pass 0, with a scale for each channel")
    if not (call.is_ordinary and call.is_plain) or call.sink or call.bias:
        not_implemented(
            call.key,
            "an int8 cache in this kind of call",
            "Use BSH, BSND or BNSD with one head size, and no rope, sink or `pse_shift`",
        )
    if call.has_tiled_cache and call.value.shape[-1] == 16 and not chip.runs_int8_as_decode:
        not_implemented(call.key, "an int8 cache in tiles of 16", "Use tiles of 32")
    if call.length > 1 and not call.has_tiled_cache:
        not_implemented(
            call.key,
            "an int8 cache with several queries to a sequence, unless it has rank 5,",
            "Dequantise the keys and values first",
        )


def routed(call: Request, chip: Rules) -> Request:
    """Without the arguments that an int8 call ignores even in its checks."""
    if call.quantisation.key_scale and chip.runs_int8_as_decode:  # The separate ones win.
        alone = call.quantisation._replace(scales=None, offsets=None)
        call = dataclasses.replace(call, quantisation=alone)
    if call.is_int8 and chip.runs_int8_as_decode:
        call = dataclasses.replace(call, query_lengths=None, has_mask_by_sequence=True)
    return call.without_band() if call.is_int8 and call.length == 1 else call


def check(call: Request, chip: Rules) -> None:
    given = [tensor for tensor in call.quantisation if tensor]
    if not call.is_int8:
        for tensor in given:
            rule = f"`{tensor.name}` is given, but `key` is {call.key.dtype} and not int8"
            TILING.refuse(tensor, rule, "Leave it out")
        return
    _check_pairs(call, chip)
    for tensor in given:
        TILING.same_dtype(tensor, call.query)
    if call.table:
        shapes.check_block_size(call, 32, shapes.LARGEST_DECODE_BLOCK, " for int8")
        shapes.check_cache_layout(call)
    if chip.runs_int8_as_decode:
        shapes.check_older_heads(call, "num_key_value_heads", call.key_heads)
        TILING.one_of("inner_precise", call.inner_precise, [0, 1], "for int8")
    elif call.length == 1:
        TILING.one_of("sparse_mode", call.mode, [sparse_modes.BANDED], "for one query on int8")
    if call.has_tiled_cache:
        _check_tiled(call, chip)
    else:
        _check_untiled(call, chip)


def _check_pairs(call: Request, chip: Rules) -> None:
    key_scale, value_scale, key_offset, value_offset, scales, offsets = call.quantisation
    for joint in filter(None, (scales, offsets)):
        remedy = "Pass the scales and offsets of keys and values separately"
        TILING.available(chip.runs_int8_as_decode, f"`{joint.name}`", joint, remedy)
    for of_keys, of_values in ((key_scale, value_scale), (key_offset, value_offset)):
        if bool(of_keys) != bool(of_values) and (alone := of_keys or of_values):
            other = "values" if of_keys else "keys"
            rule = f"`{alone.name}` is given, but the {other} have no such tensor"
            TILING.refuse(alone, rule, "Pass one for both")
    TILING.require(
        key_scale or (scales and not key_offset),
        call.names.key_scale,
        f"`{call.names.key_scale}` is None, but int8 keys and values need scales",
        "Pass the scales of both",
    )
    if key_scale and value_scale:
        TILING.same_shape(value_scale, key_scale)


def _check_untiled(call: Request, chip: Rules) -> None:
    scale, offsets = _scale_and_offsets(call.quantisation)
    if call.mask and call.has_full_mask:
        if chip.runs_int8_as_decode:
            each = (call.batch, *call.mask.shape[1:])
            TILING.shape(call.mask, each, when="to have an entry for each sequence, on int8")
        if call.table:
            masks.check_columns(call.mask, call.key_capacity)
    for offset in offsets:
        if offset.shape != scale.shape and chip.runs_int8_as_decode:
            not_implemented(offset, "an offset that is not shaped like its scale", "Broadcast it")
        TILING.same_shape(offset, scale)
    count, heads, size = 2 if call.quantisation.scales else 1, call.key_heads, call.head_size
    forms = [(count, heads, 1, size), (count, heads, size), (count, heads * size), (count,)]
    _require_implemented(scale, forms)
    if call.mode != sparse_modes.BANDED:
        not_implemented("sparse_mode", f"sparse mode {call.mode} with this int8 cache", "Pass 0")
    if call.inner_precise > 1:
        not_implemented("inner_precise", "`inner_precise` 2 or 3 with an int8 cache", "Pass 0 or 1")


def _check_tiled(call: Request, chip: Rules) -> None:
    scale, offsets = _scale_and_offsets(call.quantisation)
    when, heads, size = "with an int8 cache of rank 5", call.key_heads, call.head_size
    TILING.dtype(call.query, ["bfloat16"], when)
    TILING.require(
        size == 128 and call.length <= _MOST_TILED_QUERIES,
        call.query,
        f"there are {call.length} queries of size {size} to a sequence, but {when} there must be "
        f"at most {_MOST_TILED_QUERIES} of size 128",
        "Dequantise the keys and values first",
    )
    TILING.one_of("block_size", call.block_size, [128, 512], when)
    TILING.one_of("inner_precise", call.inner_precise, [1], when)
    for offset in offsets:
        TILING.refuse(offset, f"`{offset.name}` cannot go {when}", "Quantise symmetrically")
    mode = sparse_modes.BANDED if call.length == 1 else sparse_modes.CAUSAL_FROM_END
    TILING.one_of("sparse_mode", call.mode, [mode], f"for {call.length} queries {when}")
    if call.mask and call.length == 1:
        TILING.refuse(call.mask, f"one query to a sequence takes no mask {when}", "Leave it out")
    form = {"BNSD": (heads, 1, size), "BSND": (heads, size), "BSH": (heads * size,)}[call.layout]
    if chip.runs_int8_as_decode:
        TILING.require(
            not call.wants_lse, call.key, f"there is no `lse` {when}", "Do not ask for it"
        )
        if joint := call.quantisation.scales:
            TILING.refuse(joint, f"`{joint.name}` cannot go {when}", "Pass separate scales")
        TILING.shape(scale, form, when=f"in {call.layout} {when}")
        if call.mask:
            sparse_modes.check_compressed_shape(TILING, call.mask, mode, leading_ones=0)
    if call.wants_lse:
        not_implemented(call.key, f"`lse` {when}", "Do not ask for it")
    _require_implemented(scale, [form])
    if call.mask:
        _require_implemented(call.mask, [sparse_modes.COMPRESSED_SHAPE])


def _scale_and_offsets(given: Quantisation) -> tuple[Spec, list[Spec]]:
    scale = given.key_scale or given.scales
    assert scale is not None
    return scale, [each for each in (given.key_offset, given.value_offset, given.offsets) if each]


def _require_implemented(tensor: Spec, forms: list[Shape]) -> None:
    if tensor.shape not in forms:
        what = f"`{tensor.name}` of shape {list(tensor.shape)} with this int8 cache"
        not_implemented(tensor, what, f"Give it shape {either([list(form) for form in forms])}")


def dequantising(pages: Pages, call: Request, arrays: Arguments, index: int) -> Pages:
    """The keys, for `index` 0, or the values, with their scale and offset."""
    given = call.quantisation

    def read(separate: Spec | None, joint: Spec | None) -> jax.Array | None:
        if not (spec := separate or joint):
            return None
        array = getattr(arrays, spec.name)
        return jnp.broadcast_to((array if separate else array[index]).ravel(), pages.token_size)

    return pages._replace(
        scale=read((given.key_scale, given.value_scale)[index], given.scales),
        offset=read((given.key_offset, given.value_offset)[index], given.offsets),
    )

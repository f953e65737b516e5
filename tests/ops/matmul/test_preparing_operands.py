"""`trans_quant_param` and `convert_weight_to_int4pack`, and 64-bit scales with x64 on and off."""

import jax
import numpy as np
import pytest
from ops.matmul.product_data import words
from support import F32, assert_same, normal

import jax_ascend as ja
from validation import oracle

X1, X2 = words(np.int8, 5, 64), words(np.int8, 64, 16)
SCALE, OFFSET = normal(16, F32, 1, 0.002), normal(16, F32, 2, 50)
WORDS = oracle.trans_quant_param(SCALE, OFFSET)
WANT = oracle.quant_matmul(X1, X2, WORDS)  # int8, so the high halves matter.


def product(scale):
    return ja.quant_matmul(X1, X2, scale)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("round_mode", [0, 1])
def test_every_scale_and_the_edges_of_its_rounding(round_mode):
    kept = np.arange(2**19, dtype=np.uint32) << 13
    scale = (kept[:, None] | np.uint32([0, 0xFFF, 0x1000, 0x1001])).view(F32).ravel()
    offset = np.resize(F32([np.nan, np.inf, -np.inf, 1e30, *np.arange(-260, 260, 0.5)]), scale.size)
    with jax.enable_x64(True):
        got = ja.trans_quant_param(scale, offset, round_mode)
    assert_same(got, oracle.trans_quant_param(scale, offset, round_mode))


def test_with_x64_off_words_are_pairs_that_survive_jit_and_scan():
    pairs = ja.trans_quant_param(SCALE, OFFSET)
    assert_same(pairs, WORDS[..., None].view(np.uint32))

    @jax.jit
    def chain(stack, scale, offset):
        scanned = jax.lax.scan(lambda _, pairs: (None, product(pairs)), None, stack)[1]
        return scanned[0], product(ja.trans_quant_param(scale, offset))

    assert_same(chain(pairs[None], SCALE, OFFSET), (WANT, WANT))


def test_a_64_bit_scale_that_jit_does_not_see_is_read_whole():
    assert_same(product(WORDS), WANT)
    assert_same(jax.jit(lambda x1: ja.quant_matmul(x1, X2, WORDS))(X1), WANT)


@pytest.mark.parametrize("scale", [WORDS, WORDS.view(np.uint64), WORDS[:2].view(np.uint64)])
def test_a_narrowed_scale_is_refused_with_the_way_out(scale):
    with pytest.raises(ja.AclnnError, match=r"x64 is off.*scale\[..., None\].view\(np.uint32\)"):
        jax.jit(lambda s: ja.quant_matmul(X1, X2[:, : len(scale)], s)).trace(scale)


def test_with_x64_on_only_the_devices_type_is_taken():
    pairs = ja.trans_quant_param(SCALE, OFFSET)
    with jax.enable_x64(True), pytest.raises(ja.AclnnError, match=r"view\(np.int64\)\[..., 0\]"):
        product(pairs)
    assert_same(np.asarray(pairs).view(np.int64)[..., 0], WORDS)


def test_every_float_that_fp4_packing_can_tell_apart_and_words_that_look_like_nan():
    top = np.arange(2**10, dtype=np.uint32) << 22
    values = np.stack([top, top | 1, top | 2**22 - 1]).view(F32)
    signalling_nan = F32([0.5, 0, 0, 0, 0, -0.0, -6, 6])
    weight = np.concatenate([values.reshape(-1, 8), signalling_nan[None]])
    want = oracle.convert_weight_to_int4pack(weight).view(np.int32)
    assert want[-1] == 0x7F800001
    assert_same(np.asarray(ja.convert_weight_to_int4pack(weight)).view(np.int32), want)


def test_a_stack_loses_all_but_its_first_matrix_before_ascend950():
    weight = words(np.int32, 3, 4, 16)
    with pytest.warns(UserWarning, match="only the first matrix"):
        first = ja.convert_weight_to_int4pack(weight, soc="ascend910b")
    assert_same(first, oracle.convert_weight_to_int4pack(weight)[0])

import itertools

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from jax_ascend.core.dtypes import dtype_name
from jax_ascend.core.promotion import can_cast, promote

MIXABLE = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"]
MIXABLE += ["float64", "complex64", "complex128"]


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("bfloat16", [15, 283, "BF16", jnp.bfloat16, np.dtype(ml_dtypes.bfloat16)]),
        ("int4", [16, 285, "torch.quint4x2", jnp.int4]),
        ("float8_e4m3fn", [24, np.int64(292), "Float8_E4M3FN", ml_dtypes.float8_e4m3fn]),
        ("float4_e2m1fn", [296, "float4_e2m1fn_x2", ml_dtypes.float4_e2m1fn]),
        ("hifloat8", [290, "torch_npu.hifloat8", "HiFloat8"]),
    ],
)
def test_spellings(name, spellings):
    assert {dtype_name(spelling) for spelling in spellings} == {name}


def test_a_bare_acl_code_is_no_dtype_but_says_what_was_meant():
    assert dtype_name(36) == "36 (ACL's code for float8_e4m3fn, which torch_npu calls 292)"
    assert dtype_name(45) == "45"


@pytest.mark.parametrize("spelling", [True, 1.5, None, [1]])
def test_other_objects_are_type_errors(spelling):
    with pytest.raises(TypeError, match="`dst_type`"):
        dtype_name(spelling, "dst_type")


def test_promotion_and_casting_agree_with_torch():
    torch = pytest.importorskip("torch")
    for left, right in itertools.product(MIXABLE, repeat=2):
        a, b = getattr(torch, left), getattr(torch, right)
        assert promote(left, right) == dtype_name(torch.promote_types(a, b))
        assert can_cast(left, right) == torch.can_cast(a, b)

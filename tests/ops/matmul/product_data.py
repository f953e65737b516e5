"""Operands whose sums are exact in any order, so that products can be compared bit for bit."""

import ml_dtypes
import numpy as np
from support import E2M1, F32, normal

from validation import oracle

E8M0 = "float8_e8m0fnu"
FP4 = {"x1_dtype": E2M1, "x2_dtype": E2M1}


def words(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def small(dtype, *shape):
    """Integers from -4 to 4."""
    values = np.arange(-4, 5).astype(getattr(ml_dtypes, str(dtype), dtype))
    return np.random.default_rng(shape).choice(values, shape)


def exponents(*shape):
    return np.random.default_rng(shape).integers(126, 129, shape, np.uint8)


def powers(*shape):
    return np.exp2(exponents(*shape).astype(F32) - 130)


def scale_words(*shape, offset=None):
    return oracle.trans_quant_param(normal(shape, F32, 3, 0.002), offset)


def mx(m, k, n, x1_batch=(), x2_batch=()):
    """The arguments that make a call MX."""
    pairs = -(-k // 64)
    return {
        "scale": exponents(*x2_batch, pairs, n, 2),
        "pertoken_scale": exponents(*x1_batch, m, pairs, 2),
        "scale_dtype": E8M0,
        "pertoken_scale_dtype": E8M0,
        "group_sizes": [1, 1, 32],
    }

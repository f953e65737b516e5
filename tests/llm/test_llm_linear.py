"""Each scheme's linear layer loses what its number formats should, and no more."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_ascend as ja
from jax_ascend import llm
from jax_ascend.llm import linear, support


@pytest.mark.parametrize(
    ("name", "soc", "decibels"),
    [
        ("w8a8", "ascend310p", 41),
        ("w4a4", "ascend910b", 16),
        ("fp8", "ascend950", 29),
        ("hif8", "ascend950", 29),
        ("mxfp8", "ascend950", 28),
        ("mxfp4", "ascend950", 16),
        ("w4a8-mx", "ascend950", 19),
    ],
)
def test_norm_and_linear_layer(name, soc, decibels):
    scheme = support.fit(llm.SCHEMES[name], soc)
    rng = np.random.default_rng(0)
    x, residual, gamma, weight, bias = (
        rng.normal(mean, spread, shape).astype(jnp.dtype(scheme.dtype))
        for mean, spread, shape in [
            (0, 1, (16, 96)),
            (0, 1, (16, 96)),
            (1, 0.1, 96),
            (0, 1, (40, 96)),
            (0, 10, 40),
        ]
    )

    @jax.jit
    def layer(x, residual, gamma, weights):
        quantised, total = linear.add_norm_quantise(scheme, x, residual, gamma, 1e-6)
        return linear.apply(scheme, linear.quantise_weights(scheme, weights), quantised), total

    with ja.use_soc(soc):
        y, total = layer(x, residual, gamma, linear.Linear(weight, None, bias))

    assert y.dtype == x.dtype
    np.testing.assert_array_equal(total, x + residual)
    x, gamma, weight, bias, y = (np.asarray(a, float) for a in (total, gamma, weight, bias, y))
    product = x / np.sqrt(np.mean(x**2, 1, keepdims=True)) * gamma @ weight.T
    snr = 10 * np.log10(np.sum(product**2) / np.sum((y - bias - product) ** 2))
    assert snr == pytest.approx(decibels, abs=1.5)

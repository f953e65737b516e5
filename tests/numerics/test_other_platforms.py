"""Programs lowered for a GPU or a TPU, run on the CPU and held to the oracle."""

import jax
import numpy as np
import pytest
from support import BF16, E2M1, E4M3, F16, assert_same, normal, planted

import jax_ascend as ja
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FUSED = "add_rms_norm_dynamic_mx_quant"


def lowered_for(platform, op, arrays, options):
    function = jax.jit(lambda arrays: getattr(ja, op)(**arrays, **options))
    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(function, platforms=[platform], disabled_checks=anywhere)(arrays)
    return exported.call(arrays)


def inputs(platform, shape, seed):
    """A GPU's program relies on hardware that keeps subnormals, so it is given float16."""
    return planted(shape, F16 if platform == "cuda" else BF16, seed)


@pytest.mark.parametrize("platform", ["tpu", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("dynamic_quant", {"soc": "ascend910b"}),
        ("dynamic_quant_asymmetric", {"quant_mode": "perchannel", "dst_type": E4M3}),
        ("dynamic_mx_quant", {"dst_type": E2M1, "round_mode": "floor"}),
    ],
)
def test_quantisers(op, options, platform):
    arrays = {"input": inputs(platform, (100, 80), seed=0)}
    want = getattr(oracle, op)(**arrays, **options)
    assert_same(lowered_for(platform, op, arrays, options), want)


@pytest.mark.parametrize("platform", ["cuda", pytest.param("tpu", marks=pytest.mark.slow)])
def test_the_fused_quantiser(platform):
    x1, x2 = (inputs(platform, (100, 96), seed) for seed in range(2))
    gamma, beta = normal((2, 96), x1.dtype)
    arrays = {"x1": x1, "x2": x2, "gamma": gamma, "beta": beta}
    options = {"dst_type": E4M3, "output_rstd": True}
    got = lowered_for(platform, FUSED, arrays, options)
    reference = getattr(oracle, FUSED)
    assert_same(got[3], reference(**arrays, **options)[3], {"rtol": 1e-6, "atol": 0})
    assert_same(got, reference(**arrays, **options, rstd=np.asarray(got[3])))

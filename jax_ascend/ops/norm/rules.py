"""What the RMS-norm operators share."""

from jax_ascend.calling import Result, each
from jax_ascend.core.spec import Spec
from jax_ascend.numerics.variation import NORM_SUM

USUAL_EPSILONS = each(epsilon=(1e-6, 1e-5))
# Zeros would join the mean, so the usual advice to pad would change every result.
NORMALISE_APART = "Normalise first, then pad and quantise in a second call"


def rstd_result(x: Spec, gamma: Spec) -> Result:
    """One value for each row, with size 1 on the normalised axes."""
    leading = x.shape[: max(x.rank - gamma.rank, 0)]
    return Result.scale((*leading, *[1] * gamma.rank)).behind(NORM_SUM)

"""A residual sum and RMS normalisation before a quantiser with given scales."""

from validation.oracle.chips import generation
from validation.oracle.codecs import store, stored_zeros
from validation.oracle.dtypes import Array, DtypeArgument, dtype_name
from validation.oracle.floats import f32, quiet, round_to, through
from validation.oracle.norm.rms import rms_norm
from validation.oracle.steps import divide, plus

# Known only roughly: it is where a bfloat16 row outgrows the buffer of an A2 core.
_LONGEST_ROW_OF_ROUNDED_SUMS = 12224


@quiet
def add_rms_norm_quant(
    x1: Array,
    x2: Array,
    gamma: Array,
    scales1: Array,
    zero_points1: Array | None,
    beta: Array | None = None,
    scales2: Array | None = None,
    zero_points2: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: DtypeArgument = None,
    soc: str = "ascend950",
    vector_cores: int = 48,
    rstd: Array | None = None,
) -> tuple[Array, Array, Array]:
    """Returns `(y1, y2, x)`. Without `scales2`, `y2` is the cast of the unscaled values."""
    dtype, name = x1.dtype.name, dtype_name(dst_type, "int8")
    if x1.size == 0:
        return stored_zeros(x1.shape, name), stored_zeros(x1.shape, name), x1.copy()
    wide_sum = f32(x1) + f32(x2)
    x = round_to(wide_sum, dtype)

    is_950 = generation(soc) == "950"
    is_large = x.size // gamma.size > vector_cores or gamma.size > _LONGEST_ROW_OF_ROUNDED_SUMS
    keeps_wide_sum = is_950 or (dtype == "bfloat16" and beta is None and is_large)
    measured = wide_sum if keeps_wide_sum else f32(x)
    normalised = measured * rms_norm(measured, gamma, epsilon, soc=soc, rstd=rstd)[1]
    if dtype == "float16" and not is_950:
        z = plus(through(through(normalised, dtype) * f32(gamma), dtype), beta)
    else:
        z = plus(normalised * f32(gamma), beta)

    def quantised(scales: Array | None, zero_points: Array | None) -> Array:
        if scales is None:
            return store(z, name)
        scaled = divide(z, scales, soc) if div_mode else z * f32(scales)
        return store(plus(scaled, zero_points), name)

    return quantised(scales1, zero_points1), quantised(scales2, zero_points2), x

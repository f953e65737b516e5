"""64-bit scales as a contract sees them, whether or not x64 is on.

While x64 is off, `jax.jit` keeps only the low half of an int64 argument. So a word then travels as
a pair of uint32 along an extra last axis, which are the same bytes. The kernels read either form.
"""

import dataclasses

import jax

from jax_ascend.calling import domains
from jax_ascend.core.checks import ACLNN, Shape
from jax_ascend.core.spec import Spec


def words_result(shape: Shape) -> Spec:
    """Describes a result of 64-bit scales."""
    return Spec.new(shape, "int64") if jax.enable_x64.value else Spec.new((*shape, 2), "uint32")


def as_words(scale: Spec) -> Spec:
    """`scale` as a device would have it, for the checks: pairs count as int64 words.

    Refuses a scale that `jit` has narrowed. Any other comes back as it is.
    """
    is_pairs = scale.dtype == "uint32" and scale.rank >= 2 and scale.shape[-1] == 2
    if is_pairs:
        ACLNN.require(
            not jax.enable_x64.value,
            scale,
            f"`{scale.name}` holds pairs of uint32, which stand for int64 only while x64 is off",
            f"Pass `np.asarray({scale.name}).view(np.int64)[..., 0]`",
        )
        return dataclasses.replace(scale, shape=scale.shape[:-1], dtype="int64")
    ACLNN.require(
        scale.dtype not in ("int32", "uint32"),
        scale,
        f"`{scale.name}` has dtype {scale.dtype}, which is what JAX leaves of a 64-bit scale while "
        "x64 is off",
        "Make it with `trans_quant_param`. Or pass the 64-bit NumPy original: as it is with x64 "
        f"on, and as `{scale.name}[..., None].view(np.uint32)` with x64 off",
    )
    return scale


def scale_domains(*scales: Spec | None) -> dict[str, domains.Domain]:
    """For `Recipe.domains`: valid values for those `scales` that are words or E8M0 codes."""
    by_storage = {
        "int64": domains.scale_words,
        "uint64": domains.scale_words,
        "uint8": domains.exponent_codes,
    }
    stored = {scale.name.partition("[")[0]: scale.storage_dtype.name for scale in scales if scale}
    return {name: by_storage[dtype] for name, dtype in stored.items() if dtype in by_storage}

"""The linear methods: how each kind of scheme stores its weights, and which operators it calls."""

from jax_ascend.nn.methods.base import Weights
from jax_ascend.nn.methods.dynamic import Blocks, Mx, PerToken
from jax_ascend.nn.methods.float_inputs import MxWeightOnly, Unquantized, WeightOnly
from jax_ascend.nn.methods.static import Static
from jax_ascend.nn.methods.w4a8 import W4A8
from jax_ascend.nn.schemes import Scheme

__all__ = ["Weights", "method_of"]


def method_of(scheme: Scheme) -> type[Weights]:
    """The one place where a scheme's fields choose between operators."""
    if scheme.weights is None:
        return Unquantized
    if scheme.activations is None:
        return MxWeightOnly if scheme.mx else WeightOnly
    if scheme.static:
        return Static
    if scheme.mx:
        return Mx
    if scheme.block_size:
        return Blocks
    return W4A8 if (scheme.weights, scheme.activations) == ("int4", "int8") else PerToken

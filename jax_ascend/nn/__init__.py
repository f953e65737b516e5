"""Quantised arrays and layers. Each is the operator calls that a serving stack makes."""

from jax_ascend.nn.contraction import dot_general
from jax_ascend.nn.dense import linear
from jax_ascend.nn.experts import moe
from jax_ascend.nn.methods import Weights
from jax_ascend.nn.preparing import prepare
from jax_ascend.nn.quantized import Quantized
from jax_ascend.nn.quantizers import fake_quantize, quantize
from jax_ascend.nn.routing import Router, Routing, route
from jax_ascend.nn.schemes import SCHEMES, Scheme

__all__ = [
    "SCHEMES",
    "Quantized",
    "Router",
    "Routing",
    "Scheme",
    "Weights",
    "dot_general",
    "fake_quantize",
    "linear",
    "moe",
    "prepare",
    "quantize",
    "route",
]

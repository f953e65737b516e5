"""How a chip runs a scheme, found by tracing its calls on shapes alone."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp

import jax_ascend as ja
from jax_ascend.nn.methods import method_of
from jax_ascend.nn.operands import accepts, half_float
from jax_ascend.nn.schemes import SCHEMES, Scheme

_ANY_WIDTH = 256  # Every format packs it, so a refusal at this width is the chip's.


@functools.cache
def fit(scheme: Scheme, soc: str) -> Scheme:
    """The scheme as this chip runs it. Refuses one that it lacks.

    `dtype` is settled, and a bias or a norm that the chip's operators do not take is done apart.
    """
    scheme = settled(scheme, soc)
    with lacking(scheme, soc):
        _trace(scheme, soc)
    takes_bias = scheme.bias != "after" and accepts(_trace, scheme, soc, has_bias=True)
    # The fused operators have no `dst_type_max`.
    fuses = scheme.fuse_norm and not scheme.dst_type_max
    fuses = fuses and accepts(_trace, scheme, soc, has_norm=True)
    return dataclasses.replace(scheme, bias=scheme.bias if takes_bias else "after", fuse_norm=fuses)


def settled(scheme: Scheme, soc: str) -> Scheme:
    """The scheme with a `dtype`, and the types that go with it."""
    scheme = dataclasses.replace(scheme, dtype=scheme.dtype or half_float(soc))
    if scheme.dtype != "float16":
        return scheme
    # A float16 result takes no 16-bit scale, and beside float16 inputs the bias is float16.
    bias = "vector" if scheme.activations is None and scheme.bias == "float32" else scheme.bias
    return dataclasses.replace(scheme, scale_dtype="float32", bias=bias)


def schemes_of(soc: str) -> list[Scheme]:
    """The built-in schemes that a chip has for dense layers."""
    return [scheme for scheme in SCHEMES.values() if accepts(_trace, settled(scheme, soc), soc)]


@contextlib.contextmanager
def lacking(scheme: Scheme, soc: str) -> Iterator[None]:
    """Puts the chip's own schemes in front of an operator's refusal."""
    try:
        yield
    except ja.AclnnError as error:
        names = [other.name for other in schemes_of(soc)]
        if scheme.name in names and scheme.dtype != half_float(soc):
            summary = f"{scheme.name} in {scheme.dtype}. Use {half_float(soc)}"
        elif names:
            summary = f"{scheme.name}. Choose from {', '.join(names)}, or another chip"
        else:
            summary = f"{scheme.name}. Choose another chip"
        message = f"{soc} lacks the scheme {summary}.\nThe refused call is {error}"
        raise ja.AclnnError(message, error.status, error.stage) from None


def _trace(scheme: Scheme, soc: str, has_bias: bool = False, has_norm: bool = False) -> None:
    def layer() -> jax.Array:
        x = jnp.zeros((_ANY_WIDTH, _ANY_WIDTH), scheme.dtype)
        weights = method_of(scheme).prepare(scheme, x, x[0] if has_bias else None, x)
        return weights.add_norm(x, x, x[0], 1e-6)[1] if has_norm else weights(x)

    with ja.use_soc(soc):
        # An unquantised product calls no operator, but the chip must have its type for the norms.
        ja.plan(ja.rms_norm, *[jax.ShapeDtypeStruct((_ANY_WIDTH,), scheme.dtype)] * 2)
        jax.eval_shape(layer)

"""How a chip runs a scheme, found by tracing its calls on shapes alone."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax

import jax_ascend as ja
from jax_ascend.calling.call import shapes_only
from jax_ascend.nn.methods import method_of
from jax_ascend.nn.operands import accepts, half_float
from jax_ascend.nn.schemes import SCHEMES, Scheme

_ANY_WIDTH = 256  # Every format packs it, so a refusal at this width is the chip's.

# Traces a layer under a settled scheme, on a chip.
Trace = Callable[[Scheme, str], None]


@functools.cache
def fit(scheme: Scheme, soc: str) -> Scheme:
    """The scheme as this chip runs it. Refuses one that it lacks.

    `dtype` is settled, and a bias or a norm that the chip's operators do not take is done apart.
    """
    scheme = settled(scheme, soc)
    with lacking(scheme, soc, _trace):
        _trace(scheme, soc)
    takes_bias = scheme.bias != "after" and accepts(_trace, scheme, soc, has_bias=True)
    # The fused operators have no `dst_type_max`.
    fuses = scheme.fuse_norm and not scheme.dst_type_max
    fuses = fuses and accepts(_trace, scheme, soc, has_norm=True)
    return dataclasses.replace(scheme, bias=scheme.bias if takes_bias else "after", fuse_norm=fuses)


@functools.cache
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
    return _having(soc, _trace)


@contextlib.contextmanager
def lacking(scheme: Scheme, soc: str, trace: Trace, purpose: str = "") -> Iterator[None]:
    """Turns an operator's refusal into one of the scheme, whose `__cause__` it is."""
    try:
        yield
    except ja.AclnnError as error:
        names = [other.name for other in _having(soc, trace)]
        rule = f"{soc} lacks the scheme {scheme.name}{purpose}"
        if scheme.name in names and scheme.dtype != half_float(soc):
            rule, remedy = f"{rule} in {scheme.dtype}", f"Use {half_float(soc)}"
        elif names:
            remedy = f"Choose from {', '.join(names)}, or another chip"
        else:
            remedy = "Choose another chip"
        refusal = error.reworded(f"{rule}. {remedy}.\nThe refused call is {error}")
        refusal.argument, refusal.rule, refusal.remedy = "scheme", rule, remedy
        raise refusal from error


def trace_layer(layer: Callable[[jax.Array], object], scheme: Scheme, soc: str) -> None:
    """Traces a function of one square matrix."""
    square = jax.ShapeDtypeStruct((_ANY_WIDTH, _ANY_WIDTH), scheme.dtype)
    with ja.use_soc(soc), shapes_only(True):
        # An unquantised product calls no operator, but the chip must have its type for the norms.
        ja.plan(ja.rms_norm, square, square)
        jax.eval_shape(layer, square)


def _having(soc: str, trace: Trace) -> list[Scheme]:
    def has(scheme: Scheme) -> bool:
        try:
            trace(settled(scheme, soc), soc)
        except ValueError:  # The chip's refusal, or a method that has no such layer.
            return False
        return True

    return list(filter(has, SCHEMES.values()))


def _trace(scheme: Scheme, soc: str, has_bias: bool = False, has_norm: bool = False) -> None:
    def layer(x: jax.Array) -> jax.Array:
        weights = method_of(scheme).prepare(scheme, x, x[0] if has_bias else None, x)
        return weights.add_norm(x, x, x[0], 1e-6)[1] if has_norm else weights(x)

    trace_layer(layer, scheme, soc)

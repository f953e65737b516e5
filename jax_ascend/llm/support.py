"""Whether a chip runs a scheme, found by planning the decoder's calls on shapes alone."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

import jax_ascend as ja
from jax_ascend.core.soc import DEFAULT_SOC, ambient_soc, resolve_soc
from jax_ascend.llm import linear
from jax_ascend.llm.config import Config
from jax_ascend.llm.schemes import SCHEMES, Scheme
from jax_ascend.llm.selection import Selection

_ANY_WIDTH = 64  # Every format packs it, so a refusal at this width is the chip's.


def choose_soc(soc: str | None) -> str:
    return (ambient_soc() or DEFAULT_SOC if soc is None else resolve_soc(soc)).name


def schemes_of(soc: str) -> list[Scheme]:
    """The built-in schemes that a chip has."""
    return [scheme for scheme in SCHEMES.values() if _accepts(_fit, scheme, soc)]


def fit(scheme: Scheme, soc: str) -> Scheme:
    """The scheme as this chip runs it, with its `dtype` settled. Refuses one that it lacks."""
    names = ", ".join(other.name for other in schemes_of(soc))
    way_out = f"Choose from {names}, or another chip" if names else "Choose another chip"
    with _refusing(f"{soc} lacks the scheme {scheme.name}. {way_out}"):
        return _fit(scheme, soc)


def check_widths(scheme: Scheme, soc: str, config: Config, selection: Selection) -> None:
    """Refuses a model whose widths the chip, or a fitted scheme's storage, cannot take."""
    with ja.use_soc(soc):
        with _refusing(f"{soc} cannot run a model of these widths. Choose another chip"):
            _plan_unquantised(scheme, config.width, config.mlp_width, config.head_width)
        for key, projection in config.projections.items():
            if scheme.quantises and any(selection[key]):
                name = projection.parts[0][0]
                with _refusing(
                    f"{scheme.name} cannot quantise {name}, which has {projection.inputs} inputs. "
                    f"Choose another scheme, or skip '{name}'"
                ):
                    _plan_linear(scheme, projection.inputs, projection.outputs, projection.has_bias)


def _fit(scheme: Scheme, soc: str) -> Scheme:
    dtype = scheme.dtype or ("bfloat16" if resolve_soc(soc).has_bfloat16 else "float16")
    scheme = dataclasses.replace(scheme, dtype=dtype)
    with ja.use_soc(soc):
        _plan_unquantised(scheme, _ANY_WIDTH, _ANY_WIDTH, _ANY_WIDTH)
        if not scheme.quantises:
            return scheme
        if dtype == "float16":  # No form takes a 16-bit scale with a float16 result.
            scheme = dataclasses.replace(scheme, scale_dtype="float32")
        _plan_linear(scheme, _ANY_WIDTH, _ANY_WIDTH, has_bias=False)
        takes_bias = _accepts(_plan_linear, scheme, _ANY_WIDTH, _ANY_WIDTH, True)
        rows, gamma = _shape(scheme, 1, _ANY_WIDTH), _shape(scheme, _ANY_WIDTH)
        # The fused operators have no `dst_type_max`.
        fuses = not scheme.dst_type_max and _accepts(
            _plan, linear.fused_norm(scheme), rows, rows, gamma
        )
    return dataclasses.replace(
        scheme, bias=scheme.bias if takes_bias else "after", fuse_norm=scheme.fuse_norm and fuses
    )


def _plan_unquantised(scheme: Scheme, width: int, mlp_width: int, head_width: int) -> None:
    rows, heads = _shape(scheme, 1, width), _shape(scheme, 1, 1, 1, head_width)
    ja.plan(ja.add_rms_norm, rows, rows, _shape(scheme, width))
    ja.plan(ja.rotary_mul, heads, heads, heads)
    ja.plan(ja.swiglu, _shape(scheme, 1, 2 * mlp_width))


def _plan_linear(scheme: Scheme, inputs: int, outputs: int, has_bias: bool) -> None:
    x = linear.Quantised(*_plan(linear.activation_quantiser(scheme), _shape(scheme, 1, inputs)))
    codes, scale = _plan(linear.weight_quantiser(scheme), _shape(scheme, outputs, inputs))
    bias = _shape(scheme, outputs) if has_bias else None
    weights = jax.eval_shape(functools.partial(linear.arrange, scheme), codes, scale, bias)
    _plan(linear.matmul(scheme, x, weights))


def _plan(call: functools.partial[Any], *operands: jax.ShapeDtypeStruct) -> Any:
    return ja.plan(call.func, *call.args, *operands, **call.keywords).outputs


def _shape(scheme: Scheme, *shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, scheme.dtype)


def _accepts(planner: Callable[..., Any], *arguments: Any) -> bool:
    try:
        planner(*arguments)
    except ja.AclnnError:
        return False
    return True


@contextlib.contextmanager
def _refusing(summary: str) -> Iterator[None]:
    """Puts what a refusal means for the model in front of the operator's own words."""
    try:
        yield
    except ja.AclnnError as error:
        message = f"{summary}.\nThe refused call is {error}"
        raise ja.AclnnError(message, error.status, error.stage) from None

"""The first phase, shared by direct calls and plans: describe, choose the chip, check."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import jax

from jax_ascend.core.checks import NULL, TORCH, Refusal
from jax_ascend.core.soc import DEFAULT_SOC, FAMILIES, Soc, ambient_soc, resolve_soc
from jax_ascend.core.spec import Spec
from jax_ascend.ops.arguments import (
    Kind,
    Parameter,
    require_static,
    scalar_key,
    static_key,
    tensor_key,
)
from jax_ascend.ops.call import Call
from jax_ascend.ops.recipe import Recipe

Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_CACHED_CALLS = 512  # For each operator. A call holds a compiled program.
_KEYS = {Kind.TENSOR: tensor_key, Kind.SCALAR: scalar_key}


@dataclasses.dataclass(eq=False)
class Operator:
    """A public function with its contract.

    A contract takes the chip, then the function's arguments as `arguments.py` describes them. It
    raises a `Refusal` or returns a `Recipe`.
    """

    function: Callable[..., Any]
    contract: Callable[..., Recipe]
    results: tuple[str, ...]
    differentiable: bool = False
    returns_tensor: bool = False

    def __post_init__(self) -> None:
        self.name = self.function.__name__
        self.signature = inspect.signature(self.function)
        annotations = typing.get_type_hints(getattr(self.contract, "func", self.contract))
        self.parameters = {
            name: Parameter.from_annotation(name, annotations[name])
            for name in self.signature.parameters
            if name != "soc"
        }
        self._keys = [(name, _KEYS.get(p.kind, static_key)) for name, p in self.parameters.items()]
        self._calls: dict[Hashable, Call] = {}

    def bind(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(self.signature.parameters)
            raise TypeError(f"{self.name}: {error}. Its arguments are {names}.") from None
        bound.apply_defaults()
        return bound.arguments

    def prepare(self, arguments: Mapping[str, Any]) -> Call:
        """Checks a call, or recalls the outcome for the same static signature."""
        try:
            key = (arguments["soc"], ambient_soc(), *[of(arguments[n]) for n, of in self._keys])
            call = self._calls.get(key)
        except (AttributeError, TypeError):  # The checks will name the odd argument.
            return self._check(arguments)
        if call is None:
            call = self._calls[key] = self._check(arguments)
            for oldest in list(self._calls)[:-_MAX_CACHED_CALLS]:
                self._calls.pop(oldest, None)
        return call

    def _check(self, arguments: Mapping[str, Any]) -> Call:
        described = {n: p.describe(self.name, arguments[n]) for n, p in self.parameters.items()}
        specs = [spec for spec in described.values() if isinstance(spec, Spec)]
        soc = self._choose_soc(arguments["soc"], specs)
        try:
            recipe = self._recipe(soc, described)
        except Refusal as refusal:
            accepting = [name for name, other in FAMILIES.items() if self._takes(other, described)]
            raise refusal.error(f"{self.name} on {soc.name}", accepting) from None
        except jax.errors.InconclusiveDimensionOperation:
            shapes = ", ".join(f"`{spec.name}` has shape {spec.shape}" for spec in specs)
            raise TypeError(
                f"{self.name}: {shapes}, but the checks and the tiling need concrete sizes. "
                "Export the call once for each shape."
            ) from None
        operands = {n: described[n] for n, p in self.parameters.items() if not p.is_static}
        return Call(
            self.name,
            soc,
            recipe,
            operands,
            differentiable=self.differentiable,
            as_tensors=self.returns_tensor,
        )

    def _recipe(self, soc: Soc, described: dict[str, Any]) -> Recipe:
        for name, value in described.items():
            present = value is not None or self.parameters[name].optional
            NULL.require(present, f"`{name}` is None, but is required", "Pass a value for it")
        for value in described.values():
            if isinstance(value, Spec):
                value.check_layout()
        return self.contract(soc, **described)

    def _takes(self, soc: Soc, described: dict[str, Any]) -> bool:
        try:
            self._recipe(soc, described)
        except (Refusal, NotImplementedError):
            return False
        return True

    def _choose_soc(self, named: str | Soc | None, specs: list[Spec]) -> Soc:
        require_static(self.name, "soc", named)
        claims = [(f"`{spec.name}` is on", spec.layout.soc) for spec in specs if spec.layout.soc]
        # A chip's name says more than its family's, so it goes first.
        claims.sort(key=lambda claim: claim[1].name == claim[1].family)
        if named is not None:
            claims.insert(0, ("`soc` is", resolve_soc(named)))
        for index, (who, soc) in enumerate(claims):
            for other_who, other in claims[:index]:
                if not soc.agrees_with(other):
                    reason = f"{other_who} {other.name}, but {who} {soc.name}"
                    remedy = "Use one chip; `tensor.dense()` gives an array that belongs to none"
                    raise Refusal(TORCH, reason, remedy).error(self.name)
        return claims[0][1] if claims else ambient_soc() or DEFAULT_SOC


OPERATORS: dict[str, Operator] = {}


def operator(
    contract: Callable[..., Recipe], *results: str, **traits: bool
) -> Callable[[Function], Function]:
    """Registers a public function under its contract and the names of its results."""

    def register(function: Function) -> Function:
        OPERATORS[function.__name__] = Operator(function, contract, results, **traits)
        return function

    return register


def dispatch(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """The whole body of a public function: check, then run."""
    return OPERATORS[function.__name__].prepare(arguments)(arguments)


def find_operator(op: Callable[..., Any] | str) -> Operator:
    """The operator that a public function or its name stands for."""
    name = op.removeprefix("npu_") if isinstance(op, str) else getattr(op, "__name__", "")
    found = OPERATORS.get(name)
    if found is None or not (isinstance(op, str) or op is found.function):
        raise (ValueError if isinstance(op, str) else TypeError)(
            f"`op` is {op!r}, but must be one of jax_ascend's operators: "
            f"{', '.join(sorted(OPERATORS))}."
        )
    return found

"""Declaring an operator, and the first phase of a call: describe, choose the chip, check."""

import contextlib
import dataclasses
import inspect
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jax_ascend.calling.call import Call
from jax_ascend.calling.parameters import (
    Arguments,
    Kind,
    Parameter,
    as_integers,
    require_static,
    specs_in,
)
from jax_ascend.calling.recipe import Recipe
from jax_ascend.core.checks import NULL, TORCH, Refusal
from jax_ascend.core.errors import UnimplementedError, UserTypeError, UserValueError
from jax_ascend.core.soc import DEFAULT_SOC, FAMILIES, Arch, Soc, ambient_soc, resolve_soc
from jax_ascend.core.spec import Spec
from jax_ascend.core.tensor import Tensor, unwrapped

Function = TypeVar("Function", bound=Callable[..., Any])
# Raises a `Refusal`, or says how to compute the call.
Contract = Callable[[Soc, Arguments], Recipe]


@dataclasses.dataclass(frozen=True)
class InTorch:
    """Where torch_npu's function differs from the operator.

    Attributes:
      is_aten: it is torch's own function of this name, and not `npu_<name>`.
      hidden: arguments that it does not take, and `rules` works out.
      rules: the checks on what only a torch tensor has. It takes the described arguments, any of
        which may be `None`, and the names of those that require a gradient. It returns the
        arguments to change.
      returns_updated: whether it returns the arguments that it writes. If not, it returns only the
        other results, or `None`.
      functional: the name of a second function, which writes nothing and returns every result.
      out_names: what its overload `.out` calls the results. With that overload comes the function
        that ends in `_get_max_workspace`.
      integers: the results that it returns as Python integers.
      constants: the results that its backward pass ignores, besides scales.
      on_host: the `Integers` that it takes as tensors, with the chips that want each on the CPU.
    """

    is_aten: bool = False
    hidden: tuple[str, ...] = ()
    rules: Callable[[Arguments, frozenset[str]], Mapping[str, object]] | None = None
    returns_updated: bool = True
    functional: str | None = None
    out_names: tuple[str, ...] = ()
    integers: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()
    on_host: Mapping[str, tuple[Arch, ...]] = dataclasses.field(default_factory=dict)


class Operator:
    """A public function with its contract. `operator` explains the arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        contract: Contract,
        results: tuple[str, ...],
        aclnn: Sequence[str],
        look_alikes: Sequence[Mapping[str, Any]],
        in_torch: InTorch,
        returns_tensor: bool,
        aclnn_defaults: Mapping[str, Mapping[str, Any]],
        updates: Mapping[str, str],
        atb: str | None,
    ) -> None:
        self.function, self.contract, self.results = function, contract, results
        self.look_alikes, self.in_torch, self.returns_tensor = look_alikes, in_torch, returns_tensor
        self.name = function.__name__
        camel_case = "Inplace" * self.name.endswith("_") + self.name.title().replace("_", "")
        in_aclnn = () if atb else dict.fromkeys([*aclnn, camel_case])
        self.aclnn_names = tuple(f"aclnn{name}" for name in in_aclnn)
        self.atb_name = atb and f"{atb}Operation"
        self.torch_name = f"_npu_{self.name}" if atb else f"npu_{self.name}"
        self._aclnn_defaults = {f"aclnn{name}": each for name, each in aclnn_defaults.items()}
        annotations = typing.get_type_hints(function)
        declared = inspect.signature(function).parameters
        self.parameters = {
            name: Parameter.from_annotation(name, annotations[name])
            for name in declared
            if name != "soc"
        }
        self.updates = self._checked_updates(updates)
        self.signature = inspect.Signature(
            [p.replace(annotation=p.empty) for p in declared.values()]
        )
        returned = annotations["return"]
        kinds = typing.get_args(returned) if len(results) > 1 else [returned]
        self.returns_lists = [typing.get_origin(kind) is list for kind in kinds]
        self._keys = [(name, parameter.key) for name, parameter in self.parameters.items()]
        # These are small. JAX holds their programs, until `jax.clear_caches`.
        self._calls: dict[Hashable, Call] = {}

    def _checked_updates(self, declared: Mapping[str, str]) -> dict[str, str]:
        """By result and in their order, the argument that it updates."""
        written = [name for name, parameter in self.parameters.items() if parameter.is_written]
        pairs = {name: name for name in written if name in self.results} | dict(declared)
        updates = {name: pairs[name] for name in self.results if name in pairs}
        if updates != pairs or sorted(updates.values()) != sorted(written):
            raise TypeError(
                f"{self.name} writes {written}, but its results update {pairs}. Give each written "
                "argument one result, by its name or with `updates`."
            )
        if not self.in_torch.returns_updated and any(self.parameters[n].optional for n in written):
            raise TypeError(f"{self.name} must return a result whose argument may be left out.")
        return updates

    def bind(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(self.signature.parameters)
            raise UserTypeError(f"{self.name}: {error}. Its arguments are {names}.") from None
        bound.apply_defaults()
        return bound.arguments

    def implied_by(self, op: Callable[..., Any] | str, args: Sequence[Any]) -> dict[str, Any]:
        """The defaults that differ under the name `op`, but for those that `args` already give."""
        positional = list(self.parameters)[: len(args)]
        defaults = self._aclnn_defaults.get(op, {}) if isinstance(op, str) else {}
        return {name: value for name, value in defaults.items() if name not in positional}

    def describe(self, arguments: Mapping[str, Any]) -> Arguments:
        try:
            return Arguments(
                **{n: p.describe(self.name, arguments[n]) for n, p in self.parameters.items()}
            )
        except UnimplementedError as error:
            raise error.in_operator(self.name) from None

    def prepare(self, arguments: Mapping[str, Any]) -> Call:
        """Checks a call, or recalls the outcome for the same static signature."""
        try:
            setting = arguments["soc"], ambient_soc(), jax.enable_x64.value
            key = (setting, *[key_of(arguments[name]) for name, key_of in self._keys])
            call = self._calls.get(key)
        except (AttributeError, TypeError, OverflowError):  # The checks will name the odd argument.
            call = self._check(arguments)
        if call is None:
            call = self._calls[key] = self._check(arguments)
        if call.recipe.value_checks:
            with self._naming_refusals(call.soc):
                call.recipe.value_checks(self._known(arguments, call.recipe.inspected))
        return call

    def _known(self, arguments: Mapping[str, Any], inspected: Sequence[str]) -> Arguments:
        def known(name: str) -> np.ndarray | jax.Array | None:
            value = unwrapped(as_integers(arguments[name]))
            is_kept = name in inspected and isinstance(value, jax.Array)
            storage = value.storage if isinstance(value, Tensor) else value
            is_unknown = isinstance(storage, jax.core.Tracer | jax.ShapeDtypeStruct | None)
            return None if is_unknown else value if is_kept else np.asarray(value)

        names = [name for name, each in self.parameters.items() if each.kind == Kind.INTEGERS]
        return Arguments(**{name: known(name) for name in (*names, *inspected)})

    @contextlib.contextmanager
    def _naming_refusals(
        self, soc: Soc, is_taken_on: Callable[[Soc], bool] = lambda _: False
    ) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            accepting = [name for name, other in FAMILIES.items() if is_taken_on(other)]
            raise refusal.error(self.name, soc.name, accepting) from None
        except UnimplementedError as error:
            raise error.in_operator(self.name) from None

    def _check(self, arguments: Mapping[str, Any]) -> Call:
        described = vars(self.describe(arguments))
        specs = [spec for value in described.values() for spec in specs_in(value)]
        soc = self._choose_soc(arguments["soc"], specs)
        try:
            with self._naming_refusals(soc, lambda other: self._takes(other, described)):
                recipe = self._recipe(soc, described)
        except jax.errors.InconclusiveDimensionOperation:
            shapes = ", ".join(f"`{spec.name}` has shape {spec.shape}" for spec in specs)
            raise UserTypeError(
                f"{self.name}: {shapes}, but the checks and the tiling need concrete sizes. "
                "Export the call once for each shape."
            ) from None
        operands = {p: described[name] for name, p in self.parameters.items() if not p.is_static}
        return Call(
            self.name,
            soc,
            recipe,
            self.results,
            operands,
            self.updates,
            as_tensors=self.returns_tensor,
        )

    def _recipe(self, soc: Soc, described: dict[str, Any]) -> Recipe:
        for name, value in described.items():
            present = value is not None or self.parameters[name].optional
            NULL.require(present, name, f"`{name}` is None, but is required", "Pass a value for it")
        for value in described.values():
            for spec in specs_in(value):
                spec.check_layout()
        return self.contract(soc, Arguments(**described))

    def _takes(self, soc: Soc, described: dict[str, Any]) -> bool:
        try:
            self._recipe(soc, described)
        except (Refusal, UnimplementedError):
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
                    remedy = (
                        "Use one chip. `Tensor(tensor.dense(), dtype=tensor.dtype)` belongs to none"
                    )
                    raise Refusal(TORCH, "soc", reason, remedy).error(self.name)
        return claims[0][1] if claims else ambient_soc() or DEFAULT_SOC


OPERATORS: dict[str, Operator] = {}


def operator(
    contract: Contract,
    *results: str,
    updates: Mapping[str, str] | None = None,
    aclnn: Sequence[str] = (),
    aclnn_defaults: Mapping[str, Mapping[str, Any]] | None = None,
    atb: str | None = None,
    look_alikes: Sequence[Mapping[str, Any]] = (),
    in_torch: InTorch | None = None,
    returns_tensor: bool = False,
) -> Callable[[Function], Function]:
    """Declares a function to be an operator. Its signature is the only list of its arguments.

    Args:
      contract: makes the chip's checks.
      results: their names, in order.
      updates: by result, the written argument whose new value it is, unless both have one name.
      aclnn: its names after "aclnn", besides its own in camel case. Errors quote the first.
      aclnn_defaults: by such a name, the arguments that it stands for where it is called by name.
      atb: for an operator of the ATB library, its name there before "Operation". It has none in
        aclnn, and torch_npu's starts with `_npu_`.
      look_alikes: static arguments that a kernel could take for the caller's. `compare` tries each
        set, and names it after its first argument.
      in_torch: what the stand-in must know.
      returns_tensor: whether arrays give a `Tensor` too.
    """

    def register(function: Function) -> Function:
        declared = Operator(
            function,
            contract,
            results,
            aclnn,
            look_alikes,
            in_torch or InTorch(),
            returns_tensor,
            aclnn_defaults or {},
            updates or {},
            atb,
        )
        OPERATORS[declared.name] = declared
        # `help` would spell out every annotation, and bury the arguments.
        function.__signature__ = declared.signature  # type: ignore[attr-defined]
        return function

    return register


def each(**options: Iterable[Any]) -> list[dict[str, Any]]:
    """Look-alikes that change one argument: `each(a=(1, 2))` is `[{"a": 1}, {"a": 2}]`."""
    return [{name: value} for name, values in options.items() for value in values]


def dispatch(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """The whole body of a public function: check, then run."""
    return OPERATORS[function.__name__].prepare(arguments)(arguments)


def find_operator(op: Callable[..., Any] | str) -> Operator:
    """The operator that a public function stands for, or its name here, in torch_npu or aclnn."""
    for known in OPERATORS.values():
        names = (known.name, known.torch_name, *known.aclnn_names)
        if op is known.function or (isinstance(op, str) and op in names):
            return known
    raise (UserValueError if isinstance(op, str) else UserTypeError)(
        f"`op` is {op!r}, but must be one of jax_ascend's operators: "
        f"{', '.join(sorted(OPERATORS))}."
    )

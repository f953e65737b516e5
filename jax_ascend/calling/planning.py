"""The first phase of a call, made visible."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from jax_ascend.calling.call import Call
from jax_ascend.calling.operators import Operator, find_operator
from jax_ascend.calling.parameters import Kind
from jax_ascend.core.display import html_table, type_text
from jax_ascend.core.errors import UserTypeError
from jax_ascend.core.tiling import Tiling


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A call that its chip accepts. `plan` makes one, and calling it runs it.

    Attributes:
      op: the operator's name.
      soc: the chip's name.
      outputs: the result, with a `jax.ShapeDtypeStruct` in place of each array.
      steps: the low-level operators that the chip would record. Contiguous and Cast are listed
        even where they would launch nothing.
      tiling: how the chip would divide the work, or `None` where that is not published.
      workspace_size: the scratch bytes that it would ask for, or `None` where not published.
      warning: what it would log, if anything.
      notes: what else is known of the call, such as that an earlier CANN release refuses it.
    """

    op: str
    soc: str
    outputs: Any
    steps: tuple[str, ...]
    tiling: Tiling | None
    workspace_size: int | None
    warning: str | None
    notes: tuple[str, ...]
    _operator: Operator
    _arguments: dict[str, Any]
    _call: Call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the call. Arguments that are left out keep the values given to `plan`.

        Positional arguments follow the operator's signature. All must be as planned in shape,
        dtype, layout and static value.
        """
        operator = self._operator
        try:
            given = operator.signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise UserTypeError(f"plan of {self.op}: {error}.") from None
        if "soc" in given:
            raise UserTypeError(
                f"plan of {self.op}: `soc` is fixed as {self.soc}. Make another plan."
            )
        for name, value in given.items():
            parameter = operator.parameters[name]
            planned, now = (parameter.describe(self.op, v) for v in (self._arguments[name], value))
            if planned != now and parameter.kind != Kind.SCALAR:
                raise UserTypeError(
                    f"plan of {self.op}: `{name}` was planned as {_brief(self._arguments[name])}, "
                    f"but is {_brief(value)}. Make another plan for it."
                )
        arguments = {**self._arguments, **given, "soc": self._call.soc}
        return operator.prepare(arguments)(arguments)

    def _rows(self) -> dict[str, object]:
        rows = {
            **{name: result.spec.text for name, result in self._call.results.items()},
            "steps": ", ".join(self.steps) or "none",
            "tiling": self.tiling,
            "workspace": None if self.workspace_size is None else f"{self.workspace_size} bytes",
            "warning": self.warning,
            "note": " ".join(self.notes) or None,
        }
        return {label: value for label, value in rows.items() if value is not None}

    def __repr__(self) -> str:
        lines = [f"  {label}: {value}" for label, value in self._rows().items()]
        return "\n".join([f"{self.op} on {self.soc}", *lines])

    def _repr_html_(self) -> str:
        return html_table({"plan": f"{self.op} on {self.soc}", **self._rows()})


def plan(op: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Plan:
    """Checks a call without running it, as aclnn's `GetWorkspaceSize` phase does.

    Tensors may be `jax.ShapeDtypeStruct`s, alone or as the storage of a `Tensor`. Nothing is
    traced or allocated. A refusal raises the same `AclnnError` as the call would.

    >>> import jax, jax.numpy as jnp, jax_ascend as ja
    >>> ja.plan(ja.dynamic_quant, jax.ShapeDtypeStruct((100, 7168), jnp.bfloat16))
    dynamic_quant on ascend950
      y: int8[100,7168]
      scale: float32[100]
      steps: Contiguous, DynamicQuant, ViewCopy, ViewCopy
      tiling: key 65 (full load): 36 cores x 2 rows + 28 cores x 1 row, up to 1 per load
      workspace: 16777472 bytes
    """
    operator = find_operator(op)
    arguments = operator.bind(*args, **operator.implied_by(op, args) | kwargs)
    call = operator.prepare(arguments)
    recipe = call.recipe
    specs = [result.spec for result in call.results.values()]
    shapes = [jax.ShapeDtypeStruct(spec.storage_shape, spec.storage_dtype) for spec in specs]
    return Plan(
        operator.name,
        call.soc.name,
        call.wrap(shapes),
        recipe.steps,
        recipe.tiling,
        recipe.workspace_size,
        recipe.warning,
        recipe.notes,
        operator,
        arguments,
        call,
    )


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_brief, value))}]"
    is_array = hasattr(value, "dtype") and hasattr(value, "shape") and not hasattr(value, "storage")
    return type_text(value.dtype, value.shape) if is_array else repr(value)

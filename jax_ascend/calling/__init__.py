"""Declaring an operator, and the way that every call takes: describe, check, compute, deliver."""

from jax_ascend.calling.annotations import (
    DefaultCode,
    Destination,
    DType,
    Format,
    GroupList,
    Integers,
    Operand,
    Operands,
    Out,
    Patched,
    Scalar,
    Updated,
)
from jax_ascend.calling.operators import (
    OPERATORS,
    InTorch,
    Operator,
    dispatch,
    each,
    find_operator,
    operator,
)
from jax_ascend.calling.parameters import Arguments, DefaultName, Kind
from jax_ascend.calling.recipe import Kernel, Recipe, launch
from jax_ascend.calling.results import Blocks, Result, Role
from jax_ascend.kernels.updates import Update

__all__ = [
    "OPERATORS",
    "Arguments",
    "Blocks",
    "DType",
    "DefaultCode",
    "DefaultName",
    "Destination",
    "Format",
    "GroupList",
    "InTorch",
    "Integers",
    "Kernel",
    "Kind",
    "Operand",
    "Operands",
    "Operator",
    "Out",
    "Patched",
    "Recipe",
    "Result",
    "Role",
    "Scalar",
    "Update",
    "Updated",
    "dispatch",
    "each",
    "find_operator",
    "launch",
    "operator",
]

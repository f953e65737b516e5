"""The types in an operator's signature. They tell a type checker, and `parameters.py`, what each
argument is."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np
from typing_extensions import TypeAliasType, TypeVar

# What an operator returns: `Tensor` if any argument is one, and otherwise the default.
Out = TypeVar("Out", default=jax.Array)
_Out_co = TypeVar("_Out_co", covariant=True)


class _DecidesResultType(Protocol[_Out_co]):
    """Only `Tensor` meets this, so only a `Tensor` argument solves `Out`."""

    def _result_type(self) -> _Out_co: ...


class SupportsJaxArray(Protocol):
    """A wrapper round an array, such as Flax's `nnx.Param`."""

    def __jax_array__(self) -> Any: ...


# A tensor that the operator reads, and a list of them.
Operand = TypeAliasType(
    "Operand",
    jax.Array | np.ndarray | np.generic | SupportsJaxArray | _DecidesResultType[Out],
    type_params=(Out,),
)
Operands = TypeAliasType("Operands", Sequence[Operand[Out]], type_params=(Out,))
# A tensor that it reads and then writes, and one that it only writes.
Updated = TypeAliasType("Updated", Operand[Out], type_params=(Out,))
Destination = TypeAliasType("Destination", Operand[Out] | jax.ShapeDtypeStruct, type_params=(Out,))
# A tensor such as a cache, of which it replaces parts. Its kernel does not get it, and gives an
# `Update` for it.
Patched = TypeAliasType("Patched", Operand[Out], type_params=(Out,))
# A tensor for which torch_npu also takes a Python list of integers. That form is not implemented.
GroupList = TypeAliasType("GroupList", Operand[Out], type_params=(Out,))
# Integers that are data, such as lengths. A list stands for an int32 array of rank 1, and is
# described and passed as one, so other values compile nothing. `Recipe.value_checks` sees them.
Integers = TypeAliasType("Integers", Sequence[int] | Operand[Out], type_params=(Out,))

Scalar = TypeAliasType("Scalar", jax.typing.ArrayLike)  # One number, which may be traced.
DType = TypeAliasType("DType", object)  # torch's dtypes have no type in common with NumPy's.
Format = TypeAliasType("Format", str | int)


class DefaultCode(int):
    """A dtype's integer as a parameter's default, which a `Tensor`'s own dtype may override."""

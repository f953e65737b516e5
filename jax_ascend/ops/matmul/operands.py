"""What the operands of a matrix product hold, how they are packed, and how they lie in memory."""

import dataclasses

import jax

from jax_ascend.core.checks import ACLNN, TORCH, Shape, Stage, parameter_name
from jax_ascend.core.dtypes import DTYPES, E2M1
from jax_ascend.core.movement import bit_for_bit
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul import Storage

MAX_EXTENT = 65535  # Of an axis, before ascend950.
KEEP_ND = "Keep the weight in ND"


def logical_dtype(tensor: Spec, named: str | None) -> str:
    """What `tensor` holds, given its dtype argument, which may also repeat its own dtype."""
    if named in (None, tensor.dtype, tensor.storage_dtype.name):
        return tensor.dtype
    assert named is not None
    argument = f"{parameter_name(tensor)}_dtype"
    TORCH.require(
        named in DTYPES and tensor.dtype == DTYPES[named].storage.name,
        argument,
        f"`{argument}` is {named}, which a `{tensor.name}` of {tensor.dtype} cannot hold",
        f"Leave `{argument}` out, or make the codes with `formats.encode` and `formats.pack`",
    )
    return named


def operand_dtype(tensor: Spec, named: str | None) -> str:
    """The type of an operand's elements. int32 always holds int4."""
    dtype = logical_dtype(tensor, named)
    return "int4" if dtype == "int32" else dtype


def weight_dtype(weight: Spec, named: str | None, x: Spec) -> str:
    """Like `operand_dtype`, but float32 beside an `x` of another type holds FP4."""
    holds_fp4 = weight.dtype == "float32" != x.dtype and named in (None, "float32", E2M1)
    return E2M1 if holds_fp4 else operand_dtype(weight, named)


def per_word(tensor: Spec, dtype: str) -> int:
    """How many elements of `dtype` share a word of `tensor`."""
    is_packed = dtype in DTYPES and DTYPES[dtype].per_word > 1
    return 2 * tensor.storage_dtype.itemsize if is_packed else 1


@dataclasses.dataclass(frozen=True)
class Matrix:
    """An operand, `[..., rows, columns]` once it is unpacked."""

    spec: Spec
    dtype: str
    packed_axis: int = -1

    @classmethod
    def weight(cls, spec: Spec, dtype: str, x: "Matrix", stage: Stage) -> "Matrix":
        """A weight whose shape shows, against the K of `x`, whether it is packed along K or N."""
        count, depth = per_word(spec, dtype), x.columns
        along_k = count > 1 and spec.shape[-2] * count == depth
        packing = f", with K or N divided by {count}" if count > 1 else ""
        stage.require(
            along_k or spec.shape[-2] == depth,
            spec,
            f"`{x.spec.name}` has K = {depth}, but `{spec.name}` has shape {list(spec.shape)}",
            f"Pass `{spec.name}` as [K, N]{packing}. One that is stored as [N, K] needs `.mT`",
        )
        return cls(spec, dtype, -2 if along_k else -1)

    @property
    def batch(self) -> Shape:
        return self.spec.shape[:-2]

    @property
    def rows(self) -> int:
        return self._extent(-2)

    @property
    def columns(self) -> int:
        return self._extent(-1)

    @property
    def is_nz(self) -> bool:
        return self.spec.format == "FRACTAL_NZ"

    @property
    def has_k_innermost(self) -> bool:
        """Whether a weight is transposed. One that is packed along K stands for such a view."""
        return self.spec.is_transposed or self.packed_axis == -2

    def require_multiples(self, rows: int, columns: int, when: str, remedy: str) -> None:
        """Checks what must divide the K and the N of a weight."""
        for axis, extent, step in (("K", self.rows, rows), ("N", self.columns, columns)):
            reason = f"{axis} is {extent}, but must be a multiple of {step} {when}"
            ACLNN.require(extent % step == 0, self.spec, reason, remedy)

    @property
    def dense(self) -> Storage:
        """Describes the array that a kernel gets by default."""
        return Storage(self.dtype, self.packed_axis)

    @property
    def in_place(self) -> Storage:
        """Describes the array that `read_in_place` gives."""
        tiled = self.spec.tiles.logical[-2:] if self.is_nz else None
        return Storage(self.dtype, self.packed_axis, self.spec.is_transposed, tiled)

    def read_in_place(self, storage: jax.Array) -> jax.Array:
        """For an argument in `Recipe.as_stored`. It neither transposes nor takes tiles apart."""
        spec, view = self.spec, self.spec.layout.view
        if self.is_nz:
            return storage.reshape(spec.tiles.storage)
        if view and spec.is_transposed:
            return bit_for_bit(view.swapped.read, storage)
        return spec.read(storage)

    def _extent(self, axis: int) -> int:
        count = per_word(self.spec, self.dtype) if axis == self.packed_axis else 1
        return self.spec.shape[axis] * count


def require_shape(tensor: Spec, *allowed: Shape, meaning: str) -> None:
    """Checks the shape of a scale, an offset or a bias, which must hold `meaning`.

    A reshape is advised only where it moves no value to another row or column.
    """

    def squeezed(shape: Shape) -> Shape:
        return tuple(size for size in shape if size != 1)

    alike = [shape for shape in allowed if squeezed(shape) == squeezed(tensor.shape)]
    remedy = f"Reshape it to {list(alike[0])}" if alike else f"Give it {meaning}"
    ACLNN.shape(tensor, *allowed, remedy=remedy)


def require_not_nz(x: Spec) -> None:
    ACLNN.require(x.format != "FRACTAL_NZ", x, f"`{x.name}` is in NZ", "Cast it to ND")


def require_extent(operand: Matrix, axis: str, extent: int, because: str = "") -> None:
    """Checks M, N or K against the limit of the chips before ascend950."""
    merging = "add their results, with the bias in only one" if axis == "K" else "join them"
    ACLNN.require(
        extent <= MAX_EXTENT,
        operand.spec,
        f"{axis} is {extent}, but must be at most {MAX_EXTENT}{because}",
        f"Split {axis} between calls and {merging}",
    )

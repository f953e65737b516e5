"""The dtypes and shapes that the grouped products with SwiGLU take."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jax_ascend.core.checks import ACLNN
from jax_ascend.core.dtypes import E2M1, E8M0, FP8, HIFLOAT8
from jax_ascend.core.soc import FROM_A2, ON_950, ON_A2, Arch
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul import Bias, Epilogue, Sum
from jax_ascend.ops.matmul.forms import (
    FP4_PAIR,
    FP8_PAIRS,
    INT4,
    INT8,
    INT8_BY_INT4,
    WORDS,
    B,
    F,
    Form,
    H,
)
from jax_ascend.ops.matmul.grouped import rules
from jax_ascend.ops.matmul.grouped.rules import PER_COLUMN, PER_ROW
from jax_ascend.ops.matmul.operands import MAX_EXTENT, Matrix, require_not_nz, require_shape

W8A8, W4A8, W4A4 = "int8 by int8", "int8 by int4", "int4 by int4"
FLOAT8, MX = "8-bit floats", "MX operands"

_TAKING_NZ_BYTES = ON_A2  # A plain array of rank 5 as a weight.
_NZ_TILES = {"int8": (16, 32), "int4": (16, 8)}
_FLOATS, _INT8, _HIFLOAT8 = (H, B, F), ("int8",), ((HIFLOAT8, HIFLOAT8),)
_SCALE = Sum.PLAIN, Epilogue.SCALE
_SPLIT = Sum.SPLIT_RUNNING, Epilogue.ROW_SCALE, Bias.BEFORE_EPILOGUE

# The columns: name, chips, operands, x_scale, weight_scale, bias, codes, arithmetic.
_W4A8 = Form(W4A8, ON_A2, INT8_BY_INT4, (F,), WORDS, (), _INT8, *_SPLIT)
FIRST_VERSION = (
    Form(W8A8, ON_A2, INT8, (F,), _FLOATS, (), _INT8, Sum.PLAIN, Epilogue.ROW_SCALE_FIRST),
    _W4A8,
)
SECOND_VERSION = (
    Form(W8A8, FROM_A2, INT8, (F,), _FLOATS, (), _INT8, *_SCALE),
    _W4A8,
    Form(W4A4, ON_A2, INT4, (F,), WORDS, (), _INT8, Sum.RUNNING, Epilogue.ROW_SCALE),
    Form(FLOAT8, ON_950, FP8_PAIRS, (F,), (B, F), (), FP8, *_SCALE),
    Form(FLOAT8, ON_950, _HIFLOAT8, (F,), (B, F), (), (HIFLOAT8,), *_SCALE),
    Form(MX, ON_950, FP8_PAIRS, (E8M0,), (E8M0,), (), FP8, Sum.MX),
    Form(MX, ON_950, FP4_PAIR, (E8M0,), (E8M0,), (), (*FP8, E2M1), Sum.MX),
)


class _Limits(NamedTuple):
    max_depth: int
    max_width: int = 10240


# By chip and form. The others have no limits, and need only two equal halves.
_LIMITS = {
    (Arch.A2, W8A8): _Limits(MAX_EXTENT),
    (Arch.A2, W4A8): _Limits(19999),
    (Arch.A2, W4A4): _Limits(19999),
}
_WIDTH_STEPS = {(Arch.A2, W8A8): 32, (Arch.ASCEND950, MX): 128}


@dataclasses.dataclass(frozen=True)
class Operands:
    """`x`, and one stack of weights or a matrix for each expert."""

    x: Matrix
    weights: list[Matrix]

    @property
    def is_stacked(self) -> bool:
        return bool(self.weights[0].batch)

    @property
    def expert_count(self) -> int:
        return self.weights[0].batch[0] if self.is_stacked else len(self.weights)

    @property
    def columns(self) -> int:
        return self.weights[0].columns


def check_operands(
    arch: Arch, form: Form, x: Spec, weights: Sequence[Spec], dtypes: tuple[str, str]
) -> Operands:
    ACLNN.rank(x, 2, 2)
    require_not_nz(x)
    rows, first, matrices = Matrix(x, dtypes[0]), weights[0], []
    rank = 2 if form.name == MX and (len(weights) > 1 or first.rank == 2) else 3
    for spec in weights:
        ACLNN.same_dtype(spec, first)
        if spec.rank == 5 and arch in _TAKING_NZ_BYTES:
            matrices.append(_NzBytes.of(spec, dtypes[1], rows))
        else:
            remedy = "Pass one `[E, K, N]`, a stack of every expert's matrix"
            ACLNN.rank(spec, rank, rank, remedy=remedy)
            matrices.append(Matrix.weight(spec, dtypes[1], rows, ACLNN))
        ACLNN.same_shape(spec, first)
    rules.check_depth(rows, matrices[0])
    operands = Operands(rows, matrices)
    ACLNN.require(
        operands.expert_count and operands.columns, "weight", "`weight` is empty", "Skip the call"
    )
    return operands


def check_sizes(arch: Arch, form: Form, operands: Operands) -> None:
    depth, width, when = operands.x.columns, operands.columns, f"for {form.name}"
    step, limits = _WIDTH_STEPS.get((arch, form.name), 2), _LIMITS.get((arch, form.name))
    ACLNN.require(
        width % step == 0,
        "weight",
        f"N is {width}, but must be a multiple of {step} {when}",
        f"Join two halves of one size, each padded with zeros to a multiple of {step // 2}",
    )
    if limits is None:
        return
    ACLNN.require(
        width <= limits.max_width,
        "weight",
        f"N is {width}, but must be at most {limits.max_width}",
        "Call `grouped_matmul`, `swiglu` and `dynamic_quant` in turn",
    )
    rules.require_depth(depth, limits.max_depth, form.name)
    if form.name == W8A8:
        ACLNN.multiple(operands.x.spec, -1, 16, when, "Pad K with zeros in both operands")
    else:
        rules.require_packed_along(operands.weights[0], "N", form.name)


def check_scales(form: Form, operands: Operands, scales: Sequence[Spec], row_scale: Spec) -> None:
    x, count, width = operands.x, operands.expert_count, operands.columns
    if form.name == MX:
        for weight, scale in zip(operands.weights, scales, strict=True):
            ACLNN.same_dtype(scale, scales[0])
            rules.check_mx_scales(x, row_scale, weight, scale)
        return
    (scale,) = scales
    if form.name == W4A8 and scale.rank == 3:
        slices = scale.shape[1]
        require_shape(scale, (count, slices, width), meaning="a row of N values for each group")
        rules.require_equal_groups(scale, slices, x.columns)
    else:
        require_shape(scale, (count, width), meaning=PER_COLUMN)
    require_shape(row_scale, (x.rows,), meaning=PER_ROW)


def check_w4a8_bias(name: str, bias: Spec | None, operands: Operands) -> None:
    rules.require_w4a8_bias(name, bias)
    assert bias is not None
    ACLNN.dtype(bias, [F])
    require_shape(bias, (operands.expert_count, operands.columns), meaning=PER_COLUMN)


@dataclasses.dataclass(frozen=True)
class _NzBytes(Matrix):
    """A plain array of rank 5 that holds a stack in NZ. `spec` describes the stack."""

    stored: Spec | None = None

    @classmethod
    def of(cls, stored: Spec, dtype: str, x: Matrix) -> Matrix:
        count, strips, bands, *_ = stored.shape
        rows, words = _NZ_TILES[dtype]
        remedy = "Pass the plain `[E, K, N]`, or what `format_cast` makes of it"
        when = "since rank 5 means NZ bytes"
        ACLNN.shape(stored, (count, strips, bands, rows, words), when=when, remedy=remedy)
        ACLNN.require(
            bands * rows == x.columns,
            "x",
            f"`x` has K = {x.columns}, but the NZ bytes of `{stored.name}` hold K = {bands * rows}",
            remedy,
        )
        stack = Spec.new((count, x.columns, strips * words), stored.dtype).like("FRACTAL_NZ")
        return cls(dataclasses.replace(stack, name=stored.name), dtype, stored=stored)

    def read_in_place(self, storage: jax.Array) -> jax.Array:
        assert self.stored is not None
        return self.stored.read(storage)

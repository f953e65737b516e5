"""Which mixes of dtypes `quant_matmul` takes, on which chips."""

from jax_ascend.core.checks import not_implemented
from jax_ascend.core.dtypes import E8M0
from jax_ascend.core.soc import FROM_310P, FROM_A2, ON_950, ON_A2, Arch
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul import Bias, Epilogue, Sum
from jax_ascend.ops.matmul.forms import (
    ABSENT,
    FLOAT8,
    FP4_PAIR,
    FP8_BY_FP4,
    FP8_PAIRS,
    INT4,
    INT8,
    INT8_BY_INT4,
    WORDS,
    B,
    F,
    Form,
    H,
    Mix,
    Names,
    find_form,
    takes_operands,
)

PER_TOKEN, PER_CHANNEL, STATIC = "per-token scales", "per-channel scales", "a static scale"
SUMS, REQUANTISED = "an int32 result", "an int8 result"
FLOAT8_PER_TOKEN, FLOAT8_STATIC = "8-bit floats with per-token scales", "8-bit floats"
MX, MX_W4A8, BLOCKS = "MX operands", "FP8 by FP4", "128-wide blocks"
W4A8, INT4_GROUPS = "int8 by int4", "per-group int4"

_I32, _FLOATS, _INTS = "int32", (H, B, F), INT8 + INT4
_SCALE = Sum.PLAIN, Epilogue.SCALE
_CUT = Sum.PLAIN, Epilogue.CUT_SCALE, Bias.BEFORE_EPILOGUE
_SPLIT = Sum.SPLIT_RUNNING, Epilogue.ROW_SCALE, Bias.BEFORE_EPILOGUE

# The columns: name, chips, operands, pertoken_scale, scale, bias, result, arithmetic.
FORMS = (
    Form(PER_TOKEN, FROM_A2, _INTS, (F,), (F, B), (_I32, F, B), (B,), *_SCALE),
    Form(PER_TOKEN, FROM_A2, _INTS, (F,), (F,), (_I32, F, H), (H,), *_SCALE),
    Form(PER_TOKEN, FROM_310P, INT8, (F,), (F,), (_I32,), (H,), *_SCALE),
    Form(PER_CHANNEL, FROM_A2, INT8, ABSENT, (F, B), (_I32, F, B), (B,), *_SCALE),
    Form(STATIC, FROM_310P, INT8, ABSENT, (F, *WORDS), (_I32,), (H,), *_CUT),
    Form(STATIC, FROM_A2, INT4, ABSENT, (F, *WORDS), (_I32,), (H,), *_CUT),
    Form(STATIC, ON_950, INT8, ABSENT, WORDS, (_I32,), (B,), *_CUT),
    Form(SUMS, FROM_A2, INT8, ABSENT, (F, B), (_I32,), (_I32,)),
    Form(REQUANTISED, FROM_310P, INT8, ABSENT, (F, *WORDS), (_I32,), ("int8",), *_CUT),
    Form(FLOAT8_PER_TOKEN, ON_950, FLOAT8, (F,), (F,), (F,), _FLOATS, *_SCALE),
    Form(FLOAT8_STATIC, ON_950, FLOAT8, ABSENT, (F, *WORDS), (F,), _FLOATS, *_CUT),
    Form(MX, ON_950, FP8_PAIRS + FP4_PAIR, (E8M0,), (E8M0,), (F,), _FLOATS, Sum.MX),
    Form(MX_W4A8, ON_950, FP8_BY_FP4, (E8M0,), (E8M0,), (H,), (H,), Sum.MX),
    Form(MX_W4A8, ON_950, FP8_BY_FP4, (E8M0,), (E8M0,), (B,), (B,), Sum.MX),
    Form(W4A8, ON_A2, INT8_BY_INT4, (F,), WORDS, (), (H, B), *_SPLIT),
)
# These two have the dtypes of a form above, and only the shapes of their scales tell them apart.
_BLOCKS = Form(BLOCKS, ON_950, FLOAT8, (F,), (F,), (), _FLOATS, Sum.SQUARE_BLOCKS)
_INT4_GROUPS = Form(
    INT4_GROUPS, FROM_A2, INT4, (F,), (F,), (), (H, B), Sum.INT4_GROUPS, Epilogue.ROW_SCALE
)
_TAKING_INT8_BLOCKS = FROM_A2
_NAMES = Names(("x1", "x2"), "pertoken_scale", "output_dtype", "scale", "bias")


def choose_form(arch: Arch, mix: Mix, scale: Spec, row_scale: Spec | None, columns: int) -> Form:
    """The form of a call. It refuses a mix that has none, unless that is only out of scope."""
    has_rows = scale.rank >= 2 and mix.scale == F
    # A row of scales beside a column of them is a slip, and gets the advice to reshape.
    is_one_row = columns > 1 and scale.shape[-2:] == (1, columns)
    in_blocks = has_rows and not is_one_row and row_scale is not None and row_scale.rank >= 2
    if takes_operands(FORMS, arch, mix.operands):
        _check_scope(arch, mix, in_blocks)
    for form, applies in ((_BLOCKS, in_blocks), (_INT4_GROUPS, has_rows and not is_one_row)):
        if applies and takes_operands([form], arch, mix.operands):
            return find_form([form], arch, mix, _NAMES)
    return find_form(FORMS, arch, mix, _NAMES)


def _check_scope(arch: Arch, mix: Mix, in_blocks: bool) -> None:
    """Stops the calls that this chip takes, but whose rules and arithmetic are not here."""
    if mix.operands in INT8 and in_blocks and mix.row_scale == F and arch in _TAKING_INT8_BLOCKS:
        not_implemented("scale", "int8 with block scales")
    is_plain = mix.scale in (*_FLOATS, *WORDS)
    if mix.operands in FP8_BY_FP4 and is_plain and mix.output in _FLOATS:
        not_implemented("scale", "FP8 by FP4 with float scales")
    if (
        mix.operands in INT4
        and mix.scale in (F, B, *WORDS)
        and (mix.row_scale, mix.output) == (None, B)
    ):
        not_implemented("pertoken_scale", "int4 to bfloat16 with no `pertoken_scale`")

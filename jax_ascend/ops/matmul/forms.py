"""Which mixes of dtypes `quant_matmul` takes, on which chips."""

import dataclasses

from jax_ascend.core.checks import ACLNN, either
from jax_ascend.core.dtypes import E2M1, E4M3, E8M0, FP8, HIFLOAT8
from jax_ascend.core.soc import Arch

H, B, F = "float16", "bfloat16", "float32"
WORDS = ("int64", "uint64")  # Scales that carry a float32's bits.

_INT8, _INT4 = (("int8", "int8"),), (("int4", "int4"),)
_FP8 = tuple((left, right) for left in FP8 for right in FP8)
_HIF8, _FP4, _W4A8 = ((HIFLOAT8, HIFLOAT8),), ((E2M1, E2M1),), ((E4M3, E2M1),)


@dataclasses.dataclass(frozen=True)
class Mix:
    """The logical dtypes of one call, with `None` for an absent tensor."""

    operands: tuple[str, str]
    pertoken_scale: str | None
    scale: str
    bias: str | None
    output_dtype: str


@dataclasses.dataclass(frozen=True)
class Form:
    """A family of mixes that share their arithmetic. `bias` is always optional."""

    number: int
    since: Arch
    operands: tuple[tuple[str, str], ...]
    pertoken_scale: tuple[str | None, ...]
    scale: tuple[str, ...]
    bias: tuple[str, ...]
    output_dtype: tuple[str, ...]

    def allowed(self, field: str) -> tuple[object, ...]:
        return (*self.bias, None) if field == "bias" else getattr(self, field)


FORMS = (
    Form(1, Arch.A2, _INT8 + _INT4, (F,), (F, B), ("int32", F, B), (B,)),
    Form(2, Arch.A2, _INT8 + _INT4, (F,), (F,), ("int32", F, H), (H,)),
    Form(2, Arch.ASCEND310P, _INT8, (F,), (F,), ("int32",), (H,)),
    Form(3, Arch.A2, _INT8, (None,), (F, B), ("int32", F, B), (B,)),
    Form(4, Arch.A2, _INT8 + _INT4, (None,), (F, *WORDS), ("int32",), (H,)),
    Form(4, Arch.ASCEND310P, _INT8, (None,), (F, *WORDS), ("int32",), (H,)),
    Form(5, Arch.ASCEND950, _INT8, (None,), WORDS, ("int32",), (B,)),
    Form(6, Arch.A2, _INT8, (None,), (F, B), ("int32",), ("int32",)),
    Form(7, Arch.ASCEND950, _FP8 + _HIF8, (F,), (F,), (F,), (H, B, F)),
    Form(8, Arch.ASCEND950, _FP8 + _FP4, (E8M0,), (E8M0,), (F,), (H, B, F)),
    Form(9, Arch.ASCEND950, _W4A8, (E8M0,), (E8M0,), (H,), (H,)),
    Form(9, Arch.ASCEND950, _W4A8, (E8M0,), (E8M0,), (B,), (B,)),
    # int8 results are checked like form 4, and then reported as not implemented.
    Form(4, Arch.A2, _INT8 + _INT4, (None,), (F, B, *WORDS), ("int32",), ("int8",)),
    Form(4, Arch.ASCEND310P, _INT8, (None,), (F, *WORDS), ("int32",), ("int8",)),
)


def find_form(arch: Arch, mix: Mix) -> int:
    """The number of the form that takes `mix`. Otherwise refuses the first field that none does."""
    forms = [form for form in FORMS if form.since <= arch]
    context: list[str] = []
    for field in ("operands", "pertoken_scale", "output_dtype", "scale", "bias"):
        given = getattr(mix, field)
        allowed = dict.fromkeys(_text(option) for form in forms for option in form.allowed(field))
        forms = [form for form in forms if given in form.allowed(field)]
        name = "`x1` by `x2`" if field == "operands" else f"`{field}`"
        ACLNN.require(
            forms,
            f"{name} is {_text(given)}, but must be {either(allowed)}"
            + (f" when {' and '.join(context)}" if context else ""),
            "Convert it, or name what a uint8 tensor holds with its `*_dtype` argument",
        )
        context.append(f"{name} is {_text(given)}")
    return forms[0].number


def unimplemented(arch: Arch, mix: Mix, is_grouped: bool, in_blocks: bool) -> str | None:
    """Names a kind of call that this chip takes, but whose rules and arithmetic are not here.

    `is_grouped` says that `scale` is `[groups, N]`, and `in_blocks` that both scales are matrices.
    """
    operands, has_row_scale = mix.operands, mix.pertoken_scale is not None
    on_a2, on_950 = arch >= Arch.A2, arch == Arch.ASCEND950
    is_int8, is_int4 = on_a2 and operands in _INT8, on_a2 and operands in _INT4
    is_float8 = on_950 and operands in _FP8 + _HIF8
    is_plain, is_float = mix.scale in (F, B, *WORDS), mix.output_dtype in (H, B, F)
    kinds = {
        "int8 by int4": on_a2 and operands == ("int8", "int4"),
        "per-group int4": is_int4 and is_plain and is_grouped,
        "block scales": (is_float8 or is_int8)
        and in_blocks
        and mix.scale == mix.pertoken_scale == F,
        "8-bit floats with no `pertoken_scale`": (
            is_float8 and is_plain and not has_row_scale and mix.output_dtype != "int32"
        ),
        "FP8 by FP4 with float scales": (
            on_950 and operands in _W4A8 and (is_plain or mix.scale == H) and is_float
        ),
        "int4 to bfloat16 with no `pertoken_scale`": (
            is_int4 and is_plain and mix.output_dtype == B and not has_row_scale
        ),
    }
    return next((kind for kind, applies in kinds.items() if applies), None)


def _text(option: object) -> str:
    return " by ".join(option) if isinstance(option, tuple) else str(option or "absent")

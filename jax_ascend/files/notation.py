"""Types written as text: `bf16`, `e2m1[4,64]`, `int8[17,40]@NZ`."""

import dataclasses
import re

from jax_ascend.core.checks import Shape
from jax_ascend.core.display import type_text
from jax_ascend.core.dtypes import DTYPES, dtype_name, resolve_dtype
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.storage_formats import FORMAT_CODES, format_name
from jax_ascend.files.limits import checked_shape

_TYPE = re.compile(r"(?P<dtype>\w+)(?:\[(?P<shape>[^\]]*)\])?(?:@(?P<format>\w+))?")


@dataclasses.dataclass(frozen=True)
class TensorType:
    """A logical dtype, perhaps with a shape and a format. The shape counts elements, not words."""

    dtype: str
    shape: Shape | None = None
    format: str | None = None

    def __str__(self) -> str:
        text = self.dtype if self.shape is None else type_text(self.dtype, self.shape)
        return text if self.format in (None, "ND") else f"{text}@{self.format}"


def looks_like_type(text: str) -> bool:
    match = _TYPE.fullmatch(text)
    return bool(match and (match["shape"] is not None or dtype_name(match["dtype"]) in DTYPES))


def parse_type(text: str) -> TensorType:
    match = _TYPE.fullmatch(text)
    if not match:
        raise UserValueError(f"{text!r:.60} is no type. Write one like bf16[4,64].")
    shape = None if match["shape"] is None else parse_shape(match["shape"])
    format = match["format"] and known_format(match["format"])
    return TensorType(resolve_dtype(match["dtype"]).name, shape, format)


def parse_shape(text: str) -> Shape:
    """Extents separated by commas. No text is rank 0."""
    extents = [extent.strip() for extent in text.split(",")] if text.strip() else []
    return checked_shape([int(n) if re.fullmatch("[0-9]{1,30}", n) else n for n in extents])


def known_format(spelling: str) -> str:
    name = format_name(int(spelling) if re.fullmatch("-?[0-9]{1,9}", spelling) else spelling)
    if name not in FORMAT_CODES:
        raise UserValueError(
            f"the format is {name:.40}, but must be one of {', '.join(FORMAT_CODES)}."
        )
    return name


def shape_in_words(shape: Shape, dtype: str) -> Shape:
    """The shape after packing along the last axis."""
    info = DTYPES[dtype]
    if info.per_word == 1 or not shape:  # A result that is switched off is one word of rank 0.
        return shape
    if shape[-1] % info.per_word:
        raise UserValueError(
            f"{type_text(dtype, shape)} does not fill {info.storage} words: its last axis must be "
            f"a multiple of {info.per_word}."
        )
    return (*shape[:-1], shape[-1] // info.per_word)

"""How a linear layer is stored under each label, and how its tensors become `nn`'s weights."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

import jax_ascend as ja
from jax_ascend.core.checks import Shape
from jax_ascend.core.dtypes import DTYPES, E4M3
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.tiling.rows import ceil_div
from jax_ascend.llm.checkpoint.contents import FLOATS
from jax_ascend.nn.methods import Weights, method_of
from jax_ascend.nn.methods.static import Static
from jax_ascend.nn.methods.w4a8 import W4A8
from jax_ascend.nn.methods.w4a8_groups import GroupedW4A8
from jax_ascend.nn.operands import rounded
from jax_ascend.nn.quantized import MX_BLOCK
from jax_ascend.nn.schemes import SCHEMES, STATIC_W8A8, Scheme
from jax_ascend.numerics import exact

FLOAT_LABEL = "FLOAT"
# Joined layers have one of each of these. Their other tensors are joined along the first axis.
SHARED = ("input_scale", "input_offset")
# No method reads these, so they must be zero where they are stored.
OFFSETS = ("weight_offset", "weight_offset_second", "weight_zero_point", "input_zero_point")
# Cards that share the K of W4A8 experts each take some of this many columns of `scale_bias`.
SCALE_BIAS_COLUMNS = 16

Tensors = Mapping[str, Any]


class Expected(NamedTuple):
    shape: Shape
    dtypes: tuple[str, ...] = FLOATS


@dataclasses.dataclass(frozen=True)
class Layout:
    """Float weights, which `scheme` quantises on loading, if at all. Subclasses hold codes.

    Attributes:
      label: the name under which vllm-ascend looks for a method.
      group_size: how many integer weights along K share a scale, if not all.
    """

    label: str
    scheme: Scheme
    group_size: int = 0

    # Tensors that may be stored too, and do not change the result.
    spare: ClassVar[tuple[str, ...]] = ()

    def __str__(self) -> str:
        return f"{self.label} in groups of {self.group_size}" if self.group_size else self.label

    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        """What `arrange` needs, apart from a float bias."""
        return {"weight": Expected((outputs, inputs))}

    def arrange(self, stored: Tensors) -> Weights:
        return method_of(self.scheme).prepare(self.scheme, stored["weight"], stored.get("bias"))

    def can_join(self, widths: list[int]) -> bool:
        """Whether no scale would span two of these layers."""
        return all(width % (self.scheme.block_size or 1) == 0 for width in widths[:-1])

    def checked(self, layer: str, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The tensors as `arrange` takes them, after the checks that need their values."""
        return stored

    def _from_codes(self, codes: Any, scale: Any, stored: Tensors) -> Weights:
        return method_of(self.scheme).arrange(self.scheme, codes, scale, stored.get("bias"))

    def _codes(self, inputs: int, outputs: int) -> dict[str, Expected]:
        info = DTYPES[str(self.scheme.weights)]
        return {"weight": Expected((outputs, inputs // info.per_word), (info.storage.name,))}


class Unreadable(Layout):
    """A layout that is known only by its label."""


class PerChannel(Layout):
    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        return self._codes(inputs, outputs) | {"weight_scale": Expected((outputs, 1))}

    def arrange(self, stored: Tensors) -> Weights:
        return self._from_codes(stored["weight"], stored["weight_scale"][:, 0], stored)


class StaticOrDynamic(PerChannel):
    """It runs as dynamic, except where a deployment decodes on cards of its own."""

    spare = (*SHARED, "deq_scale", "quant_bias")


class UnpackedInt4(PerChannel):
    def arrange(self, stored: Tensors) -> Weights:
        return super().arrange({**stored, "weight": ja.formats.pack(stored["weight"], "int4")})

    def checked(self, layer: str, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        low, high = stored["weight"].min(), stored["weight"].max()
        if low < -8 or high > 7:
            raise UserValueError(
                f"{layer}.weight runs from {low} to {high}, but {self.label} holds -8 to 7. "
                "Correct its label."
            )
        return stored

    def _codes(self, inputs: int, outputs: int) -> dict[str, Expected]:
        return {"weight": Expected((outputs, inputs), ("int8",))}


class Int4AlongN(Layout):
    """`scale_bias` may have several columns, so that cards which share K each get their own."""

    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        found = {
            "weight": Expected((outputs // 2, inputs), ("int8",)),
            "weight_scale": Expected((outputs, 1)),
            "scale_bias": Expected((outputs, -1)),
        }
        if self.group_size:
            found["weight_scale_second"] = Expected((outputs, ceil_div(inputs, self.group_size)))
        return found

    def arrange(self, stored: Tensors) -> Weights:
        codes, scale = stored["weight"], stored["weight_scale"][:, 0]
        sums = exact.widen(stored["scale_bias"]).sum(1)
        weights = W4A8.arrange(self.scheme, codes, scale, stored.get("bias"), sums)
        if self.scheme.name != DENSE_W4A8.name:
            return weights
        return GroupedW4A8.refining(weights, stored.get("weight_scale_second"), self.group_size)

    def checked(self, layer: str, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Columns that add up to the right value but for rounding stand for just that value."""
        pairs, columns = stored["weight"], stored["scale_bias"].astype(np.float32)
        sums = np.stack([(pairs << 4 >> 4).sum(1), (pairs >> 4).sum(1)], axis=1).reshape(-1, 1)
        right = (8 * sums).astype(np.float32) * stored["weight_scale"].astype(np.float32)
        total, size = columns.sum(1, keepdims=True), abs(columns).sum(1, keepdims=True)
        slack = SCALE_BIAS_COLUMNS * np.finfo(np.float32).eps * size
        return stored | {"scale_bias": np.where(abs(total - right) <= slack, right, total)}


class Microscaled(Layout):
    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        scale = Expected((outputs, ceil_div(inputs, MX_BLOCK)), ("uint8",))
        return self._codes(inputs, outputs) | {"weight_scale": scale}

    def arrange(self, stored: Tensors) -> Weights:
        scale = ja.formats.pair_scales(stored["weight_scale"])
        return self._from_codes(stored["weight"], scale, stored)


class Blocks(Layout):
    """Despite its name, `weight_scale_inv` multiplies the weight."""

    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        blocks = tuple(ceil_div(size, self.scheme.block_size) for size in (outputs, inputs))
        return self._codes(inputs, outputs) | {"weight_scale_inv": Expected(blocks)}

    def arrange(self, stored: Tensors) -> Weights:
        return self._from_codes(stored["weight"], stored["weight_scale_inv"], stored)


class Calibrated(Layout):
    """msModelSlim's static W8A8, with the scales in `deq_scale` and the bias in `quant_bias`."""

    spare = ("weight_scale", "bias")

    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        return self._codes(inputs, outputs) | {
            **dict.fromkeys(SHARED, Expected((1,), (*FLOATS, "int8"))),
            "deq_scale": Expected((outputs,), ("float32", "int64")),
            "quant_bias": Expected((outputs,), ("int32",)),
        }

    def arrange(self, stored: Tensors) -> Weights:
        names = ("weight", "deq_scale", "quant_bias", *SHARED)
        return Static.arrange(self.scheme, *(stored[name] for name in names))

    def checked(self, layer: str, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if stored["deq_scale"].dtype != np.int64:
            return stored
        # The low half of each word holds a float32's bits.
        return stored | {"deq_scale": stored["deq_scale"].astype(np.uint32).view(np.float32)}


class CalibratedSymmetric(PerChannel):
    """compressed-tensors' static W8A8, which has no offset and keeps its float bias."""

    def tensors(self, inputs: int, outputs: int) -> dict[str, Expected]:
        return super().tensors(inputs, outputs) | {"input_scale": Expected((1,))}

    def arrange(self, stored: Tensors) -> Weights:
        scales = (
            rounded(stored[name], self.scheme.dtype) for name in ("input_scale", "weight_scale")
        )
        product = exact.multiply(*jnp.broadcast_arrays(*(exact.widen(s).ravel() for s in scales)))
        scale, step = rounded(product, self.scheme.dtype), stored["input_scale"]
        return Static.arrange(self.scheme, stored["weight"], scale, stored.get("bias"), step)


# No server has dense W4A8 layers, so they run as a float product of what their tensors mean.
DENSE_W4A8 = Scheme("w4a8-dense", "int4", "int8", fuse_norm=False)

FLOAT = Layout(FLOAT_LABEL, Scheme("float"))
BLOCK_FP8 = Blocks("block FP8", Scheme("fp8-block", E4M3, E4M3, block_size=128))
SYMMETRIC_W8A8 = CalibratedSymmetric(
    "W8A8", dataclasses.replace(STATIC_W8A8, scale_dtype="bfloat16")
)
# Where labels share a scheme, the first is the one that the scheme stands for.
BY_LABEL = {
    layout.label: layout
    for layout in (
        FLOAT,
        Calibrated("W8A8", STATIC_W8A8),
        Calibrated("W8A8S", STATIC_W8A8),
        PerChannel("W8A8_DYNAMIC", SCHEMES["w8a8"]),
        StaticOrDynamic("W8A8_MIX", SCHEMES["w8a8"]),
        PerChannel("W8A16", SCHEMES["w8a16"]),
        UnpackedInt4("W4A4_DYNAMIC", SCHEMES["w4a4"]),
        Int4AlongN("W4A8_DYNAMIC", SCHEMES["w4a8"]),
        PerChannel("W8A8FP8_DYNAMIC", SCHEMES["fp8"]),
        PerChannel("WFP8AFP8_DYNAMIC", SCHEMES["fp8"]),
        Microscaled("W8A8_MXFP8", SCHEMES["mxfp8"]),
        Microscaled("W4A4_MXFP4", SCHEMES["mxfp4"]),
        Microscaled("W4A8_MXFP", SCHEMES["w4a8-mx"]),
        BLOCK_FP8,
    )
}


def unreadable(label: str, group_size: int = 0) -> Layout:
    return Unreadable(label, FLOAT.scheme, group_size)


def quantised_on_loading(scheme: Scheme) -> Layout:
    """Float weights, under the label that a tool would give them after quantising by `scheme`."""

    def storage(scheme: Scheme) -> tuple[object, ...]:
        return scheme.weights, scheme.activations, scheme.mx, scheme.static, scheme.block_size

    labels = (
        label for label, known in BY_LABEL.items() if storage(known.scheme) == storage(scheme)
    )
    return Layout(next(labels, scheme.name), scheme)

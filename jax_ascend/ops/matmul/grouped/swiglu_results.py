"""The results of an accepted grouped product with SwiGLU, and how to compute them."""

import dataclasses

import jax

from jax_ascend.calling import Arguments, Result
from jax_ascend.kernels.activation.gates import Gate
from jax_ascend.kernels.matmul import Product, Weight
from jax_ascend.kernels.matmul.grouped_swiglu import gate_and_quantize
from jax_ascend.kernels.quant.mx import MxQuantizer
from jax_ascend.kernels.quant.scaling import PeakScaling, Target
from jax_ascend.numerics.variation import PRODUCT_SUM, SIGMOID
from jax_ascend.ops.matmul.forms import Form
from jax_ascend.ops.matmul.grouped.rules import Grouping, common_storage
from jax_ascend.ops.matmul.grouped.swiglu_forms import Operands
from jax_ascend.ops.quant.mx_rules import mx_results

ROUNDING_TWICE = PeakScaling(
    Target("int8", 127), "a / Q", "x * (1 / scale)", flushes=False, through_float16=True
)


@dataclasses.dataclass(frozen=True)
class Gated:
    """The gated values are rounded to `working_dtype` before they are quantised."""

    form: Form
    operands: Operands
    list_type: int
    working_dtype: str
    quantizer: PeakScaling | MxQuantizer
    flushes: bool = False

    def results(self) -> dict[str, Result]:
        shape = self.operands.x.rows, self.operands.columns // 2
        if isinstance(self.quantizer, MxQuantizer):
            y, scale = mx_results(shape, self.quantizer.dtype)
        else:
            y, scale = Result.codes(shape, self.quantizer.target.dtype), Result.scale(shape[:1])
        steps = (PRODUCT_SUM, SIGMOID) if self._product.has_free_sum else (SIGMOID,)
        return {
            name: result.behind(*steps).defined_where(self.grouping.defined_rows)
            for name, result in (("y", y), ("scale", scale))
        }

    def compute(
        self, arrays: Arguments, stored: list[Weight], smooth: jax.Array | None = None
    ) -> dict[str, jax.Array]:
        """`stored` has an item for each tensor of `weight`, with its codes as in memory."""
        _, read = common_storage(self.operands.weights)
        codes = read([weight.codes for weight in stored])
        listed = [weight._replace(codes=c) for weight, c in zip(stored, codes, strict=True)]
        experts = listed[0] if self.operands.is_stacked else listed
        groups = self.grouping.groups(arrays)
        y, scale = gate_and_quantize(
            self._product,
            Gate("left", self.flushes),
            self.quantizer,
            groups,
            experts,
            arrays.x,
            arrays.x_scale,
            smooth,
        )
        return {"y": y, "scale": scale}

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.list_type, self.operands.x.rows)

    @property
    def _product(self) -> Product:
        storage, _ = common_storage(self.operands.weights)
        return self.form.product(self.operands.x.dense, storage, self.working_dtype)

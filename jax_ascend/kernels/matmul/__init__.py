"""Matrix products of quantised operands, shared by the dense and the grouped operators.

A contract describes its arithmetic as a `Product`, and applies that to rows and a `Weight`.
"""

import dataclasses

import jax

from jax_ascend.kernels.matmul.batches import over_batches
from jax_ascend.kernels.matmul.product import Bias, Epilogue, Product, Sum, Weight
from jax_ascend.kernels.matmul.scale_words import cut_scale
from jax_ascend.kernels.matmul.storage import Storage

__all__ = ["Bias", "Epilogue", "Product", "Storage", "Sum", "Weight", "cut_scale", "over_batches"]


@dataclasses.dataclass(frozen=True)
class Matmul:
    left: str
    right: str
    output: str
    right_packed_along_k: bool
    is_mx: bool
    epilogue: Epilogue

    def __call__(
        self,
        x1: jax.Array,
        x2: jax.Array,
        scale: jax.Array,
        row_scale: jax.Array | None,
        bias: jax.Array | None,
    ) -> jax.Array:
        right = Storage(self.right, -2 if self.right_packed_along_k else -1)
        summed = Sum.MX if self.is_mx else Sum.PLAIN
        product = Product(Storage(self.left), right, self.output, summed, self.epilogue)
        return over_batches(product, x1, Weight(x2, scale, None, bias), row_scale)

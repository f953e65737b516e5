"""Matrix products of quantised operands, shared by the dense and the grouped operators.

A contract describes its arithmetic as a `Product`, and applies that to rows and a `Weight`.
"""

from jax_ascend.kernels.matmul.batches import over_batches
from jax_ascend.kernels.matmul.product import Bias, Epilogue, Product, Sum, Weight
from jax_ascend.kernels.matmul.storage import Storage

__all__ = ["Bias", "Epilogue", "Product", "Storage", "Sum", "Weight", "over_batches"]

"""Comparing a device's results with an operator's, and explaining the differences."""

from jax_ascend.comparison.api import compare
from jax_ascend.comparison.report import Report, ResultReport

__all__ = ["Report", "ResultReport", "compare"]

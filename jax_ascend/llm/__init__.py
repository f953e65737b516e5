"""Llama and Qwen decoders built from the operators, and what quantising them costs."""

from jax_ascend.llm.decoder import Model
from jax_ascend.llm.evaluation import evaluate
from jax_ascend.llm.loading import load_model
from jax_ascend.llm.report import Report, SchemeResult
from jax_ascend.llm.schemes import SCHEMES, Scheme

__all__ = ["SCHEMES", "Model", "Report", "Scheme", "SchemeResult", "evaluate", "load_model"]

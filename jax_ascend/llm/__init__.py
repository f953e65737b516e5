"""Language models built from the operators: what quantising costs, and which chips start them."""

from jax_ascend.llm.checking import check_model
from jax_ascend.llm.decoder import Model
from jax_ascend.llm.evaluation import evaluate
from jax_ascend.llm.loading import load_model
from jax_ascend.llm.report import Report, SchemeResult
from jax_ascend.llm.verdicts import ModelCheck
from jax_ascend.nn.schemes import SCHEMES, Scheme

__all__ = [
    "SCHEMES",
    "Model",
    "ModelCheck",
    "Report",
    "Scheme",
    "SchemeResult",
    "check_model",
    "evaluate",
    "load_model",
]

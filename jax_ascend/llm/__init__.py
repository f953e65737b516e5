"""Language models built from the operators: what quantising costs, and which chips start them."""

from jax_ascend.llm.checkpoint.loading import load_model
from jax_ascend.llm.checkpoint.saving import save_model
from jax_ascend.llm.deployment.check_model import check_model
from jax_ascend.llm.deployment.report import ModelCheck, Verdict
from jax_ascend.llm.evaluation.evaluate import evaluate
from jax_ascend.llm.evaluation.report import Report, SchemeResult
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.problems import Problem
from jax_ascend.nn.schemes import SCHEMES, Scheme

__all__ = [
    "SCHEMES",
    "Model",
    "ModelCheck",
    "Problem",
    "Report",
    "Scheme",
    "SchemeResult",
    "Verdict",
    "check_model",
    "evaluate",
    "load_model",
    "save_model",
]

"""Language models built from the operators: quantising, its cost, and where they start."""

from jax_ascend.llm.checkpoint.loading import load_model
from jax_ascend.llm.checkpoint.saving import save_model
from jax_ascend.llm.deployment.check_model import check_model
from jax_ascend.llm.deployment.report import ModelCheck, Verdict
from jax_ascend.llm.evaluation.evaluate import evaluate
from jax_ascend.llm.evaluation.report import Report, SchemeResult
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.problems import Problem
from jax_ascend.llm.quantising.applying import apply_scheme
from jax_ascend.llm.quantising.budget import Attempt, Search
from jax_ascend.llm.quantising.calibration import Calibration, Statistics, calibrate
from jax_ascend.llm.quantising.capture import capture
from jax_ascend.llm.quantising.pipeline import quantize
from jax_ascend.llm.quantising.report import Quantization
from jax_ascend.llm.quantising.sensitivity import Estimate, GroupCost, Sensitivity, sensitivity
from jax_ascend.llm.quantising.smoothing import Smoothing, smooth
from jax_ascend.nn.schemes import SCHEMES, Scheme

__all__ = [
    "SCHEMES",
    "Attempt",
    "Calibration",
    "Estimate",
    "GroupCost",
    "Model",
    "ModelCheck",
    "Problem",
    "Quantization",
    "Report",
    "Scheme",
    "SchemeResult",
    "Search",
    "Sensitivity",
    "Smoothing",
    "Statistics",
    "Verdict",
    "apply_scheme",
    "calibrate",
    "capture",
    "check_model",
    "evaluate",
    "load_model",
    "quantize",
    "save_model",
    "sensitivity",
    "smooth",
]

"""One chip's verdict on a model: its labels, its operators' checks, and the bytes on a card."""

import collections
import copy

import jax.numpy as jnp

from jax_ascend.core.errors import AclnnError
from jax_ascend.core.soc import Soc
from jax_ascend.llm import layouts, serving
from jax_ascend.llm.blueprint import UNLABELLED, Blueprint, Part, Parts
from jax_ascend.llm.config import EXPERT_MLP
from jax_ascend.llm.layouts import Layout, Unreadable
from jax_ascend.llm.problems import Problem, Problems
from jax_ascend.llm.splitting import Split
from jax_ascend.llm.tracing import Refused, abstract_weights, refused_steps
from jax_ascend.llm.verdicts import Verdict
from jax_ascend.nn.quantized import stored_bytes

_TOKEN_COUNTS = (1, 2048)
_TRY_IT = "Try the model on a card."


def judge(
    blueprint: Blueprint, split: Split, chip: Soc, problems: Problems, warnings: Problems
) -> Verdict:
    """`problems` and `warnings` are those that every chip has."""
    if chip.arch not in serving.CHIPS:
        reason = f"{chip.name} lacks operators that every model needs, such as add_rms_norm."
        return Verdict((Problem(reason, "Choose another chip."),), (), None)
    problems, warnings, dtype = copy.deepcopy(problems), copy.deepcopy(warnings), blueprint.dtype
    if dtype == "bfloat16" and not chip.has_bfloat16:
        is_float = all(part.layout == layouts.FLOAT for *_, parts in blueprint for part in parts)
        way_out = "Set `dtype` to float16" if is_float else "Quantise a float16 copy of the model"
        problems.add(f"The model is bfloat16, which {chip.name} lacks.", f"{way_out}.")
        dtype = "float16"  # To find what else stands in the way.
    card = Blueprint(split.on_card(blueprint.config), dtype, blueprint.parts)
    untraced = _judge_labels(card, chip, problems, warnings) | _misfits(card, split)

    def traceable(layer: int, key: str, parts: Parts) -> Parts:
        """Floats stand in for what is already reported, so that each problem appears once."""
        is_reported = any((layer, own) in untraced for own in _run_with(key))
        return (Part(layouts.FLOAT, False),) * len(parts) if is_reported else parts

    def served(layout: Layout, of_experts: bool) -> Layout:
        return serving.as_served(layout, dtype, chip)

    traced = card.with_parts(traceable).with_layouts(served)
    for refused in refused_steps(traced, chip.name, _TOKEN_COUNTS):
        reason = _reason(refused.error)
        if isinstance(refused.error, NotImplementedError):
            warnings.add(f"This was not checked: {reason}", _TRY_IT, refused.layers)
        else:
            problems.add(reason, _way_out(traced, refused, split), refused.layers)
    size = _weight_bytes(card.with_layouts(served)) if split.divides(blueprint.config) else None
    return Verdict(tuple(problems), tuple(warnings), size)


def _judge_labels(
    card: Blueprint, chip: Soc, problems: Problems, warnings: Problems
) -> set[tuple[int, str]]:
    """Returns the layers and projections whose calls cannot be traced."""
    untraced = set()
    for layer, key, parts in card:
        projection = card.config.projections[key]
        for (layout, _), name in zip(parts, projection.names(layer), strict=True):
            if layout == UNLABELLED:
                pass  # The inventory has reported it.
            elif fault := serving.why_unserved(layout, projection, chip):
                problems.add(*fault, [name])
            elif doubt := serving.why_untraced(layout, projection, chip):
                warnings.add(doubt, _TRY_IT, [name])
            else:
                continue
            untraced.add((layer, key))
    return untraced


def _misfits(card: Blueprint, split: Split) -> set[tuple[int, str]]:
    """The layers and projections that mix labels, or whose widths do not fit theirs."""
    found = set()
    for layer, key, parts in card:
        projection = card.config.projections[key]
        own = {part.layout for joined in _run_with(key) for part in card.parts[layer][joined]}
        if (len(own) > 1 and projection.is_fused) or split.width_rule(projection, parts[0].layout):
            found.add((layer, key))
    return found


def _run_with(key: str) -> tuple[str, ...]:
    return EXPERT_MLP if key in EXPERT_MLP else (key,)


def _reason(error: Exception) -> str:
    """Leaves out the operator's own advice, which is for its caller, and that is the server."""
    status = f" (status {error.status})" if isinstance(error, AclnnError) else ""
    return f"{str(error).partition('. ')[0]}{status}."


def _way_out(blueprint: Blueprint, refused: Refused, split: Split) -> str:
    parts = [part for _, key, own in blueprint if key == refused.key for part in own]
    quantised = [part for part in parts if part.layout.scheme.quantises]
    if not quantised:
        return "Choose another chip."
    if any(part.layout.scheme.scale_dtype == "float16" for part in quantised):
        return "vllm-ascend rounds these scales to float16. Quantise a bfloat16 copy of the model."
    if "`bias`" in str(refused.error):
        return (
            "vllm-ascend passes the bias in this form. Use another label for these layers, or none."
        )
    fewer_cards = ", or use fewer cards" if split.cards > 1 else ""
    return f"Use another label for these layers, or none{fewer_cards}."


def _weight_bytes(card: Blueprint) -> int | None:
    """`None` if some layer's storage is unknown, or its widths cannot be packed."""
    config, total = card.config, 0
    for (key, parts), count in collections.Counter((key, parts) for _, key, parts in card).items():
        if any(isinstance(part.layout, Unreadable) for part in parts):
            return None
        try:
            total += count * stored_bytes(abstract_weights(config.projections[key], parts))
        except ValueError:
            return None
    tables = (1 if config.tied_head else 2) * config.vocabulary * config.width
    norms = config.width + config.layers * sum(config.norms.values())
    return total + (tables + norms) * jnp.dtype(card.dtype).itemsize

"""Mistakes in config.json and in the choice of labels that stop or spoil a server on any chip."""

from jax_ascend.llm.checkpoint.layouts import FLOAT_LABEL
from jax_ascend.llm.checkpoint.storage_plan import UNLABELLED, StoragePlan
from jax_ascend.llm.model.architectures import server_traits
from jax_ascend.llm.model.config import EXPERT_MLP, SHARED_MLP, Config
from jax_ascend.llm.model.rope import base_that_transformers_drops
from jax_ascend.llm.model.settings import Settings
from jax_ascend.llm.problems import Problems

# Beside these routed experts, a server reads the tensors of W8A8_DYNAMIC from the shared ones.
_INT8_EXPERTS = ("W8A8_DYNAMIC", "W4A8_DYNAMIC")
_SHARED_BESIDE_INT8 = ("W8A8_DYNAMIC", "W8A8_MIX", FLOAT_LABEL)


def find_in_config(
    settings: Settings, config: Config, problems: Problems, warnings: Problems
) -> None:
    if len(set(config.spans)) > 1:
        problems.add(
            "Only some of the layers have a sliding window, which a server refuses.",
            "Set `use_sliding_window` to false, and serve no context longer than the window.",
        )
    shared_out = config.width // config.heads
    if config.head_width != shared_out and not server_traits(settings).reads_head_width:
        problems.add(
            f"`head_dim` is {config.head_width}, but a server gives this architecture's heads a "
            f"width of {shared_out}, which is `hidden_size` over their number.",
            "Use a model whose heads have that width.",
        )
    if base := base_that_transformers_drops(settings):
        warnings.add(
            "Beside `rope_scaling`, transformers 5 ignores `rope_parameters`, so a server may "
            f"rotate with a base of 10000, and not {base:.10g}.",
            f'Add "rope_theta": {base:.10g} to `rope_scaling`.',
        )


def find_absent_keys(settings: Settings, config: Config, found: Problems) -> None:
    for key, value, otherwise in server_traits(settings).keys_for_experts if config.mixture else ():
        if settings.get(key) is None:
            found.add(
                f"config.json has no `{key}`, so a server {otherwise}.",
                f'Add "{key}": "{value}" to it.',
            )


def find_in_labels(plan: StoragePlan, problems: Problems) -> None:
    """Joined layers need one label, and shared experts one that suits the routed experts'."""
    projections = plan.config.projections
    for layer, key, parts in plan:
        names = projections[key].names(layer)
        joined = parts + plan.parts[layer][EXPERT_MLP[1]] if key == EXPERT_MLP[0] else parts
        labels = sorted({part.layout.label for part in joined} - {UNLABELLED.label})
        if len(labels) > 1 and projections[key].is_fused:
            problems.add(
                f"vllm-ascend runs these layers as one, but they mix {' and '.join(labels)}.",
                "Quantise all of them alike, or none.",
                names + projections[EXPERT_MLP[1]].names(layer) if joined != parts else names,
            )
        elif key in SHARED_MLP and labels and labels[0] not in _SHARED_BESIDE_INT8:
            routed = plan.parts[layer][EXPERT_MLP[0]][0].layout.label
            if routed in _INT8_EXPERTS:
                problems.add(
                    f"Beside {routed} routed experts, vllm-ascend cannot run shared experts that "
                    f"are {labels[0]}.",
                    "Quantise the shared experts as W8A8_DYNAMIC, or not at all.",
                    names,
                )

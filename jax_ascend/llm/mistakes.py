"""Mistakes in a quantised folder that stop or spoil a server on every chip."""

from jax_ascend.llm import layouts
from jax_ascend.llm.blueprint import UNLABELLED, Blueprint
from jax_ascend.llm.checkpoint import DESCRIPTION, Checkpoint
from jax_ascend.llm.config import EMBEDDING, EXPERT_MLP, HEAD
from jax_ascend.llm.labels import Labels
from jax_ascend.llm.problems import Problems


def find_in_files(checkpoint: Checkpoint, labels: Labels, problems: Problems) -> None:
    """A server must find the description, and be told the type that the model was quantised in."""
    description, pasted = checkpoint.description, checkpoint.settings.get("quantization_config")
    if description and pasted is None and checkpoint.description_name != DESCRIPTION:
        problems.add(
            f"The description is named {checkpoint.description_name}, so vllm-ascend misses it.",
            f"Rename it to {DESCRIPTION}.",
        )
    elif description and pasted is not None:
        weights = (name for name in description.values if name.endswith(".weight"))
        if any(pasted.get(name) != description.get(name) for name in weights):
            is_legacy = checkpoint.description_name != DESCRIPTION
            problems.add(
                "config.json still has a `quantization_config`, so vllm-ascend does not read "
                f"{checkpoint.description_name}.",
                "Delete that key" + f", and rename the file to {DESCRIPTION}" * is_legacy + ".",
            )
    if labels.layout_of(HEAD) is None and not checkpoint.config.tied_head:
        problems.add(f"The description has no label for {HEAD}.weight.", "Label it FLOAT.", [HEAD])
    embedding = checkpoint.tensors.get(f"{EMBEDDING}.weight")
    if embedding and (embedding.word.name, checkpoint.dtype) == ("bfloat16", "float16"):
        problems.add(
            "The model was quantised in bfloat16, but config.json has it served as float16.",
            "Set its `dtype` to bfloat16, or quantise a float16 copy of the model.",
        )
        return
    wanted = "float32" if checkpoint.dtype == "bfloat16" else "int64"
    for name, entry in checkpoint.tensors.items():
        if name.endswith(".deq_scale") and entry.word.name != wanted:
            problems.add(
                f"`deq_scale` is {entry.word}, but a {checkpoint.dtype} model needs {wanted}.",
                "Set `dtype` in config.json to the type that the model was quantised in.",
                [name],
            )


def find_in_labels(blueprint: Blueprint, problems: Problems, warnings: Problems) -> None:
    """Joined layers need one label, and a server builds only the biases that config.json names."""
    projections = blueprint.config.projections
    for layer, key, parts in blueprint:
        names = projections[key].names(layer)
        joined = parts + blueprint.parts[layer][EXPERT_MLP[1]] if key == EXPERT_MLP[0] else parts
        labels = sorted({part.layout.label for part in joined} - {UNLABELLED.label})
        if len(labels) > 1 and projections[key].is_fused:
            problems.add(
                f"vllm-ascend runs these layers as one, but they mix {' and '.join(labels)}.",
                "Quantise all of them alike, or none.",
                names + projections[EXPERT_MLP[1]].names(layer) if joined != parts else names,
            )
        for (layout, has_bias), name in zip(parts, names, strict=True):
            if has_bias and not projections[key].has_bias and layout != layouts.FLOAT:
                warnings.add(
                    f"Smoothing gave these {layout} layers a bias that config.json does not "
                    "declare. vllm-ascend probably drops it, which garbles the text.",
                    "Use symmetric smoothing, or static W8A8, whose `quant_bias` holds the bias.",
                    [name],
                )

"""Which of a checkpoint's files a server reads, and what is wrong with that choice."""

import fnmatch

from jax_ascend.files.entry import Entry
from jax_ascend.llm.checkpoint.contents import (
    DESCRIPTION,
    INDEX,
    USUAL_WEIGHTS,
    Checkpoint,
    WeightFiles,
)
from jax_ascend.llm.problems import Problems

_ONLY_INDEX = USUAL_WEIGHTS + INDEX


def served_tensors(checkpoint: Checkpoint, problems: Problems) -> dict[str, Entry]:
    """The checkpoint's tensors, and those of any other file that a server would load with them."""
    files, own, tensors = checkpoint.files, checkpoint.weight_files.names, dict(checkpoint.tensors)
    if files.has(_ONLY_INDEX) or _ONLY_INDEX in files.filenames:  # It may be out of reach.
        loaded = checkpoint.indexed(_ONLY_INDEX).names
        missing, passed_over = [n for n in loaded if not files.has(n)], set(own) - set(loaded)
        if missing or passed_over:
            fault = f"names {missing[0]}, which is missing" if missing else "names other files"
            problems.add(
                f"A server loads the files in {_ONLY_INDEX}, and that index {fault}. This "
                f"model's weights are in {own[0]}{' and its fellows' * (len(own) > 1)}.",
                "Delete the index, and any weights of the model that it was written for.",
            )
            return tensors
    else:
        loaded = fnmatch.filter(files.filenames, "*.safetensors")
        loaded += [USUAL_WEIGHTS] * files.has(USUAL_WEIGHTS)  # It may be unlisted.
    for filename in sorted(set(loaded) - set(own)):
        others = checkpoint.tensors_in(WeightFiles([filename], {}))
        if repeated := [name for name in others if name in tensors]:
            problems.add(
                f"A server loads {filename} too, and its tensors overwrite this model's.",
                "Move that file out of the folder.",
                repeated,
            )
        else:
            tensors |= others
    return tensors


def find_hidden_description(checkpoint: Checkpoint, problems: Problems) -> None:
    description, pasted = checkpoint.description, checkpoint.settings.get("quantization_config")
    is_legacy = checkpoint.description_name != DESCRIPTION
    if description and pasted is None and is_legacy:
        problems.add(
            f"The description is named {checkpoint.description_name}, so vllm-ascend misses it.",
            f"Rename it to {DESCRIPTION}.",
        )
    elif description and pasted is not None:
        weights = (name for name in description.values if name.endswith(".weight"))
        if any(pasted.get(name) != description.get(name) for name in weights):
            problems.add(
                "config.json still has a `quantization_config`, so vllm-ascend does not read "
                f"{checkpoint.description_name}.",
                "Delete that key" + f", and rename the file to {DESCRIPTION}" * is_legacy + ".",
            )

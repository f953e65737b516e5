"""A tiny float model that needs smoothing, and the texts and sizes that its tests share."""

import numpy as np
from tiny_checkpoints import IDS, write_checkpoint, write_tensors, write_tokenizer

from jax_ascend.llm.evaluation.text import read_text

STORY = "".join(read_text(None))
WINDOW = 64  # One length, so that the tests share what they compile.
CALIBRATION = {"text": STORY[:300], "window": WINDOW}
SCORING = {"text": STORY[1000:1200], "window": WINDOW, "progress": False}
TOKENS = np.array([IDS[character] for character in STORY[:WINDOW]])
OUTLIERS = [3, 20, 45]


def write_outlier_model(folder, **changes):
    """Layer 0's attention and layer 1's `down_proj` have huge inputs that meet tiny weights."""
    tensors = write_checkpoint(folder, **{"num_hidden_layers": 2} | changes)

    def scale(name, index, factor):
        if (name := f"model.layers.{name}.weight") in tensors:
            tensors[name][index] *= tensors[name].dtype.type(factor)

    scale("0.input_layernorm", OUTLIERS, 32)
    for name in "qkv":
        scale(f"0.self_attn.{name}_proj", np.s_[:, OUTLIERS], 1 / 32)
    for mlp in ("mlp", *(f"mlp.experts.{expert}" for expert in range(4))):
        scale(f"1.{mlp}.up_proj", OUTLIERS, 32)
        scale(f"1.{mlp}.down_proj", np.s_[:, OUTLIERS], 1 / 32)
    write_tensors(folder, tensors)
    write_tokenizer(folder)
    return tensors

"""Writes a scheme's description while the model is built, since only then are its layers known."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from jax_ascend.llm.checkpoint.layouts import FLOAT_LABEL
from jax_ascend.llm.checkpoint.skip_patterns import matches
from jax_ascend.llm.deployment.trials import Labelling
from jax_ascend.llm.problems import Problems
from jax_ascend.torch_npu import backend

# Routers and gates, layers whose weights a server reads itself, and encoders of images and sound.
_LEFT_FLOAT = (
    *("gate", "router", "shared_expert_gate", "in_proj_ba", "weights_proj", "wk_weights_proj"),
    *("kv_b_proj", "conv1d", "wk"),
    *("visual", "vision_*", "audio_*", "multi_modal_projector"),
)


class Labeller:
    """Answers vllm-ascend's questions about the description.

    Attributes:
      unused: the patterns to skip that no layer has matched yet.
      warnings: what a description from msModelSlim would lack.
    """

    def __init__(self, labelling: Labelling, has_experts: bool) -> None:
        from vllm_ascend.quantization.configs.modelslim_config import AscendModelSlimConfig

        self._labelling, self._has_experts = labelling, has_experts
        self._layer: torch.nn.Module | None = None
        self.unused, self.warnings = dict.fromkeys(labelling.skip), Problems()
        for config in (AscendModelSlimConfig, *AscendModelSlimConfig.__subclasses__()):
            backend.wrap(config, "get_quant_method", self._note_layer)
        backend.wrap(AscendModelSlimConfig, "is_layer_skipped_ascend", self._label)

    def _note_layer(
        self,
        original: Callable[..., Any],
        config: Any,
        layer: torch.nn.Module,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        self._layer = layer
        return original(config, layer, *args, **kwargs)

    def _label(
        self, original: object, config: Any, name: str, joined: Mapping[str, list[str]]
    ) -> bool:
        """Labels the layer, or each that is joined in it. Returns whether it stays a float."""
        from vllm.model_executor.layers.linear import LinearBase
        from vllm_ascend.quantization.utils import is_fused_moe_layer

        parent, dot, own = name.rpartition(".")
        parts = [f"{parent}{dot}{part}" for part in joined.get(own, [own])]
        skipped = [p for p in self._labelling.skip if any(matches(n, p) for n in [name, *parts])]
        for pattern in skipped:
            self.unused.pop(pattern, None)
        label = FLOAT_LABEL
        if skipped:
            pass
        elif is_fused_moe_layer(self._layer):
            label = self._labelling.label
            if own not in joined:
                self.warnings.add(
                    "For this architecture, vllm-ascend looks for one label for all of a layer's "
                    "experts, but msModelSlim labels each by itself.",
                    f'For each such layer, add "<layer>.weight": "{label}" to the description.',
                    [name],
                )
        elif isinstance(self._layer, LinearBase) and not any(matches(name, p) for p in _LEFT_FLOAT):
            label = self._labelling.beside_experts if self._has_experts else self._labelling.label
        config.quant_description |= {f"{part}.weight": label for part in parts}
        return label == FLOAT_LABEL

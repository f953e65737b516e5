"""The architectures. Each is a module with transformers' `CLASS` name and a `read` function."""

from jax_ascend.llm.architectures import deepseek_v3, llama, qwen2, qwen3, qwen3_moe
from jax_ascend.llm.config import Config
from jax_ascend.llm.settings import Settings

_BY_MODEL_TYPE = {
    module.__name__.rpartition(".")[2]: module
    for module in (llama, qwen2, qwen3, qwen3_moe, deepseek_v3)
}


def read_config(settings: Settings) -> Config:
    """Reads config.json, with transformers' defaults. Refuses what the decoder cannot run."""
    model_type = settings.text("model_type", "not given")
    classes = settings.items("architectures", str)
    module = _BY_MODEL_TYPE.get(model_type)
    if module is None or (classes and module.CLASS not in classes):
        supported = ", ".join(known.CLASS for known in _BY_MODEL_TYPE.values())
        raise NotImplementedError(
            f"The architecture {', '.join(classes) or 'unnamed'} (`model_type` {model_type!r}) in "
            f"{settings.file} is not supported. Use a checkpoint of {supported}."
        )
    settings.require_supported("hidden_act", "silu", "swish")
    return module.read(settings)

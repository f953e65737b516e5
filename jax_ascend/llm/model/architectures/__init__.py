"""The architectures.

Each is a module with transformers' `CLASS` name and `DEFAULTS`, the `SERVER`'s traits for it, and a
`read` function.
"""

from types import ModuleType

from jax_ascend.core.checks import not_implemented
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model import limits
from jax_ascend.llm.model.architectures import deepseek_v3, llama, qwen2, qwen3, qwen3_moe
from jax_ascend.llm.model.architectures.common import ServerTraits
from jax_ascend.llm.model.config import Config
from jax_ascend.llm.model.settings import Settings

_BY_MODEL_TYPE = {
    module.__name__.rpartition(".")[2]: module
    for module in (llama, qwen2, qwen3, qwen3_moe, deepseek_v3)
}


def read_config(settings: Settings) -> Config:
    """Reads config.json, with transformers' defaults. Refuses what the decoder cannot run."""
    module = _module_of(settings)
    settings.require_supported("hidden_act", "silu", "swish")
    config = module.read(Settings(module.DEFAULTS | dict(settings.values), settings.file))
    mixture = config.mixture
    if mixture and mixture.experts * len(mixture.layers) > limits.EXPERTS_IN_ALL_LAYERS:
        raise UserValueError(
            f"{settings.file} has {mixture.experts} experts in each of {len(mixture.layers)} "
            f"layers, but jax_ascend's limit is {limits.EXPERTS_IN_ALL_LAYERS} in all. Lower "
            "`num_hidden_layers` or the number of experts."
        )
    return config


def server_traits(settings: Settings) -> ServerTraits:
    return _module_of(settings).SERVER


def absent_sizes(settings: Settings) -> list[str]:
    """The main sizes that config.json leaves to transformers' defaults."""
    sizes = [key for key in _module_of(settings).DEFAULTS if key != "max_position_embeddings"]
    return [key for key in sizes if key not in settings.values]


def speculative_layers(settings: Settings) -> int:
    """How many layers config.json announces beyond the model's own."""
    keys = ("num_nextn_predict_layers", "num_mtp_layers")
    return max(settings.size(key, 0, least=0) for key in keys)


def _module_of(settings: Settings) -> ModuleType:
    model_type = settings.text("model_type", "not given")
    classes = settings.items("architectures", str)
    module = _BY_MODEL_TYPE.get(model_type)
    if module is None or (classes and module.CLASS not in classes):
        supported = ", ".join(known.CLASS for known in _BY_MODEL_TYPE.values())
        named = f"{', '.join(classes) or 'unnamed'} (`model_type` {model_type!r})"
        not_implemented(
            None, f"The architecture {named} in {settings.file}", f"Use a checkpoint of {supported}"
        )
    return module

"""A checkpoint's config, description, tokenizer and tensors, each read when it is needed."""

import fnmatch
import functools
import os
from typing import Any, NamedTuple

import numpy as np

from jax_ascend import extras
from jax_ascend.core.errors import UserTypeError, UserValueError
from jax_ascend.files.entry import Entry
from jax_ascend.files.sources import blaming
from jax_ascend.llm.checkpoint.hub import HubRepository, open_repository
from jax_ascend.llm.checkpoint.repository import CONFIG
from jax_ascend.llm.model.architectures import read_config
from jax_ascend.llm.model.config import EMBEDDING, Config
from jax_ascend.llm.model.decoder import Model, Origin
from jax_ascend.llm.model.settings import Settings

DESCRIPTION = "quant_model_description.json"
FLOATS = ("bfloat16", "float16", "float32")
_LEGACY_DESCRIPTION = "quant_model_description_*.json"
USUAL_WEIGHTS, INDEX = "model.safetensors", ".index.json"
_GENERATION_CONFIG, _END_TOKEN = "generation_config.json", "eos_token_id"
QUANTISED_WEIGHTS = "quant_model_weights.safetensors"


class WeightFiles(NamedTuple):
    """Safetensors files, and the one that their index, if any, gives for each tensor."""

    names: list[str]
    homes: dict[str, str]


class Checkpoint:
    """With `headers_only`, no weights are downloaded, and none can be read."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        revision: str | None = None,
        headers_only: bool = False,
    ) -> None:
        self.files = open_repository(source, revision, headers_only)
        self._headers_only = headers_only
        self.name = self.files.name
        is_on_hub = isinstance(self.files, HubRepository)
        place = self.name if is_on_hub else os.path.abspath(os.path.expanduser(self.name))
        self.origin = Origin(place, revision)

    @classmethod
    def behind(cls, model: Model) -> "Checkpoint":
        """The one that a model was loaded from."""
        if not isinstance(model, Model):
            raise UserTypeError(
                f"`model` is a {type(model).__name__}, but must be a Model. Use `llm.load_model`."
            )
        if model.origin is None:
            raise UserValueError(
                "This model does not know its checkpoint, which has the tokenizer and config.json. "
                "Start from one that `llm.load_model` gave."
            )
        source, revision, _ = model.origin
        if os.path.isabs(source) and not os.path.isdir(source):
            raise FileNotFoundError(
                f"The model was loaded from {source}, which has its tokenizer and config.json, but "
                "that folder is gone. Put it back, or load the model from where it is now."
            )
        return cls(source, revision)

    @functools.cached_property
    def settings(self) -> Settings:
        return self.files.settings(CONFIG)

    @functools.cached_property
    def config(self) -> Config:
        return read_config(self.settings)

    @property
    def stated_dtype(self) -> str | None:
        """The float type that config.json names, if any."""
        key = "dtype" if self.settings.get("dtype") else "torch_dtype"
        name = self.settings.text(key, "auto").removeprefix("torch.")
        if name not in (*FLOATS, "auto"):
            self.settings.refuse(key, " or ".join(FLOATS))
        return None if name == "auto" else name

    @property
    def dtype(self) -> str:
        """The model's 16-bit type. The quantised operators take no float32."""
        table = None if self.stated_dtype else self.tensors.get(f"{EMBEDDING}.weight")
        name = self.stated_dtype or (table and table.word.name)
        return "float16" if name == "float16" else "bfloat16"

    @functools.cached_property
    def description_name(self) -> str | None:
        """The file in which msModelSlim labels the tensors, if there is one."""
        if self.files.has(DESCRIPTION):
            return DESCRIPTION
        legacy, doubt = self._only(_LEGACY_DESCRIPTION), self.files.out_of_reach.get(DESCRIPTION)
        if doubt and not (legacy or self._needs_no_description()):
            raise doubt
        return legacy

    @functools.cached_property
    def description(self) -> Settings | None:
        return self.files.settings(self.description_name) if self.description_name else None

    @property
    def is_quantised(self) -> bool:
        return bool(self.settings.section("quantization_config").values or self.description_name)

    def tokenizer(self) -> Any:
        tokenizers = extras.require("tokenizers", "llm")
        path = self.files.path("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # The library raises nothing narrower.
            raise UserValueError(f"{path} is damaged ({error}). Fetch it again.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def end_tokens(self) -> list[int]:
        """The ids that end a generated text."""
        has_own = self.files.has(_GENERATION_CONFIG)
        settings = self.files.settings(_GENERATION_CONFIG) if has_own else self.settings
        ids = settings.get(_END_TOKEN, self.settings.get(_END_TOKEN, []))
        listed = Settings({_END_TOKEN: ids if isinstance(ids, list) else [ids]}, settings.file)
        return [
            each for each in listed.items(_END_TOKEN, int) if 0 <= each < self.config.vocabulary
        ]

    @functools.cached_property
    def weight_files(self) -> WeightFiles:
        """msModelSlim's own come before any that the float model has left in the folder."""
        pasted = self.settings.section("quantization_config")
        is_pasted = pasted.values and pasted.text("quant_method", "ascend").lower() == "ascend"
        description = self.description or (pasted if is_pasted else None)
        if description is None:
            return self._find_weights([USUAL_WEIGHTS])
        # The older engines name their files after the type.
        older = f"quant_model_weight_{description.get('model_quant_type')}.safetensors".lower()
        return self._find_weights(
            [QUANTISED_WEIGHTS, older, "quant_model*.safetensors", USUAL_WEIGHTS]
        )

    @functools.cached_property
    def tensors(self) -> dict[str, Entry]:
        """Every tensor's header, by name."""
        return self.tensors_in(self.weight_files)

    def tensors_in(self, files: WeightFiles) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for filename in files.names:
            for name, describe in self.files.tensors(filename).items():
                if name in found and name not in files.homes:
                    raise UserValueError(
                        f"{self.name} has {name} in {filename} and in another file, and no index "
                        "says which to use. Move the file that does not belong out of the folder."
                    )
                if name not in found or files.homes[name] == filename:
                    with blaming(f"{name} in {self.name}"):
                        found[name] = describe()
        return found

    def read(self, name: str) -> np.ndarray:
        with blaming(f"{name} in {self.name}"):
            return self.tensors[name].read()

    def indexed(self, filename: str) -> WeightFiles:
        index = self.files.settings(filename)
        homes = index.get("weight_map")
        if not isinstance(homes, dict) or not all(isinstance(f, str) for f in homes.values()):
            raise UserValueError(
                f"{index.file} has no `weight_map` from tensors to files. Fetch it again."
            )
        return WeightFiles(sorted(set(homes.values())), homes)

    def _needs_no_description(self) -> bool:
        """Whether config.json says how it is quantised, or the weights at hand are floats."""
        if self.settings.section("quantization_config").values.keys() - {"quant_method"}:
            return True
        if not any(map(self.files.has, (USUAL_WEIGHTS, USUAL_WEIGHTS + INDEX))):
            return False
        tensors = self.tensors_in(self._find_weights([USUAL_WEIGHTS]))
        return all(own.word.name in FLOATS for n, own in tensors.items() if n.endswith(".weight"))

    def _find_weights(self, patterns: list[str]) -> WeightFiles:
        """By the first name or pattern that fits. Failing those, a tool may choose any name."""
        for pattern in [*patterns, "*.safetensors"]:
            if "*" in pattern:
                if index := self._only(pattern + INDEX):
                    return self.indexed(index)
                if filenames := fnmatch.filter(self.files.filenames, pattern):
                    return WeightFiles(filenames, {})
            elif self.files.has(pattern):
                return WeightFiles([pattern], {})
            elif self.files.has(pattern + INDEX):
                return self.indexed(pattern + INDEX)
        if doubt := self.files.out_of_reach.get(patterns[0]):
            raise doubt
        if not self.files.is_listed:
            raise FileNotFoundError(
                f"{self.name} has no {patterns[0]}, and the Hub does not list its other files. "
                "Download the checkpoint, and name its folder."
            )
        way_out = "Fetch the weights, or save them with transformers' `save_pretrained`."
        if self._headers_only:
            way_out = "Fetch the weights, or name a scheme to check config.json alone."
        raise FileNotFoundError(
            f"{self.name} has neither {patterns[0]} nor any other safetensors file. {way_out}"
        )

    def _only(self, pattern: str) -> str | None:
        found = fnmatch.filter(self.files.filenames, pattern)
        if len(found) > 1:
            raise UserValueError(
                f"{self.name} has both {found[0]} and {found[1]}. Keep one checkpoint in a folder."
            )
        return found[0] if found else None

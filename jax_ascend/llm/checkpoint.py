"""A checkpoint's config, description, tokenizer and tensors, each read when it is needed."""

import fnmatch
import functools
import os
from typing import Any

import numpy as np

from jax_ascend import extras
from jax_ascend.files.entry import Entry
from jax_ascend.files.sources import blaming
from jax_ascend.llm.architectures import read_config
from jax_ascend.llm.config import EMBEDDING, Config
from jax_ascend.llm.repository import CONFIG, open_repository
from jax_ascend.llm.settings import Settings

DESCRIPTION = "quant_model_description.json"
FLOATS = ("bfloat16", "float16", "float32")
_LEGACY_DESCRIPTION = "quant_model_description_*.json"
_INDEX = ".index.json"


class Checkpoint:
    """With `headers_only`, no weights are downloaded, and none can be read."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        revision: str | None = None,
        headers_only: bool = False,
    ) -> None:
        self._files = open_repository(source, revision)
        self._headers_only = headers_only
        self.name = self._files.name

    @functools.cached_property
    def settings(self) -> Settings:
        return self._files.settings(CONFIG)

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
        table = self.tensors.get(f"{EMBEDDING}.weight")
        name = self.stated_dtype or (table and table.word.name)
        return "float16" if name == "float16" else "bfloat16"

    @functools.cached_property
    def description_name(self) -> str | None:
        """The file in which msModelSlim labels the tensors, if there is one."""
        if self._files.has(DESCRIPTION):
            return DESCRIPTION
        return self._only(_LEGACY_DESCRIPTION)

    @functools.cached_property
    def description(self) -> Settings | None:
        return self._files.settings(self.description_name) if self.description_name else None

    @property
    def is_quantised(self) -> bool:
        return bool(self.settings.section("quantization_config").values or self.description_name)

    def tokenizer(self) -> Any:
        tokenizers = extras.require("tokenizers", "llm")
        path = self._files.path("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # The library raises nothing narrower.
            raise ValueError(f"{path} is damaged ({error}). Fetch it again.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @functools.cached_property
    def tensors(self) -> dict[str, Entry]:
        """Every tensor's header, by name."""
        filenames, homes = self._weight_files()
        found: dict[str, Entry] = {}
        for filename in filenames:
            for name, describe in self._files.tensors(filename, self._headers_only).items():
                if name in found and name not in homes:
                    raise ValueError(
                        f"{self.name} has {name} in {filename} and in another file, and no index "
                        "says which to use. Move the file that does not belong out of the folder."
                    )
                if name not in found or homes[name] == filename:
                    with blaming(f"{name} in {self.name}"):
                        found[name] = describe()
        return found

    def read(self, name: str) -> np.ndarray:
        with blaming(f"{name} in {self.name}"):
            return self.tensors[name].read()

    def _weight_files(self) -> tuple[list[str], dict[str, str]]:
        """The files, and the one that the index gives for each tensor."""
        usual = "quant_model_weights.safetensors" if self.description_name else "model.safetensors"
        if self._files.has(usual):
            return [usual], {}
        if self._files.has(usual + _INDEX):
            return self._indexed(usual + _INDEX)
        # The older engines name their files after the type, and a caller may choose any name.
        for pattern in ["quant_model*.safetensors"] * bool(self.description_name) + [
            "*.safetensors"
        ]:
            if index := self._only(pattern + _INDEX):
                return self._indexed(index)
            if filenames := fnmatch.filter(self._files.filenames, pattern):
                return filenames, {}
        way_out = "Fetch the weights, or save them with transformers' `save_pretrained`."
        if self._headers_only:
            way_out = "Fetch the weights, or name a scheme to check config.json alone."
        raise FileNotFoundError(
            f"{self.name} has neither {usual} nor any other safetensors file. {way_out}"
        )

    def _indexed(self, filename: str) -> tuple[list[str], dict[str, str]]:
        index = self._files.settings(filename)
        homes = index.get("weight_map")
        if not isinstance(homes, dict) or not all(isinstance(f, str) for f in homes.values()):
            raise ValueError(
                f"{index.file} has no `weight_map` from tensors to files. Fetch it again."
            )
        return sorted(set(homes.values())), homes

    def _only(self, pattern: str) -> str | None:
        found = fnmatch.filter(self._files.filenames, pattern)
        if len(found) > 1:
            raise ValueError(
                f"{self.name} has both {found[0]} and {found[1]}. Keep one checkpoint in a folder."
            )
        return found[0] if found else None

"""The files of a Hugging Face checkpoint, in a folder or on the Hub, each read when needed."""

import functools
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jax_ascend import extras, files
from jax_ascend.core.checks import Shape
from jax_ascend.llm.config import Config, parse_config

_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FLOATS = ("bfloat16", "float16", "float32")


class Checkpoint:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name = os.fspath(source)
        folder = Path(source).expanduser()
        self._folder = folder if folder.is_dir() else None
        if not self._folder and folder.exists():
            raise NotADirectoryError(f"{self.name} is a file. Name the checkpoint's folder.")
        if not (self._folder or (isinstance(source, str) and _HUB_NAME.fullmatch(source))):
            raise FileNotFoundError(
                f"There is no folder {self.name}. Give a checkpoint's folder, or a Hub name such "
                "as HuggingFaceTB/SmolLM2-135M."
            )

    @functools.cached_property
    def config(self) -> Config:
        return parse_config(_read_json(self._require("config.json")))

    def tokenizer(self) -> Any:
        tokenizers = extras.require("tokenizers", "llm")
        path = self._require("tokenizer.json")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # The library raises nothing narrower.
            raise ValueError(f"{path} is damaged ({error}). Fetch it again.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def check_tensors(self, names: Iterable[str]) -> None:
        """Reads only headers, so a broken checkpoint fails before the long work."""
        if missing := [name for name in names if name not in self._locations]:
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            raise ValueError(
                f"{self.name} lacks the tensor {missing[0]}{more}, which its config.json calls "
                "for. Fetch the whole checkpoint again, or correct config.json."
            )

    def read(self, name: str, shape: Shape) -> np.ndarray:
        tensor = files.load(f"{self._locations[name]}:{name}")
        if str(tensor.dtype) not in _FLOATS:
            raise ValueError(
                f"{name} in {self.name} is {tensor.dtype}, but must be one of "
                f"{', '.join(_FLOATS)}. Use the unquantised checkpoint."
            )
        if tensor.shape != shape:
            raise ValueError(
                f"{name} in {self.name} has shape {list(tensor.shape)}, but config.json implies "
                f"{list(shape)}. Use the config.json that belongs to these weights."
            )
        return tensor.storage

    @functools.cached_property
    def _locations(self) -> dict[str, Path]:
        return {name: path for path in self._weight_files() for name in _tensor_names(path)}

    def _weight_files(self) -> list[Path]:
        if single := self._find(_WEIGHTS):
            return [single]
        index = self._find(_SHARD_INDEX)
        if index is None:
            raise FileNotFoundError(
                f"{self.name} has neither {_WEIGHTS} nor {_SHARD_INDEX}. Save the unquantised "
                "model as safetensors, as transformers' `save_pretrained` does."
            )
        shards = _read_json(index).get("weight_map")
        if not isinstance(shards, dict) or not all(isinstance(s, str) for s in shards.values()):
            raise ValueError(f"{index} has no `weight_map` from tensors to files. Fetch it again.")
        return [self._require(shard) for shard in sorted(set(shards.values()))]

    def _require(self, filename: str) -> Path:
        if path := self._find(filename):
            return path
        raise FileNotFoundError(
            f"{self.name} has no {filename}. Use a whole checkpoint in Hugging Face's layout."
        )

    def _find(self, filename: str) -> Path | None:
        if self._folder:
            path = self._folder / filename
            return path if path.is_file() else None
        hub = extras.require("huggingface_hub", "llm")
        errors = extras.require("huggingface_hub.errors", "llm")
        try:
            return Path(hub.hf_hub_download(self.name, filename))
        except (errors.LocalEntryNotFoundError, errors.EntryNotFoundError) as error:
            is_offline = isinstance(error, errors.LocalEntryNotFoundError)
            # With no connection, a sharded model may still be in the cache under its index.
            if not is_offline or filename == _WEIGHTS:
                return None
            raise self._hub_error(filename, error) from None
        except OSError as error:
            raise self._hub_error(filename, error) from None

    def _hub_error(self, filename: str, error: Exception) -> OSError:
        reason = str(error).strip().partition("\n")[0]
        return OSError(
            f"{self.name} is no folder, and the Hub did not give its {filename} ({reason}). Check "
            "the name and the connection; for a gated model, run `hf auth login`."
        )


def _tensor_names(path: Path) -> list[str]:
    try:
        return files.names(path)
    except ValueError as error:
        raise ValueError(
            f"{error} The checkpoint is truncated or damaged; fetch it again."
        ) from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())  # From bytes, it detects a BOM and UTF-16.
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON ({error}). Fetch it again.") from None
    if not isinstance(contents, dict):
        raise ValueError(f"{path} does not hold a JSON object. Fetch it again.")
    return contents

"""Typed access to a JSON file's values, with errors that name the key and the file."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any, NoReturn

from jax_ascend.core.checks import not_implemented
from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model import limits


@dataclasses.dataclass(frozen=True)
class Settings:
    """A JSON object. A value of null counts as absent, unless a method says otherwise."""

    values: Mapping[str, Any]
    file: str = "config.json"

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def is_null(self, key: str) -> bool:
        """Whether the file says null, which for a few keys switches a feature off."""
        return self.values.get(key, "absent") is None

    def size(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        value = self.get(key, default)
        if type(value) is not int or value < least:
            self.refuse(key, "a positive integer" if least == 1 else f"an integer from {least} up")
        if value > limits.largest(key):
            self.refuse(key, f"at most {limits.largest(key)}, which is jax_ascend's limit")
        return value

    def number(self, key: str, default: float | None = None, *, may_be_zero: bool = False) -> float:
        value = self.get(key, default)
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not (0 < number < math.inf or (may_be_zero and number == 0)):
            self.refuse(key, "a finite, positive number")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        """null is false, as in transformers."""
        value = self.values.get(key, default)
        if value not in (True, False, None):
            self.refuse(key, "true or false, without quotes")
        return bool(value)

    def text(self, key: str, default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str):
            self.refuse(key, "a string")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        """A list of strings or of integers. An absent one is empty."""
        value = self.get(key, [])
        if not isinstance(value, list) or any(type(item) is not kind for item in value):
            self.refuse(key, f"a list of {'strings' if kind is str else 'integers'}")
        return value

    def section(self, key: str) -> "Settings":
        """A nested object. An absent one is empty."""
        value = self.get(key, {})
        if not isinstance(value, Mapping):
            self.refuse(key, "an object")
        return Settings(value, self.file)

    def require_supported(self, key: str, *supported: Any) -> None:
        """Refuses a model that uses another value. An absent key has the first."""
        if (value := self.get(key, supported[0])) not in supported:
            not_implemented(
                None,
                f"`{key}` in {self.file} is {_shown(value)}, which",
                f"Use a model whose `{key}` is {' or '.join(map(_shown, supported))}",
            )

    def refuse(self, key: str, wanted: str) -> NoReturn:
        found = "missing" if self.get(key) is None else _shown(self.get(key))
        raise UserValueError(f"`{key}` in {self.file} is {found}. Set it to {wanted}.")


def _shown(value: Any) -> str:
    return f"{json.dumps(value):.100}"

"""The chip families, grouped by the arithmetic they share."""

from typing import Literal

Generation = Literal["early", "a2", "950"]

_GENERATIONS: dict[str, Generation] = {
    "ascend310p": "early",
    "ascend910": "early",
    "ascend910b": "a2",
    "ascend910_93": "a2",
    "ascend950": "950",
}


def generation(soc: str) -> Generation:
    if soc not in _GENERATIONS:
        raise ValueError(f"`soc` is {soc!r}, but the oracle takes {', '.join(_GENERATIONS)}.")
    return _GENERATIONS[soc]

"""What is wrong with a checkpoint, with each distinct problem stated once."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jax_ascend.core.errors import UserValueError

TRY_IT = "Try the model on a card."
_PATTERNS_SHOWN = 8
_IN_LAYER = re.compile(r"model\.layers\.(\d+)\.(.*)")


@dataclasses.dataclass(frozen=True)
class Problem:
    """One thing that is wrong.

    Attributes:
      reason: what it is.
      way_out: what to do about it.
      layers: the layers or tensors that have it. `*` stands for every expert.
    """

    reason: str
    way_out: str
    layers: tuple[str, ...] = ()


class Unstartable(UserValueError):
    """A config.json that describes no model that can be built, here or in a server."""

    def __init__(self, reason: str, way_out: str) -> None:
        super().__init__(reason, way_out)
        self.problem = Problem(reason, way_out)

    def __str__(self) -> str:
        return " ".join(self.args)


class Problems:
    """Collects problems. `{name}` in a reason becomes the first layer that has it."""

    def __init__(self) -> None:
        self._layers: dict[tuple[str, str], dict[str, None]] = {}

    def add(self, reason: str, way_out: str, layers: Iterable[str] = ()) -> None:
        self._layers.setdefault((reason, way_out), {}).update(dict.fromkeys(layers))

    def __iter__(self) -> Iterator[Problem]:
        for (reason, way_out), layers in self._layers.items():
            yield Problem(reason.replace("{name}", next(iter(layers), "")), way_out, tuple(layers))


def summarise(names: Iterable[str]) -> str:
    """Names that differ only in their layer or expert, written once.

    >>> summarise(f"model.layers.{n}.mlp.up_proj" for n in (0, 1, 2, 5))
    'mlp.up_proj in layers 0-2, 5'
    """
    depths: dict[str, set[int]] = {}
    for name in names:
        if match := _IN_LAYER.fullmatch(name):
            depths.setdefault(match[2], set()).add(int(match[1]))
        else:
            depths[name] = set()
    alike: dict[str, list[str]] = {}
    for name, layers in itertools.islice(depths.items(), _PATTERNS_SHOWN):
        alike.setdefault(_in_layers(sorted(layers)), []).append(name)
    more = len(depths) - _PATTERNS_SHOWN
    shown = [", ".join(members) + place for place, members in alike.items()]
    return "; ".join([*shown, f"and {more} more"] if more > 0 else shown)


def _in_layers(layers: list[int]) -> str:
    if len(layers) < 2:
        return "".join(f" in layer {layer}" for layer in layers)
    runs = itertools.groupby(enumerate(layers), lambda item: item[1] - item[0])
    spans = ([layer for _, layer in run] for _, run in runs)
    return " in layers " + ", ".join(f"{s[0]}-{s[-1]}" if s[1:] else str(s[0]) for s in spans)

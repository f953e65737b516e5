"""The cards that the stand-in plays. They are of one chip for the process, as in a server."""

import dataclasses
import os
import warnings

from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import DEFAULT_SOC, Arch, Soc

MOST_CARDS = 127  # torch keeps a device's index in a signed byte.

# For each family, a member with its core count, and the first of its version numbers.
_IDENTITIES = {
    "ascend910": ("Ascend910A", 100),
    "ascend310p": ("Ascend310P3", 200),
    "ascend910b": ("Ascend910B1", 220),
    "ascend910_93": ("Ascend910_9381", 250),
    "ascend950": ("Ascend950PR_9589", 260),
}


@dataclasses.dataclass(frozen=True)
class FormatRules:
    """How torch_npu treats format labels, and the setting `allow_internal_format`, on a chip."""

    starts_on: bool = False
    can_be_on: bool = True
    casts_obey_it: bool = False  # A cast that goes through aclnn does not read the setting.
    flat_views_keep_their_rank: bool = False  # A cast to NZ then judges the storage's shape.


_FORMAT_RULES = {
    Arch.ASCEND910: FormatRules(starts_on=True, casts_obey_it=True),
    Arch.ASCEND310P: FormatRules(starts_on=True, casts_obey_it=True),
    Arch.A2: FormatRules(flat_views_keep_their_rank=True),
    Arch.ASCEND950: FormatRules(can_be_on=False),
}

_soc, _cards = DEFAULT_SOC, 1


class Config:
    """`torch.npu.config`."""

    _allows_internal_format = False

    @property
    def allow_internal_format(self) -> bool:
        return self._allows_internal_format

    @allow_internal_format.setter
    def allow_internal_format(self, allow: bool) -> None:
        if allow and not format_rules().can_be_on:
            warnings.warn(f"`allow_internal_format` stays off on {_soc.name}.", stacklevel=2)
        else:
            self._allows_internal_format = bool(allow)


config = Config()


def checked_cards(cards: int) -> int:
    if type(cards) is not int or not 1 <= cards <= MOST_CARDS:
        raise UserValueError(f"`cards` is {cards!r}, but must be from 1 to {MOST_CARDS}.")
    return cards


def select(soc: Soc, cards: int) -> None:
    """Changes the chip, and puts `config` as that chip starts."""
    global _soc, _cards
    _soc, _cards = soc, cards
    config.allow_internal_format = format_rules().starts_on


def current() -> Soc:
    return _soc


def cards() -> int:
    return _cards


def visible_cards() -> int:
    listed = os.getenv("ASCEND_RT_VISIBLE_DEVICES")
    return min(_cards, len(listed.split(","))) if listed else _cards


def memory_bytes() -> int:
    return _soc.gigabytes << 30


def format_rules() -> FormatRules:
    return _FORMAT_RULES[_soc.arch]


def device_name() -> str:
    if _soc.name == _soc.family:
        return _IDENTITIES[_soc.family][0]
    # Code tells the family by its prefix, which the 950's earlier spelling lacks.
    return _soc.name.replace("Ascend910_95", "Ascend950PR_95")


def version() -> int:
    return _IDENTITIES[_soc.family][1]

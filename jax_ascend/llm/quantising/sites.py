"""Where smoothing can move a factor: from some layers' input into whatever produces it."""

from typing import NamedTuple

import numpy as np

from jax_ascend.llm.model.config import (
    DENSE_MLP,
    EXPERT_MLP,
    ROUTER,
    SHARED_MLP,
    Channels,
    Config,
)
from jax_ascend.llm.model.layer import FIRST_NORM, SECOND_NORM


class Site(NamedTuple):
    """One input, which is divided by the factors.

    Attributes:
      readers: the projections that multiply it, whose weights get the factors. The site goes by
        the first, and is smoothed only if that is quantised.
      producer: a norm's name, or for each of its channels the output that it is made from.
    """

    readers: tuple[str, ...]
    producer: str | Channels

    @property
    def seen_by(self) -> str:
        """A reader that gets every token."""
        return ROUTER if ROUTER in self.readers else self.readers[0]


def sites_of(config: Config) -> dict[str, Site]:
    projections = config.projections
    after_norms = {"qkv": FIRST_NORM, DENSE_MLP[0]: SECOND_NORM} | config.inner_norms()
    sites = [Site((key,), norm) for key, norm in after_norms.items()]
    beside_experts = (key for key in (ROUTER, SHARED_MLP[0]) if key in projections)
    sites.append(Site((EXPERT_MLP[0], *beside_experts), SECOND_NORM))
    pairs = config.attention_pairs()
    sites += [Site((last.key,), first) for first, last in pairs if last.outputs is None]
    for gate_up, down in (DENSE_MLP, SHARED_MLP, EXPERT_MLP):
        width = projections[down].inputs if down in projections else 0
        sites.append(Site((down,), Channels(gate_up, np.arange(width, 2 * width))))
    return {site.readers[0]: site for site in sites if site.readers[0] in projections}

"""Which linear layers are quantised, given the patterns of those to skip."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from jax_ascend.llm.config import Config

# For each projection, whether each decoder layer quantises it.
Selection = Mapping[str, tuple[bool, ...]]

_NEVER_QUANTISED = ("model.embed_tokens", "lm_head")


def select(config: Config, skip: str | Sequence[str]) -> Selection:
    """A pattern that matches one part of a joined projection skips all its parts."""
    patterns = skip.split(",") if isinstance(skip, str) else list(skip)
    groups = {
        key: [projection.names(layer) for layer in range(config.layers)]
        for key, projection in config.projections.items()
    }
    names = [name for layers in groups.values() for group in layers for name in group]
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in (*names, *_NEVER_QUANTISED)):
            raise ValueError(
                f"The skip pattern {pattern!r} matches no linear layer. Their names run from "
                f"{names[0]} to {names[-1]}; try 'down_proj' or 'layers.0.*'."
            )
    return {
        key: tuple(not any(_matches(n, p) for n in group for p in patterns) for group in layers)
        for key, layers in groups.items()
    }


def skipped_names(config: Config, selection: Selection) -> tuple[str, ...]:
    return tuple(
        name
        for layer in range(config.layers)
        for key, projection in config.projections.items()
        if not selection[key][layer]
        for name in projection.names(layer)
    )


def _matches(name: str, pattern: str) -> bool:
    """Whole dotted components match, so `layers.1` does not take in `layers.10`."""
    return fnmatchcase(f".{name}.", f"*.{pattern.strip('. ')}.*")

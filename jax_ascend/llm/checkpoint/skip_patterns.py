"""Which linear layers a scheme leaves unquantised, given the patterns of those to skip."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.model.config import EMBEDDING, EXPERT_MLP, HEAD, Config

# Decoder layers, each with the key of a projection.
Skipped = frozenset[tuple[int, str]]


def patterns_in(skip: str | Sequence[str]) -> list[str]:
    return skip.split(",") if isinstance(skip, str) else list(skip)


def select(config: Config, skip: str | Sequence[str]) -> Skipped:
    """A pattern that matches one part of a projection skips all its parts.

    A layer's routed experts are one product, so they are all skipped together.
    """
    patterns = patterns_in(skip)
    if not patterns:
        return frozenset()
    names = {
        name: (layer, key)
        for layer in range(config.layers)
        for key, projection in config.projections_of(layer).items()
        for group in projection.groups(layer)
        for name in group
    }
    skipped = set()
    for pattern in patterns:
        matched = {place for name, place in names.items() if matches(name, pattern)}
        if not matched and not any(matches(name, pattern) for name in (EMBEDDING, HEAD)):
            first, *_, last = names
            raise UserValueError(
                f"The skip pattern {pattern!r} matches no linear layer. Their names run from "
                f"{first} to {last}; try 'down_proj' or 'layers.0.*'."
            )
        skipped |= matched
    halves = {(layer, half) for layer, key in skipped if key in EXPERT_MLP for half in EXPERT_MLP}
    return frozenset(skipped | halves)


def skipped_names(config: Config, skipped: Skipped) -> tuple[str, ...]:
    return tuple(
        name
        for layer in range(config.layers)
        for key, projection in config.projections_of(layer).items()
        if (layer, key) in skipped
        for name in projection.names(layer)
    )


def matches(name: str, pattern: str) -> bool:
    """Whole dotted components match, so `layers.1` does not take in `layers.10`."""
    return fnmatchcase(f".{name}.", f"*.{pattern.strip('. ')}.*")

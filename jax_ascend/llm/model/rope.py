"""The frequencies of rotary positions, and the ways to stretch them over a longer context."""

import dataclasses
import math

import numpy as np

from jax_ascend.llm.model.settings import Settings

_ORIGINAL_LENGTH = "original_max_position_embeddings"
_DEFAULT_BASE = 10000.0
_YARN_RANGE = 1e100  # Within it, none of YaRN's quotients and squares overflows.


@dataclasses.dataclass(frozen=True)
class Llama3Scaling:
    """Slows the long wavelengths by `factor`, keeps the short ones, and blends those between."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_max_position_embeddings: float

    amplitude = 1.0
    latent_score_factor = 1.0

    def __call__(self, frequencies: np.ndarray) -> np.ndarray:
        turns = self.original_max_position_embeddings * frequencies / (2 * math.pi)
        kept = np.interp(turns, [self.low_freq_factor, self.high_freq_factor], [0, 1])
        return frequencies * (kept + (1 - kept) / self.factor)


@dataclasses.dataclass(frozen=True)
class YarnScaling:
    """The same idea, with a blend that is linear in the index of the rotated pair.

    Attributes:
      blended_pairs: the last pair that keeps its frequency, and the first that is fully slowed.
      amplitude: multiplies the cosines and sines.
      latent_score_factor: multiplies the scores of DeepSeek's latent attention.
    """

    factor: float
    blended_pairs: tuple[float, float]
    amplitude: float
    latent_score_factor: float

    def __call__(self, frequencies: np.ndarray) -> np.ndarray:
        first, last = self.blended_pairs
        slowed = np.clip((np.arange(len(frequencies)) - first) / (last - first or 1e-3), 0, 1)
        return frequencies * (1 - slowed + slowed / self.factor)


Scaling = Llama3Scaling | YarnScaling


def read_rope(settings: Settings, width: int) -> tuple[float, Scaling | None]:
    """The base and the scaling for heads that rotate `width` elements.

    transformers 5 writes `rope_parameters`, and earlier releases `rope_theta` and `rope_scaling`.
    Model cards tell people to add `rope_scaling` to either kind of file, and the base then stays.
    """
    parameters, scaling = settings.section("rope_parameters"), settings.section("rope_scaling")
    nested = scaling if scaling.values else parameters
    outer = ("rope_theta", "partial_rotary_factor", "max_position_embeddings")
    values = {key: settings.get(key, parameters.get(key)) for key in outer}
    values |= {"rope_type": nested.get("type"), _ORIGINAL_LENGTH: values["max_position_embeddings"]}
    values |= {key: value for key, value in nested.values.items() if value is not None}
    values[_ORIGINAL_LENGTH] = settings.get(_ORIGINAL_LENGTH, values[_ORIGINAL_LENGTH])
    rope = Settings(values, settings.file)
    rope.require_supported("rope_type", "default", "llama3", "yarn")
    rope.require_supported("partial_rotary_factor", 1)
    theta = rope.number("rope_theta", _DEFAULT_BASE)
    if rope.get("rope_type") == "llama3":
        fields = dataclasses.fields(Llama3Scaling)
        return theta, Llama3Scaling(*(rope.number(field.name) for field in fields))
    return theta, _read_yarn(rope, theta, width) if rope.get("rope_type") == "yarn" else None


def base_that_transformers_drops(settings: Settings) -> float | None:
    """transformers 5 lets `rope_scaling` replace all of `rope_parameters`, the base included."""
    scaling = settings.section("rope_scaling")
    if not scaling.values or scaling.get("rope_theta") or settings.get("rope_theta"):
        return None
    theta = settings.section("rope_parameters").number("rope_theta", _DEFAULT_BASE)
    return None if theta == _DEFAULT_BASE else theta


def _read_yarn(rope: Settings, theta: float, width: int) -> YarnScaling:
    if theta == 1:
        rope.refuse("rope_theta", "a number above 1")
    for key in (_ORIGINAL_LENGTH, "beta_fast", "beta_slow", "mscale_all_dim"):
        if not 1 / _YARN_RANGE <= (rope.number(key, 1, may_be_zero=True) or 1) <= _YARN_RANGE:
            rope.refuse(key, f"a number from {1 / _YARN_RANGE:g} to {_YARN_RANGE:g}")
    length = rope.number(_ORIGINAL_LENGTH)
    factor = rope.number("factor", rope.number("max_position_embeddings", length) / length)

    def pair_that_turns(times: float) -> float:
        return width / 2 * math.log(length / (2 * math.pi * times), theta)

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = pair_that_turns(rope.number("beta_fast", 32))
    last = pair_that_turns(rope.number("beta_slow", 1))
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    rotated, whole = (rope.number(key, 0, may_be_zero=True) for key in ("mscale", "mscale_all_dim"))
    amplitude = gain(rotated) / gain(whole) if rotated and whole else gain(1)
    return YarnScaling(
        factor,
        (max(first, 0), min(last, width - 1)),
        rope.number("attention_factor", amplitude),
        gain(whole) ** 2,
    )

"""`apply_scheme`: a float model, smoothed and quantised."""

import dataclasses
import json
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm.checkpoint.conversion import (
    Adjustment,
    Floats,
    convert_model,
    floats_of_model,
    require_floats,
)
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.model.config import KEYS_AND_VALUES, Config
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.quantising.calibration import Calibration, require_made_from
from jax_ascend.llm.quantising.input_probe import KEYS, VALUES
from jax_ascend.llm.quantising.mixing import Mix, SchemeLike
from jax_ascend.llm.quantising.sites import sites_of
from jax_ascend.llm.quantising.smoothing import Smoothing

_LARGEST_CODE = 127


def apply_scheme(
    model: Model,
    scheme: SchemeLike,
    *,
    calibration: Calibration | None = None,
    smoothing: Smoothing | None = None,
    layers: Mapping[str, SchemeLike] | None = None,
    skip: str | Sequence[str] = (),
    kv_cache: str | None = None,
    progress: bool = False,
) -> Model:
    """Quantises a float model a layer at a time, and gives a new one.

    Args:
      model: from `load_model`, with no scheme.
      scheme: a name in `SCHEMES`, "w8a8-static", or a `Scheme`. With "float" it only smooths.
      calibration: that model's. A static scheme and an int8 cache need it.
      smoothing: factors from `smooth`, which are folded into the norms and the weights.
      layers: patterns as in `skip`, each with the scheme of the layers that it matches. A later
        one overrides an earlier one, and a layer takes along those that a server joins it to.
      skip: patterns of the layers to leave unquantised, such as "down_proj" or "layers.0.*".
      kv_cache: "int8" for a cache with a scale for each channel.
      progress: whether to show progress on stderr.
    """
    require_floats(model)
    mix, config = Mix.of(scheme, layers, skip), with_cache(model.config, kv_cache)
    plan = mix.plan(config, model.embedding.dtype.name, model.soc)
    recipe = Recipe.checked(model, plan, calibration, smoothing)
    return recipe.apply(model, floats_of_model(model), mix.record(), progress)


def with_cache(config: Config, kv_cache: str | None) -> Config:
    if kv_cache is None:
        return config
    if kv_cache != "int8":
        raise UserValueError(f"`kv_cache` is {kv_cache!r}, but must be 'int8', or None for floats.")
    if not config.with_int8_cache().has_int8_cache:
        raise UserValueError(
            "This model caches a latent vector, and an int8 cache is one of keys and values. "
            "Leave its cache in floats."
        )
    return config.with_int8_cache()


def needs_calibration(plan: StoragePlan) -> bool:
    return plan.config.has_int8_cache or any(parts[0].layout.scheme.static for *_, parts in plan)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides a quantised model, beside the float one."""

    plan: StoragePlan
    calibration: Calibration | None
    smoothing: Smoothing | None

    @classmethod
    def checked(
        cls,
        model: Model,
        plan: StoragePlan,
        calibration: Calibration | None,
        smoothing: Smoothing | None,
    ) -> "Recipe":
        if calibration is not None:
            require_made_from(model, "calibration", calibration, Calibration)
        elif needs_calibration(plan):
            raise UserValueError(
                "A static scheme or an int8 cache takes its scales from typical inputs. Pass "
                "`calibration=llm.calibrate(model, text=...)`."
            )
        if smoothing is not None:
            require_made_from(model, "smoothing", smoothing, Smoothing)
        return cls(plan, *jax.device_get((calibration, smoothing)))

    def apply(
        self, model: Model, floats: Floats, record: dict[str, object], progress: bool
    ) -> Model:
        """`record` says how the plan was chosen."""
        shell, adjustments = self.adjusted(model)
        result = convert_model(shell, self.plan, floats, adjustments, progress)
        if model.origin is None:
            return result
        record = record | self._record()
        if model.origin.recipe:
            record["earlier"] = json.loads(model.origin.recipe)
        return dataclasses.replace(result, origin=model.origin._replace(recipe=json.dumps(record)))

    def adjusted(self, model: Model) -> tuple[Model, dict[str, Adjustment]]:
        """The model with its new norms and cache, and what is yet to be done to its projections."""
        config, vectors = self.plan.config, {"norms": dict(model.norms), "biases": {**model.biases}}
        adjustments = {key: _neutral(config, key) for key in config.projections}
        for key, site in sites_of(config).items() if self.smoothing else ():
            assert self.smoothing is not None
            factors = self.smoothing.factors[key]
            for reader in site.readers:
                inputs = adjustments[reader].inputs
                inputs[:] = factors if factors.ndim == inputs.ndim else factors[:, None]
            if isinstance(site.producer, str):
                for own in (own for own in vectors.values() if site.producer in own):
                    vector = np.asarray(own[site.producer])
                    own[site.producer] = jax.device_put((vector / factors).astype(vector.dtype))
            else:
                adjustments[site.producer.key].outputs[..., site.producer.outputs] = 1 / factors
        for key, (inputs, _, bounds) in adjustments.items() if self.calibration else ():
            assert self.calibration is not None
            low, high, *_ = self.calibration.statistics[key]
            bounds[..., 0], bounds[..., 1] = (low / inputs).min(-1), (high / inputs).max(-1)
        cache = self._cache_vectors(adjustments["qkv"]) if config.has_int8_cache else {}
        shell = dataclasses.replace(
            model,
            config=config,
            norms=vectors["norms"],
            biases=vectors["biases"],
            cache_vectors=cache,
        )
        return shell, adjustments

    def _cache_vectors(self, qkv: Adjustment) -> dict[str, jax.Array]:
        """The offsets are zero, since a server does not take them off again."""
        assert self.calibration is not None
        keys, values = (self.calibration.statistics[name].peak for name in (KEYS, VALUES))
        peaks, dtype = (
            (keys, values * qkv.outputs[:, -values.shape[1] :]),
            jnp.dtype(self.plan.dtype),
        )
        found = {}
        for (scale, offset), peak in zip(KEYS_AND_VALUES, peaks, strict=True):
            # A server multiplies by the reciprocal, which must be finite too.
            found[scale] = np.maximum(peak / _LARGEST_CODE, jnp.finfo(dtype).tiny).astype(dtype)
            found[offset] = np.zeros_like(found[scale])
        return jax.device_put(found)

    def _record(self) -> dict[str, object]:
        seen = self.calibration
        return {
            "dtype": self.plan.dtype,
            "kv_cache": "int8" if self.plan.config.has_int8_cache else None,
            "calibration": seen
            and {"tokens": seen.tokens, "window": seen.window, "sha256_of_ids": seen.digest},
            "smoothing": self.smoothing.by_layer() if self.smoothing else {},
        }


def _neutral(config: Config, key: str) -> Adjustment:
    projection = config.projections[key]
    leading = (config.layers, projection.experts) if projection.experts else (config.layers,)
    widths = projection.inputs, projection.outputs, 2
    return Adjustment(*(np.ones((*leading, width), np.float32) for width in widths))

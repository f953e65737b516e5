"""`quantize`: every step, from a float model to a checkpoint."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping, Sequence

from jax_ascend.core.errors import UserValueError
from jax_ascend.llm import display
from jax_ascend.llm.checkpoint import written_labels
from jax_ascend.llm.checkpoint.destination import Destination
from jax_ascend.llm.checkpoint.saving import save_model
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.evaluation.tokens import Text, TokenFile, check_count
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.quantising import budget, serving
from jax_ascend.llm.quantising.applying import Recipe, needs_calibration, with_cache
from jax_ascend.llm.quantising.calibration import calibrate_on
from jax_ascend.llm.quantising.float_source import FloatSource
from jax_ascend.llm.quantising.mixing import Mix, SchemeLike, groups_of, read_scheme
from jax_ascend.llm.quantising.report import Quantization
from jax_ascend.llm.quantising.smoothing import read_strengths, smooth_for
from jax_ascend.llm.quantising.trials import Trials
from jax_ascend.nn.schemes import Scheme


def quantize(
    model: str | os.PathLike[str] | Model,
    scheme: SchemeLike = "w8a8",
    *,
    output: str | os.PathLike[str] | None = None,
    soc: str | None = None,
    text: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    max_tokens: int | None = None,
    window: int = 512,
    smooth: str | float = "auto",
    layers: Mapping[str, SchemeLike] | None = None,
    skip: str | Sequence[str] = (),
    kv_cache: str | None = None,
    max_kl: float | None = None,
    fallbacks: SchemeLike | Sequence[SchemeLike] | None = None,
    sensitivity: bool = False,
    rank_tokens: int = 1024,
    dtype: str | None = None,
    revision: str | None = None,
    force: bool = False,
    progress: bool = True,
) -> Quantization:
    """Calibrates, smooths, mixes, quantises and saves. docs/quantising.md explains each step.

    Args:
      model: a float checkpoint's Hub name or folder, or its `Model`.
      scheme: as for `apply_scheme`, like `layers`, `skip` and `kv_cache`.
      output: the folder to write. With one, a scheme that has no label is refused before any work.
      soc: the chip; by default that of the `Model` or of `use_soc`, or ascend950.
      text: what to calibrate on. As for `evaluate`, like the next three.
      encoding: that of the text file.
      max_tokens: how many tokens to take from the start.
      window: the length of the windows, each of which has no earlier context.
      smooth: "auto", "none", or a strength from 0 to 1.
      layers: patterns, each with the scheme of the layers that it matches.
      skip: patterns of the layers to leave unquantised.
      kv_cache: "int8" for a cache with a scale for each channel.
      max_kl: a budget in nats. Groups of layers move on to `fallbacks` until the model is within
        it. The last quarter of the text is kept back, to report the loss on.
      fallbacks: schemes, each more exact than the one before. The default is "float", and for
        4-bit weights an 8-bit scheme before that.
      sensitivity: whether to rank the groups even if no search needs it.
      rank_tokens: how many tokens, from the start of the text, rank the groups.
      dtype: "bfloat16" or "float16". The default is the checkpoint's, if the chip can serve that.
      revision: a branch, tag or commit of `model` on the Hub.
      force: whether to replace a checkpoint that is in `output`.
      progress: whether to show progress on stderr.
    """
    source, strengths = Text(text, encoding, max_tokens, window), read_strengths(smooth)
    check_count("rank_tokens", rank_tokens)
    mixes = _mixes(Mix.of(scheme, layers, skip), max_kl, fallbacks)
    for mix in mixes if output is not None else ():
        for own in (mix.scheme, *mix.layers.values()):
            written_labels.layout_for(own)
    start = FloatSource(model, revision, soc, dtype)
    if output is not None:
        Destination(output, start.checkpoint, force)
    config = with_cache(start.checkpoint.config, kv_cache)
    own_dtype = start.dtype_for(mixes[0], config, is_served=output is not None)
    plans = [mix.plan(config, own_dtype, start.soc) for mix in mixes]
    if not (plans[0].commonest_scheme.quantises or config.has_int8_cache):
        raise UserValueError("That leaves nothing to quantise. Choose a scheme, or skip less.")
    foreseen = [] if output is None else serving.warn_of_problems(plans, start.soc, [])

    with source.tokens(start.checkpoint, progress) as tokens:
        seen, unseen = (tokens, tokens) if max_kl is None else budget.held_out(tokens)
        floats = start.load(own_dtype, progress)
        recipes, size = _recipes(floats, plans, strengths, seen, progress), floats.weight_bytes
        ladder = budget.Ladder(
            Trials(floats, recipes, progress), plans, size, seen.part(0, rank_tokens)
        )
        recipe, search = (
            (recipes[0], None) if max_kl is None else ladder.search(max_kl, seen, unseen)
        )
        ranking = ladder.ranking if sensitivity or (search and search.attempts[1:]) else None
    if search and output is not None:
        serving.warn_of_problems([recipe.plan], start.soc, foreseen)

    del ladder
    floats, weights = start.lightened(floats)
    schemes = {group.name: group.scheme_in(recipe.plan).name for group in groups_of(config)}
    record = mixes[0].record()
    if search:
        record |= {"search": display.as_data(search), "chosen": schemes}
    result = recipe.apply(floats, weights, record, progress)
    if output is not None:
        save_model(result, output, force=force, progress=progress)
    by_layer = recipe.smoothing.by_layer() if recipe.smoothing else {}
    count = recipe.calibration.tokens if recipe.calibration else 0
    name = start.checkpoint.name
    return Quantization(result, name, size, schemes, by_layer, count, ranking, search)


def _mixes(
    first: Mix, max_kl: float | None, fallbacks: SchemeLike | Sequence[SchemeLike] | None
) -> list[Mix]:
    """The one that was asked for, and then the same patterns around each fallback."""
    if max_kl is None:
        if fallbacks is not None:
            raise UserValueError("Fallbacks are for a search. Give a budget too, with --max-kl.")
        return [first]
    if isinstance(max_kl, bool) or not (isinstance(max_kl, numbers.Real) and 0 < max_kl < math.inf):
        raise UserValueError(f"`max_kl` is {max_kl!r}, but must be a number above 0, such as 0.02.")
    if fallbacks is None:
        fallbacks = budget.usual_fallbacks(first.scheme)
    elif isinstance(fallbacks, str | Scheme):
        fallbacks = fallbacks.split(",") if isinstance(fallbacks, str) else [fallbacks]
    return [first, *(dataclasses.replace(first, scheme=read_scheme(own)) for own in fallbacks)]


def _recipes(
    model: Model,
    plans: list[StoragePlan],
    strengths: tuple[float, ...],
    tokens: TokenFile,
    progress: bool,
) -> list[Recipe]:
    if not (strengths or any(map(needs_calibration, plans))):
        return [Recipe(plan, None, None) for plan in plans]
    calibration = calibrate_on(model, tokens, progress)
    smoothings = [smooth_for(model, calibration, plan, strengths, progress) for plan in plans]
    calibration = dataclasses.replace(calibration, samples={})  # Only smoothing reads them.
    return [Recipe(plan, calibration, own) for plan, own in zip(plans, smoothings, strict=True)]

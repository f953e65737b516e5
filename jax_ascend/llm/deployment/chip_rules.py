"""One chip's verdict on a model: its labels, its operators' checks, and its memory."""

import dataclasses

from jax_ascend.core.errors import AclnnError, CallError, UnimplementedError, UserError
from jax_ascend.core.soc import FAMILIES, Soc
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.layouts import Layout
from jax_ascend.llm.checkpoint.refused_steps import ATTENTION, Refused, refused_steps
from jax_ascend.llm.checkpoint.served_labels import why_unserved
from jax_ascend.llm.checkpoint.storage_plan import UNLABELLED, Part, Parts, StoragePlan
from jax_ascend.llm.deployment import card_memory, servers
from jax_ascend.llm.deployment.parallelism import Split
from jax_ascend.llm.deployment.report import Verdict
from jax_ascend.llm.model.config import EXPERT_MLP, Config
from jax_ascend.llm.problems import TRY_IT, Problems
from jax_ascend.nn.server import like_a_server

_TOKEN_COUNTS = (1, 2048)


def judge(stored: StoragePlan, split: Split, chip: Soc, memory: int, file_bytes: int) -> Verdict:
    """`file_bytes` stands in for the weights where their layout on a card is not known."""
    problems, warnings = Problems(), Problems()
    # Where the chip lacks the model's type, float16 shows what else stands in the way.
    dtype = stored.dtype if stored.dtype in chip.half_floats else "float16"
    loaded = servers.as_loaded(stored, chip)
    if loaded.parts != stored.parts and (target := servers.SERVERS[chip.arch].block_fp8_as):
        runs_as = "MXFP8" if target.scheme.quantises else "floats, at twice the size,"
        warnings.add(
            "This depends on the release: vllm-ascend loads block FP8 since late August 2026, as "
            f"{runs_as} on this chip. An earlier release stops.",
            "Use a release from September 2026 or later.",
        )
    split.report(loaded, problems)
    if fault := servers.why_windows_fail(loaded.config, chip):
        problems.add(*fault)
    card = StoragePlan(split.on_card(loaded.config), dtype, loaded.parts)
    untraced = _misfits(card, split)
    card = card.with_layouts(lambda layout, _: servers.by_label(layout))
    untraced |= _judge_labels(card, chip, problems, warnings)

    def traceable(layer: int, key: str, parts: Parts) -> Parts:
        """Floats stand in for what is already reported, so that each problem appears once."""
        is_reported = any((layer, own) in untraced for own in _run_with(key))
        return (Part(layouts.FLOAT, False),) * len(parts) if is_reported else parts

    def served(layout: Layout, of_experts: bool) -> Layout:
        return servers.as_served(layout, dtype, chip)

    traced = card.with_parts(traceable).with_layouts(served)
    for refused in _refusals(traced, chip):
        reason = _reason(refused.error, chip)
        if isinstance(refused.error, UnimplementedError):
            warnings.add(f"This was not checked: {reason}", TRY_IT, refused.layers)
        else:
            problems.add(
                reason, _way_out(traced, loaded.config, refused, split, chip), refused.layers
            )
    whole = StoragePlan(loaded.config, dtype, card.with_layouts(served).parts)
    size = card_memory.weight_bytes(whole, split, chip)
    at_least = size or file_bytes // split.all_cards
    card_memory.report(whole, split, chip, at_least, memory, problems, warnings)
    return Verdict(tuple(problems), tuple(warnings), size, memory)


def _judge_labels(
    card: StoragePlan, chip: Soc, problems: Problems, warnings: Problems
) -> set[tuple[int, str]]:
    """Returns the layers and projections whose calls cannot be traced."""
    untraced = set()
    for layer, key, parts in card:
        projection = card.config.projections[key]
        for (layout, _), name in zip(parts, projection.names(layer), strict=True):
            if layout == UNLABELLED:
                pass  # The inventory has reported it.
            elif fault := why_unserved(layout, projection, chip):
                problems.add(*fault, [name])
            elif doubt := servers.why_untraced(layout, projection, chip):
                warnings.add(doubt, TRY_IT, [name])
            else:
                if fault := servers.why_fusion_fails(layout, projection, chip):
                    problems.add(*fault, [name])
                continue
            untraced.add((layer, key))
    return untraced


def _misfits(card: StoragePlan, split: Split) -> set[tuple[int, str]]:
    """The layers and projections that mix labels, or whose widths do not fit theirs."""
    found = set()
    for layer, key, parts in card:
        projection = card.config.projections[key]
        own = {part.layout for joined in _run_with(key) for part in card.parts[layer][joined]}
        if (len(own) > 1 and projection.is_fused) or split.width_rule(projection, parts[0].layout):
            found.add((layer, key))
    return found


def _refusals(card: StoragePlan, chip: Soc) -> list[Refused]:
    with like_a_server(True):
        return refused_steps(card, chip.name, _TOKEN_COUNTS)


def _run_with(key: str) -> tuple[str, ...]:
    return EXPERT_MLP if key in EXPERT_MLP else (key,)


def _reason(error: UserError, chip: Soc) -> str:
    """Leaves out the operator's own advice, which is for its caller, and that is the server."""
    if isinstance(error, AclnnError):
        return f"{error.operator} on {chip.name}: {error.rule} (status {error.status})."
    if isinstance(error, CallError) and error.rule:
        return f"{error.operator}: {error.rule}." if error.operator else f"{error.rule}."
    return str(error)


def _way_out(plan: StoragePlan, whole: Config, refused: Refused, split: Split, chip: Soc) -> str:
    """`plan` has the sizes on one card, and `whole` those before the split."""
    if refused.step == ATTENTION:
        return _way_out_for_attention(plan, refused, chip)
    parts = [part for _, key, own in plan if key == refused.step for part in own]
    quantised = [part for part in parts if part.layout.scheme.quantises]
    if not quantised:
        return "Choose another chip."
    if refused.step in EXPERT_MLP and not split.expert_parallel and split.all_cards > 1:
        whole_experts = dataclasses.replace(split, expert_parallel=True)
        changed = dataclasses.replace(plan, config=whole_experts.on_card(whole))
        if whole_experts.divides(whole) and _passes(changed, refused, chip):
            return "Use --expert-parallel."
    if any(part.layout.scheme.scale_dtype == "float16" for part in quantised):
        return (
            "vllm-ascend rounds these scales to float16. Use --dtype bfloat16, or quantise a "
            "bfloat16 copy of the model."
        )
    bare = plan.with_parts(lambda _, __, own: tuple(Part(p.layout, False) for p in own))
    if any(part.has_bias for part in quantised) and _passes(bare, refused, chip):
        return (
            "vllm-ascend passes the bias in this form. Use another label for these layers, or none."
        )
    fewer_cards = ", or use fewer cards" if split.all_cards > 1 else ""
    return f"Use another label for these layers, or none{fewer_cards}."


def _way_out_for_attention(plan: StoragePlan, refused: Refused, chip: Soc) -> str:
    with_floats = dataclasses.replace(plan.config, has_int8_cache=False)
    if _passes(dataclasses.replace(plan, config=with_floats), refused, chip):
        return "Leave the cache unquantised: delete `kv_cache_type` and the KV scales."
    if others := [name for name, other in FAMILIES.items() if _passes(plan, refused, other)]:
        return f"Choose a chip that takes this attention: {', '.join(others)}."
    return "No chip takes this attention, so use a model with the usual head sizes."


def _passes(changed: StoragePlan, refused: Refused, chip: Soc) -> bool:
    """Whether a change to the model lets the step that was refused through."""
    return all(own.step != refused.step for own in _refusals(changed, chip))

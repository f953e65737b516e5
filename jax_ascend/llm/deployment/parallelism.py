"""How tensor and expert parallelism share a model among cards, and when they cannot."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from jax_ascend.llm.checkpoint.layouts import SCALE_BIAS_COLUMNS, Int4AlongN, Layout
from jax_ascend.llm.checkpoint.storage_plan import StoragePlan
from jax_ascend.llm.model.config import (
    DENSE_MLP,
    EMBEDDING,
    EXPERT_MLP,
    HEAD,
    SHARED_MLP,
    Config,
    Projection,
)
from jax_ascend.llm.problems import Problems
from jax_ascend.nn.quantized import MX_BLOCK

_VOCABULARY_MULTIPLE = 64
_MOST_CARDS_SUGGESTED = 64
_FP8 = "W8A8FP8_DYNAMIC"
_FP8_IS_NOT_SORTED = (
    f"With more cards than a token has experts, vllm-ascend routes the inputs of {_FP8} experts "
    "with float32 scales, which moe_init_routing_v2 refuses for FP8."
)


@dataclasses.dataclass(frozen=True)
class Split:
    """`cards` share the dense layers. Those of all the data-parallel `copies` share the experts."""

    cards: int = 1
    expert_parallel: bool = False
    copies: int = 1

    @property
    def all_cards(self) -> int:
        return self.cards * self.copies

    def on_card(self, config: Config) -> Config:
        """The sizes on the fullest card. One that the cards do not divide stays whole."""
        mixture = config.mixture
        if mixture and self.expert_parallel:
            mixture = dataclasses.replace(mixture, on_card=_share(mixture.experts, self.all_cards))
        elif mixture:
            mixture = dataclasses.replace(mixture, width=_share(mixture.width, self.all_cards))
        heads = self._share(config.heads)
        kv_heads = 1 if self.cards % config.kv_heads == 0 else self._share(config.kv_heads)
        return dataclasses.replace(
            config,
            vocabulary=self._share(_padded_vocabulary(config)),
            heads=config.heads if heads % kv_heads else heads,
            kv_heads=kv_heads,
            mlp_width=self._share(config.mlp_width),
            mixture=mixture
            and dataclasses.replace(mixture, shared_width=self._share(mixture.shared_width)),
        )

    def divides(self, config: Config) -> bool:
        return not any(self._undivided(config))

    def suits(self, plan: StoragePlan) -> bool:
        return self.divides(plan.config) and not any(self._broken_rules(plan))

    def report(self, plan: StoragePlan, problems: Problems) -> None:
        """Adds each rule that the split breaks, with the numbers of cards that break none."""
        if broken := list(self._broken_rules(plan)):
            way_out = self._way_out(plan)
            for reason, layers in broken:
                problems.add(reason, way_out, layers)
        if self.expert_parallel and not plan.config.mixture:
            problems.add("The model has no experts to share out.", "Leave out --expert-parallel.")

    def width_rule(self, projection: Projection, layout: Layout) -> str | None:
        """What a label needs of a projection's sizes on one card, if they fall short."""
        scheme, inputs = layout.scheme, projection.inputs
        multiple = 8 if scheme.activations == "int4" else 1
        if scheme.mx and (projection.experts or layout.label == "W4A8_MXFP"):
            multiple = 2 * MX_BLOCK  # Their scales come in pairs, and are not padded.
        elif scheme.mx and projection.is_row and self.cards > 1:
            multiple = MX_BLOCK
        elif projection.experts and layout.label == "W4A8_DYNAMIC":
            multiple = 4 if projection.is_row else 8
            is_sliced = projection.is_row and not self.expert_parallel
            if is_sliced and isinstance(layout, Int4AlongN) and SCALE_BIAS_COLUMNS % self.all_cards:
                return (
                    f"{self.all_cards} cards do not divide the {SCALE_BIAS_COLUMNS} columns of "
                    f"`scale_bias` in {layout.label} experts, so a server stops or errs."
                )
        if inputs % multiple == 0:
            return None
        return (
            f"These layers have {inputs} inputs on each card, but {layout.label} needs a "
            f"multiple of {multiple}."
        )

    def _share(self, size: int) -> int:
        return _share(size, self.cards)

    def _undivided(self, config: Config) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each reason, with the keys of the projections that it concerns."""
        mixture = config.mixture
        sizes: list[tuple[int, str, tuple[str, ...]]] = [
            (config.heads, "{} attention heads", tuple(config.attention_projections())),
            (_padded_vocabulary(config), "vocabulary, which is padded to {}", ()),
        ]
        if self.cards % config.kv_heads:
            sizes.append((config.kv_heads, "{} key-value heads, nor they the cards", ("qkv",)))
        if DENSE_MLP[0] in config.projections:
            sizes.append((config.mlp_width, "MLP's width of {}", DENSE_MLP))
        if mixture:
            sizes.append((mixture.shared_width, "shared experts' width of {}", SHARED_MLP))
            cards, experts = self.all_cards, mixture.experts
            if not self.expert_parallel and mixture.width % cards:
                yield (
                    f"{cards} cards do not divide the experts' width of {mixture.width}.",
                    EXPERT_MLP,
                )
            if self.expert_parallel and experts % cards:
                yield f"{cards} cards do not divide the {experts} experts.", EXPERT_MLP
            elif mixture.needs_expert_per_card and self.cards > experts:
                yield f"{self.cards} cards are more than the {experts} experts.", EXPERT_MLP
        for size, what, keys in sizes:
            if size % self.cards:
                yield f"{self.cards} cards do not divide the {what.format(size)}.", keys

    def _broken_rules(self, plan: StoragePlan) -> Iterator[tuple[str, list[str]]]:
        config, undivided = plan.config, set[str]()
        for reason, keys in self._undivided(config):
            undivided.update(keys)
            places = ((layer, key) for layer, key, _ in plan if key in keys)
            names = [name for layer, key in places for name in config.projections[key].names(layer)]
            yield reason, names or [EMBEDDING, HEAD]
        on_card = self.on_card(config).projections
        for layer, key, parts in plan:
            if key not in undivided and (rule := self.width_rule(on_card[key], parts[0].layout)):
                yield rule, on_card[key].names(layer)
            if key in EXPERT_MLP and parts[0].layout.label == _FP8 and self._sorts_again(config):
                yield _FP8_IS_NOT_SORTED, on_card[key].names(layer)

    def _sorts_again(self, config: Config) -> bool:
        """Whether ascend950 sends a large batch all to all, and then sorts it among its experts."""
        mixture, cards = config.mixture, self.all_cards
        assert mixture is not None
        return self.expert_parallel and mixture.router.top_k < cards < mixture.experts

    def _way_out(self, plan: StoragePlan) -> str:
        def works(**changes: Any) -> bool:
            return dataclasses.replace(self, **changes).suits(plan)

        options = []
        if plan.config.mixture and works(expert_parallel=True):
            options.append("--expert-parallel")
        elif plan.config.mixture and works(expert_parallel=False):
            options.append("no --expert-parallel")
        counts = range(1, max(_MOST_CARDS_SUGGESTED, self.cards) + 1)
        if usable := [str(n) for n in counts if works(cards=n)]:
            options.append(f"--tp {' or '.join(usable)}")
        elif fewer := next((n for n in range(self.copies - 1, 0, -1) if works(copies=n)), None):
            options.append(f"--dp {fewer}")
        elif works(cards=1, copies=1):
            options.append("a smaller --tp and a smaller --dp")
        if not options:
            return "Quantise the layers whose widths do not fit under another label, or not at all."
        return f"Use {', or else '.join(options)}."


def _share(size: int, cards: int) -> int:
    return size if size % cards else size // cards


def _padded_vocabulary(config: Config) -> int:
    return config.vocabulary + -config.vocabulary % _VOCABULARY_MULTIPLE

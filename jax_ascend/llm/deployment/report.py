"""What `check_model` found, as data, text and HTML."""

import dataclasses
import textwrap
from typing import Any

from jax_ascend.llm import display
from jax_ascend.llm.problems import Problem, summarise

_LINE = 100


@dataclasses.dataclass(frozen=True)
class Verdict:
    """One chip's verdict.

    Attributes:
      problems: what would stop the model from starting, or is sure to make its output wrong.
      warnings: what would not stop it but may spoil its output, or could not be judged.
      weight_bytes_per_card: on the fullest card; `None` if the split or the storage is not known.
      memory_bytes_per_card: what the weights may take there.
      reached: the last step that the real server completed, if it was the judge: "nothing",
        "configuration", "loading", "cache sizing", "prefill" or "decode".
      cache_tokens: how many tokens its KV cache would hold, if it got as far as that.
    """

    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]
    weight_bytes_per_card: int | None
    memory_bytes_per_card: int
    reached: str | None = None
    cache_tokens: int | None = None

    @property
    def starts(self) -> bool:
        """Whether nothing was found that stops it. `reached` says how far the search got."""
        return not self.problems


@dataclasses.dataclass(frozen=True, repr=False)
class ModelCheck:
    """What `check_model` found.

    Attributes:
      scheme: the scheme that was assumed, or `None` if the checkpoint was checked as stored.
      chips: the verdicts, by chip.
      not_checked: what could still stop the model.
      dtype: the type that was asked for, or `None` for the model's own.
      server: whether the real server was the judge.
    """

    model: str
    scheme: str | None
    tp: int
    expert_parallel: bool
    chips: dict[str, Verdict]
    not_checked: tuple[str, ...]
    dp: int = 1
    dtype: str | None = None
    server: bool = False

    @property
    def starts(self) -> bool:
        """Whether the model would start on some chip of those checked."""
        return any(verdict.starts for verdict in self.chips.values())

    def to_dict(self) -> dict[str, Any]:
        """The result for JSON."""
        chips = [
            {"soc": name, "starts": verdict.starts, **dataclasses.asdict(verdict)}
            for name, verdict in self.chips.items()
        ]
        return vars(self) | {"chips": chips, "starts": self.starts}

    def __repr__(self) -> str:
        return display.as_text(self._tables(), self._paragraphs())

    def _repr_html_(self) -> str:
        return display.as_html(self._tables(), self._paragraphs())

    def _tables(self) -> dict[str, display.Table]:
        headings = ("chip", "would start", "problems", "weights per card")
        rows: display.Table = [headings + ("cache tokens", "got through") * self.server]
        for name, verdict in self.chips.items():
            size, tokens = size_text(verdict.weight_bytes_per_card), verdict.cache_tokens
            of_server = (
                "unknown" if tokens is None else f"{tokens:,}",
                verdict.reached or "nothing",
            )
            row = (name, _answer(verdict), str(len(verdict.problems)), size)
            rows.append(row + of_server * self.server)
        dtype = f" in {self.dtype}" if self.dtype else ""
        cards = "1 card" if self.tp * self.dp == 1 else f"{self.tp * self.dp} cards"
        copies = f" (TP {self.tp}, DP {self.dp})" if self.dp > 1 else ""
        experts = ", with expert parallelism" if self.expert_parallel else ""
        how = f"{self.scheme or 'stored'}{dtype}, on {cards}{copies}{experts}"
        judge = ", by vllm-ascend itself" if self.server else ""
        return {f"{self.model} as {how}{judge}": rows}

    def _paragraphs(self) -> list[str]:
        """Each finding appears once, under all the chips that have it."""
        chips: dict[tuple[str, Problem], list[str]] = {}
        for kind, field in (("Problem", "problems"), ("Warning", "warnings")):
            for name, verdict in self.chips.items():
                for problem in getattr(verdict, field):
                    chips.setdefault((kind, problem), []).append(name)
        paragraphs = []
        for (kind, problem), names in chips.items():
            where = "every chip" if len(names) == len(self.chips) > 1 else ", ".join(names)
            layers = [f"Layers: {summarise(problem.layers)}"] if problem.layers else []
            lines = [problem.reason, *layers, f"Way out: {problem.way_out}"]
            paragraphs.append(_indented(f"{kind} on {where}:", lines))
        return [*paragraphs, _indented("Not checked:", list(self.not_checked))]


def _answer(verdict: Verdict) -> str:
    if not verdict.starts:
        return "no"
    return "yes" if verdict.reached in (None, "decode") else "so far"


def _indented(title: str, lines: list[str]) -> str:
    wrapper = textwrap.TextWrapper(
        _LINE, "  ", "    ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join([title, *map(wrapper.fill, lines)])


def size_text(count: int | None) -> str:
    if count is None:
        return "unknown"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"

"""The findings on a returned kit, as Markdown."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import jax_ascend
from jax_ascend.core.display import printable
from jax_ascend.core.errors import UserValueError
from jax_ascend.core.soc import Soc, resolve_soc
from jax_ascend.probe.choices import BY_ROW
from jax_ascend.probe.judging import Finding, Outcome, Verdict, judge, worst
from jax_ascend.probe.kit import Kit
from jax_ascend.probe.records import Card, Records
from jax_ascend.probe.trials import Purpose

_MOST_QUOTED = 240
_MOST_CHARACTERS = 60_000  # GitHub takes 65,536 in an issue.
_WAYS = {
    Verdict.IDENTICAL: "As jax_ascend",
    Verdict.ALIKE: "As jax_ascend",
    Verdict.FREE: "**Otherwise**, within a freedom",
    Verdict.DIFFERED: "**Otherwise**",
    Verdict.NOT_RUN: "Undecided",
}


@dataclasses.dataclass(frozen=True)
class Report:
    """`soc` is the chip as which the calls were judged."""

    soc: Soc
    cards: Sequence[Card]
    findings: Sequence[Finding]

    @classmethod
    def of(cls, folder: Path, only: Collection[str] = ()) -> "Report":
        """Needs x64. The card says which member of the kit's family it is, and so its cores."""
        kit = Kit.open(folder)
        records = Records.read(kit)
        soc = _in_family(records.cards[0], kit.soc) or kit.soc
        calls = ((trial, records.calls.get(number)) for number, trial in enumerate(kit.trials()))
        findings = judge((call for call in calls if call[0].op in only or not only), soc)
        if absent := set(only) - {finding.op for finding in findings}:
            raise UserValueError(f"{folder} has no call of {min(absent)}. Leave it out of --only.")
        return cls(soc, records.cards, findings)

    @property
    def agrees(self) -> bool:
        is_the_chip = all(_in_family(card, self.soc) for card in self.cards)
        return is_the_chip and all(each.outcome.verdict.agrees for each in self.findings)

    def markdown(self) -> str:
        parts = [*self._heading(), *self._by_operator(), *self._choices()]
        parts += self._details(_MOST_CHARACTERS - sum(map(len, parts)))
        return "\n\n".join(parts)

    def _heading(self) -> Iterator[str]:
        yield f"# Probe of {self.soc.name} against jax_ascend {jax_ascend.__version__}"
        if any(card.is_stand_in for card in self.cards):
            yield "**No evidence:** these results come from jax_ascend's stand-in, not from a card."
        for card in self.cards:
            warning = " **That is not the chip that the kit is for.**"
            is_other = not _in_family(card, self.soc)
            yield f"Run on {_code(card.chip)} with {_code(card.versions)}.{warning * is_other}"
        agreeing = sum(each.outcome.verdict.agrees for each in self.findings)
        yield f"**{agreeing} of {len(self.findings)} calls agree.**"

    def _by_operator(self) -> Iterator[str]:
        counts = collections.Counter((each.op, each.outcome.verdict) for each in self.findings)
        rows = (
            [f"`{op}`", *(str(counts[op, verdict] or "") for verdict in Verdict)]
            for op in sorted({each.op for each in self.findings})
        )
        yield "## Operators"
        yield _table(["Operator", *(verdict.value for verdict in Verdict)], rows)

    def _choices(self) -> Iterator[str]:
        outcomes = collections.defaultdict(list)
        for each in self.findings:
            if each.purpose == Purpose.CHOICE:
                outcomes[each.label, each.op].append(each.outcome)
        rows = []
        for (row, op), own in outcomes.items():
            choice, outcome = BY_ROW.get(row), worst(own)
            way = _WAYS[outcome.verdict]
            way += "" if way == _WAYS[Verdict.IDENTICAL] else f": {_said(outcome)}"
            question = f"{choice.page}: {row}" if choice else _code(row)
            rows.append([question, f"`{op}`", choice.ours if choice else "", way])
        if rows:
            yield "## Choices"
            yield _table(["In the manual", "Operator", "jax_ascend", "The card"], rows)

    def _details(self, room: int) -> Iterator[str]:
        """Calls of one operator that went the same way share a line."""
        for verdict in (Verdict.DIFFERED, Verdict.NOT_RUN, Verdict.FREE):
            labels = collections.defaultdict(list)
            for each in self.findings:
                if each.outcome.verdict == verdict and each.purpose != Purpose.CHOICE:
                    labels[each.op, each.outcome].append(each.label)
            lines = []
            for (op, outcome), (first, *others) in labels.items():
                more = f" and {len(others)} more" if others else ""
                line = f"- `{op}`, {_code(first)}{more}: {_said(outcome)}"
                if (room := room - len(line)) > 0:
                    lines.append(line)
            if left_out := len(labels) - len(lines):
                lines.append(f"- {left_out} more lines would not fit in an issue. Use `--only`.")
            if labels:
                yield f"## {verdict.value}"
                yield "\n".join(lines)


def _in_family(card: Card, soc: Soc) -> Soc | None:
    with contextlib.suppress(UserValueError):
        if (found := resolve_soc(card.chip)).family == soc.family:
            return found
    return None


def _said(outcome: Outcome) -> str:
    return f"{outcome.text}: {_code(outcome.quoted)}" if outcome.quoted else outcome.text


def _code(text: str) -> str:
    """A stranger's text, in a span that it cannot leave."""
    inert = printable(" ".join(text.split())).translate(str.maketrans("`|", "'/"))
    return f"`{inert[:_MOST_QUOTED] or ' '}`"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without padding, which long cells would multiply."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])

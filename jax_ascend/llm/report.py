"""The figures of an evaluation, as data, text and HTML."""

import dataclasses
import html
import math
from typing import Any

_WORST_SHOWN = 5

_Table = list[tuple[str, ...]]


@dataclasses.dataclass(frozen=True)
class SchemeResult:
    """One scheme's figures.

    Attributes:
      perplexity: the exponential of the mean loss per predicted token.
      kl_divergence: the mean of KL(bf16 || scheme) per predicted token, in nats.
      top1_agreement: the share of predictions whose likeliest token is that of bf16.
      weight_bytes: all that the model stores, scales and embeddings included.
      layer_snr_db: each quantised linear layer's name and signal-to-noise ratio, worst first.
    """

    perplexity: float
    kl_divergence: float
    top1_agreement: float
    weight_bytes: int
    layer_snr_db: dict[str, float]


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` measured.

    Attributes:
      tokens: how many were read. `predictions` is fewer by the first token of each window.
      schemes: the results by name, starting with the reference, bf16.
      skipped: the linear layers that the patterns left unquantised.
      notes: what a reader needs to know about this run.
    """

    model: str
    soc: str
    tokens: int
    predictions: int
    window: int
    schemes: dict[str, SchemeResult]
    skipped: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The report for strict JSON: a figure that is not finite becomes `None`."""
        return _finite(dataclasses.asdict(self))

    def __repr__(self) -> str:
        blocks = [f"{title}\n{_as_text(table)}" for title, table in self._tables().items()]
        return "\n\n".join([*blocks, *self._remarks()])

    def _repr_html_(self) -> str:
        tables = [_as_html(title, table) for title, table in self._tables().items()]
        return "".join([*tables, *(f"<p>{html.escape(line)}</p>" for line in self._remarks())])

    def _tables(self) -> dict[str, _Table]:
        figures: _Table = [("scheme", "perplexity", "KL (nats)", "top-1", "weights (MB)")]
        for name, result in self.schemes.items():
            figures.append(
                (
                    name,
                    f"{result.perplexity:.2f}",
                    f"{result.kl_divergence:.4f}",
                    f"{result.top1_agreement:.1%}",
                    f"{result.weight_bytes / 1e6:.1f}",
                )
            )
        tables = {
            f"{self.model} on {self.soc}: {self.tokens} tokens in windows of {self.window}": figures
        }
        for name, result in self.schemes.items():
            if layers := list(result.layer_snr_db.items()):
                worst = [(layer, f"{snr:.1f}") for layer, snr in layers[:_WORST_SHOWN]]
                title = f"{name}: the worst {len(worst)} of {len(layers)} quantised layers"
                tables[title] = [("layer", "SNR (dB)"), *worst]
        return tables

    def _remarks(self) -> list[str]:
        skipped = f"Linear layers left unquantised: {len(self.skipped)}."
        return [skipped, *self.notes] if self.skipped else list(self.notes)


def _as_text(table: _Table) -> str:
    first, *others = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in table
    )


def _as_html(title: str, table: _Table) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        label, *figures = map(html.escape, cells)
        rest = "".join(f"<{tag} style='text-align:right'>{figure}</{tag}>" for figure in figures)
        return f"<tr><{tag} style='text-align:left'>{label}</{tag}>{rest}</tr>"

    body = "".join(row("td", cells) for cells in table[1:])
    return f"<table><caption>{html.escape(title)}</caption>{row('th', table[0])}{body}</table>"


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value

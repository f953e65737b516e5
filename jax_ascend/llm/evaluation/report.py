"""The figures of an evaluation, as data, text and HTML."""

import dataclasses
import math
from typing import Any

from jax_ascend.llm import display

_WORST_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class SchemeResult:
    """One scheme's figures.

    Attributes:
      perplexity: the exponential of the mean loss per predicted token.
      kl_divergence: the mean of KL(reference || scheme) per predicted token, in nats.
      top1_agreement: the share of predictions whose likeliest token is the reference's.
      weight_bytes: all that the model stores, scales and embeddings included.
      layer_snr_db: each quantised linear layer's name and signal-to-noise ratio, worst first.
      kl_error: the standard error of `kl_divergence` over the text, or NaN if it is too short.
    """

    perplexity: float
    kl_divergence: float
    top1_agreement: float
    weight_bytes: int
    layer_snr_db: dict[str, float]
    kl_error: float = math.nan


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` measured.

    Attributes:
      tokens: how many were read. `predictions` is fewer by the first token of each window.
      schemes: the results by name, starting with the reference. A quantised model is "stored".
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
        return display.as_data(self)

    def __repr__(self) -> str:
        return display.as_text(self._tables(), self._remarks())

    def _repr_html_(self) -> str:
        return display.as_html(self._tables(), self._remarks())

    def _tables(self) -> dict[str, display.Table]:
        figures: display.Table = [("scheme", "perplexity", "KL (nats)", "top-1", "weights (MB)")]
        for name, result in self.schemes.items():
            figures.append(
                (
                    name,
                    f"{result.perplexity:.2f}",
                    _divergence(result),
                    "-" if math.isnan(result.top1_agreement) else f"{result.top1_agreement:.1%}",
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


def _divergence(result: SchemeResult) -> str:
    if math.isnan(result.top1_agreement):  # There was no reference.
        return "-"
    error = f" +- {result.kl_error:.4f}" if result.kl_error > 0 else ""
    return f"{result.kl_divergence:.4f}{error}"

"""What `quantize` made, as data, text and HTML."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

from jax_ascend.llm import display
from jax_ascend.llm.model.decoder import Model
from jax_ascend.llm.quantising.budget import Search
from jax_ascend.llm.quantising.sensitivity import Sensitivity


@dataclasses.dataclass(frozen=True, repr=False)
class Quantization:
    """The result of `quantize`.

    Attributes:
      model: the quantised model.
      source: the name of the float one.
      float_bytes: its size.
      schemes: the name of each group's scheme, by its first layer. It can serve as `layers`.
      strengths: that of the smoothing at each input that has any.
      tokens: how many calibration read, or 0 if nothing needed it.
      sensitivity: the ranking of the groups, if it was asked for or a search needed it.
      search: with `max_kl`, how the mix was chosen and what it loses.
    """

    model: Model
    source: str
    float_bytes: int
    schemes: dict[str, str]
    strengths: dict[str, float]
    tokens: int
    sensitivity: Sensitivity | None
    search: Search | None

    def to_dict(self) -> dict[str, Any]:
        """All but the model, for strict JSON: a figure that is not finite becomes `None`."""
        fields = {"soc": self.model.soc, "weight_bytes": self.model.weight_bytes} | vars(self)
        fields["sensitivity"] = self.sensitivity and self.sensitivity.to_dict()
        return display.as_data({name: own for name, own in fields.items() if name != "model"})

    def __repr__(self) -> str:
        return display.as_text(self._tables(), list(self._remarks()))

    def _repr_html_(self) -> str:
        return display.as_html(self._tables(), list(self._remarks()))

    def _tables(self) -> dict[str, display.Table]:
        before, after = self.float_bytes / 1e6, self.model.weight_bytes / 1e6
        counts = collections.Counter(self.schemes.values()).most_common()
        tables: dict[str, display.Table] = {
            f"{self.source} on {self.model.soc}: from {before:.1f} MB to {after:.1f} MB": [
                ("scheme", "groups of layers"),
                *((name, str(count)) for name, count in counts),
            ]
        }
        if search := self.search:
            tables[f"The KL divergence, with a budget of {search.max_kl:g}"] = [
                ("text", "tokens", "KL (nats)"),
                ("searched on", str(search.tokens), str(search.kl)),
                ("unseen", str(search.unseen_tokens), str(search.unseen_kl)),
            ]
        return tables | (self.sensitivity._tables() if self.sensitivity else {})

    def _remarks(self) -> Iterator[str]:
        if self.sensitivity:
            yield from self.sensitivity._remarks()
        if self.tokens:
            yield f"Calibrated on {self.tokens} tokens. Inputs smoothed: {len(self.strengths)}."
        if self.search and not self.search.unseen_kl.mean <= self.search.max_kl:
            yield "The unseen text is over the budget. A longer text makes the search more exact."

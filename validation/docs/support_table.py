"""Writes the table of operators, chips and dtypes in docs/operators.md, by asking the contracts."""

import jax

import jax_ascend as ja
from jax_ascend.core.display import table
from jax_ascend.core.dtypes import DTYPES, E8M0, FP4, FP8, HIFLOAT8
from jax_ascend.core.soc import FAMILIES
from validation.catalogue import entries
from validation.catalogue.entry import Entry, Probe
from validation.catalogue.notation import is_wrapped
from validation.docs.markdown import DOCS, fill

PAGE = DOCS / "operators.md"
_ABBREVIATIONS = {HIFLOAT8: "hif8", "float": "f", "uint": "u", "int": "i", "complex": "c"}


def _short(dtype: str) -> str:
    if dtype in (*FP8, *FP4, E8M0):
        return dtype.split("_")[1][:4]
    for long, short in _ABBREVIATIONS.items():
        dtype = dtype.replace(long, short)
    return dtype


def _cell(entry: Entry, probe: Probe, soc: str) -> str:
    def result(dtype: str, to: str | None) -> str | None:
        """The dtype of the first result, if the chip accepts the call."""
        try:
            outputs = ja.plan(entry.function, **probe.call(dtype, to), soc=soc).outputs
        except (ja.AclnnError, NotImplementedError):
            return None
        return str(jax.tree.leaves(outputs, is_wrapped)[0].dtype)

    sources = [dtype for dtype in DTYPES if result(dtype, probe.to)]
    if not sources:
        return "no"
    lists = [sources]
    if probe.to:
        found = {next(filter(None, (result(dtype, to) for dtype in sources)), "") for to in DTYPES}
        lists.append([dtype for dtype in DTYPES if dtype in found])
    return " → ".join(" ".join(map(_short, dtypes)) for dtypes in lists)


def current_page() -> str:
    rows = [
        [
            f"`{entry.name}`, {probe.note}".removesuffix(", "),
            *(_cell(entry, probe, soc) for soc in FAMILIES),
        ]
        for entry in entries().values()
        for probe in entry.probes
    ]
    text = table(rows, ["operator", *FAMILIES], style="github")
    return fill(PAGE.read_text("utf-8"), {"support": text})


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")

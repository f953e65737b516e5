"""Writes the table of operators, chips and dtypes in docs/operators.md, by asking the contracts."""

from collections.abc import Iterable, Iterator

import jax

import jax_ascend as ja
from jax_ascend.core.dtypes import DTYPES, E1M2, E2M1, E4M3, E5M2, E8M0, HIFLOAT8
from jax_ascend.core.soc import FAMILIES
from validation.catalogue import entries
from validation.catalogue.entry import Entry, Probe
from validation.catalogue.notation import is_wrapped
from validation.docs.markdown import DOCS, fill

PAGE = DOCS / "operators.md"

# The manual's names for the types whose full names would swamp a table.
_NAMES = {
    E4M3: "E4M3",
    E5M2: "E5M2",
    E2M1: "E2M1",
    E1M2: "E1M2",
    E8M0: "E8M0",
    HIFLOAT8: "HiFloat8",
}
_CHIPS = {"ascend910b": "A2", "ascend910_93": "A3"}
_KINDS = ("float", "bfloat", "E", "Hi", "int", "uint", "complex", "bool")


def _listed(dtypes: Iterable[str]) -> str:
    """Like kinds together, and the narrowest of each first."""

    def place(name: str) -> tuple[int, int, str]:
        kind = next(index for index, start in enumerate(_KINDS) if name.startswith(start))
        return kind, len(name), name

    return ", ".join(sorted((_NAMES.get(dtype, dtype) for dtype in dtypes), key=place))


def _dtypes(entry: Entry, probe: Probe, soc: str) -> tuple[str, str]:
    """What the chip takes, and what it gives where the caller may choose."""

    def result(dtype: str, to: str | None) -> str | None:
        """The dtype of the first result, if the chip accepts the call."""
        try:
            outputs = ja.plan(entry.function, **probe.call(dtype, to), soc=soc).outputs
        except (ja.AclnnError, NotImplementedError):
            return None
        return str(jax.tree.leaves(outputs, is_wrapped)[0].dtype)

    sources = [dtype for dtype in DTYPES if result(dtype, probe.to)]
    targets = DTYPES if probe.to else ()
    found = {next(filter(None, (result(dtype, to) for dtype in sources)), "") for to in targets}
    return _listed(sources), _listed(found & DTYPES.keys())


def _rows(entry: Entry, probe: Probe) -> Iterator[list[str]]:
    """One for each set of chips that agree."""
    chips: dict[tuple[str, str], list[str]] = {}
    for soc in FAMILIES:
        chips.setdefault(_dtypes(entry, probe, soc), []).append(soc)
    title = f"`{entry.name}`, {probe.note}".removesuffix(", ")
    for (takes, gives), names in chips.items():
        if takes:
            yield [title, ", ".join(_CHIPS.get(name, name) for name in names), takes, gives]
            title = ""


def current_page() -> str:
    rows = [
        row
        for _, entry in sorted(entries().items())
        for probe in entry.probes
        for row in _rows(entry, probe)
    ]
    # Unpadded, so that a change to one row does not rewrite the others.
    lines = [["Operator", "Chips", "Input", "Result, where you can choose"], ["---"] * 4, *rows]
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return fill(PAGE.read_text("utf-8"), {"support": text})


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")

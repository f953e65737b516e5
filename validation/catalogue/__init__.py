"""One entry for each operator. The generic tests and the support table read nothing else.

To add an operator, put its `Entry` in the `ENTRIES` list of a module in its family's folder, and
run `python -m validation.docs.support_table`. Calls are written as keyword arguments. A tensor is
written as a dtype and a shape, and gets seeded values when it is run; write a NumPy array where the
values matter, as for indices. A list of either is a tensor list.

    def _samples(rows, width):
        x = bf16(rows, width)
        return [Sample(input=x), Sample("float32", input=f32(rows, width), soc=A2)]

    def _random(draw):
        return {"input": tensor(draw.choice(FLOATS), *draw.shape()), **draw.some(dim=[-1, 0])}

    ENTRIES = [
        Entry(
            "swiglu",
            oracle.swiglu,
            samples=_samples,
            random=_random,
            limits=[Limit("tiling", "multiple of 2", input=bf16(4, Pair(2, 3)))],
            probes=[Probe(lambda dtype, _: {"input": typed(dtype, 32, 64)})],
            rule=close,
        )
    ]

`entry.py` describes each part. `pytest tests/ops tests/devices -k swiglu -m ""` runs every check
of one operator, the slow ones included.
"""

import functools
import importlib
import pkgutil

from validation.catalogue.call import Call
from validation.catalogue.entry import Entry


@functools.cache
def entries() -> dict[str, Entry]:
    """Every entry, by its operator's name."""
    found: dict[str, Entry] = {}
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        for entry in getattr(importlib.import_module(module.name), "ENTRIES", ()):
            if found.setdefault(entry.name, entry) is not entry:
                raise ValueError(f"{entry.name} has a second entry in {module.name}.")
    return found


def calls(rows: int, width: int = 128) -> dict[str, Call]:
    """Every sample at one size. An operator's main sample goes by the operator's name."""
    found: dict[str, Call] = {}
    for entry in entries().values():
        pairs = zip(entry.samples(rows, width), entry.samples(2 * rows, width), strict=True)
        for sample, taller in pairs:
            call = Call(entry, sample, taller)
            if found.setdefault(call.name, call) is not call:
                raise ValueError(f"Two samples are named {call.name!r}.")
    return found

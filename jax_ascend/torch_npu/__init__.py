"""A stand-in for `torch_npu` that gives real values and real refusals, with no card.

Importing this package changes nothing and needs no torch. `install` does both.
"""

import importlib.util
import sys

from jax_ascend import extras
from jax_ascend.core.soc import DEFAULT_SOC, resolve_soc
from jax_ascend.torch_npu import chip

__all__ = ["install"]

_is_registered = False


def install(soc: str = DEFAULT_SOC.name, *, cards: int | None = None) -> None:
    """Makes `import torch_npu` and the device "npu" work in this process, as the chip `soc`.

    Call it again to change the chip. It cannot be undone, because torch cannot drop a device.

    Args:
      soc: the chip.
      cards: how many the machine has, for programs that start a process on each. At first it is 1.

    Raises:
      RuntimeError: if there is another `torch_npu`, or this torch cannot host the device.
      ModuleNotFoundError: if torch is not installed.
    """
    global _is_registered
    chosen = resolve_soc(soc)
    cards = chip.cards() if cards is None else chip.checked_cards(cards)
    if not _is_registered:
        refuse_to_replace()  # First, because importing torch would load a real torch_npu.
        extras.require("torch", "torch")
    if not _is_registered:  # Under `jax-ascend launch`, importing torch has installed it.
        from jax_ascend.torch_npu import backend

        backend.check_torch()
        from jax_ascend.torch_npu import assembly

        assembly.register()
        _is_registered = True
    chip.select(chosen, cards)


def refuse_to_replace() -> None:
    if other := sys.modules.get("torch_npu"):
        found = f"already imported, as {other!r}"
    elif (spec := importlib.util.find_spec("torch_npu")) and spec.origin != "jax_ascend":
        found = f"installed at {spec.origin or spec.submodule_search_locations}"
    else:
        return
    raise RuntimeError(
        f"A torch_npu is {found}, and the stand-in will not replace it. Use that one, or run "
        "where there is neither a real torch_npu nor a mock of it."
    )

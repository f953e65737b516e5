"""The label under which a scheme is written, if a server has one for it."""

import dataclasses

from jax_ascend.core.errors import UnfitSchemeError
from jax_ascend.core.soc import FAMILIES, resolve_soc
from jax_ascend.llm.checkpoint import layouts
from jax_ascend.llm.checkpoint.layouts import BY_LABEL, Layout
from jax_ascend.llm.checkpoint.served_labels import SERVED, why_unserved
from jax_ascend.llm.model.config import Projection
from jax_ascend.nn.schemes import Scheme

_WRITTEN = [
    layout
    for layout in BY_LABEL.values()
    if layout.label in SERVED and layout.scheme.quantises and layout != layouts.BLOCK_FP8
]
# These change how a layer quantises its inputs, and a checkpoint has no way to state them.
_UNSTATED = ("round_mode", "scale_alg", "dst_type_max")


def layout_for(scheme: Scheme) -> Layout:
    """Refuses a scheme that no label stands for, whatever the chip and the layer."""
    if not scheme.quantises:
        return layouts.FLOAT
    layout = BY_LABEL.get(layouts.quantised_on_loading(scheme).label)
    if layout is None or layout not in _WRITTEN:
        names = ", ".join(dict.fromkeys(known.scheme.name for known in _WRITTEN))
        raise UnfitSchemeError.because(
            f"No server has a label for the scheme {scheme.name} in msModelSlim's layout, so it "
            "cannot be saved",
            f"Choose from {names}",
        )
    for field in _UNSTATED:
        if (own := getattr(scheme, field)) != (served := getattr(layout.scheme, field)):
            raise UnfitSchemeError.because(
                f"The scheme {scheme.name} has `{field}` {own!r}, but a server runs {layout} with "
                f"{served!r}, so it cannot be saved",
                f"Use {layout.scheme.name}",
            )
    return layout


def require_a_server(layout: Layout, projection: Projection, name: str, soc: str) -> None:
    """Refuses a label that no chip serves in such a layer, with the way out on this one."""
    if all(why_unserved(layout, projection, chip) for chip in FAMILIES.values()):
        reason, way_out = why_unserved(layout, projection, resolve_soc(soc)) or ("", "")
        raise UnfitSchemeError.because(
            f"{name} cannot be saved. {reason.removesuffix('.')}", way_out.removesuffix(".")
        )


def is_called_alike(scheme: Scheme, served: Scheme) -> bool:
    return dataclasses.replace(scheme, name=served.name) == served

"""Fits a model to the chip that is to score it, or refuses it before any weight is read."""

import dataclasses
from typing import NoReturn

import jax_ascend as ja
from jax_ascend.core.checks import not_implemented
from jax_ascend.core.errors import (
    CallError,
    UnfitSchemeError,
    UserError,
    UserValueError,
)
from jax_ascend.llm.checkpoint.layouts import DENSE_W4A8, Layout, Unreadable
from jax_ascend.llm.checkpoint.refused_steps import Refused, refused_steps
from jax_ascend.llm.checkpoint.storage_plan import UNLABELLED, StoragePlan, is_for_experts
from jax_ascend.llm.model.config import EXPERT_MLP, ROUTER
from jax_ascend.nn.experts import fit_experts
from jax_ascend.nn.fitting import fit
from jax_ascend.nn.schemes import Scheme


def fit_scheme(scheme: Scheme, soc: str) -> Scheme:
    """The scheme as this chip runs it. Refuses one that it lacks."""
    if scheme.static:
        raise UserValueError(
            f"The scheme {scheme.name} is static, so it needs calibration, which a model does not "
            "get here. Choose a dynamic scheme such as w8a8, or quantise the model with "
            "`jax-ascend quantize` and name that checkpoint, with no scheme."
        )
    return fit_layer(scheme, soc, is_for_experts(scheme))


def fit_layer(scheme: Scheme, soc: str, of_experts: bool) -> Scheme:
    return (fit_experts if of_experts else fit)(scheme, soc)


def fit_plan(plan: StoragePlan, soc: str, is_stored: bool) -> StoragePlan:
    """Settles each layer's scheme, and refuses widths that the chip or the storage cannot take."""

    def fitted(layout: Layout, of_experts: bool) -> Layout:
        scheme = dataclasses.replace(layout.scheme, dtype=plan.dtype)
        if is_stored and is_for_experts(scheme) and not of_experts:
            scheme = dataclasses.replace(DENSE_W4A8, dtype=plan.dtype)
        elif scheme.quantises:
            try:
                scheme = fit_layer(scheme, soc, of_experts)
            except UserValueError as error:
                _refuse(*_lacking(layout, of_experts, soc, is_stored), error)
        return dataclasses.replace(layout, scheme=scheme)

    result = plan.with_layouts(fitted)
    for refused in refused_steps(result, soc, (2,)):
        _refuse(*_summary(result, refused, soc, is_stored), refused.error)
    return result


def refuse_unreadable(plan: StoragePlan) -> None:
    for layer, key, parts in plan:
        projection = plan.config.projections[key]
        first_expert = plan.parts[layer].get(EXPERT_MLP[0], parts)[0].layout
        for (layout, _), name in zip(parts, projection.names(layer, 0), strict=True):
            if UNLABELLED in (layout, first_expert):
                continue  # The inventory explains this better.
            if (
                isinstance(layout, Unreadable)
                or (key == ROUTER and layout.scheme.quantises)
                or (projection.experts and layout.group_size)
            ):
                not_implemented(
                    None,
                    f"{name} is stored as {layout}, which",
                    "Use a checkpoint with another label for it, or the float model",
                )
            if projection.experts and layout != first_expert:
                not_implemented(
                    None,
                    f"{name} is stored as {layout}, and its gate_proj as {first_expert}, which",
                    "Quantise an expert's three layers alike",
                )


def _summary(plan: StoragePlan, refused: Refused, soc: str, is_stored: bool) -> tuple[str, str]:
    parts = (parts for _, key, parts in plan if key == refused.step)
    scheme = next(
        (p.layout.scheme for own in parts for p in own if p.layout.scheme.quantises), None
    )
    if scheme is None or is_stored:
        return f"{soc} cannot run {refused.layers[0]} of this model", "Choose another chip"
    projection = plan.config.projections[refused.step]
    name = projection.parts[0][0].format("*")
    return (
        f"{scheme.name} cannot quantise {name}, which has {projection.inputs} inputs",
        f"Choose another scheme, or skip '{name}'",
    )


def _lacking(layout: Layout, of_experts: bool, soc: str, is_stored: bool) -> tuple[str, str]:
    layers = "routed experts" if of_experts else "dense layers"
    if is_stored:
        return (
            f"{soc} cannot run this checkpoint's {layers} as {layout}",
            "Choose another chip, or another label for them",
        )
    skipping = ", or skip 'experts'" if of_experts else ""
    return f"{soc} lacks the scheme {layout.scheme.name} for {layers}", f"Choose another{skipping}"


def _refuse(rule: str, remedy: str, error: UserError) -> NoReturn:
    """Puts what a refusal means for the model in front of the operator's own words."""
    call = error.__cause__  # The refusal of a scheme has that of an operator behind it.
    detail = f"The refused call is {call}" if isinstance(call, ja.AclnnError) else error
    message = f"{rule}. {remedy}.\n{detail}"
    refusal = error.reworded(message) if isinstance(error, CallError) else UnfitSchemeError(message)
    refusal.argument, refusal.rule, refusal.remedy = "scheme", rule, remedy
    raise refusal from None

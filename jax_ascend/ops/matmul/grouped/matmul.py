"""`grouped_matmul`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp

from jax_ascend.calling import (
    Arguments,
    DType,
    GroupList,
    Kernel,
    Operands,
    Out,
    Recipe,
    Result,
    dispatch,
    each,
    launch,
    operator,
)
from jax_ascend.calling.domains import Domain
from jax_ascend.core.checks import ACLNN, Shape
from jax_ascend.core.movement import bit_for_bit
from jax_ascend.core.soc import Soc
from jax_ascend.core.spec import Spec
from jax_ascend.kernels.matmul import Sum, Weight, grouped
from jax_ascend.numerics.variation import PRODUCT_SUM
from jax_ascend.ops.matmul.forms import Form
from jax_ascend.ops.matmul.grouped import forms, layouts, rules, storage
from jax_ascend.ops.matmul.grouped.layouts import Layout
from jax_ascend.ops.matmul.grouped.scales import Part, check_scales
from jax_ascend.ops.matmul.scale_words import as_words

# The arguments that hold the weight's scale, offset and bias, or "" for one that is unused.
_Tables = tuple[str, str, str]
_Item = TypeVar("_Item", Spec, jax.Array)


def _contract(soc: Soc, args: Arguments) -> Recipe:
    arch = soc.arch
    layouts.check_in_torch(args)
    ACLNN.chip(soc, layouts.CHIPS)
    layout = layouts.choose_layout(arch, args)
    dtypes = forms.operand_dtypes(arch, args)
    form = forms.choose_form(arch, dtypes, args)
    scale_name = "" if form.name == forms.SUMS else forms.scale_argument(dtypes)
    tables: _Tables = scale_name, "offset" if args.offset else "antiquant_offset", "bias"
    layouts.check_lists(layout, args, [name for name in tables if name and getattr(args, name)])
    forms.check_options(arch, form, layout, args)
    pairs = layouts.pair_operands(arch, layout, args, dtypes)
    layouts.check_counts(arch, layout, args, is_quantised=form.name != forms.FLOAT)

    output, parts = args.output_dtype or dtypes[0], []
    for index, (x, weight) in enumerate(pairs):
        scale, offset, bias = _items(vars(args), tables, index)
        row_scale = args.per_token_scale and args.per_token_scale[0]
        parts.append(Part(x, weight, row_scale, scale and as_words(scale), offset, bias))
        check_scales(arch, form, output, parts[-1])
        storage.check_formats(arch, layout, output, parts[-1])
    layouts.check_tuning(args)

    if form.sum == Sum.RUNNING:  # The bias only makes up for splitting the rows, as A2 does.
        tables = *tables[:2], ""
    build = _one_by_one if layout in (Layout.JOINED, Layout.SEPARATE) else _in_groups
    return dataclasses.replace(
        build(form, layout, output, parts, tables, args),
        torch_checks=functools.partial(storage.check_strides, form, layout, parts),
    )


def _items(
    lists: Mapping[str, Sequence[_Item] | None], tables: _Tables, index: int
) -> list[_Item | None]:
    """The scale, offset and bias of one tensor of `weight`, as specs or as arrays."""
    return [tensors[index] if tensors else None for tensors in map(lists.get, tables)]


def _one_by_one(
    form: Form, layout: Layout, output: str, parts: list[Part], tables: _Tables, args: Arguments
) -> Recipe:
    """Each tensor of `x` has its own weight, so no group list is needed."""
    products = [form.product(p.x.dense, p.weight.in_place, output, p.group_size) for p in parts]
    shapes = [(*part.x.spec.shape[:-1], part.weight.columns) for part in parts]

    def computed(arrays: Arguments, index: int) -> jax.Array:
        if 0 in shapes[index]:
            return jnp.zeros(shapes[index], output)
        codes = parts[index].weight.read_in_place(arrays.weight[index])
        return products[index](arrays.x[index], Weight(codes, *_items(vars(arrays), tables, index)))

    def kernel(arrays: Arguments) -> list[jax.Array]:
        y = [computed(arrays, index) for index in range(len(parts))]
        is_joined = layout == Layout.JOINED
        return [bit_for_bit(lambda *rows: jnp.concatenate(rows), *y)] if is_joined else y

    joined: list[Shape] = [(sum(shape[0] for shape in shapes), shapes[0][-1])]
    returned = joined if layout == Layout.JOINED else shapes
    return _recipe(
        [Result.values(s, output).behind(PRODUCT_SUM) for s in returned], kernel, args, {}
    )


def _in_groups(
    form: Form, layout: Layout, output: str, parts: list[Part], tables: _Tables, args: Arguments
) -> Recipe:
    x, weight = parts[0].x, parts[0].weight
    if layout == Layout.ALONG_K:
        product = form.product(x.dense, weight.dense, output)
        cuts = rules.Grouping(args.group_list_type, x.columns)

        def along_k(arrays: Arguments) -> list[jax.Array]:
            dense = weight.spec.read(arrays.weight[0])
            return [grouped.along_depth(product, cuts.groups(arrays), arrays.x[0], dense)]

        y = Result.values((*args.group_list.shape, x.rows, weight.columns), output)
        return _recipe(
            [y.behind(PRODUCT_SUM)], along_k if x.columns else None, args, cuts.domains()
        )

    stored, read = rules.common_storage([part.weight for part in parts])
    product = form.product(x.dense, stored, output, parts[0].group_size)
    list_type, notes = args.group_list_type, list[str]()
    if form.sum == Sum.SPLIT_RUNNING and list_type != grouped.ListType.SIZES:
        list_type = grouped.ListType.SIZES
        notes.append(f"For {form.name}, this chip always reads `group_list` as sizes.")
    grouping = rules.Grouping(list_type, x.rows)

    def kernel(arrays: Arguments) -> list[jax.Array]:
        listed = [
            Weight(w, *_items(vars(arrays), tables, i)) for i, w in enumerate(read(arrays.weight))
        ]
        experts = listed if layout == Layout.LISTED else listed[0]
        row_scale = arrays.per_token_scale and arrays.per_token_scale[0]
        return [grouped.by_rows(product, grouping.groups(arrays), experts, arrays.x[0], row_scale)]

    y = (Result.codes if output == "int8" else Result.values)((x.rows, weight.columns), output)
    y = y.behind(PRODUCT_SUM) if product.has_free_sum else y
    domains = grouping.domains(parts[0].scale, parts[0].row_scale)
    return _recipe([y.defined_where(grouping.defined_rows)], kernel, args, domains, notes)


def _recipe(
    y: list[Result],
    kernel: Kernel | None,
    args: Arguments,
    domains: dict[str, Domain],
    notes: Sequence[str] = (),
) -> Recipe:
    if kernel is None or all(result.spec.is_empty for result in y):
        return Recipe({"y": y})
    steps = launch("GroupedMatmul", *args.x, *args.weight, args.group_list, outputs=len(y))
    return Recipe(
        {"y": y}, kernel, steps, notes=tuple(notes), as_stored=("weight",), domains=domains
    )


@operator(
    _contract,
    "y",
    aclnn=["GroupedMatmulV4", "GroupedMatmulV5", "GroupedMatmulWeightNz"],
    look_alikes=each(group_list_type=(0, 1)),
)
def grouped_matmul(
    x: Operands[Out],
    weight: Operands[Out],
    *,
    bias: Operands[Out] | None = None,
    scale: Operands[Out] | None = None,
    offset: Operands[Out] | None = None,
    antiquant_scale: Operands[Out] | None = None,
    antiquant_offset: Operands[Out] | None = None,
    per_token_scale: Operands[Out] | None = None,
    group_list: GroupList[Out] | None = None,
    activation_input: Operands[Out] | None = None,
    activation_quant_scale: Operands[Out] | None = None,
    activation_quant_offset: Operands[Out] | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: DType | None = None,
    x_dtype: DType | None = None,
    weight_dtype: DType | None = None,
    scale_dtype: DType | None = None,
    per_token_scale_dtype: DType | None = None,
    soc: str | None = None,
) -> list[Out]:
    """Multiplies each group of consecutive rows by its expert's weight. ascend910 lacks it.

    Every tensor but `group_list` comes in a list, and so does the result. A chip never writes the
    rows past the last group; here they are zero. docs/grouped.md has all the forms and layouts.

    As in refusals, M counts the rows, K the terms of each sum, and N the weight's columns.

    Args:
      x: one `[M, K]`, or a tensor for each weight.
      weight: one `[experts, K, N]`, or a matrix for each expert. Their scales, offsets and bias are
        listed likewise.
      bias: `[experts, N]`.
      scale: of the weight, when `x` is quantised too. Usually `[experts, N]`.
      offset: `[experts, 1, N]`, for int8 by int4.
      antiquant_scale: of the weight, when `x` is float16 or bfloat16, and for FP8 by FP4.
      antiquant_offset: added to an integer weight before `antiquant_scale` multiplies it.
      per_token_scale: of the rows. Usually `[M]`.
      group_list: int64, or int32 while x64 is off. It may be traced.
      activation_input: no chip takes it, nor the other two `activation_` arguments.
      split_item: 2 or 3 for one result, and 0 or 1 for separate products.
      group_type: required. 0 groups the rows, 2 groups K, and -1 means separate products.
      group_list_type: whether an entry is a group's end (0), its size (1), or its expert and
        size (2).
      act_type: 0. Activations are not implemented.
      tuning_config: first the expected rows of an expert, which changes no value. For int8 by
        int4, a second entry of 1 selects another layout of the weight, which is not implemented.
      output_dtype: by default that of `x`.
      x_dtype: what a uint8 `x` holds, unless it is a `Tensor` that knows. So too the other three.
      soc: the chip.

    >>> import numpy as np
    >>> x, weight = np.float16([[1], [2], [3]]), np.float16([[[10]], [[100]]])
    >>> ends = np.int64([2, 3])
    >>> (y,) = grouped_matmul([x], [weight], group_list=ends, group_type=0, split_item=2)
    >>> y.tolist()
    [[10.0], [20.0], [300.0]]
    """
    return dispatch(grouped_matmul, locals())

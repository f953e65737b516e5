"""How the chips' rules for `quant_matmul` differ, besides the forms that each has."""

from typing import NamedTuple

from jax_ascend.core.soc import Arch


class Chip(NamedTuple):
    skips_checks_when_empty: bool = False
    ignores_group_sizes: bool = True  # In most calls whose scales are vectors.
    limits_inner_axis: bool = True  # The one that is innermost in memory.
    lifts_limit_per_token: bool = False  # For int8. Earlier releases did not.
    takes_nz_rows: bool = False  # An `x1` in NZ, with per-token scales.
    needs_nz_transposed: bool = False
    limits_nz: bool = False  # To some dtypes and sizes.
    # Single scales skip the vector unit, unless a float bias needs it.
    scales_in_matrix_unit: bool = False


CHIPS = {
    Arch.ASCEND310P: Chip(takes_nz_rows=True, needs_nz_transposed=True),
    Arch.A2: Chip(lifts_limit_per_token=True),
    Arch.ASCEND950: Chip(
        skips_checks_when_empty=True,
        ignores_group_sizes=False,
        limits_inner_axis=False,
        limits_nz=True,
        scales_in_matrix_unit=True,
    ),
}

import dataclasses

import jax
import numpy as np
import pytest

import jax_ascend as ja
from jax_ascend.core.soc import resolve_soc
from jax_ascend.core.tiling import RowSplit, tile_dynamic_quant


def tile(soc, *shape, **options):
    return tile_dynamic_quant(resolve_soc(soc), shape, dtype="bfloat16", **options)


def test_every_row_has_one_core_and_no_block_straddles_two():
    rng = np.random.default_rng(0)
    for rows, cores, granule in rng.integers(1, (400, 73, 5), (300, 3)).tolist():
        for split in (RowSplit.balanced(rows, cores), RowSplit.greedy(rows, cores, granule)):
            shares = [split.rows_of(core) for core in range(split.cores)]
            assert split.cores <= cores
            assert [row for share in shares for row in share] == list(range(rows))
            assert all(split.core_of(r) == c for c, share in enumerate(shares) for r in share)
            assert all(len(share) % split.rows_per_block == 0 for share in shares)


@pytest.mark.parametrize(
    ("shape", "options", "key", "template"),
    [
        ((100, 11488), {}, 65, "full load"),
        ((100, 11489), {}, 64, "full load"),
        ((100, 22992), {}, 64, "full load"),
        ((100, 22993), {}, 67, "large shape"),
        ((32, 100000), {}, 89, "multicore"),
        ((33, 100000), {}, 67, "large shape"),
        ((2, 100000), {"quant_mode": "pertensor"}, 75, "large shape"),
        ((8, 64), {"has_smooth": True, "groups": 2, "symmetric": False}, 37, "full load"),
        ((8, 0), {}, 12, "empty"),
    ],
)
def test_ascend950_templates(shape, options, key, template):
    tiling = tile("ascend950", *shape, **options)
    assert (tiling.tiling_key, tiling.template) == (key, template)


@pytest.mark.parametrize(
    ("shape", "options", "key"),
    [
        ((384, 4096), {}, 100),
        ((385, 4096), {}, 10),
        ((8, 4096), {"symmetric": False}, 2),
        ((8, 4096), {"groups": 2}, 2),
        ((8, 4096), {"groups": 2, "has_smooth": True}, 7),
        ((8, 15041), {}, 0),
        ((8, 20000), {}, 6),
    ],
)
def test_a2_keys(shape, options, key):
    assert tile("ascend910b", *shape, **options).tiling_key == key


def test_what_a_head_core_and_a_tail_core_derive():
    soc = dataclasses.replace(resolve_soc("ascend950"), vector_cores=4)
    tiling = tile_dynamic_quant(soc, (10, 5000), dtype="float16", dst_type="int4")
    head, tail = tiling.core(1), tiling.core(3)
    assert (head.base_row, head.multi_row_num, head.loop_cnt, head.remain_row) == (3, 2, 1, 1)
    assert (tail.base_row, tail.loop_cnt, tail.remain_row) == (8, 1, 0)
    assert (head.right_padding, head.out_align_len, head.out_len_head) == (8, 5056, 7500)
    assert tiling.workspace == 2**24 + 4 * 4


def test_a_sliced_row_belongs_to_its_first_core():
    tiling = tile("ascend950", 3, 100008, dst_type="int4")
    assert [tiling.core_of(row) for row in range(3)] == [0, 21, 42]
    assert (tiling.row_per_head_core, tiling.row_per_tail_core) == (4764, 4762)


def test_a_plan_has_the_split_and_the_cores_that_the_manual_shows():
    plan = ja.plan("dynamic_quant", jax.ShapeDtypeStruct((100, 64), "float16"))
    assert plan.tiling.split.rows_of(1) == range(2, 4)
    assert plan.tiling.core(1).vendor_fields()["baseRow"] == 2

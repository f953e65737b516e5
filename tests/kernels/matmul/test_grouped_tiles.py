"""The arithmetic of group lists, and the walk over tiles of rows."""

import jax
import numpy as np

from jax_ascend.kernels import groups
from jax_ascend.kernels.matmul import Product, Storage, Weight, grouped


def test_sizes_whose_sum_wraps_still_end_at_the_last_row():
    rows = 2**31 - 1
    ends = jax.jit(groups.ends_of_sizes, static_argnums=1)(np.int32([5, rows, rows, rows]), rows)
    assert ends.tolist() == [5, rows, rows, rows]


def test_only_experts_with_rows_are_read_and_in_few_tiles(monkeypatch):
    monkeypatch.setattr(grouped, "_LARGE_EXPERT", 1)
    sizes, visited = np.int32([0, 3, 0, 13, 0, 30, 0, 18]), []
    assert grouped.tile_sizes(64, 8, 1) == [48, 12, 3]

    def finish(y, expert):
        jax.debug.callback(lambda e: visited.append((int(e), len(y))), expert)
        return y

    @jax.jit
    def run(sizes, x, codes):
        product = Product(Storage("int8"), Storage("int8"), "int32")
        cuts = grouped.Groups.read(sizes, grouped.ListType.SIZES, len(x))
        return grouped.by_rows(product, cuts, Weight(codes), x, None, finish)

    y = run(sizes, np.ones((64, 1), np.int8), np.arange(8, dtype=np.int8).reshape(8, 1, 1))
    assert y[:, 0].tolist() == np.repeat(range(8), sizes).tolist()
    jax.effects_barrier()
    visited.remove((0, 3))  # The tile that only gives the result's type. A callback keeps it alive.
    assert sorted(visited) == [(1, 3), (3, 3), (3, 12), (5, 48), (7, 3), (7, 3), (7, 12)]

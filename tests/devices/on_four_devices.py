"""Run by test_sharding.py, because the device count is fixed when JAX starts."""

import re
import sys

import jax
import numpy as np
from calls import calls
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_same, normal

import jax_ascend as ja

COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
WIDTH = 128


def largest_exchange(compiled):
    """The most elements in any array that the devices exchange."""
    results = " ".join(COLLECTIVE.findall(compiled.as_text()))
    shapes = re.findall(r"\[([\d,]*)\]", results)
    return max((np.prod([int(n) for n in s.split(",") if n] or [1]) for s in shapes), default=0)


def check(name, call, mesh, manual):
    shares_statistics = "pertensor" in name or "perchannel" in name
    rows = jax.device_put(call.rows, NamedSharding(mesh, P("rows")))
    shared = jax.device_put(call.shared, NamedSharding(mesh, P()))
    want, function = call.run(), call
    if manual:
        if shares_statistics or "moe" in name:  # Inside shard_map these would see one shard.
            return
        specs = jax.tree.map(lambda a: P("rows") if a.size > 1 else P(), want)
        function = jax.shard_map(call, mesh=mesh, in_specs=(P("rows"), P()), out_specs=specs)
    compiled = jax.jit(function).lower(rows, shared).compile()
    got = compiled(rows, shared)
    assert_same(got, want)
    assert largest_exchange(compiled) <= (2 * 4 * WIDTH if shares_statistics else 0), name
    count = len(next(iter(rows.values())))
    for result in jax.tree.leaves(got):
        if result.shape[:1] == (count,):
            assert result.addressable_shards[0].data.shape[0] == count // mesh.size, name


def main(mode, count, devices, names):
    kind = AxisType.Explicit if mode == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((devices,), ("rows",), (kind,), devices=jax.devices()[:devices])
    for name, call in calls(count, WIDTH).items():
        if not names or name in names:
            print(name, flush=True)
            check(name, call, mesh, manual=mode == "shard_map")
    if mode != "shard_map":
        # A bare call, and rows that are split along a middle axis.
        x = normal((2, count, WIDTH))
        sharded = jax.device_put(x, NamedSharding(mesh, P(None, "rows")))
        assert_same(ja.dynamic_mx_quant(sharded), ja.dynamic_mx_quant(x))
        assert largest_exchange(jax.jit(ja.dynamic_mx_quant).lower(sharded).compile()) == 0
        # Splitting the other axes costs collectives, but changes no byte.
        if WIDTH % devices == 0:
            columns = jax.device_put(x, NamedSharding(mesh, P(None, None, "rows")))
            assert_same(ja.dynamic_quant(columns), ja.dynamic_quant(x))
        assert_same(ja.roll(sharded, 5, 1), np.roll(x, 5, 1))
        assert largest_exchange(jax.jit(lambda a: a.sum(1)).lower(sharded).compile()) > 0


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])

"""Run by test_sharding.py, because the device count is fixed when JAX starts.

Each line of input names a function of this module and its arguments, in JSON. Each line of output
is the traceback of that check, or null.
"""

import json
import math
import re
import sys
import traceback

import jax
import numpy as np
from catalogued import assert_as_bare
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_same, normal

import jax_ascend as ja
from validation.catalogue import calls
from validation.catalogue.entry import Rows

COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
WIDTH = 128
LARGEST_EXCHANGE = {
    Rows.INDEPENDENT: 0,
    Rows.NUMBERED: 0,
    Rows.POOLED: 2 * 4 * WIDTH,
    Rows.MIXED: math.inf,
}


def largest_exchange(compiled):
    """The most elements in any array that the devices exchange."""
    results = " ".join(COLLECTIVE.findall(compiled.as_text()))
    shapes = re.findall(r"\[([\d,]*)\]", results)
    return max((np.prod([int(n) for n in s.split(",") if n] or [1]) for s in shapes), default=0)


def make_mesh(mode, devices):
    kind = AxisType.Explicit if mode == "explicit" else AxisType.Auto
    return jax.make_mesh((devices,), ("rows",), (kind,), devices=jax.devices()[:devices])


def check_sample(name, mode, count, devices):
    call, mesh = calls(count, WIDTH)[name], make_mesh(mode, devices)
    rows = jax.device_put(call.rows, NamedSharding(mesh, P("rows")))
    shared = jax.device_put(call.shared, NamedSharding(mesh, P()))
    function, have_rows = call, call.results_have_rows
    if mode == "shard_map":
        specs = jax.tree.map(lambda has_rows: P("rows") if has_rows else P(), have_rows)
        function = jax.shard_map(call, mesh=mesh, in_specs=(P("rows"), P()), out_specs=specs)
    compiled = jax.jit(function).lower(rows, shared).compile()
    got = compiled(rows, shared)
    assert_as_bare(call, got)
    assert largest_exchange(compiled) <= LARGEST_EXCHANGE[call.sample.rows]
    if call.sample.rows == Rows.MIXED:
        return
    # On Auto axes, XLA places a result that no input affects, such as one left undefined.
    reversed_rows = jax.tree.map(lambda a: a[::-1], call.rows)
    other = compiled(jax.device_put(reversed_rows, NamedSharding(mesh, P("rows"))), shared)
    for result, again, has_rows in zip(*map(jax.tree.leaves, (got, other, have_rows)), strict=True):
        is_constant = np.asarray(result).tobytes() == np.asarray(again).tobytes()
        if has_rows and not (mode == "auto" and is_constant):
            assert len(result.addressable_shards[0].data) == len(result) // devices


def check_other_axes(mode, count, devices):
    # A bare call, and rows that are split along a middle axis.
    x, mesh = normal((2, count, WIDTH)), make_mesh(mode, devices)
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
    for line in sys.stdin:
        check, *arguments = json.loads(line)
        try:
            globals()[check](*arguments)
            failure = None
        except Exception:
            failure = traceback.format_exc()
        print(json.dumps(failure), flush=True)

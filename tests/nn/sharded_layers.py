"""Run by test_nn_sharding.py, because the device count is fixed when JAX starts."""

import sys

import jax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from serving import error
from support import F32, assert_same, normal

from jax_ascend import nn


def check(kind, format, scheme):
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType[kind],) * 2)
    x, w = normal((4, 2, 64), F32), normal((64, 16), F32, seed=1)

    @jax.jit
    def run(x, w):
        y, pull_back = jax.vjp(lambda x, w: nn.linear(x, w, scheme), x, w)
        q = nn.quantize(x, format)
        return (q.codes, q.scale, q.dequantize(), y), pull_back(y)

    with jax.set_mesh(mesh):
        specs = (P("data"), P(None, "model"))
        got, gradients = run(*jax.device_put((x, w), tuple(NamedSharding(mesh, s) for s in specs)))
    want, wanted_gradients = run(x, w)
    assert_same(got, want)
    assert all(len(result.addressable_shards[0].data) == 2 for result in got)
    assert max(map(error, gradients, wanted_gradients)) < 1e-6


if __name__ == "__main__":
    check(*sys.argv[1:])

"""Explicit mesh axes are checked on shapes alone, and real devices in another process."""

from pathlib import Path

import jax
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import F32, finish, start_python

from jax_ascend import nn

MESH = AbstractMesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)


def trace(function, *arguments):
    """The result's split, for arguments that are each a shape and a split."""
    shapes = [
        jax.ShapeDtypeStruct(shape, F32, sharding=NamedSharding(MESH, spec))
        for shape, spec in arguments
    ]
    with jax.sharding.use_abstract_mesh(MESH):
        return jax.eval_shape(function, *shapes).sharding.spec


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [
        (P("a"), P(None, "b"), P("a", None, "b")),
        (P(None, "b"), P(), P(None, "b", None)),
        (P("a", "b"), P("a"), P("a", "b", None)),
        (P("a", None, "b"), P("b"), P("a", None, "b")),
    ],
)
def test_linear_and_its_gradient_take_any_split(x, w, y):
    def layer(x, w):
        result, pull_back = jax.vjp(lambda x, w: nn.linear(x, w, "bf16"), x, w)
        pull_back(result)
        return result

    assert trace(layer, ((4, 6, 64), x), ((64, 8), w)) == y


@pytest.mark.usefixtures("no_kernels")
def test_ragged_blocks_may_be_split():
    def codes(x):
        return nn.quantize(x, "int4", block_size=32).codes

    assert trace(codes, ((6, 96), P("a", "b"))) == P("a", "b")


@pytest.mark.slow
@pytest.mark.parametrize("case", ["Auto int4 w8a8", "Explicit int4 w8a8", "Explicit mxfp4 mxfp4"])
def test_sharding_changes_no_byte_and_keeps_the_rows_apart(case):
    script = Path(__file__).with_name("sharded_layers.py")
    finish(start_python(script, *case.split(), JAX_NUM_CPU_DEVICES="4"))

"""The `Quantized` and `Weights` that users have saved with Orbax must keep restoring.

`version_0_1.orbax.zip` holds what `StandardCheckpointer.save` wrote for `build()` when it was run
with release 0.1.0, less the path in `commit_success.txt`. It must never be written again.
"""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same

from jax_ascend import nn

W = np.float32((np.arange(128 * 8).reshape(128, 8) * 37 % 101 - 50) / 16)
SCHEMES = [
    *(nn.SCHEMES[name] for name in ("bf16", "w8a16", "w8a8", "w4a4", "w4a8", "mxfp8")),
    nn.Scheme("blocks", "e4m3", "e4m3", block_size=128),
    nn.Scheme("w4a16-mx", "e2m1", mx=True, bias="float32"),
]
STATIC = nn.Scheme("static", "int8", "int8", static=True)


def build():
    """A `Quantized` of each layout, and `Weights` of each method that `prepare` chooses."""
    return {
        "int4": nn.quantize(W[:125], "int4", axis=0),
        "fp8-blocks": nn.quantize(W, "fp8", block_size=(128, 128)),
        "mxfp4": nn.quantize(W, "mxfp4", axis=0),
        **{scheme.name: nn.prepare(W, scheme) for scheme in SCHEMES},
        "static": nn.prepare(W, STATIC, calibration=W.T),
        "bf16-experts": nn.prepare(W.reshape(2, 64, 8), "bf16"),
    }


def test_trees_that_the_first_release_saved_restore_whole(tmp_path):
    orbax = pytest.importorskip("orbax.checkpoint")
    shutil.unpack_archive(Path(__file__).with_name("version_0_1.orbax.zip"), tmp_path / "step")
    today = build()
    with orbax.StandardCheckpointer() as checkpointer:
        restored = checkpointer.restore(tmp_path / "step", jax.tree.map(jnp.zeros_like, today))
        stored = checkpointer.restore(tmp_path / "step")
    # Equal bytes in equal places also mean the same values, since today's code made one side.
    assert_same(*(tuple(jax.tree.leaves(tree)) for tree in (restored, today)))
    # Orbax converts to the target's dtypes, so those are compared with what it stored.
    for name, fields in stored.items():
        for field, array in fields.items():
            if array is not None:
                assert_same(array, getattr(today[name], field))

"""One of the two processes that test_sharding.py joins with `jax.distributed`."""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_same, normal

import jax_ascend as ja
from validation import oracle


def main(port, process):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, process, coordinator_bind_address=address)
    x, mine = normal((74, 256)), slice(37 * process, 37 * (process + 1))
    sharding = NamedSharding(jax.make_mesh((2,), ("rows",)), P("rows"))
    spread = jax.make_array_from_process_local_data(sharding, x[mine])
    for mode in ("pertoken", "pertensor"):
        y, scale = (r.addressable_data(0) for r in ja.dynamic_quant(spread, quant_mode=mode))
        want, want_scale = oracle.dynamic_quant(x, quant_mode=mode)
        assert_same(np.asarray(y), want[mine])
        assert_same(np.asarray(scale), want_scale[mine] if mode == "pertoken" else want_scale)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

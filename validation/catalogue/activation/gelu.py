"""`fast_gelu`."""

import numpy as np

from validation import oracle
from validation.catalogue.entry import Entry, Limit, Probe, Sample
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    FLOATS,
    Arguments,
    Pair,
    bf16,
    of_rank,
    tensor,
    typed,
)
from validation.harness.matching import Rule


def _rule(arguments: Arguments, name: str, want: np.ndarray) -> Rule:
    """The last bit of the exponential can move a sum and a quotient by one more each."""
    return {"ulp": 4 if want.dtype == np.float32 else 1}


ENTRIES = [
    Entry(
        "fast_gelu",
        oracle.fast_gelu,
        samples=lambda rows, width: [Sample(input=bf16(rows, width))],
        random=lambda draw: {"input": tensor(draw.choice(FLOATS), *draw.shape(1))},
        limits=[
            Limit("aclnn", "dtype bfloat16", input=bf16(4), soc=Pair(A2, ASCEND310P)),
            Limit("aclnn", "rank 8 or less", input=of_rank(Pair(8, 9))),
        ],
        probes=[Probe(lambda dtype, _: {"input": typed(dtype, 4, 64)})],
        rule=_rule,
    )
]

"""Machine code and plain XLA give the same bytes, which are the oracle's, on special values too."""

import platform

import jax
import pytest
from catalogued import ORDERED, RAGGED, assert_same_bytes, case, with_special_values

from jax_ascend.native import machine
from jax_ascend.native.choice import NATIVE, PLAIN, compiling_for
from validation.catalogue import entries

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def other_processors():
    if platform.machine() != "x86_64":
        return []
    return ["x86-64", *["x86-64-v3"] * machine.target_named(NATIVE).has("avx2")]


@pytest.mark.parametrize("name", [case(n, id=n, slow=RAGGED[n].sample.slow) for n in ORDERED])
def test_every_path_gives_the_oracles_bytes(name, request):
    call = RAGGED[name]
    if name == "quant_matmul int4 groups":
        reason = "Its row scales get special values, and a product counts subnormals as zero."
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    for rows in (call.rows, with_special_values(call.rows)):
        native = call(rows, call.shared)
        call.assert_agrees(native, rows)
        for path in [PLAIN, *other_processors() * (name in entries())]:
            with compiling_for(path):
                assert_same_bytes(call, call(rows, call.shared), native)


def works_by_rows(function):
    family = function.__module__.split(".")[2]
    return family in ("quant", "norm", "activation") or function.__name__.startswith(
        ("exp", "addc", "kv_rmsnorm", "moe_token_unpermute", "moe_finalize")
    )


@pytest.mark.parametrize("name", [n for n, call in RAGGED.items() if works_by_rows(call.op)])
def test_an_operator_of_rows_or_elements_becomes_machine_code(name):
    call = RAGGED[name]
    assert "custom_call @jax_ascend" in jax.jit(call).lower(*call.shapes).as_text()

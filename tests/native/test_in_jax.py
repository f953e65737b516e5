"""Machine code inside JAX programs and processes, and the plain path when there can be none."""

import concurrent.futures
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import BF16, F32, assert_same, finish, normal, planted, start_python

import jax_ascend as ja
from validation import oracle

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

QUANTISE = """
import jax, jax_ascend as ja, numpy as np
from support import assert_same, planted
from validation import oracle
x = planted((300, 4096))
def check(x):
    assert_same(ja.dynamic_quant(x), oracle.dynamic_quant(x))
def is_native():
    return "custom_call @jax_ascend" in jax.jit(ja.dynamic_quant).lower(x).as_text()
"""


def run(script, before="", **environment):
    return finish(start_python("-W", "always", "-c", before + QUANTISE + script, **environment))


def handlers(function, *args):
    return re.findall(r"custom_call @(jax_ascend\w+)", jax.jit(function).lower(*args).as_text())


def test_vmap_makes_one_call_even_over_weights():
    x, gammas = normal((5, 64)), normal((3, 64), seed=1)
    mapped = jax.vmap(ja.rms_norm, (None, 0))
    assert len(handlers(mapped, x, gammas)) == 1
    assert "while" not in jax.jit(mapped).lower(x, gammas).as_text()
    assert_same(mapped(x, gammas)[0], np.stack([ja.rms_norm(x, gamma)[0] for gamma in gammas]))


def test_one_handler_serves_any_number_of_rows():
    names = [handlers(ja.rms_norm, normal(shape), normal(64)) for shape in [(1, 64), (2, 99, 64)]]
    assert names[0] == names[1] != []


def test_a_result_that_is_not_used_is_not_computed():
    x, row = normal((4, 64)), normal(64)
    program = jax.jit(lambda x: ja.add_rms_norm_quant(x, x, row, row, row)[0])
    (call,) = re.findall(r"custom_call @jax_ascend.*", program.lower(x).as_text())
    assert call.count("4x64xi8") == 1


def test_a_call_works_with_jit_disabled():
    x = normal((3, 40))
    with jax.disable_jit():
        assert_same(ja.dynamic_quant(x), oracle.dynamic_quant(x))


def test_xla_flushes_as_before_after_a_call():
    @jax.jit
    def program(x, half):
        y = ja.addcdiv(x, 0 * x, 1 + x)
        return y, y * half

    kept, halved = program(np.full(2**20, 1e-39, F32), F32(0.5))
    assert np.asarray(kept).all()
    assert not np.asarray(halved).any()


def test_many_python_threads_compile_and_call_at_once():
    inputs = [planted((rows, 1024 + 32 * (rows % 4))) for rows in range(600, 608)]

    def call(x):
        return [jax.device_get(ja.dynamic_mx_quant(x)) for _ in range(20)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for x, results in zip(inputs, pool.map(call, inputs), strict=True):
            want = oracle.dynamic_mx_quant(x)
            for got in results:
                assert_same(got, want)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_both_sides_of_a_fork_go_on_working():
    # XLA's threads are gone in the child, so it can neither compile nor copy a large array.
    run(
        """
import os, signal
on_device = jax.device_put(x)
want = jax.device_get(ja.dynamic_quant(on_device))
if (child := os.fork()) == 0:
    signal.alarm(30)
    assert_same(ja.dynamic_quant(on_device), want)
    os._exit(0)
check(x[:, :64])
assert os.waitpid(child, 0)[1] == 0
""",
    )


def test_the_persistent_cache_hits_in_another_process(tmp_path):
    script = """
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
check(x)
print(is_native(), sum(hits))
"""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert [run(script, **cache).split()[-2:] for _ in range(2)] == [["True", "0"], ["True", "1"]]
    assert list(tmp_path.glob("machine_code/jax_ascend_*"))


def test_an_idle_second_device_changes_no_program():
    script = """
import hashlib
def layer(x, weight, scale):
    codes, row_scale = ja.dynamic_quant(ja.roll(x, 3, 1))
    options = {"pertoken_scale": row_scale[:1], "output_dtype": "bfloat16"}
    return ja.quant_matmul(codes[:1], weight, scale, **options)
text = jax.jit(layer).lower(x, np.ones((4096, 512), "i1"), np.ones(512, "f4")).as_text()
print(hashlib.sha256(text.encode()).hexdigest())
"""
    assert len({run(script, JAX_NUM_CPU_DEVICES=count).split()[-1] for count in "12"}) == 1


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("import sys; sys.modules['llvmlite'] = None", "llvmlite cannot be loaded"),
        ("import jax_ascend.native.frame as f; f.API_VERSION = 0, 999", "cannot be handed to XLA"),
    ],
)
def test_without_machine_code_one_warning_says_why(before, reason):
    output = run("check(x[:50, :64]); check(x[:50, :96]); assert not is_native()", before)
    assert output.count("UserWarning: jax_ascend") == 1
    assert reason in output


def test_the_switch_selects_the_plain_path_in_silence():
    script = "import sys; check(x[:50, :64]); print(is_native(), 'llvmlite' in sys.modules)"
    output = run(script, JAX_ASCEND_KERNELS="plain")
    assert output.split()[-2:] == ["False", "False"]
    assert "UserWarning" not in output


def test_a_misspelt_switch_is_an_error():
    script = "import pytest\nwith pytest.raises(ValueError, match='native or plain'): check(x)"
    run(script, JAX_ASCEND_KERNELS="xla")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(2**19 + 1, 4096), (1, 2**31 + 64)])
def test_more_elements_than_int32_can_count(shape):
    last = normal((1, 64))
    x = jax.jit(
        lambda: jnp.pad(last.view(np.uint16), [(shape[0] - 1, 0), (shape[1] - 64, 0)]).view(BF16)
    )()
    codes, scales = map(np.asarray, ja.dynamic_quant(x))
    assert_same((codes[-1:, -64:], scales[-1:]), oracle.dynamic_quant(last))
    assert np.count_nonzero(codes) == np.count_nonzero(codes[-1, -64:])

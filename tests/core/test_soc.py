import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from support import F16, assert_same, normal

import jax_ascend as ja
from jax_ascend.core.soc import resolve_soc
from validation import oracle

X = normal((16, 64), F16)


@pytest.mark.parametrize(
    ("name", "family", "cores"),
    [
        ("ASCEND950", "ascend950", 64),
        ("Ascend950PR_9579", "ascend950", 56),
        ("Ascend950DT_9582", "ascend950", 64),
        ("Ascend910_95", "ascend950", 64),
        ("Atlas A5", "ascend950", 64),
        ("Ascend910B", "ascend910b", 48),
        ("Ascend910B3", "ascend910b", 40),
        ("Atlas A2", "ascend910b", 48),
        ("910C", "ascend910_93", 48),
        ("Ascend910_9362", "ascend910_93", 40),
        ("Ascend910ProB", "ascend910", 32),
        ("Ascend310P3Vir04", "ascend310p", 8),
        ("Atlas 300I", "ascend310p", 8),
    ],
)
def test_names_resolve_to_a_family_and_a_core_count(name, family, cores):
    soc = resolve_soc(name)
    assert (soc.family, soc.vector_cores) == (family, cores)
    assert resolve_soc(soc.name) == soc


@pytest.mark.parametrize("name", ["Ascend310B1", "Atlas 200I/500 A2", "Ascend910B9", ""])
def test_an_unknown_chip_lists_the_families(name):
    with pytest.raises(ValueError, match="ascend310p, ascend910"):
        ja.use_soc(name)


def test_the_argument_beats_the_tensor_beats_the_context():
    tensor = ja.Tensor(X, soc="ascend910b")
    assert ja.plan(ja.exp, X).soc == "ascend950"
    with ja.use_soc("ascend310p"):
        assert ja.plan(ja.exp, X).soc == "ascend310p"
        assert ja.plan(ja.exp, tensor).soc == "ascend910b"
        assert ja.plan(ja.exp, tensor, soc="Ascend910B3").soc == "Ascend910B3"


def test_tensors_on_different_chips_are_refused():
    b1, b3 = (ja.Tensor(X, soc=name) for name in ("Ascend910B1", "Ascend910B3"))
    with pytest.raises(ja.AclnnError, match="`x` is on Ascend910B1, but `tensor1` is on"):
        ja.addcdiv(b1, b3, X)
    with pytest.raises(ja.AclnnError, match="`soc` is ascend950"):
        ja.exp(b1, soc="ascend950")


def test_threads_sharing_a_jitted_function_each_get_their_own_chip():
    quantize, together = jax.jit(ja.dynamic_quant), threading.Barrier(2)

    def work(soc):
        with ja.use_soc(soc):
            together.wait(60)
            return [quantize(X) for _ in range(20)]

    socs = ["ascend950", "ascend310p"]
    wanted = [oracle.dynamic_quant(X, soc=soc) for soc in socs]
    assert not np.array_equal(wanted[0][0], wanted[1][0])
    with ThreadPoolExecutor(2) as pool:
        for results, want in zip(pool.map(work, socs), wanted, strict=True):
            for result in results:
                assert_same(result, want)

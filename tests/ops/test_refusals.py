import pickle

import jax
import numpy as np
import pytest
from catalogued import case
from support import BF16, E4M3, F32, normal, shaped

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from validation.catalogue import entries

X = shaped(BF16, 4, 64)
LIMITS = [
    case(entry, limit, id=f"{name}-{limit.message}")
    for name, entry in entries().items()
    for limit in entry.limits
]


@pytest.mark.parametrize(("entry", "limit"), LIMITS)
def test_both_sides_of_a_limit(entry, limit):
    ja.plan(entry.function, **limit.accepted)
    with pytest.raises(ja.AclnnError, match=f"^{entry.name} on .*{limit.message}") as caught:
        ja.plan(entry.function, **limit.refused)
    assert (caught.value.status, caught.value.stage) == (limit.status, limit.stage)
    error = caught.value
    assert error.operator == entry.name
    assert f": {error.rule}. {error.remedy}." in str(error)
    lacks_it = error.rule.startswith("this chip does not have")
    assert error.argument in OPERATORS[entry.name].parameters or (lacks_it and not error.argument)


def test_a_message_says_all_that_is_known():
    with pytest.raises(ValueError, match="dynamic_quant") as caught:
        jax.jit(lambda x: ja.dynamic_quant(x, dst_type=E4M3, soc="Ascend910B3"))(normal((4, 64)))
    assert str(caught.value) == (
        "dynamic_quant on Ascend910B3: `dst_type` is float8_e4m3fn, but must be int8 or int4. "
        "Pass `dst_type` as int8 or int4. The same call is accepted on ascend950. "
        "[status 161002, aclnn stage]"
    )
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (ja.AclnnError, str(caught.value))
    fields = {name: value for name, value in vars(copy).items() if name != "__notes__"}
    assert fields == {
        "status": 161002,
        "stage": "aclnn",
        "operator": "dynamic_quant",
        "argument": "dst_type",
        "rule": "`dst_type` is float8_e4m3fn, but must be int8 or int4",
        "remedy": "Pass `dst_type` as int8 or int4",
    }


def test_what_is_not_implemented_has_the_same_fields():
    with pytest.raises(NotImplementedError) as caught:
        ja.plan(ja.swiglu_mx_quant, X, axis=0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.operator, error.argument) == ("swiglu_mx_quant", "axis")
    assert error.rule == "an `axis` other than the last axis is not implemented"
    assert str(error) == f"swiglu_mx_quant: {error.rule}. {error.remedy}."


def test_the_first_tensor_that_does_not_broadcast_is_blamed():
    with pytest.raises(ja.AclnnError, match="do not broadcast") as caught:
        ja.plan(ja.addcdiv, shaped(F32, 1, 3), shaped(F32, 2, 3), shaped(F32, 4, 1))
    assert caught.value.argument == "tensor2"


@pytest.mark.parametrize("args", [(None, 1), (X, None), (X, 1, None)])
def test_a_null_has_its_own_status(args):
    with pytest.raises(ja.AclnnError, match="is None") as caught:
        ja.plan(ja.roll, *args)
    assert caught.value.status == 161001


def test_an_empty_input_skips_the_later_checks():
    assert ja.plan(ja.dynamic_quant, shaped(BF16, 0, 64), dst_type_max=-1).steps == ()
    assert ja.plan(ja.roll, shaped(F32, 0), 1, 99).steps == ()


def test_a_64_bit_input_is_judged_before_jax_narrows_it():
    with pytest.raises(ja.AclnnError, match="dtype float64"):
        ja.dynamic_mx_quant(np.ones((4, 64)))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"input": [[1.0]]}, "`input` must be a JAX array"),
        ({"axis": 1.0}, "`axis` must be an integer"),
        ({"axis": True}, "`axis` must be an integer"),
        ({"round_mode": None}, "`round_mode` must be a string"),
        ({"dst_type_max": "6"}, "`dst_type_max` must be a real number"),
        ({"dst_type": {}}, "`dst_type` must be a dtype"),
        ({"soc": 950}, "`soc` must be a chip's name"),
    ],
)
def test_a_wrong_python_type_names_the_argument(kwargs, message):
    x = normal((4, 64))
    ja.dynamic_mx_quant(x, axis=1)  # An equal value in the cache must not let it through.
    with pytest.raises(TypeError, match=message):
        ja.dynamic_mx_quant(**{"input": x, **kwargs})


def test_a_traced_static_argument_points_to_static_argnames():
    x = normal((4, 8), F32)
    with pytest.raises(TypeError, match=r"`shifts` is traced.*static_argnames='shifts'"):
        jax.jit(ja.roll)(x, (1,))
    assert jax.jit(ja.roll, static_argnames="shifts")(x, 1).tolist() == np.roll(x, 1).tolist()

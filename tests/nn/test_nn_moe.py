"""`route` and `moe`."""

import dataclasses

import jax
import numpy as np
import pytest
import serving
from serving import A2, A5, INFERENCE, SCHEMES, assert_same_result, error
from support import BF16, F16, F32, assert_same, normal, shaped

import jax_ascend as ja
from jax_ascend import nn
from jax_ascend.nn.server import like_a_server
from validation import oracle

slow = pytest.mark.slow
TOKENS, WIDTH, INNER, EXPERTS = 12, 128, 64, 8
QWEN3 = nn.Router(2)
DEEPSEEK = nn.Router(3, scoring="sigmoid", groups=4, top_groups=2, scale=2.5)
# The relative RMS error that each scheme's formats allow, through two products and a gate.
LOSS = {"bf16": 0.008, "w8a8": 0.025, "w8a16": 0.02, "w4a8": 0.25, "mxfp8": 0.1, "mxfp4": 0.35}
LOSS |= {"fp8": 0.08, "hif8": 0.08, "fp8-block": 0.08, "w4a8-mx": 0.25}
LOSS |= {"w4a16": 0.22, "w4a16-mx": 0.25}


def model(dtype=BF16, width=WIDTH, inner=INNER):
    shapes = [(width, EXPERTS), (EXPERTS, width, 2 * inner), (EXPERTS, inner, width)]
    return [normal(shape, dtype, seed, shape[-2] ** -0.5) for seed, shape in enumerate(shapes, 1)]


def float_routing(x, gate, router, bias=0.0):
    logits = x.astype(float) @ gate.astype(float)
    if router.scoring == "softmax":
        scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    else:
        scores = 1 / (1 + np.exp(-logits))
    groups = (scores + bias).reshape(len(x), router.groups, -1)
    counted = 1 if router.scoring == "sigmoid" and not router.renormalize else 2
    ranks = np.argsort(np.argsort(-np.sort(groups)[..., -counted:].sum(-1)))
    allowed = np.where(ranks[..., None] < router.top_groups, groups, -np.inf).reshape(len(x), -1)
    ids = np.argsort(-allowed)[:, : router.top_k]
    weights = np.take_along_axis(scores, ids, 1)
    total = weights.sum(1, keepdims=True) if router.renormalize else 1
    return weights / total * router.scale, ids.astype(np.int32)


def float_experts(x, weights, ids, gate_up, down):
    x, weights, gate_up, down = (np.asarray(a, float) for a in (x, weights, gate_up, down))
    gate, up = np.split(np.einsum("mh,mkhj->mkj", x, gate_up[ids]), 2, -1)
    return np.einsum("mk,mkj,mkjh->mh", weights, gate / (1 + np.exp(-gate)) * up, down[ids])


def test_one_program_runs_four_methods_on_any_routing():
    chips = {"bf16": A2, "w8a8": A2, "w4a8": A2, "mxfp8": A5}
    gate, gate_up, down = model()
    traces = []

    @jax.jit
    def run(x, gate, gate_up, down):
        traces.append(x)
        routing = nn.route(x, gate, QWEN3)
        return routing, {s: nn.moe(x, routing, gate_up, down, s, soc=chips[s]) for s in chips}

    assert not jax.enable_x64.value
    spread = normal((TOKENS, WIDTH))
    crowded = (spread[:1] + normal((TOKENS, WIDTH), seed=7, scale=0.01)).astype(BF16)
    for x, experts_used in ((spread, range(6, 9)), (crowded, [2])):
        routing, results = jax.device_get(run(x, gate, gate_up, down))
        assert len(np.unique(routing.experts)) in experts_used
        want = float_experts(x, *float_routing(x, gate, QWEN3), gate_up, down)
        for name, y in results.items():
            assert error(y, want) < LOSS[name], name
            assert_same_result(
                name, y, serving.experts(name, x, *routing, gate_up, down, chips[name])
            )
    assert len(traces) == run._cache_size() == 1


@slow
@pytest.mark.parametrize(
    ("name", "soc", "dtype"),
    [
        *[(name, A5, BF16) for name in LOSS if name != "mxfp8"],
        *[(name, A2, F16) for name in ("w8a8", "w4a8", "w8a16", "w4a16")],
        *[(name, A5, F16) for name in ("mxfp8", "fp8", "w4a8", "w4a8-mx")],
    ],
)
@pytest.mark.parametrize("x64", [False, True])
def test_each_method_gives_the_bytes_of_its_calls(name, soc, dtype, x64):
    x, (gate, gate_up, down) = normal((TOKENS, WIDTH), dtype), model(dtype)
    weights, ids = float_routing(x, gate, DEEPSEEK)
    routing = nn.Routing(weights.astype(dtype), ids)
    with jax.enable_x64(x64):
        y = nn.moe(x, routing, *(nn.prepare(w, SCHEMES[name]) for w in (gate_up, down)), soc=soc)
    assert_same_result(name, y, serving.experts(name, x, *routing, gate_up, down, soc))
    assert error(y, float_experts(x, *routing, gate_up, down)) < LOSS[name]


@pytest.mark.parametrize(
    ("name", "width", "size"),
    [
        ("fp8", 64, 1.0),
        ("w4a8", 96, 1000.0),  # The results are far past float16's range.
        pytest.param("w4a8-mx", 96, 1.0, marks=slow),
        pytest.param("w4a16-mx", 96, 1.0, marks=slow),
    ],
)
def test_narrow_experts_on_ascend950(name, width, size):
    x, (gate, gate_up, down) = normal((TOKENS, width), scale=size), model(BF16, width, 32)
    weights, ids = float_routing(x / size, gate, QWEN3)
    routing = nn.Routing(weights.astype(BF16), ids)
    y = nn.moe(x, routing, gate_up, down, SCHEMES[name], soc=A5)
    assert_same_result(name, y, serving.experts(name, x, *routing, gate_up, down, A5))


@pytest.mark.parametrize(
    ("name", "soc", "width", "inner", "words"),
    [
        ("w8a8", A2, 48, 64, "N is 48, but must be a multiple of 32"),
        ("w4a8", A2, 96, 64, "N is 96, but must be a multiple of 64"),
        ("w4a8", A5, 128, 64, "a row for each 256 of K"),
        ("w4a8-mx", A5, 128, 32, "K is 32, but must be a multiple of 64"),
    ],
)
@pytest.mark.usefixtures("no_kernels")
def test_sizes_that_only_a_server_refuses(name, soc, width, inner, words):
    def run(width, inner):
        x, routing = shaped(BF16, 4, width), nn.Routing(shaped(F32, 4, 2), shaped(np.int32, 4, 2))
        weights = shaped(BF16, 3, width, 2 * inner), shaped(BF16, 3, inner, width)
        return jax.eval_shape(lambda *given: nn.moe(*given, name, soc=soc), x, routing, *weights)

    assert run(width, inner).shape == (4, width)
    with like_a_server(True):
        run(256, 256)
        with pytest.raises(ja.AclnnError, match=words):
            run(width, inner)


@pytest.mark.parametrize(("dtype", "soc"), [("float16", INFERENCE), ("float32", A2)])
@slow
def test_leading_axes_and_a_number_that_is_no_experts(dtype, soc):
    x, (gate, gate_up, down) = normal((TOKENS, WIDTH), F32), model(F32)
    weights, ids = float_routing(x, gate, QWEN3)
    given = ids.copy()
    given[0, 0], given[5, 1] = -1, EXPERTS
    routing = nn.Routing(weights.astype(F32).reshape(3, 4, 2), given.reshape(3, 4, 2))
    y = nn.moe(x.reshape(3, 4, -1), routing, gate_up, down, nn.Scheme("s", dtype=dtype), soc=soc)
    want = float_experts(x, weights * (given == ids), ids, gate_up, down).reshape(3, 4, -1)
    assert y.dtype == F32
    assert error(y, want) < (1e-3 if dtype == "float16" else 1e-6)


@pytest.mark.parametrize(
    ("router", "soc"),
    [
        (DEEPSEEK, A2),
        (dataclasses.replace(DEEPSEEK, renormalize=False), INFERENCE),
        pytest.param(QWEN3, INFERENCE, marks=slow),
        pytest.param(nn.Router(2, renormalize=False), A5, marks=slow),
        pytest.param(nn.Router(2, renormalize=False, scale=2.0), INFERENCE, marks=slow),
        pytest.param(nn.Router(2, scoring="sigmoid", renormalize=False, scale=2.0), A5, marks=slow),
    ],
)
def test_routers(router, soc):
    # Small integers make the logits exact in any order.
    rng = np.random.default_rng(0)
    x, gate = rng.integers(-3, 4, (40, 16)).astype(F16), F16(rng.integers(-99, 99, (16, 8)) / 512)
    bias = normal(8, F32, scale=0.1) if router == DEEPSEEK else None
    routing = nn.route(x.reshape(4, 10, 16), gate, router, bias=bias, soc=soc)
    got = tuple(np.asarray(part).reshape(40, -1) for part in routing)

    weights, ids = float_routing(x, gate, router, 0.0 if bias is None else bias)
    assert_same(got[1], ids)
    np.testing.assert_allclose(got[0], weights, rtol=2e-3)
    if router == DEEPSEEK:
        options = {"k_group": 2, "group_count": 4, "group_select_mode": 1, "norm_type": 1}
        weights, *_ = oracle.moe_gating_top_k(
            F32(x) @ F32(gate), 3, bias=bias, routed_scaling_factor=2.5, **options, soc=soc
        )
        assert_same(got[0], weights.astype(F16))


def trace(scheme="w8a8", soc=None, inner=INNER, change=lambda *arguments: arguments):
    arguments = (
        shaped(F32, 4, WIDTH),
        nn.Routing(shaped(F32, 4, 2), shaped(np.int32, 4, 2)),
        shaped(F32, 3, WIDTH, 2 * inner),
        shaped(F32, 3, inner, WIDTH),
    )
    return jax.eval_shape(lambda *given: nn.moe(*change(*given), scheme, soc=soc), *arguments)


@pytest.mark.usefixtures("no_kernels")
def test_a_chip_without_the_scheme_refuses_it():
    words = "ascend910b lacks the scheme mxfp8 for experts. Choose from bf16, w8a8, w8a16, w4a8, or"
    with pytest.raises(ja.AclnnError, match=words):
        trace("mxfp8", A2)
    with pytest.raises(ja.AclnnError, match="moe_gating_top_k on ascend310p"):
        nn.route(normal((2, WIDTH), F16), model(F16)[0], DEEPSEEK, soc=INFERENCE)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scheme": "w4a4"}, "w4a4 has no method for experts"),
        ({"scheme": "w8a8", "soc": A2, "inner": 8}, "^grouped_matmul_swiglu_quant on ascend910b"),
        ({"scheme": "mxfp4", "inner": 12}, "8 must divide its last two axes"),
        ({"change": lambda x, r, a, b: (x, r, b, a)}, r"and \[experts, inner, width\]"),
        ({"change": lambda x, r, a, b: (x[:2], r, a, b)}, "leading axes of `x`"),
        ({"change": lambda x, r, a, b: (x, r, nn.prepare(a, "bf16"), b)}, "prepared for bf16"),
        (
            {"change": lambda x, r, a, b: (x, r, nn.prepare(a.astype(F16), "w8a8"), b)},
            "Prepare both alike",
        ),
    ],
)
@pytest.mark.usefixtures("no_kernels")
def test_misuse_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        trace(**options)


@pytest.mark.usefixtures("no_kernels")
def test_there_is_no_silent_zero_gradient():
    x, (gate, gate_up, down) = normal((2, WIDTH), F32), model()
    routing = nn.Routing(x[:, :1], np.zeros((2, 1), np.int32))
    with pytest.raises(NotImplementedError, match=r"nn\.route has no gradient"):
        jax.eval_shape(jax.grad(lambda x: nn.route(x, gate, QWEN3).weights.sum()), x)
    with pytest.raises(NotImplementedError, match=r"nn\.moe has no gradient"):
        jax.eval_shape(jax.grad(lambda x: nn.moe(x, routing, gate_up, down, "bf16").sum()), x)


def test_misuse_of_the_router_is_named():
    x, gate = normal((2, WIDTH)), model()[0]
    with pytest.raises(ValueError, match="Transpose a gate"):
        nn.route(x, gate.T, QWEN3)
    with pytest.raises(TypeError, match=r"such as Router\(8\)"):
        nn.route(x, gate, 2)
    with pytest.raises(ValueError, match="softmax or sigmoid"):
        nn.Router(2, scoring="tanh")
    with pytest.raises(TypeError, match="int32, but is int64"):
        nn.moe(x, (x[:, :1], np.zeros((2, 1), np.int64)), *model()[1:], "bf16")

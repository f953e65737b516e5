"""The grouped products give the oracle's values in every form, layout and kind of storage."""

import jax
import numpy as np
import pytest
from catalogued import case
from support import BF16, F16, F32, assert_same, normal

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from validation import oracle
from validation.catalogue import entries
from validation.catalogue.agreement import assert_agrees
from validation.catalogue.matmul.grouped_calls import (
    FIRST_VERSION,
    PRODUCTS,
    SECOND_VERSION,
    Sizes,
    listed,
)
from validation.catalogue.notation import filled, is_tensor

PLAIN, V1, V2 = "grouped_matmul", "grouped_matmul_swiglu_quant", "grouped_matmul_swiglu_quant_v2"
TABLES = {PLAIN: PRODUCTS, V1: FIRST_VERSION, V2: SECOND_VERSION}
SMALL, LARGE = Sizes(), Sizes(m=150, k=1024, n=640, e=6)
# A form for each kind of word that a weight may have, and for each operator.
BY_WORD = [*((PLAIN, f) for f in ("bfloat16", "mxfp4", "w4a16 mx")), (V1, "w4a8"), (V2, "mxfp4")]
CLOSE = {"rtol": 2**-10, "atol": 1e-4}


def forms(*quick):
    return [
        case(op, form, id=f"{op}-{form}", slow=(op, form) not in quick)
        for op, table in TABLES.items()
        for form in table
    ]


def call_of(op, form, sizes=SMALL):
    return filled(TABLES[op][form](sizes))


def jitted(op, call):
    """`call` as a function of its tensors, and those as `jit` needs them while x64 is off."""
    tensors = {name: value for name, value in call.items() if is_tensor(value)}

    def in_pairs(array):
        return array[..., None].view(np.uint32) if array.dtype == np.int64 else array

    scales = {n: jax.tree.map(in_pairs, v) for n, v in tensors.items() if n.endswith("scale")}
    return jax.jit(lambda given: getattr(ja, op)(**call | given)), tensors | scales


def check(op, call, **stored):
    """`stored` holds the same values as the call's arguments of those names."""
    function, tensors = jitted(op, call | stored)
    assert_agrees(entries()[op], call, function(tensors))


def transposed(weight):
    return ja.Tensor(np.ascontiguousarray(weight.mT)).mT


def in_nz(weight):
    """Any bytes can be tiled, whatever `format_cast` would take."""
    words = ja.format_cast(weight.view(f"i{weight.itemsize}"), "FRACTAL_NZ", soc="A2")
    storage = np.asarray(words.storage).view(weight.dtype)
    return ja.Tensor(storage, shape=weight.shape, format="FRACTAL_NZ")


def transposed_nz(weight):
    return in_nz(np.ascontiguousarray(weight.mT)).mT


def separate(x, weight, **others):
    return {"x": x, "weight": weight, "group_type": -1, "soc": "A2", **others}


@pytest.mark.parametrize(
    ("op", "form"),
    forms((PLAIN, "w4a8"), (PLAIN, "requantised"), (V2, "w4a4"), (V2, "mxfp8")),
)
def test_each_form_under_jit_with_x64_off(op, form):
    check(op, call_of(op, form))


@pytest.mark.parametrize(("op", "form"), forms((PLAIN, "w8a8")))
def test_large_experts_in_tiles_of_every_size(op, form):
    call = call_of(op, form, LARGE)
    # Tiles hold 128, 32 or 8 rows. The last ones reach back into other groups.
    sizes = np.array([1, 0, 70, 16, 41, 20])
    by_type = (sizes.cumsum(), sizes, np.stack([[5, 3, 0, 1, 2, 4], sizes], 1))
    check(op, call | {"group_list": by_type[call.get("group_list_type", 0)]})


@pytest.mark.slow
@pytest.mark.parametrize("store", [transposed, in_nz, transposed_nz])
@pytest.mark.parametrize(("op", "form"), BY_WORD)
def test_weights_are_read_as_they_lie(op, form, store):
    call = call_of(op, form, Sizes(m=5, k=96, n=96))
    check(op, call, weight=jax.tree.map(store, call["weight"]))


def test_listed_weights_may_each_lie_in_another_way():
    call = listed(call_of(PLAIN, "w8a8")) | {"group_list": np.array([1, 3, 6])}
    ways = np.asarray, transposed, in_nz
    check(PLAIN, call, weight=[way(w) for way, w in zip(ways, call["weight"], strict=True)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "form", "store"),
    [
        (op, form, store)
        for op, form, other in [
            (PLAIN, "bfloat16", transposed_nz),
            (PLAIN, "requantised", transposed),
            (PLAIN, "w8a16", transposed),
            (V2, "mxfp4", transposed_nz),
        ]
        for store in (np.asarray, other)
    ],
)
def test_lists_of_experts(op, form, store):
    call = listed(call_of(op, form))
    check(op, call, weight=list(map(store, call["weight"])))


@pytest.mark.parametrize("form", ["w8a8", case("w4a8", id="w4a8", slow=True)])
def test_rank_5_is_nz_bytes(form):
    call = call_of(V1, form, Sizes(n=128))
    tiles = in_nz(call["weight"].view(np.int8)).storage  # int4 is tiled as bytes too.
    check(V1, call, weight=np.asarray(tiles).view(call["weight"].dtype))


def test_separate_and_joined_products_with_an_empty_one():
    x = [normal((rows, depth), F16) for rows, depth in [(3, 24), (0, 8), (2, 40)]]
    weight = [normal((a.shape[1], 16), F16, 1) for a in x]
    check(PLAIN, separate(x, weight) | {"group_type": 0, "split_item": 3})
    batches = [a.reshape(1, *a.shape) for a in x]
    codes = [(20 * w[:, : 8 + i]).astype(np.int8) for i, w in enumerate(weight)]
    tables = [normal(w.shape[1], F16) for w in codes]
    check(PLAIN, separate(batches, codes, antiquant_scale=tables, antiquant_offset=tables))


def test_along_k_a_nan_stays_in_its_own_group():
    x, weight = normal((5, 50), F16), normal((50, 7), F16, 1)
    x[0, 2] = weight[49, 3] = np.nan
    call = {"x": [x], "weight": [weight], "group_type": 2, "split_item": 2, "group_list_type": 1}
    call["group_list"] = np.array([3, 0, 40, 5])
    (y,) = ja.grouped_matmul(**call)
    assert_same(y, oracle.grouped_matmul(**call)[0], CLOSE)
    assert np.isnan(y).sum((1, 2)).tolist() == [7, 0, 0, 0]


@pytest.mark.parametrize("list_type", [0, 1, 2])
def test_any_group_list_runs_in_one_program(list_type):
    rng, call = np.random.default_rng(list_type), call_of(PLAIN, "sums", Sizes(m=11, e=4))
    shape = (4, 2) if list_type == 2 else (4,)
    call |= {"group_list_type": list_type, "group_list": np.zeros(shape, np.int64)}
    function, tensors = jitted(PLAIN, call)
    with jax.enable_x64(True):
        compiled = function.lower(tensors).compile()
        for _ in range(60):
            values = [*range(-2, 13), 2**31 - 1, -(2**31), 2**32 + 1, 2**63 - 1, -(2**63)]
            entries_ = {"group_list": rng.choice(values, shape)}
            assert_agrees(entries()[PLAIN], call | entries_, compiled(tensors | entries_))


def test_a2_reads_the_list_of_int8_by_int4_as_sizes_and_says_so():
    call = call_of(PLAIN, "w4a8") | {"group_list_type": 0}
    assert "as sizes" in repr(ja.plan(ja.grouped_matmul, **call))
    operator = OPERATORS[PLAIN]
    arguments = operator.bind(**call)
    assert operator.prepare(arguments).defined_part("y0", arguments).sum() == 5


@pytest.mark.parametrize(("op", "form"), [(PLAIN, "w8a8"), (V2, "w8a8")])
def test_rows_past_the_last_group_are_zero_and_undefined(op, form):
    call = call_of(op, form, Sizes(k=128))
    call["per_token_scale" if op == PLAIN else "x_scale"] = jax.tree.map(
        lambda p: np.where(np.arange(6) < 5, p, np.nan),
        call["per_token_scale" if op == PLAIN else "x_scale"],
    )
    arguments = OPERATORS[op].bind(**call)
    prepared = OPERATORS[op].prepare(arguments)
    for name, result in zip(prepared.results, prepared.run(arguments), strict=True):
        assert prepared.defined_part(name, arguments).tolist() == [True] * 5 + [False]
        assert np.asarray(result)[4].any()
        assert not any(np.asarray(result)[5].tobytes())


def test_a_subnormal_scale_counts_as_zero_though_a_chip_keeps_it():
    call = call_of(PLAIN, "w8a8", Sizes(k=128))
    call |= {"scale": [np.full((3, 32), 1e-39, F32)], "per_token_scale": [np.full(6, 1e36, F32)]}
    assert oracle.grouped_matmul(**call)[0].any()
    assert not ja.grouped_matmul(**call)[0].any()


@pytest.mark.slow
@pytest.mark.parametrize(("op", "form"), forms())
def test_no_rows_give_empty_results(op, form):
    check(op, call_of(op, form, Sizes(m=0)))


def test_an_empty_short_list_leaves_every_row_out():
    y, scale, _ = ja.grouped_matmul_swiglu_quant(
        **call_of(V1, "w8a8") | {"group_list": np.int64([])}
    )
    assert_same((y, scale), (np.zeros((6, 16), np.int8), np.zeros(6, F32)))


@pytest.mark.parametrize("named", ["int8", case("bfloat16", id="bfloat16", slow=True)])
def test_ascend950_rounds_the_gated_values_first(named):
    call = call_of(V2, "w8a8", Sizes(m=40)) | {"dequant_dtype": named}
    _, scale = ja.grouped_matmul_swiglu_quant_v2(**call)
    assert_same(scale, oracle.grouped_matmul_swiglu_quant_v2(**call)[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "form"), [(V1, "w8a8"), (V1, "w4a8"), *[(V2, f) for f in ("w8a8 on A2", "w4a8", "w4a4")]]
)
def test_every_bit_where_the_gate_saturates(op, form):
    """With a large left half the exponential drops out, which shows each form's own roundings."""
    call = call_of(op, form, Sizes(m=400, n=256))
    call["x_scale"] = call["x_scale"] * F32(2**30)
    assert_same(getattr(ja, op)(**call), getattr(oracle, op)(**call))


@pytest.mark.parametrize("is_listed", [False, case(True, id="listed", slow=True)])
def test_vmap_over_routings_inside_a_scan_over_layers(is_listed):
    x, layers = normal((7, 16), BF16), normal((2, 3, 16, 16), BF16, 1)
    routings = np.int32([[0, 7, 0], [2, 1, 3]])
    options = {"group_type": 0, "split_item": 2, "group_list_type": 1}

    def layer(x, weight, sizes, op=ja.grouped_matmul):
        return op([x], list(weight) if is_listed else [weight], group_list=sizes, **options)[0]

    def step(_, weight):
        return None, jax.vmap(lambda sizes: layer(x, weight, sizes))(routings)

    want = [[layer(x, w, sizes, oracle.grouped_matmul) for sizes in routings] for w in layers]
    assert_same(jax.lax.scan(step, None, layers)[1], np.array(want), {"rtol": 2**-7, "atol": 1e-5})


def test_each_shard_may_have_its_own_groups():
    call = call_of(PLAIN, "sums")
    function, tensors = jitted(PLAIN, call)
    mesh, split = jax.make_mesh((1,), ("experts",)), jax.P("experts")
    tensors = jax.device_put(tensors, jax.NamedSharding(mesh, split))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=split, out_specs=split)
    assert_agrees(entries()[PLAIN], call, jax.jit(mapped)(tensors))


def assert_no_copy_of_all_experts(op, form, store):
    call = call_of(op, form, Sizes(m=8, k=128, n=128, e=512))
    function, tensors = jitted(op, call | {"weight": jax.tree.map(store, call["weight"])})
    temporaries = function.lower(tensors).compile().memory_analysis().temp_size_in_bytes
    assert temporaries < jax.tree.leaves(call["weight"])[0].nbytes / 16


@pytest.mark.parametrize(("op", "form"), forms((PLAIN, "bfloat16"), (PLAIN, "w4a16")))
def test_no_copy_of_all_experts_is_made(op, form):
    assert_no_copy_of_all_experts(op, form, np.asarray)


@pytest.mark.slow
@pytest.mark.parametrize("store", [transposed, in_nz, transposed_nz])
@pytest.mark.parametrize(("op", "form"), BY_WORD)
def test_nor_of_experts_that_are_transposed_or_tiled(op, form, store):
    assert_no_copy_of_all_experts(op, form, store)


def test_the_program_does_not_grow_with_the_experts():
    def lines(count):
        call = PRODUCTS["w8a8"](Sizes(m=32 * count, k=2048, n=1536, e=count))
        tensors = {name: value for name, value in call.items() if is_tensor(value)}
        function = jax.jit(lambda given: ja.grouped_matmul(**call | given))
        return function.lower(tensors).as_text().count("\n")

    assert lines(512) == lines(8)

"""What the grouped products refuse, or do not implement. Each row changes a call that is valid."""

import functools

import jax
import numpy as np
import pytest

import jax_ascend as ja
from validation.catalogue.matmul.grouped_calls import (
    FIRST_VERSION,
    PRODUCTS,
    SECOND_VERSION,
    Sizes,
    fp4_weight,
    fp8_by_fp4,
)
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E1M2,
    E2M1,
    E4M3,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    i64,
    nz,
    sides,
    tensor,
    u8,
)

E, M, K, N = 3, 6, 64, 32


def builder(op, forms):
    def build(form, /, m=M, k=K, n=N, e=E, **changes):
        """Both sides of a call, whose sizes may be pairs too."""
        pairs = zip(sides([m, k, n, e]), sides(changes), strict=True)
        return op, *(forms[form](Sizes(*sizes)) | changed for sizes, changed in pairs)

    return build


def shapes_only(s):
    operands = {"x": [f16(s.m, s.k)], "weight": [f16(s.e, s.k, s.n)], "group_list": i64(s.e)}
    return operands | {"group_type": 0, "split_item": 2, "soc": A2}


def as_list(form):
    def call(s):
        stacked = form(s)
        names = {"weight", "bias", "scale", "antiquant_scale", "antiquant_offset", "weight_scale"}
        tables = {name: stacked[name][0] for name in names & set(stacked)}
        return stacked | {n: [tensor(t.dtype.name, *t.shape[1:])] * s.e for n, t in tables.items()}

    return call


LAYOUTS = {
    "float16": shapes_only,
    "listed": as_list(shapes_only),
    "listed w8a8": as_list(PRODUCTS["w8a8"]),
    "listed w8a16": as_list(PRODUCTS["w8a16"]),
    "joined": lambda s: as_list(shapes_only)(s) | {"x": [f16(s.m, s.k)] * s.e},
    "separate": lambda s: (
        LAYOUTS["joined"](s) | {"group_type": -1, "split_item": 1, "group_list": None}
    ),
    "along K": lambda s: shapes_only(s) | {"weight": [f16(s.k, s.n)], "group_type": 2},
}
FORMS = PRODUCTS | LAYOUTS | {"h by fp4": fp4_weight, "fp8 by fp4": fp8_by_fp4}
plain = builder(ja.grouped_matmul, FORMS)


def stored(form, /, *, ways, **changes):
    """Like `plain`, with each side's weights passed through one of `ways`."""
    op, *calls = plain(form, **changes)
    return op, *(
        c | {"weight": list(map(way, c["weight"]))} for c, way in zip(calls, ways, strict=True)
    )


def described(weight):
    return tensor(weight.dtype.name, *weight.shape)


def swapped(weight):
    return tensor(weight.dtype.name, *weight.shape[:-2], *weight.shape[:-3:-1])


def view(weight):
    return ja.Tensor(swapped(weight)).mT


def nz_view(weight):
    return nz(swapped(weight)).mT


in_nz = functools.partial(stored, ways=(nz, nz))
in_nz_view = functools.partial(stored, ways=(nz_view, nz_view))
only_in_nd = functools.partial(stored, ways=(described, nz))
v1 = builder(ja.grouped_matmul_swiglu_quant, FIRST_VERSION)
v2 = builder(
    ja.grouped_matmul_swiglu_quant_v2,
    SECOND_VERSION | {"listed": as_list(SECOND_VERSION["mxfp8"])},
)


def added(value):
    return Pair(None, value)


def one(first, second):
    """A list of one tensor, on either side."""
    return [Pair(first, second)]


REFUSED = [
    ("does not have", plain("float16", soc=Pair(ASCEND310P, ASCEND910))),
    ("not have a call", plain("listed", soc=Pair(A2, ASCEND310P))),
    ("multiple of 16", plain("float16", n=Pair(16, 24), soc=ASCEND310P)),
    ("0 or 1", plain("float16", group_list_type=Pair(1, 2), soc=ASCEND310P)),
    ("`bias` is float32", plain("float16", bias=[f32(E, N)], soc=Pair(A2, ASCEND310P))),
    ("`bias` is bfloat16", plain("bfloat16", bias=[bf16(E, N)], soc=Pair(ASCEND950, A2))),
    ("`output_dtype`", plain("float16", output_dtype=Pair("float16", "float32"))),
    ("convert it to bfloat16", plain("bfloat16", weight=one(bf16(E, K, N), f32(E, K, N)))),
    ("`split_item` is 1", plain("float16", split_item=Pair(3, 1))),
    ("`split_item` is 2", plain("separate", split_item=Pair(0, 2))),
    ("means no groups", plain("separate", group_list=added(i64(E)))),
    ("rank 7", plain("separate", e=1, x=one(f16(1, 1, 1, 1, 2, K), f16(1, 1, 1, 1, 1, 2, K)))),
    ("rank 3", plain("float16", x=one(f16(M, K), f16(1, M, K)))),
    ("rank 2", plain("float16", e=1, weight=one(f16(1, K, N), f16(K, N)))),
    ("holds 2 tensors", plain("joined", weight=Pair([f16(K, N)] * 3, [f16(K, N)] * 2))),
    ("share one result", plain("joined", e=2, weight=[f16(K, N), f16(K, Pair(N, 8))])),
    ("3 experts", plain("joined", group_list=added(i64(2)))),
    (r"like `bias\[0\]`", plain("listed", e=2, bias=[f16(N), Pair(f16(N), f32(N))])),
    (r"like `x\[0\]`", plain("joined", e=2, x=[f16(M, K), Pair(f16(M, K), bf16(M, K))])),
    ("`bias` holds 1", plain("listed", bias=Pair([f16(N)] * E, [f16(E, N)]))),
    ("at most 128", plain("listed", e=Pair(128, 129))),
    ("at most 1024", plain("listed", e=Pair(1024, 1025), soc=ASCEND950)),
    ("at most 1024", plain("float16", e=Pair(1024, 1025))),
    ("1 experts", plain("float16", e=1, group_list=i64(Pair(1, 2)))),
    ("no groups", plain("float16", e=Pair(1, 0))),
    ("K is 0", plain("float16", k=Pair(1, 0))),
    ("K is 65536", plain("float16", k=Pair(65535, 65536))),
    ("N is 65536", plain("float16", n=65536, soc=Pair(ASCEND950, A2))),
    ("M is 65536", plain("along K", m=Pair(65535, 65536), k=65536)),
    ("N is 65536", plain("along K", n=Pair(65535, 65536))),
    ("N is 65536", stored("float16", n=65536, ways=(view, described))),
    ("K is 65536", stored("float16", k=Pair(65535, 65536), ways=(view, view))),
    ("K is 65536", stored("along K", k=65536, ways=(described, view))),
    ("0 to 6", plain("joined", tuning_config=[Pair(M, M + 1), 1])),
    ("K is 24", in_nz("float16", k=Pair(16, 24), soc=ASCEND310P)),
    ("N is 24", in_nz("bfloat16", n=Pair(16, 24), soc=ASCEND950)),
    ("N is 24", in_nz("listed", n=Pair(16, 24))),
    ("K is 24", in_nz("w8a8", k=Pair(16, 24))),
    ("N is 48", in_nz("w8a8", n=Pair(32, 48))),
    ("K is 48", in_nz_view("w8a8", k=Pair(32, 48))),
    ("N is 24", in_nz_view("w8a8", n=Pair(16, 24))),
    ("K is 7", in_nz("sums", k=7, n=9, soc=Pair(ASCEND950, A2))),
    ("N is 96", in_nz("w4a8", n=Pair(64, 96))),
    ("N is 8", in_nz("w4a8 in slices", n=8, soc=Pair(ASCEND950, A2))),
    ("an int8 result", in_nz("requantised", output_dtype=Pair("float16", "int8"), soc=ASCEND950)),
    ("float32 by float32", only_in_nd("float16", x=[f32(M, K)], weight=[f32(E, K, N)])),
    ("along K", only_in_nd("along K")),
    ("bfloat16 by int8", only_in_nd("w8a16")),
    ("bfloat16 by int4", only_in_nd("w4a16")),
    ("hifloat8 by hifloat8", only_in_nd("hifloat8")),
    ("e5m2 by", in_nz("fp8", k=7, n=9, x=[tensor(Pair(E4M3, "float8_e5m2"), M, 7)])),
    ("is in NZ", in_nz("mxfp4", k=8, n=9, x=one(u8(M, 4), nz(u8(M, 4))))),
    ("along K", plain("along K", bias=added([f16(E, N)]))),
    ("is required", plain("along K", group_list=Pair(i64(5), None))),
    (r"\[E, 2\]", plain("sums", group_list=Pair(i64(E, 2), i64(E)))),
    (r"must be \[E\]", plain("float16", group_list=Pair(i64(E), i64()))),
    ("0, 1 or 2", plain("sums", group_list_type=Pair(2, 3))),
    ("`act_type` is 3", plain("w8a8", act_type=Pair(0, 3))),
    ("`act_type` is 6", plain("w8a8", act_type=Pair(0, 6))),
    ("`act_type` is 1", plain("w4a8", act_type=Pair(0, 1))),
    ("on any chip", plain("w8a8", activation_input=Pair([], [f32(E)]))),
    ("expects -1", plain("w8a8", tuning_config=[Pair(0, -1), 99])),
    ("`per_token_scale`", plain("sums", scale=[f16(1)], per_token_scale=added([f32(M)]))),
    ("`bias` is float32", plain("w8a8", bias=[f32(E, N)], soc=Pair(ASCEND950, A2))),
    ("`offset` is given", plain("w8a8", offset=added([f32(E, N)]))),
    ("holds 2 tensors", plain("w8a8", per_token_scale=Pair([f32(M)], [f32(3), f32(3)]))),
    (r"Reshape it to \[6\]", plain("w8a8", per_token_scale=one(f32(M), f32(M, 1)))),
    ("`scale` is int64", plain("requantised", output_dtype="float16", soc=Pair(ASCEND950, A2))),
    ("what JAX leaves", plain("requantised", scale=one(tensor("uint64", E, N), i32(E, N)))),
    ("needs it", plain("w4a8", bias=Pair([f32(E, N)], None))),
    ("multiple of 64", plain("w4a8", k=Pair(64, 96))),
    ("at most 18432", plain("w4a8 in slices", e=1, n=8, k=Pair(18432, 18688))),
    ("at most 18432", plain("w4a8", e=1, n=8, k=Pair(18432, 18496))),
    (
        "at most 18432",
        plain(
            "w4a8 on ascend950",
            e=1,
            n=8,
            k=18496,
            soc=Pair(ASCEND950, A2),
            per_token_scale=one(f32(M), f32(M, 1)),
        ),
    ),
    ("each 256 of K", plain("w4a8 without offset", k=Pair(256, 512), soc=ASCEND950)),
    ("each 256 of K", plain("w4a8 without offset", soc=Pair(A2, ASCEND950))),
    ("each 256 of K", plain("w4a8 in slices", k=512, scale=[i64(E, Pair(2, 4), N)])),
    (r"must be \[6, 1\]", plain("w4a8", per_token_scale=one(f32(M, 1), f32(M)))),
    (r"must be \[6, 1\]", plain("w4a8", per_token_scale=[f32(M)], offset=added([f32(E, 1, N)]))),
    ("along N", plain("w4a8", weight=one(i32(E, K, N // 8), i32(E, K // 8, N)))),
    ("with `offset`", plain("w4a8", output_dtype=Pair("float16", "bfloat16"))),
    ("2 rows", plain("w4a8", k=512, scale=[i64(E, Pair(1, 2), N)])),
    (r"must be \[6\]", plain("w4a8", per_token_scale=[f32(M, 1)], soc=Pair(A2, ASCEND950))),
    ("must be 1", plain("w4a8 on ascend950", group_list_type=Pair(1, 2))),
    (
        "do not divide",
        plain("w4a16", antiquant_scale=[bf16(E, Pair(4, 3), N)], antiquant_offset=None, soc=A2),
    ),
    (
        "groups of 16",
        plain("w4a16", antiquant_scale=[bf16(E, Pair(2, 4), N)], antiquant_offset=None),
    ),
    ("Pass zeros", plain("w8a16", antiquant_offset=None, soc=Pair(ASCEND950, A2))),
    (r"must be \[3, 32\]", plain("w8a16", antiquant_scale=one(bf16(E, N), bf16(E, 2, N)))),
    ("dtype float16", plain("w8a16", antiquant_offset=one(bf16(E, N), f16(E, N)))),
    ("`scale` is given", plain("w8a16", scale=added([bf16(E, N)]))),
    ("`antiquant_offset` is given", plain("w4a16 mx", antiquant_offset=added([f16(E, 2, N)]))),
    ("along N", plain("w4a16 mx", weight=one(f32(E, K, 8), f32(E, K // 8, 64)))),
    ("K is 96", plain("h by fp4", k=Pair(64, 96), n=64)),
    ("N is 96", plain("h by fp4", n=Pair(64, 96))),
    ("K is 96", plain("fp8 by fp4", k=Pair(64, 96), n=64)),
    ("N is 96", plain("fp8 by fp4", n=Pair(64, 96))),
    ("`bias` is float32", plain("fp8", bias=added([f32(E, N)]))),
    ("`scale` is int64", plain("hifloat8", per_token_scale=added([f32(M)]))),
    ("`per_token_scale` is absent", plain("blocks", per_token_scale=Pair([f32(M, 1)], None))),
    (r"must be \[3, 2, 1\]", plain("blocks", k=129, scale=[f32(E, Pair(2, 1), 1)])),
    ("`bias` is float32", plain("mxfp8", bias=added([f32(E, N)]))),
    ("`scale` is uint8", plain("mxfp8", scale_dtype=Pair(293, None))),
    ("K is 2", plain("mxfp4", k=Pair(4, 2))),
    ("along K", plain("w4a8 mx", weight=one(f32(E, K // 8, 64), f32(E, K, 8)))),
    ("`bias` is float16", plain("w4a8 mx", bias=one(bf16(E, 64), f16(E, 64)))),
    ("multiple of 32", v1("w8a8", n=Pair(32, 48))),
    ("multiple of 16", v1("w8a8", k=Pair(16, 24))),
    ("at most 10240", v1("w8a8", n=Pair(10240, 10272))),
    ("at most 65535", v1("w8a8", k=Pair(65520, 65536))),
    ("at most 19999", v1("w4a8", e=1, n=8, k=Pair(19999, 20000), weight_scale=i64(1, 8))),
    ("do not divide", v1("w4a8", weight_scale=i64(E, Pair(32, 3), N))),
    ("needs it", v1("w4a8", bias=Pair(f32(E, N), None))),
    ("along N", v1("w4a8", weight=Pair(i32(E, K, N // 8), i32(E, K // 8, N)))),
    ("NZ bytes", v1("w8a8", weight=i8(E, 1, 4, 16, Pair(32, 16)))),
    ("hold K = 48", v1("w8a8", weight=i8(E, 1, Pair(4, 3), 16, 32))),
    ("multiple of 2", v2("w8a8", n=Pair(6, 7))),
    ("3 experts", v2("w8a8", group_list=i64(2), soc=Pair(A2, ASCEND950))),
    ("`tuning_config`", v2("w8a8", tuning_config=[1], soc=Pair(A2, ASCEND950))),
    ("`dequant_dtype`", v2("w8a8", dequant_dtype="float16", soc=Pair(ASCEND950, A2))),
    ("`quant_mode`", v2("w8a8 on A2", quant_mode=Pair(0, 1))),
    ("`dequant_mode`", v2("w4a8", dequant_mode=Pair(0, 1))),
    ("`bias` is given", v2("w8a8 on A2", bias=added(f32(E, N)))),
    ("`quant_dtype`", v2("w8a8", quant_dtype=Pair(None, E4M3))),
    ("needs it", v2("w4a8", weight_assist_matrix=Pair([f32(E, N)], []))),
    ("`weight_assist_matrix` is given", v2("w4a4", weight_assist_matrix=added([f32(E, N)]))),
    ("`smooth_scale` has shape", v2("w4a4", smooth_scale=Pair(f32(E), f32(E, N)))),
    ("`x` by `weight`", v2("w4a4", soc=Pair(A2, ASCEND950))),
    ("`weight_scale` is float16", v2("fp8", weight_scale=one(bf16(E, N), f16(E, N)))),
    ("`x_dtype` is float8", v2("fp8", x_dtype=added(E4M3))),
    ("only one of", v2("mxfp8", weight_dtype=added(E2M1))),
    ("only one of", v2("hifloat8", x_dtype=Pair("hifloat8", None))),
    ("`quant_dtype`", v2("mxfp8", quant_dtype=Pair("float8_e5m2", E2M1))),
    ("K is 2", v2("mxfp4", k=Pair(4, 2))),
    (
        "`weight_scale` holds 1",
        v2("listed", weight_scale=Pair([u8(1, 128, 2)] * E, [u8(E, 1, 128, 2)])),
    ),
]

NOT_IMPLEMENTED = [
    ("activation", plain("sums", act_type=Pair(0, 5))),
    ("int4 by int4", plain("w4a8", x=one(i8(M, K), i32(M, K // 8)))),
    ("Repeat the values", plain("w8a8", scale=one(f32(E, N), f32(E)))),
    ("Repeat the values", plain("w8a16", antiquant_scale=one(bf16(E, N), bf16(E, 1)))),
    ("Repeat the values", plain("fp8", per_token_scale=one(f32(M), f32(E)))),
    ("8-bit float", plain("w8a16", weight=one(i8(E, K, N), tensor(E4M3, E, K, N)), soc=ASCEND950)),
    ("E1M2", plain("mxfp4", x_dtype=Pair(E2M1, E1M2))),
    ("`group_list_type` 2", plain("float16", group_list_type=Pair(0, 2))),
    ("`group_list_type` 2", plain("w4a8", group_list_type=Pair(0, 2))),
    ("`group_list_type` 2", plain("w4a8 mx", group_list_type=Pair(0, 2))),
    ("4 rows", plain("w4a8 without offset", k=512, scale=[i64(E, Pair(2, 4), N)])),
    ("`tuning_config", plain("w4a8", tuning_config=[0, Pair(0, 1)])),
    ("`antiquant_scale`", plain("w4a8", antiquant_scale=added([f32(E, N)]))),
    ("bfloat16 `bias`", plain("w8a8", bias=one(i32(E, N), bf16(E, N)))),
    ("a list of weights", plain("listed w8a8", soc=Pair(A2, ASCEND950))),
    ("a list of weights", plain("listed w8a16", soc=Pair(A2, ASCEND950))),
    ("along K", plain("along K", weight=Pair([f16(K, N)], [f16(K, N)] * 2))),
    ("NZ bytes", plain("w8a8", weight=one(i8(E, K, N), i8(E, 1, 4, 16, 32)))),
    ("NZ bytes", v2("w8a8", weight=[i8(E, 1, 4, 16, 32)], soc=Pair(A2, ASCEND950))),
    ("FP8 by FP4", v2("mxfp8", weight=one(tensor(E4M3, E, K, 128), f32(E, K // 8, 128)))),
    ("E1M2", v2("mxfp4", quant_dtype=Pair(E2M1, E1M2))),
    ("per group", v2("w4a4", weight_scale=one(i64(E, N), i64(E, 2, N)), dequant_mode=Pair(0, 1))),
    ("along K", v2("w4a4", weight=one(i32(E, K, N // 8), i32(E, K // 8, N)))),
]


def rows(table, error):
    return [
        pytest.param(error, text, *call, id=f"{call[0].__name__}-{text}") for text, call in table
    ]


@pytest.mark.parametrize(
    ("error", "message", "op", "accepted", "failing"),
    rows(REFUSED, ja.AclnnError) + rows(NOT_IMPLEMENTED, NotImplementedError),
)
def test_both_sides(error, message, op, accepted, failing):
    ja.plan(op, **accepted)
    with pytest.raises(error, match=message) as caught:
        ja.plan(op, **failing)
    assert getattr(caught.value, "status", 161002) == 161002


def test_an_int32_list_is_taken_only_while_x64_is_off():
    call = shapes_only(Sizes()) | {"group_list": np.int32([1, 2, 3])}
    ja.plan(ja.grouped_matmul, **call)
    with jax.enable_x64(True):
        with pytest.raises(ja.AclnnError, match=r"astype\(int\)"):
            ja.plan(ja.grouped_matmul, **call)
        ja.plan(ja.grouped_matmul, **call | {"group_list": call["group_list"].astype(int)})


def test_a_python_list_of_groups_is_not_implemented():
    call = shapes_only(Sizes())
    with pytest.raises(NotImplementedError, match=r"list as `group_list`.*int64 array"):
        ja.plan(ja.grouped_matmul, **call | {"group_list": [1, 2, 3]})
    ja.plan(ja.grouped_matmul, **call | {"group_list": np.int64([1, 2, 3])})

"""Both sides of each limit of `quant_matmul`."""

import jax_ascend as ja
from jax_ascend.core.storage_formats import storage_shape
from validation.catalogue.entry import Limit
from validation.catalogue.matmul.dense_calls import (
    blocks,
    fp8,
    int4,
    int4_groups,
    int8,
    mx,
    mx_fp4,
    mx_w4a8,
    per_token,
    w4a8,
    w4a8_groups,
)
from validation.catalogue.notation import (
    A2,
    ASCEND310P,
    ASCEND910,
    ASCEND950,
    E4M3,
    E5M2,
    Arguments,
    Pair,
    bf16,
    f16,
    f32,
    i8,
    i32,
    i64,
    of_rank,
    taking_pairs,
    tensor,
    u8,
)


@taking_pairs
def _nz(dtype: str, *shape: int) -> ja.Tensor:
    stored = storage_shape("FRACTAL_NZ", shape, tensor(dtype).dtype.itemsize)
    return ja.Tensor(tensor(dtype, *stored), shape=shape, format="NZ")


@taking_pairs
def _transposed(dtype: str, rows: int, columns: int) -> ja.Tensor:
    return ja.Tensor(tensor(dtype, columns, rows)).T


def _between(stage: str, message: str, accepted: Arguments, refused: Arguments) -> Limit:
    names = accepted | refused
    return Limit(stage, message, **{n: Pair(accepted.get(n), refused.get(n)) for n in names})


_LONG, _NO_GROUPS = Pair(65535, 65536), Pair([0, 0, 0], [0, 0, 1])
_GENERAL_LIMITS = [
    Limit("torch", "K = 64", **int8(x2=i8(Pair(64, 4), 8))),
    Limit("torch", "rank 2 or more", **int8(x1=of_rank(Pair(2, 1), "int8"))),
    Limit("torch", "rank 6 or less", **int8(x1=of_rank(Pair(6, 7), "int8"))),
    Limit("torch", "broadcast", **int8(x1=i8(2, 4, 64), x2=i8(Pair(1, 3), 64, 8))),
    Limit("torch", "from 0 to 65535", **int8(group_sizes=[0, 0, _LONG]), soc=A2),
    Limit("torch", "cannot hold", **int8(x1_dtype=Pair("int8", "hifloat8"))),
    Limit("aclnn", "does not have", **int8(), soc=Pair(ASCEND310P, ASCEND910)),
    Limit("aclnn", "`x1` is empty", **int8(0), soc=Pair(ASCEND950, A2)),
    Limit("aclnn", "`x1` is empty", **int8(k=Pair(1, 0))),
    Limit("aclnn", "`y_scale`", status=161001, **int8(y_scale=i64(Pair(0, 8)))),
    Limit("aclnn", "`y_scale`", **mx_w4a8(y_scale=i64(Pair(0, 8)))),
    Limit("aclnn", "`scale` is float16", **int8(scale=Pair(f32(8), f16(8)))),
    Limit("aclnn", "`scale` is bf", **int8(scale=Pair(f32(8), bf16(8)))),
    Limit(
        "aclnn",
        "`scale` is int64",
        **int8(scale=i64(8), output_dtype="bf16"),
        soc=Pair(ASCEND950, A2),
    ),
    Limit(
        "aclnn",
        "`bias` is",
        **per_token(bias=f32(8), output_dtype="f16"),
        soc=Pair(A2, ASCEND310P),
    ),
    Limit("aclnn", "`output_dtype`", **per_token(output_dtype=Pair("float16", None))),
    Limit("aclnn", "`output_dtype`", **int4(output_dtype=Pair("float16", None))),
    Limit("aclnn", "`offset`", **int8(offset=f32(8), output_dtype=Pair(None, "float16"))),
    Limit("aclnn", r"must be \[8\] or \[1\]", **per_token(scale=Pair(f32(1), f32(1, 8)))),
    Limit("aclnn", r"must be \[4\]", **per_token(pertoken_scale=f32(Pair(4, 1)))),
    Limit("aclnn", r"must be \[4\] or \[1\]", **fp8(pertoken_scale=f32(Pair(1, 2)))),
    Limit("aclnn", "`bias` has", **int8(x1=Pair(i8(2, 4, 64), i8(1, 2, 4, 64)), bias=i32(2, 1, 8))),
    Limit("aclnn", "`bias` has", **int4(x1=i32(2, 4, 8), bias=Pair(i32(8), i32(2, 1, 8)))),
    Limit("aclnn", "rank 2 for int4", **int4(x2=Pair(i32(8, 8), i32(1, 8, 8)))),
    Limit("aclnn", "`group_sizes`", **int8(group_sizes=[0, 0, 1]), soc=Pair(A2, ASCEND950)),
    Limit(
        "aclnn",
        "`group_sizes`",
        **int8(scale=Pair(bf16(8), f32(8)), output_dtype="bf16", group_sizes=[0, 0, 1]),
        soc=A2,
    ),
]
_LAYOUT_LIMITS = [
    Limit("aclnn", "K is 65536", **int8(1, _LONG), soc=A2),
    Limit("aclnn", "N is 65536", **int8(n=_LONG), soc=A2),
    Limit(
        "aclnn",
        "N is 65536",
        **int8(n=65536, x2=Pair(_transposed("int8", 64, 65536), i8(64, 65536))),
        soc=A2,
    ),
    Limit("aclnn", "M is 65536", **int8(x1=_transposed("int8", _LONG, 64)), soc=A2),
    Limit("aclnn", "K is 65536", **int8(1, 65536), soc=Pair(ASCEND950, A2)),
    Limit(
        "aclnn", "K is 65536", **per_token(1, 65536, output_dtype="f16"), soc=Pair(A2, ASCEND310P)
    ),
    Limit(
        "aclnn",
        "K is 65536",
        **per_token(x1=i32(4, Pair(8191, 8192)), x2=i32(Pair(8191, 8192), 8)),
        soc=A2,
    ),
    Limit("aclnn", "transposed view", **int4(x1=Pair(i32(4, 8), _transposed("int32", 4, 8)))),
    Limit(
        "aclnn",
        "`x1` is in NZ",
        **per_token(x1=_nz("int8", 4, 64), output_dtype="f16"),
        soc=Pair(ASCEND310P, A2),
    ),
    Limit("aclnn", "`x1` is in NZ", **int8(x1=Pair(i8(4, 64), _nz("int8", 4, 64))), soc=ASCEND310P),
    Limit(
        "tiling",
        "transposed view",
        **int8(x2=Pair(_nz("int8", 8, 64).T, _nz("int8", 64, 8))),
        soc=ASCEND310P,
    ),
    Limit("aclnn", "`group_sizes`", **int8(x2=_nz("int8", 64, 8), group_sizes=_NO_GROUPS), soc=A2),
    Limit("aclnn", "`y_scale`", **int8(x2=_nz("int8", 64, 8), y_scale=Pair(None, i64(8)))),
    Limit("aclnn", "int4, which", **int4(x2=_nz("int32", 8, 8), pertoken_scale=Pair(f32(4), None))),
    Limit("aclnn", "int4, which", **int4(x2=_nz("int32", 8, 8)), soc=Pair(A2, ASCEND950)),
    Limit("aclnn", "e5m2, which", **fp8(x1=tensor(Pair(E4M3, E5M2), 4, 64), x2=_nz(E4M3, 64, 8))),
    Limit("aclnn", "e5m2, which", **fp8(x2=_nz(Pair(E4M3, E5M2), 64, 8))),
    Limit("aclnn", "N is 1", **int8(n=Pair(2, 1), x2=_nz("int8", 64, Pair(2, 1)))),
    Limit("aclnn", "K is 1", **int8(k=Pair(2, 1), x2=_nz("int8", Pair(2, 1), 8))),
    Limit("aclnn", "`x2` is empty", **int8(x2=Pair(i8(64, 0), _nz("int8", 64, 0)))),
    Limit(
        "aclnn",
        "8 in NZ",
        **mx_w4a8(x2=_nz("uint8", 32, Pair(8, 12)), scale=u8(1, Pair(8, 12), 2)),
    ),
]
_GROUP_LIMITS = [
    _between("aclnn", "inferred", mx(group_sizes=None), mx(k=96, group_sizes=None)),
    _between("aclnn", "K is 2", mx_fp4(4), mx_fp4(2)),
    Limit("aclnn", "`scale` has", **mx(x2=tensor(E4M3, 3, 64, 8), scale=u8(Pair(3, 1), 1, 8, 2))),
    _between("aclnn", "multiple of 8", mx_w4a8(k=8), mx_w4a8(k=12)),
    _between("aclnn", "is empty", mx_w4a8(1), mx_w4a8(0)),
    Limit("aclnn", "along K", **mx_w4a8(x2=Pair(u8(32, 8), u8(64, 4)))),
    Limit("aclnn", "`bias` has", **mx_w4a8(bias=Pair(bf16(1, 8), bf16(8)))),
    Limit("aclnn", "`group_sizes`", **mx_w4a8(group_sizes=[0, Pair(0, 1), 32])),
    _between("aclnn", "whole blocks", blocks(k=256), blocks(k=255)),
    _between("aclnn", "whole blocks", blocks(n=128), blocks(n=64)),
    Limit("aclnn", "whole blocks", **blocks(128, pertoken_scale=f32(Pair(1, 2), 2))),
    Limit("aclnn", "`bias` is", **blocks(bias=Pair(None, f32(128)))),
    Limit("aclnn", "int8 by int4", **w4a8(soc=Pair(A2, ASCEND950))),
    Limit("aclnn", "`offset` is absent", **w4a8(offset=Pair(f32(8), None))),
    Limit("aclnn", "along N", **w4a8(x2=Pair(i32(64, 1), i32(8, 8)))),
    _between("aclnn", "multiple of 2", w4a8(k=2), w4a8(k=3)),
    _between("aclnn", "at most 29576", w4a8(k=29576), w4a8(k=29578)),
    _between("aclnn", "multiple of 256", w4a8_groups(256), w4a8_groups(384)),
    Limit("aclnn", "`group_sizes`", **w4a8_groups(group_sizes=[Pair(1, 2), 1, 256])),
    Limit("aclnn", "`offset` has dtype", **int4_groups(offset=Pair(f16(4, 256), f32(4, 256)))),
    Limit("aclnn", "`group_sizes`", **int4_groups(group_sizes=[1, 1, Pair(256, 128)])),
    _between("tiling", "multiple of 1024", int4_groups(k=1024), int4_groups(k=1536)),
    _between("tiling", "multiple of 256", int4_groups(n=256), int4_groups(n=384)),
]
LIMITS = _GENERAL_LIMITS + _LAYOUT_LIMITS + _GROUP_LIMITS

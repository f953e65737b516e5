import gfloat
import gfloat.formats
import jax
import ml_dtypes
import numpy as np
import pytest
from support import BF16, E1M2, E2M1, E4M3, E5M2, F16, F32, assert_same, every_value

import jax_ascend as ja
from jax_ascend.formats import decode, encode, flatten_scales, pack, pair_scales, unpack
from validation import oracle

E8M0 = "float8_e8m0fnu"
PEERS = {
    E2M1: (ml_dtypes.float4_e2m1fn, 16, 6),
    E1M2: ("float4_e1m2", 16, 1.75),
    E4M3: (ml_dtypes.float8_e4m3fn, 256, 448),
    E5M2: (ml_dtypes.float8_e5m2, 256, 57344),
    "hifloat8": ("hifloat8", 256, 32768),
    E8M0: (ml_dtypes.float8_e8m0fnu, 256, 2.0**127),
    "int4": (ml_dtypes.int4, 16, 7),
    "int8": (np.int8, 256, 127),
}
GFLOAT = {
    E2M1: gfloat.formats.format_info_ocp_e2m1,
    E4M3: gfloat.formats.format_info_ocp_e4m3,
    E5M2: gfloat.formats.format_info_ocp_e5m2,
}
GFLOAT_MODES = {
    "rint": gfloat.RoundMode.TiesToEven,
    "round": gfloat.RoundMode.TiesToAway,
    "floor": gfloat.RoundMode.TowardNegative,
}
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def peer_of(name):
    """Its dtype, the number of codes, and the largest value. A string names a type of en-dtypes."""
    dtype, *rest = PEERS[name]
    return getattr(pytest.importorskip("en_dtypes"), dtype) if isinstance(
        dtype, str
    ) else dtype, *rest


@pytest.mark.parametrize("name", PEERS)
def test_every_code_decodes_as_the_peer_does(name):
    peer, count, _ = peer_of(name)
    codes = np.arange(count, dtype=np.uint8)
    assert_same(decode(codes, name), codes.view(peer).astype(F32))


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("name", [E2M1, E4M3, E5M2, "hifloat8"])
def test_every_half_float_encodes_as_a_clip_and_the_peer_cast(name, dtype):
    peer, _, largest = peer_of(name)
    x = every_value(dtype)
    wide = np.where(np.isnan(x), 0, x.astype(F32))
    assert_same(encode(x, name), np.clip(wide, -largest, largest).astype(peer).view(np.uint8))


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_every_half_float_encodes_to_e1m2_as_en_dtypes_does(dtype):
    x = every_value(dtype)
    wide = np.clip(np.where(np.isnan(x), 0, x.astype(F32)), -1.75, 1.75)
    peer = wide.astype(peer_of(E1M2)[0]).astype(F32)
    modes = [np.asarray(decode(encode(x, E1M2, round_mode=m), E1M2)) for m in ("rint", "round")]
    is_tie = modes[0] != modes[1]
    np.testing.assert_array_equal(modes[0][~is_tie], peer[~is_tie])
    assert any(np.array_equal(mode, peer) for mode in modes)


@pytest.mark.parametrize("dtype", [F16, BF16])
@pytest.mark.parametrize("mode", GFLOAT_MODES)
@pytest.mark.parametrize("name", GFLOAT)
def test_every_half_float_rounds_as_gfloat_does(name, mode, dtype):
    x = every_value(dtype)
    x = x[np.isfinite(x)]
    want = gfloat.round_ndarray(GFLOAT[name], x.astype(np.float64), GFLOAT_MODES[mode], sat=True)
    np.testing.assert_array_equal(decode(encode(x, name, round_mode=mode), name), want)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in (E2M1, E1M2) for mode in GFLOAT_MODES]
    + [(E4M3, "rint"), (E5M2, "rint"), ("hifloat8", "round")],
)
def test_the_float32_neighbours_of_every_boundary_match_the_oracle(name, mode):
    centres = every_value(BF16).astype(F32).view(np.int32)
    x = (centres[:, None] + np.int32([-1, 0, 1])).view(F32)
    assert_same(encode(x, name, round_mode=mode), oracle.encode(x, name, round_mode=mode))


@pytest.mark.parametrize(
    ("name", "low", "high"), [("int4", -8, 7), ("int8", -128, 127), ("uint8", 0, 255)]
)
def test_integers_round_and_saturate(name, low, high):
    halves = np.arange(-300, 300, 0.5, dtype=F32).view(np.int32)[:, None] + np.int32([-1, 0, 1])
    x = np.concatenate([halves.view(F32).ravel(), every_value(BF16).astype(F32)])
    wide = np.clip(np.nan_to_num(x.astype(np.float64)), low, high)
    for mode, want in (("rint", np.rint(wide)), ("round", np.trunc(wide + np.copysign(0.5, wide)))):
        np.testing.assert_array_equal(decode(encode(x, name, round_mode=mode), name), want)


@pytest.mark.parametrize("dtype", [F16, BF16])
def test_every_positive_half_float_encodes_to_e8m0_as_ml_dtypes_does(dtype):
    x = every_value(dtype)
    x = x[(x >= 2.0**-126) & (x > 0) & (x.astype(F32) <= 2.0**127)]
    assert_same(encode(x, E8M0), x.astype(F32).astype(ml_dtypes.float8_e8m0fnu).view(np.uint8))


def test_e8m0_marks_what_it_cannot_hold():
    x = F32([np.nan, -1, np.inf, 0, -0.0, 2.0**-127, 3])
    assert encode(x, E8M0).tolist() == [255, 255, 254, 0, 0, 0, 129]
    assert encode(x, E8M0, round_mode="floor").tolist() == [255, 255, 254, 0, 0, 0, 128]


def test_the_first_element_is_packed_lowest():
    codes = np.arange(1, 9, dtype=np.uint8)
    assert pack(codes, E2M1).tolist() == [0x21, 0x43, 0x65, 0x87]
    assert pack(codes, "int4").view(np.uint32).tolist() == [0x87654321]


@pytest.mark.parametrize("name", PEERS)
def test_unpack_undoes_pack_under_jit(name):
    codes = np.random.default_rng(0).integers(PEERS[name][1], size=(3, 2, 16), dtype=np.uint8)
    storage = jax.jit(pack, static_argnums=1)(codes, name)
    assert_same(unpack(ja.Tensor(storage, dtype=name)), codes)


def test_scales_pair_up_along_any_axis():
    flat = np.arange(1, 19, dtype=np.uint8).reshape(2, 3, 3)
    paired = pair_scales(flat, 1)
    assert paired.shape == (2, 2, 3, 2)
    assert paired[1, :, 2].tolist() == [[12, 15], [18, 0]]
    assert_same(flatten_scales(paired, 1, blocks=3), flat)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: encode(np.ones(2), E4M3), TypeError, "`x`.*float64"),
        (lambda: encode(F32([1]), "float16"), ValueError, "`dtype` is float16"),
        (lambda: encode(F32([1]), "hif8", round_mode="rint"), ValueError, "takes round"),
        (lambda: decode(np.uint8([0x21]), E2M1), ValueError, "through `unpack`"),
        (lambda: pack(np.uint8([1, 2, 3]), E2M1), ValueError, "multiple of 2"),
        (lambda: unpack(np.uint8([1]), "int4"), TypeError, "int32"),
        (lambda: flatten_scales(np.ones((2, 3), np.uint8)), ValueError, "pairs, 2"),
        (lambda: flatten_scales(np.ones((2, 2), np.uint8), blocks=2), ValueError, "`blocks`"),
    ],
)
def test_bad_input_names_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()

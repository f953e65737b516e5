import argparse
import shlex

import numpy as np
import pytest

import jax_ascend as ja
from jax_ascend.cli.options import add_call_arguments, read_call


def read(line, shapes_only=True):
    parser = argparse.ArgumentParser()
    add_call_arguments(parser)
    return read_call(parser.parse_args(shlex.split(line)), shapes_only=shapes_only)


@pytest.mark.parametrize(
    ("call", "text", "value"),
    [
        *[
            ("addcdiv f16[2] f16[2] f16[2] --set value", text, value)
            for text, value in [("2049", 2049), ("2049.0", 2049.0), ("True", True), ("1j", 1j)]
        ],
        *[
            ("roll f16[2] --set shifts", text, value)
            for text, value in [("-3", (-3,)), ("1,2", (1, 2)), ("'(1, )'", (1,)), ("[]", ())]
        ],
        ("rms_norm f16[2] f16[2] --set epsilon", "1", 1.0),
        ("dynamic_mx_quant f16[2] --set dst_type", "296", 296),
        ("dynamic_mx_quant f16[2] --set dst_type", "e4m3", "e4m3"),
        ("dynamic_mx_quant f16[2] --set scale_alg", "None", None),
        ("format_cast f16[2] --set format", "29", 29),
        ("quantize f16[2] f16[2] --set dtype=i8 --set zero_points", "None", None),
        ("add_rms_norm_dynamic_quant i8[] i8[] i8[] --set output_mask", "1,false", (True, False)),
    ],
)
def test_values_are_parsed_by_kind(call, text, value):
    assert repr(read(f"{call}={text}").kwargs[call.split()[-1]]) == repr(value)


def test_any_kind_may_be_positional():
    assert read("quantize f16[2] f16[2] None int8 -1 false").args[2:] == (None, "int8", -1, False)


def test_files_give_plain_arrays_and_their_paths(tmp_path):
    x, smooth = tmp_path / "x.npy", tmp_path / "s.npz"
    np.save(x, np.float16([1]))
    np.savez(smooth, s=np.float16([2]))
    call = read(f"dynamic_quant {x} --set smooth_scales={smooth}:s --soc a2", shapes_only=False)
    assert (type(call.args[0]), call.kwargs["smooth_scales"].tolist()) == (np.ndarray, [2])
    assert (call.kwargs["soc"], call.paths) == ("a2", (x, smooth))


def test_a_type_counts_elements_and_may_name_a_format():
    packed, tiled, _ = read("quant_matmul e2m1[4,64] i8[17,40]@NZ f32[1]").args
    assert isinstance(packed, ja.Tensor)
    assert (packed.shape, tiled.storage.shape) == ((4, 32), (2, 2, 16, 32))

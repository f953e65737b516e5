"""Machine code keeps to its buffers and to XLA's interface, on this processor and on ARM."""

import subprocess

import jax
import numpy as np
import pytest
from catalogued import ORDERED, RAGGED, assert_same_bytes, case, with_special_values
from native.driving import require
from support import BF16, E2M1, F16, assert_same, planted

import jax_ascend as ja
from jax_ascend.kernels.row_blocks import map_rows
from jax_ascend.native import calls, frame
from jax_ascend.numerics.arranging import row_of
from validation import oracle
from validation.catalogue import entries

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_the_offsets_are_those_of_the_installed_header():
    require("gcc")
    checks = [
        f"XLA_FFI_Extension_Metadata == {frame.METADATA_EXTENSION}",
        f"XLA_FFI_API_MAJOR == {frame.API_VERSION[0]}",
        f"XLA_FFI_API_MINOR >= {frame.API_VERSION[1]}",
        *(
            "offsetof(XLA_FFI_{}, {}) == {}".format(*name.split(".", 1), offset)
            for name, offset in frame.OFFSETS.items()
        ),
    ]
    source = '#include "xla/ffi/api/c_api.h"\n'
    source += "".join(f'_Static_assert({check}, "{check}");\n' for check in checks)
    command = ["gcc", f"-I{jax.ffi.include_dir()}", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [case(n, id=n, slow=n not in entries()) for n in ORDERED])
def test_a_sample_keeps_to_its_buffers_and_gives_the_same_bytes(name, driver):
    call, before = RAGGED[name], driver.launches
    rows = with_special_values(call.rows)
    want = call(rows, call.shared)
    with driver.installed():
        assert_same_bytes(call, call(rows, call.shared), want)
    text = jax.jit(call).lower(*call.shapes).as_text()
    assert (driver.launches > before) == ("custom_call @jax_ascend" in text)


@pytest.mark.parametrize(
    "width",
    [case(width, id=str(width), slow=width not in (2, 34, 62)) for width in range(2, 68, 2)],
)
def test_every_tail_of_a_packing_kernel(width, host):
    x = planted((5, width), F16)
    with host.installed():
        codes, scales = ja.dynamic_mx_quant(x)
        values = ja.anti_mx_quant(codes, scales, src_type=E2M1)
    assert_same((codes, scales), oracle.dynamic_mx_quant(x))
    assert_same(values, oracle.anti_mx_quant(*map(np.asarray, (codes, scales)), src_type=E2M1))


def test_an_index_outside_a_table_reads_the_nearest_row(host):
    table, indices = (
        np.arange(12, dtype=np.int32).reshape(4, 3),
        np.int32([-(2**31), -1, 2, 4, 2**31 - 1]),
    )
    with host.installed():
        got = map_rows(
            lambda i, table: row_of(table, i.reshape(())), None, indices[:, None], table=table
        )
    assert_same(got, table[indices.clip(0, 3)])


@pytest.mark.parametrize("pool", ["parallel", "late", "single", "missing", "futureless", "full"])
def test_the_work_gets_done_whatever_the_pool_does(pool, driver):
    x, gamma = planted((100, 4096), BF16), np.ones(4096, BF16)
    want = ja.add_rms_norm_dynamic_mx_quant(x, x[::-1], gamma)
    with driver.installed(pool):
        assert_same(ja.add_rms_norm_dynamic_mx_quant(x, x[::-1], gamma), want)


def test_the_driver_catches_a_read_past_the_end(host):
    with host.installed(), pytest.MonkeyPatch.context() as patch:
        launch = calls.launch
        patch.setattr(
            calls,
            "launch",
            lambda nest, cpu, operands, *rest: launch(nest, cpu, [operands[0][:, :-1]], *rest),
        )
        with pytest.raises(Exception, match="exits with -11"):
            jax.block_until_ready(ja.dynamic_quant(np.ones((2, 40), BF16)))

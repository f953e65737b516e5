import errno
import itertools
import os
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
from catalogued import SMALL

import jax_ascend as ja
from jax_ascend.calling import OPERATORS
from jax_ascend.cli import main
from validation import oracle

LINE = "golden dynamic_quant f16[100,200] -o case"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), "".join(capsys.readouterr()))


def read(name, dtype, *shape):
    return np.fromfile(f"case/{name}.bin", dtype).reshape(shape)


def test_the_files_hold_a_call_and_its_results(cli):
    status, output = cli(LINE.replace("dynamic_quant", "aclnnDynamicQuant"))
    assert status == 0
    assert [line.split() for line in output.splitlines()[1:4]] == [
        ["in_input.bin", "float16[100,200]"],
        ["out_y.bin", "int8[100,200]"],
        ["out_scale.bin", "float32[100]"],
    ]
    y, scale = oracle.dynamic_quant(read("in_input", "f2", 100, 200))
    assert np.array_equal(read("out_y", "i1", 100, 200), y)
    assert np.array_equal(read("out_scale", "f4", 100), scale)
    dumps = "--actual case/out_y.bin --actual case/out_scale.bin --exact"
    assert cli(f"compare dynamic_quant case/in_input.bin:f16[100,200] {dumps}")[0] == 0


@pytest.mark.parametrize(
    ("op", "more", "step"),
    [
        ("aclnnQuantize", "", np.divide),
        ("aclnnAscendQuantV3", "", np.multiply),
        ("aclnnAscendQuantV3", "--set div_mode=true", np.divide),
        ("aclnnAscendQuantV3", "-1 true", np.divide),
    ],
)
def test_an_aclnn_name_means_that_operators_arithmetic(cli, op, more, step):
    x, scales = np.float32([[4, 8]]), np.float32([2, 4])
    np.savez("in.npz", x=x, scales=scales)
    assert cli(f"golden {op} in.npz:x in.npz:scales None int8 {more} -o case")[0] == 0
    assert np.array_equal(read("out_y", "i1", 1, 2), expected := np.int8(step(x, scales)))
    if not more:
        assert ja.compare(op, x, scales, None, "int8", actual=expected).identical
        assert ("Quantize" in ja.plan(op, x, scales, None, "int8").steps) == (step is np.divide)


def test_the_seed_alone_decides_the_values(cli):
    def input_of(options):
        assert cli(f"{LINE} --force {options}")[0] == 0
        return Path("case/in_input.bin").read_bytes()

    assert input_of("--seed 3") == input_of("--seed 3 --set smooth_scales=f16[200]")
    assert input_of("--seed 3") != input_of("--seed 4")
    assert "no part of this call: in_smooth_scales.bin" in cli(f"{LINE} --force")[1]


def test_nothing_is_replaced_unasked(cli):
    cli(LINE)
    before = Path("case/in_input.bin").read_bytes()
    status, output = cli(f"{LINE} --seed 1")
    assert (status, "--force" in output) == (2, True)
    again = "golden dynamic_quant case/in_input.bin:f16[100,200] -o case --force"
    assert "would replace the input" in cli(again)[1]
    assert Path("case/in_input.bin").read_bytes() == before


def contents(pattern):
    return {path.name: path.read_bytes() for path in Path("case").glob(pattern)}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
@pytest.mark.parametrize(("step", "times"), [("fsync", 5), ("replace", 9)])
def test_a_failure_at_any_step_leaves_the_earlier_case(cli, monkeypatch, error, step, times):
    cli(LINE)
    before, real = contents("*"), getattr(os, step)

    def failing_after(left):
        counter = itertools.count()

        def function(*args):
            # What a crash would leave here is all old or all new.
            assert len({data == before.get(n) for n, data in contents("*.bin").items()}) <= 1
            if next(counter) == left:
                raise error
            return real(*args)

        return function

    again = f"{LINE} --force --seed 1 --set smooth_scales=f16[200]"
    for count in range(times):
        monkeypatch.setattr(os, step, failing_after(count))
        assert cli(again)[0] in (2, 130)
        assert contents("*") == before
    monkeypatch.setattr(os, step, failing_after(times))
    assert cli(again)[0] == 0
    assert len(contents("*").items() - before.items()) == len(contents("*")) == 5


def test_a_file_with_bad_groups_is_pointed_out(cli):
    np.save("sizes.npy", np.int64([3, -1]))
    output = cli("golden clipped_swiglu f16[4,8] --set group_index=sizes.npy -o case")[1]
    assert "undefined, as `group_index` gives a group the size -1" in output


def test_a_refused_call_writes_nothing(cli):
    assert cli(f"{LINE} --soc ascend310p")[0] == 2
    assert not Path("case").exists()


def test_special_values(cli):
    cli(f"{LINE} --special")
    x, scale = read("in_input", "f2", 100, 200), read("out_scale", "f4", 100)
    assert (scale[0], scale[1]) == (1, 0)
    assert np.mean(x[0] % 1 == 0.5) > 0.9
    assert (x[2, -1], np.isnan(x[3, -1]), x[4, -1]) == (65504, True, np.inf)
    assert np.isfinite(x[11:]).all()


def test_groups_are_valid(cli):
    cli(f"{LINE} --set smooth_scales=f16[5,200] --set group_index=i32[5]")
    ends = read("in_group_index", "i4", 5)
    assert (sorted(ends), ends[-1]) == (list(ends), 100)


@pytest.mark.parametrize("name", SMALL)
def test_integers_whose_values_matter_have_a_domain(name):
    """The catalogue spells out integers only where they are constrained, or are packed codes."""
    call = SMALL[name]
    operator = OPERATORS[call.entry.name]
    domains = operator.prepare(operator.bind(**call.arguments)).recipe.domains
    for argument, value in call.sample.arguments.items():
        for leaf in jax.tree.leaves(value):
            if isinstance(leaf, np.ndarray) and leaf.dtype.name in ("int32", "int64", "uint32"):
                assert argument in domains or argument == "weight"


def test_narrow_and_tiled_inputs(cli):
    assert cli("golden anti_mx_quant e2m1[4,64] u8[4,1,2] -o case")[0] == 0
    assert np.isfinite(read("out_y", "bfloat16", 4, 64).astype("f4")).all()
    assert cli("golden format_cast i8[17,40]@NZ ND -o case --force --soc A2")[0] == 0
    tiles = ja.format_cast(read("out_y", "i1", 17, 40), "NZ").storage
    assert np.asarray(tiles).tobytes() == Path("case/in_x.bin").read_bytes()


def test_a_missing_path_is_named_whole(cli):
    assert "run 12:30/typo.npy: No such file" in cli("run exp 'run 12:30/typo.npy:x'")[1]


def test_names_cannot_command_the_terminal(cli):
    np.savez("odd.npz", **{"\x1b[2Ja": np.ones(1), "b": np.ones(1)})
    output = cli("run exp odd.npz")[1]
    assert ("\x1b" in output, r"\x1b[2Ja" in output) == (False, True)

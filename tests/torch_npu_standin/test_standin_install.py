"""Opting in. Nothing here installs the device in this process."""

import importlib.util
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

from jax_ascend import pytest_plugin
from jax_ascend.torch_npu import install

HERE = Path(__file__).parent

needs_torch = pytest.mark.skipif(
    importlib.util.find_spec("torch") is None,
    reason="the torch_npu stand-in needs torch: install the `torch` extra",
)


@pytest.fixture(autouse=True)
def _not_yet_installed():
    if "torch_npu" in sys.modules:
        pytest.skip("this process already has a torch_npu")


def python(*arguments):
    # Other plugins slow the start, and this one must not be loaded under two names.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=HERE.parents[1], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs_torch
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_device(marks):
    options = ["-p", "jax_ascend.pytest_plugin", "-p", "no:cacheprovider", "--ascend-soc=A2"]
    assert "stand-in, as A2" in python("-m", "pytest", *options, "-m", marks, HERE / "on_device")


def test_importing_loads_no_torch():
    loaded = python("-c", "import sys, jax_ascend.pytest_plugin; print(*sys.modules)").split()
    assert "jax_ascend.torch_npu" in loaded
    assert not {"torch", "torch_npu"} & set(loaded)


def test_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[torch\]"'):
        install()


def test_will_not_replace_an_installed_torch_npu(monkeypatch, tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match=r"installed at .* will not replace"):
        install()


def test_will_not_replace_a_mock(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", types.ModuleType("torch_npu"))
    with pytest.raises(RuntimeError, match="already imported"):
        install()


@needs_torch
def test_torch_without_the_experimental_api(monkeypatch):
    monkeypatch.delattr(
        "torch.utils.backend_registration._setup_privateuseone_for_python_backend", raising=True
    )
    with pytest.raises(RuntimeError, match=r"lacks torch\.utils.*Install torch 2\.13"):
        install()
    assert "torch_npu" not in sys.modules


@needs_torch
def test_another_back_end_holds_the_slot(monkeypatch):
    monkeypatch.setattr("torch._C._get_privateuse1_backend_name", lambda: "other")
    with pytest.raises(RuntimeError, match="'other' holds it"):
        install()


def load_plugin(soc):
    options = types.SimpleNamespace(ascend_soc=soc)
    pytest_plugin.pytest_load_initial_conftests(types.SimpleNamespace(known_args_namespace=options))


def test_plugin_is_inert_without_its_option():
    load_plugin(None)
    assert "torch_npu" not in sys.modules


def test_plugin_reports_an_unknown_chip():
    with pytest.raises(pytest.UsageError, match=r"--ascend-soc: .*'h100', which is no chip"):
        load_plugin("h100")

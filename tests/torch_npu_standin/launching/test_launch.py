"""`jax-ascend launch`, with no vLLM. The guards that need it are in validation/suites/vllm."""

import errno
import importlib.util
import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from support import finish, start_python

from jax_ascend import cli
from jax_ascend.torch_npu import launching
from jax_ascend.torch_npu.vllm import releases

needs_torch = pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="needs torch")


def launch(*arguments, **environment):
    return start_python("-m", "jax_ascend", "launch", *arguments, **environment)


@needs_torch
def test_two_ranks_run_every_collective(tmp_path):
    script = Path(__file__).with_name("two_ranks.py")
    process = launch("--soc", "Ascend910B3", "--cards", 2, "--", "python", script, tmp_path / "s")
    assert {"0 Ascend910B3 True", "1 Ascend910B3 True"} <= set(finish(process).splitlines())


def test_the_command_keeps_its_arguments_its_status_and_its_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    script = """
import json, sys, sitecustomize
print(json.dumps([sys.argv[1:], sitecustomize.OWN, "jax" in sys.modules]))
sys.exit(7)"""
    arguments = ["--soc", "h100", "--", "$HOME; *", "-h"]
    path = os.pathsep.join([str(Path(cli.__file__).parents[2]), str(tmp_path)])
    process = launch(sys.executable, "-c", script, *arguments, PYTHONPATH=path)
    assert json.loads(process.communicate()[0]) == [arguments, True, False]
    assert process.returncode == 7


@needs_torch
@pytest.mark.slow
def test_a_script_may_install_the_stand_in_itself():
    script = """
import jax_ascend.torch_npu
jax_ascend.torch_npu.install("ascend310p")
import torch
print(torch.npu.get_device_name(), torch.npu.device_count())"""
    assert finish(launch("--cards", 3, "--", "python", "-c", script)) == "Ascend310P3 3\n"


def test_the_guards_replace_the_users_settings_and_the_defaults_do_not():
    hostile = {"VLLM_NO_USAGE_STATS": "0", "VLLM_HOST_IP": "cluster", "GLOO_SOCKET_IFNAME": "eth0"}
    own = {"JAX_COMPILATION_CACHE_DIR": "/mine", "PYTHONPATH": "plugins"}
    environment = launching.environment("A2", 1, hostile | own)
    assert environment["VLLM_NO_USAGE_STATS"] == environment["DO_NOT_TRACK"] == "1"
    assert environment["VLLM_HOST_IP"] == "127.0.0.1"
    assert environment["GLOO_SOCKET_IFNAME"] in ("lo", "lo0")
    assert environment["JAX_COMPILATION_CACHE_DIR"] == "/mine"
    assert environment["PYTHONPATH"].endswith(f"startup{os.pathsep}plugins")
    assert launching.environment("A2", 1, environment) == environment


@pytest.fixture
def start_store():
    """Gives the options with which torch's store would be started."""
    pytest.importorskip("torch")
    from jax_ascend.torch_npu.launching import stores

    def start(*args, **kwargs):
        seen = {}
        stores._start_store(lambda _, **options: seen.update(options), None, *args, **kwargs)
        return seen

    return start


def test_a_store_listens_on_loopback_only(start_store):
    options = start_store("0.0.0.0", 0, 2, True, multi_tenant=True)
    with socket.socket(fileno=options["master_listen_fd"]) as listener:
        assert listener.getsockname() == ("127.0.0.1", options["port"])
        for is_master in (True, False):
            other = start_store(host_name="cluster", port=options["port"], is_master=is_master)
            assert (other["host_name"], other.get("master_listen_fd")) == ("127.0.0.1", None)


def test_a_store_that_cannot_have_loopback_does_not_fall_back(start_store, monkeypatch):
    def refuse(address):
        raise OSError(errno.EADDRNOTAVAIL, "no loopback")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(OSError, match="no loopback"):
        start_store("localhost", 0, 1, True)


@pytest.fixture
def refusal(capsys, monkeypatch):
    """What the command says instead of running anything."""
    monkeypatch.setattr(os, "execve", lambda *args: pytest.fail("it ran"))
    monkeypatch.setattr(signal, "signal", lambda *args: None)

    def run(*arguments):
        assert cli.main(["launch", *arguments]) == cli.UNUSABLE_INPUT
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--"], "Name a command"),
        (["--soc", "h100", "python"], "no chip that jax_ascend knows"),
        (["--cards", "0", "python"], "from 1 to 127"),
        (["--", "my_script.py"], "put `python` before it"),
        (["--soc", "ascend910", "--", "vllm", "serve"], "vllm-ascend does not run on ascend910"),
    ],
)
def test_mistakes_get_one_line(refusal, arguments, message):
    assert message in refusal(*arguments)


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        ({}, "has no vllm and no vllm-ascend"),
        (releases.RELEASES | {"vllm": "0.28.0"}, "has vllm 0.28.0 and vllm-ascend 0.27.1rc1"),
    ],
)
def test_other_releases_name_the_set_up(refusal, monkeypatch, versions, message):
    monkeypatch.setattr(releases, "_version", versions.get)
    monkeypatch.setenv("PATH", "")
    assert message in (said := refusal("--", "vllm", "serve", "model"))
    assert "make vllm" in said


def test_the_set_up_installs_those_releases():
    makefile = (Path(__file__).parents[3] / "Makefile").read_text("utf-8").split()
    assert {f"{name}=={version}" for name, version in releases.RELEASES.items()} <= set(makefile)

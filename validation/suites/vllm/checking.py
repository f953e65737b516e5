"""Runs `jax-ascend check-model` with the real server as a user would, from the model's folder.

    python -m validation.suites.vllm.checking

Each repository has code that leaves a mark if it runs. No process may open a port or change its
CPUs, nothing may be left in the home folder, and the tripwires watch for the rest.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from validation.suites.vllm import isolation
from validation.suites.vllm.family_configs import FAMILIES

_OWN_CODE = {"AutoConfig": "modeling.Config", "AutoModelForCausalLM": "modeling.Model"}
_SMALL = {"num_hidden_layers": 2, "auto_map": _OWN_CODE}


def check_model(config: dict[str, Any], options: str) -> tuple[int, str]:
    """The exit status, and the output with single spaces."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as output:
        folder = Path(name)
        (folder / "config.json").write_text(json.dumps(config))
        for module in ("modeling", "vllm", "torch"):
            (folder / f"{module}.py").write_text(f"open({str(folder / 'mark')!r}, 'w')")
        command = [sys.executable, "-P", "-m", "jax_ascend", "check-model", ".", *options.split()]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        while process.poll() is None:
            _check_host(process.pid)
            time.sleep(0.5)
        assert not (folder / "mark").exists(), "Code from the repository ran."
        output.seek(0)
        print(text := output.read())
    assert "Traceback" not in text
    return process.returncode, " ".join(text.split())


def _check_host(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            assert process.cpu_affinity() == psutil.Process().cpu_affinity()
    assert not [each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]


def check() -> None:
    before = set(Path.home().rglob("*"))
    kimi = FAMILIES["Kimi-K2"].config | _SMALL
    status, text = check_model(kimi, "--scheme w8a8 --tp 4 --dp 2 --expert-parallel")
    assert status == 0
    assert "ascend910b yes" in text
    assert "ascend910_93 yes" in text
    assert "ascend950 no" in text
    assert "mlp.experts in layer 1 Way out: Set `fusion_ops_gmmswigluquant` to false" in text

    unknown = kimi | {"model_type": "novel", "architectures": ["NovelForCausalLM"]}
    status, text = check_model(unknown, "--soc A2")
    assert status == 2
    assert "no such code is run here" in text

    status, text = check_model(kimi, "--soc A2 --tp 8 --scheme w8a8 --skip o_proj,experts,dwon")
    assert status == 2
    assert "'dwon' matches no linear layer" in text
    left = {path for path in set(Path.home().rglob("*")) - before if path.is_file()}
    assert not left, left


if __name__ == "__main__":
    if not isolation.is_inside():
        sys.exit(isolation.run([sys.executable, "-m", __spec__.name]))
    check()

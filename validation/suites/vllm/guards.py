"""Holds each guard of `launch` to the real vLLM, on a host that is made of mocks.

    python -m validation.suites.vllm.guards

Each harmful call is made twice. As released it must reach a mock, which stops it. Under `launch`
it must reach none, though the variables that would turn it off are gone.
"""

import argparse
import contextlib
import importlib
import importlib.util
import io
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from unittest import mock

from validation.suites.vllm import isolation

_HOST = ("subprocess.Popen", "socket.socket", "threading.Thread.start", "os.mkdir", "os.makedirs")
_SWITCHES = ("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "VLLM_HOST_IP")


class ReachedTheHost(BaseException):
    """No `Exception`, which vLLM would swallow."""


def _bind(module: ModuleType) -> None:
    with mock.patch("platform.machine", return_value="aarch64"):  # It leaves other hosts alone.
        module.bind_cpus(0, npu_id=0)


def _report_usage(module: ModuleType) -> None:
    if module.is_usage_stats_enabled():
        module.usage_message.report_usage("LlamaForCausalLM", module.UsageContext.LLM_CLASS)


_HARMFUL: dict[str, Callable[[ModuleType], object]] = {
    "vllm_ascend.cpu_binding": _bind,
    "vllm.usage.usage_lib": _report_usage,
    "vllm.utils.network_utils": lambda module: module.get_ip(),
    "vllm_ascend.distributed.weight_transfer.npu_ipc_engine": lambda module: module.get_ip(),
    "vllm_ascend.utils": lambda module: module.is_rc_device(),
    "vllm_ascend.profiling_config": lambda module: module.generate_service_profiling_config(),
    "vllm_ascend.logger": lambda module: module.configure_ascend_file_logging(),
}


def _as_released(module: ModuleType) -> ModuleType:
    """A second copy under another name, which no guard has seen."""
    spec = importlib.util.spec_from_file_location(f"{module.__name__}_copy", module.__file__)
    assert spec is not None
    assert spec.loader is not None
    copy = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(copy)
    return copy


def _reached(call: Callable[[ModuleType], object], module: ModuleType) -> str | None:
    with contextlib.ExitStack() as mocks:
        environment = {name: value for name, value in os.environ.items() if name not in _SWITCHES}
        mocks.enter_context(mock.patch.dict(os.environ, environment, clear=True))
        for name in _HOST:
            mocks.enter_context(mock.patch(name, side_effect=ReachedTheHost(name)))
        try:
            call(module)
        except ReachedTheHost as reached:
            return str(reached)
    return None


def check_calls() -> None:
    for name, call in _HARMFUL.items():
        module = importlib.import_module(name)
        released, guarded = _reached(call, _as_released(module)), _reached(call, module)
        print(f"{name} reaches {released} as released, and {guarded or 'nothing'} under launch")
        assert released
        assert not guarded


def check_settings(model: str) -> None:
    """No engine starts here: each is only a configuration."""
    import vllm
    from vllm.entrypoints.openai.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser())
    assert parser.parse_args([]).host == "127.0.0.1"
    assert parser.parse_args(["--host", "localhost"]).host == "localhost"

    cases: list[tuple[dict[str, object], int]] = [
        ({}, 1),
        ({"numa_bind": True, "enforce_eager": True}, 0),
        ({"additional_config": {"enable_cpu_binding": True}}, 1),
    ]
    for options, lines in cases:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            config = vllm.EngineArgs(model, **options).create_engine_config()
        assert config.additional_config["enable_cpu_binding"] is False
        assert not config.parallel_config.numa_bind
        assert not config.compilation_config.cudagraph_mode
        assert said.getvalue().count("so vLLM runs eagerly") == lines

    try:
        vllm.EngineArgs(model, tensor_parallel_size=2).create_engine_config()
    except ValueError as error:
        message = str(error)
    assert "--cards 2" in message
    print("Binding is off, the mode is eager and the server is on loopback.")


def main() -> int:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    if not isolation.is_inside():  # Only on ascend310p does vllm-ascend search the PCI bus.
        return isolation.run(isolation.launch("ascend310p", sys.executable, "-m", __spec__.name))
    from validation.suites.vllm import made_models

    made_models.dense(Path(model := tempfile.mkdtemp()))
    check_settings(model)
    check_calls()
    return 0


if __name__ == "__main__":
    sys.exit(main())

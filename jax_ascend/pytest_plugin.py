"""`pytest --ascend-soc=CHIP` installs the torch_npu stand-in. It is inert otherwise."""

import pytest

from jax_ascend.torch_npu import install


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("jax_ascend").addoption(
        "--ascend-soc",
        metavar="CHIP",
        help="stand in for torch_npu as this chip, such as ascend910b or ascend950",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Runs before any conftest.py, which may itself import torch_npu."""
    _install(early_config.known_args_namespace.ascend_soc)


def pytest_configure(config: pytest.Config) -> None:
    """A plugin named in a conftest.py's `pytest_plugins` is loaded too late for the hook above."""
    if getattr(config.known_args_namespace, "ascend_soc", None) is None:
        _install(config.getoption("ascend_soc"))


def pytest_report_header(config: pytest.Config) -> str | None:
    soc = config.getoption("ascend_soc")
    return soc and f"torch_npu: jax_ascend's stand-in, as {soc}"


def _install(soc: str | None) -> None:
    if soc is None:
        return
    try:
        install(soc)
    except (ValueError, RuntimeError, ModuleNotFoundError) as error:
        raise pytest.UsageError(f"--ascend-soc: {error}") from None

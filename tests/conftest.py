"""The drivers that run machine code behind guard pages."""

import platform

import pytest
from native.driving import ARM, Driver

from jax_ascend.native import machine
from jax_ascend.native.choice import NATIVE


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("host"), machine.target_named(NATIVE), "gcc")


@pytest.fixture(scope="session")
def arm(tmp_path_factory):
    if platform.machine() == "aarch64":
        pytest.skip("This machine is one.")
    return Driver(tmp_path_factory.mktemp("arm"), ARM, "aarch64-linux-gnu-gcc", "qemu-aarch64")


@pytest.fixture(params=["host", "arm"])
def driver(request):
    return request.getfixturevalue(request.param)

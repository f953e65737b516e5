import pytest
from outlier_model import CALIBRATION, write_outlier_model

from jax_ascend import llm


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outliers")
    write_outlier_model(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return llm.load_model(folder, soc="ascend910b")


@pytest.fixture(scope="module")
def calibration(model):
    return llm.calibrate(model, **CALIBRATION)

import os
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import vpcore
from helpers import TINY
from vpcore.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Tests run side by side, and their models are too small to share among threads.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    has_device = torch.cuda.is_available() or "VPCORE_TEST_DEVICE" in os.environ
    if item.get_closest_marker("gpu") and not has_device:
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["VPCORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if "VPCORE_TEST_DATA" not in os.environ:
        pytest.skip("VPCORE_TEST_DATA is not set")
    return Path(os.environ["VPCORE_TEST_DATA"])


@pytest.fixture
def cli():
    def run(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A tiny three-level stochastic run. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return vpcore.train(TINY["mspred"], folder / "run", overrides={"train.steps": 4})

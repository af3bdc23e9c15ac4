"""Real wheels, installed into a folder of their own, and run outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from helpers import ROOT
from vpcore.discovery import SCAFFOLDED_KINDS


class Environment:
    """Sees this environment's libraries, but of vpcore's distributions only what it is given."""

    def __init__(self, folder):
        self.site, self.dist, libraries = (folder / name for name in ("site", "dist", "libraries"))
        libraries.mkdir()
        for path in Path(sysconfig.get_path("purelib")).iterdir():
            if "vpcore" not in path.name:
                (libraries / path.name).symlink_to(path)
        self.variables = os.environ | {"PYTHONPATH": f"{self.site}{os.pathsep}{libraries}"}

    def install(self, project):
        command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", self.dist]
        before = set(self.dist.glob("*.whl"))
        subprocess.run(command, cwd=project, check=True)
        (built,) = set(self.dist.glob("*.whl")) - before
        with zipfile.ZipFile(built) as wheel:
            wheel.extractall(self.site)
            return wheel.namelist()

    def run(self, *arguments, code=0):
        command = [sys.executable, "-S", "-m", *map(str, arguments)]
        result = subprocess.run(
            command, env=self.variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result


@pytest.fixture
def environment(tmp_path):
    environment = Environment(tmp_path)
    assert "vpcore/py.typed" in environment.install(ROOT)
    return environment


QUICK = ["--set", "train.steps=2", "--set", "eval.clips=2"]


def test_the_wheel_names_the_sttr_package_and_trains_once_that_is_installed(environment):
    Path("spec.toml").write_text((ROOT / "examples" / "mspred-with-sttr-on-top.toml").read_text())
    for spec in ("spec.toml", "sttr-smmnist", "det-transformer-kth"):
        assert "vpcore-plugin-sttr" in environment.run("vpcore", "build", spec, code=2).stderr
    assert all(
        name.startswith(("vpcore_sttr/", "vpcore_plugin_sttr-"))
        for name in environment.install(ROOT / "plugins" / "sttr")
    )
    environment.run("vpcore", "train", "spec.toml", *QUICK)
    assert Path("runs/spec/forecast.gif").exists()


def test_the_example_plugin_trains_as_a_level_of_mspred(environment):
    project = ROOT / "examples" / "vpcore-plugin-convgru"
    environment.install(project)
    environment.run("pytest", "-p", "no:cacheprovider", project / "tests")
    environment.run("vpcore", "train", "convgru-demo", *QUICK)
    nodes = json.loads(Path("runs/convgru-demo/run.json").read_text())["summary"]["nodes"]
    assert {node["name"]: node["use"] for node in nodes}["mid"] == "convgru"


def test_a_new_plugin_of_every_kind_installs_and_passes_its_tests(environment, cli):
    for kind in SCAFFOLDED_KINDS:
        cli("new-plugin", f"my-{kind}", "--kind", kind)
        environment.install(f"vpcore-plugin-my-{kind}")
    assert (
        "12 passed"
        in environment.run(
            "pytest", "--import-mode=importlib", *Path().glob("vpcore-plugin-*/tests")
        ).stdout
    )
    assert "exists already" in cli("new-plugin", "my-head", code=2).stderr
    assert "cannot name a plugin" in cli("new-plugin", '../a"b', code=2).stderr

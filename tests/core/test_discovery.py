import json
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import PLUGINS, TINY
from vpcore import UserError, catalogue
from vpcore.discovery import Plugins

HOOK = "from vpcore import hookimpl\n@hookimpl\ndef vpcore_{}():\n    return {}\n"
METRIC = """
from vpcore import hookimpl
from vpcore.components import Metric, masked_mean
class Bias(Metric):
    "The mean signed error."
    kinds = ("image",)
    def score(self, forecast, target):
        return masked_mean(forecast - target)
@hookimpl
def vpcore_metrics():
    return {"bias": Bias}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source):
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[vpcore]\n{name} = {name}\n")
        (tmp_path / f"{name}.py").write_text(source)

    return install


def test_a_broken_plugin_is_listed_and_breaks_nothing_else(install, cli):
    install("raises", "import no_such_module")
    install("exits", "raise SystemExit(3)")
    install("misspells", HOOK.format("encodres", {}))
    install("returns_a_list", HOOK.format("encoders", [1]))
    listing = json.loads(cli("plugins", "--json").stdout)
    assert listing["broken"].keys() == {"raises", "exits", "misspells", "returns_a_list"}
    assert "vpcore_encodres" in listing["broken"]["misspells"]
    assert "no_such_module" in cli("plugins").stdout
    cli("build", TINY["mspred"])


def test_two_plugins_with_one_name_clash_only_when_it_is_used(install):
    install("rival", HOOK.format("encoders", {"dcgan": "rival:Encoder"}))
    plugins = Plugins()
    assert plugins.load("encoder", "vgg")
    with pytest.raises(UserError, match=r"(?=.*rival)(?=.*vpcore).*both"):
        plugins.load("encoder", "dcgan")


def test_a_local_file_is_loaded_only_on_request(cli):
    Path("idea.py").write_text(METRIC)
    cli(
        "build",
        "model/copy-last",
        "--set",
        "data.use=shapes",
        "--set",
        "eval.metrics=bias",
        "--plugin",
        "idea.py",
    )
    assert "--plugin FILE" in cli("eval", code=2).stderr
    assert "bias" in cli("eval", "--set", "eval.clips=2", "--plugin", "idea.py").stdout


def test_listing_imports_no_torch():
    code = "import sys; from vpcore.cli import main\n"
    code += "for c in ('plugins', 'presets', '--help'): main([c], standalone_mode=False)\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)


def test_every_component_and_option_is_documented(cli):
    for name in {item["name"] for item in catalogue.components(PLUGINS)}:
        for item in catalogue.describe(PLUGINS, name):
            assert item["about"] and all(option["about"] for option in item["options"]), item
    assert "Channels of each cell." in cli("plugins", "convlstm").stdout
    assert all(
        item["about"] for parts in (False, True) for item in catalogue.presets(PLUGINS, parts=parts)
    )

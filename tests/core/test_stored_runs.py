"""Runs that earlier versions wrote open, forecast the same, keep their split and go on training.

`tests/stored/make.py` made them, and what they are compared with, with those versions.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import vpcore
from helpers import ROOT
from vpcore.runs import Run
from vpcore.runs.folder import differences
from vpcore.runs.migration import FORMAT

STORED = sorted(ROOT.glob("tests/stored/format-*-*"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return request.param


def read(path):
    return json.loads(Path(path).read_text())


def test_it_forecasts_the_same(stored):
    (clip,) = Path().glob("clip.*")
    forecast = vpcore.load("run").predict(clip, horizon=3, samples=2)
    for head, wanted in np.load("forecast.npz").items():
        np.testing.assert_allclose(forecast[head], wanted, atol=1e-4 * np.ptp(wanted))


def test_it_keeps_its_split_and_its_scores_and_is_not_rewritten(stored):
    wanted, found = read("run/scores/test.json"), vpcore.evaluate("run")
    assert found["clips"] == wanted["clips"]
    for head, scores in wanted["scores"].items():
        metric = next(iter(scores))
        for side in (lambda r: r["scores"], lambda r: r["baselines"]["copy_last"]):
            now, then = (
                np.array(side(r)[head][metric]["per_step"], float) for r in (found, wanted)
            )
            np.testing.assert_allclose(now, then, rtol=1e-3)
    vpcore.build("run/spec.toml", "run")
    for name in ("run.json", "spec.toml"):
        assert Path("run", name).read_bytes() == (stored / "run" / name).read_bytes()


def test_it_goes_on_training_in_the_present_format(stored):
    before = Run.open("run")
    run = vpcore.train("run", overrides={"train.steps": 5})
    losses = [row["loss"] for row in run.log.rows() if "loss" in row]
    assert losses[:3] == read("losses.json")[:3]
    if not any(getattr(node.choice.options, "dropout", 0) for node in run.spec.nodes.values()):
        assert losses == pytest.approx(read("losses.json"), rel=1e-3)
    assert len(losses) == 5 and read("run/run.json")["format"] == FORMAT
    assert Run.open("run").streams == before.streams


def test_it_can_be_reported_on_packed_and_started_from(stored):
    assert "<table" in vpcore.report("run").read_text()
    (clip,) = Path().glob("clip.*")
    packed, own = (vpcore.load(run).predict(clip) for run in (vpcore.pack("run"), "run"))
    np.testing.assert_equal(dict(packed), dict(own))
    child = vpcore.build("run/spec.toml", "child", overrides={"train.start_from": "run"})
    assert differences(Run.open("run").spec, child.spec) == ["train.start_from"]

"""Sweeps and packs."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vpcore
from helpers import TINY, drifting
from vpcore import UserError
from vpcore.api import sweeps
from vpcore.runs import Run
from vpcore.runs.tensors import load_tensors

SPEC = TINY["simvp"]


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr("vpcore.reporting.write_report", lambda *_, **__: None)


def written(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/scores/*.json")}


def test_a_sweep_gives_the_runs_that_train_would_and_goes_on(cli, no_reports, monkeypatch):
    command = ["sweep", SPEC, "--vary", "train.lr=[1e-3, 0.01]", "--seeds", 2, "-o", "grid"]
    evaluate = sweeps.evaluate

    def interrupted(run):
        if "0.01," in run.path.name:
            raise KeyboardInterrupt
        return evaluate(run)

    with monkeypatch.context() as patch:
        patch.setattr(sweeps, "evaluate", interrupted)
        cli(*command, code=130)
    before = written("grid")
    assert "of which 2 are done" in cli(*command).stderr
    done = {path: time for path, time in before.items() if "0.001" in str(path)}
    assert len(done) == 4 and done.items() <= written("grid").items()
    runs = {path.name: Run.open(path) for path in Path("grid").iterdir()}
    assert {name: (run.spec.train.lr, run.spec.train.seed) for name, run in runs.items()} == {
        f"lr={lr},seed={seed}": (lr, seed) for lr in (0.001, 0.01) for seed in (0, 1)
    }
    assert all((run.path / "scores" / "test.json").exists() for run in runs.values())
    alone = vpcore.train(SPEC, overrides={"train.lr": 0.01, "train.seed": 1})
    weights = [load_tensors(run.weights("last")) for run in (alone, runs["lr=0.01,seed=1"])]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    longer = vpcore.sweep(
        SPEC, "grid", vary={"train.lr": np.array([0.01])}, overrides=["train.steps=3"]
    )
    assert [(run.path.name, run.step) for run in longer] == [("lr=0.01,seed=0", 3)]


def test_a_sweep_compares_several_specs_under_their_names(cli, no_reports):
    for name, blocks in (("shallow", 2), ("deep", 3)):
        text = f"extends = {json.dumps(str(SPEC))}\npredictor.model.blocks = {blocks}"
        Path(f"{name}.toml").write_text(text)
    table = cli("sweep", "shallow.toml", "deep.toml", "--seeds", 2, "-o", "grid").stdout
    runs = {path.name: Run.open(path).spec for path in Path("grid").iterdir()}
    assert {name: spec.nodes["model"].choice.options.blocks for name, spec in runs.items()} == {
        f"{name},seed={seed}": blocks
        for name, blocks in (("shallow", 2), ("deep", 3))
        for seed in (0, 1)
    }
    assert "| shallow " in table and "| deep " in table
    with pytest.raises(UserError, match="whose names differ"):
        vpcore.sweep(["deep.toml", "other/deep.toml"], "grid")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_run_that_fails_stops_no_other(cli, jobs):
    arguments = ["--vary", "train.lr=[1e12, 0.01]", "--set", "train.steps=3", "--jobs", jobs]
    error = cli("sweep", SPEC, *arguments, "-o", "grid", code=2).stderr
    assert "1 of 2 runs failed" in error and "Traceback" not in error
    assert [path.parts[1] for path in Path("grid").glob("*/scores/test.json")] == ["lr=0.01,seed=0"]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (["train.lr=0.1"], "expected a list"),
        (["train.lr=[]"], "expected a list"),
        (["train.lr=[1, 1.0]"], "twice"),
        (["train.lr=[1]", "train.lr=[2]"], "twice"),
        (["train.lr=[0.1, -1]"], "outside the limits"),
        (["train.rl=[1]"], "unknown key"),
        (['eval.baselines=[["copy-last"]]'], "Did you mean 'copy_last'"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(vary, message):
    with pytest.raises(UserError, match=message):
        vpcore.sweep(SPEC, "grid", vary=vary)
    assert not Path("grid").exists()


@given(st.lists(st.text(), min_size=2, max_size=2, unique=True))
def test_each_value_gets_a_plain_folder_name_of_its_own(values):
    names = [sweeps._name("", [("a.b", value), ("train.seed", 0)]) for value in values]
    assert names[0].lower() != names[1].lower()
    assert all(name.isascii() and not set(name) & set('/\\:*?"<>| \0') for name in names)


def test_a_pack_forecasts_the_same_and_holds_nothing_local(cli, tmp_path, no_reports):
    np.save("data.npy", drifting())
    keys = {"data.use": "arrays", "data.path": "data.npy"}
    vpcore.train(SPEC, "first", overrides=keys)
    run = vpcore.train(SPEC, "run", overrides=keys | {"train.start_from": "first"})
    result = vpcore.evaluate(run)
    shutil.copy("data.npy", "copy.npy")
    vpcore.evaluate(run, data="copy.npy")
    clip = drifting(1, seed=5)[0]
    wanted = vpcore.load(run).predict(clip)["frames"]
    cli("pack", "run")
    cli("pack", "run")
    for name in ("first", "run"):
        shutil.rmtree(name)

    with zipfile.ZipFile("run.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert [name for name in members if "safetensors" in name] == ["best.safetensors"]
    assert not any(tmp_path.name.encode() in data for data in members.values())
    card = members["README.md"].decode()
    mse = result["scores"]["frames"]["mse"]["mean"]
    assert all(text in card for text in (f"{mse:#.4g}", "3x16x16", torch.__version__.split("+")[0]))
    np.testing.assert_array_equal(vpcore.load("run.zip").predict(clip)["frames"], wanted)

    assert "data.path" in cli("eval", "run.zip", code=2).stderr
    again = json.loads(cli("eval", "run.zip", "--set", "data.path=data.npy", "--json").stdout)
    assert again["scores"]["frames"]["mse"]["mean"] == pytest.approx(mse)
    assert "start_from" in cli("train", "run.zip", code=2).stderr
    vpcore.train(SPEC, "tuned", overrides=keys | {"train.start_from": "run.zip"})


def test_only_a_run_comes_out_of_a_pack(trained, cli, monkeypatch):
    monkeypatch.setenv("VPCORE_CACHE", "cache")
    vpcore.pack(trained, "model.zip")
    whole = Path("model.zip").read_bytes()
    with zipfile.ZipFile("model.zip", "a") as archive:
        archive.writestr("../stray.txt", "")
        archive.writestr("scores/../../stray.json", "")
    vpcore.load("model.zip")
    assert not list(Path().rglob("stray*"))
    Path("cut.zip").write_bytes(whole[: len(whole) // 2])
    assert "not a whole packed run" in cli("eval", "cut.zip", code=2).stderr
    np.savez("data.npz", x=[1])
    assert "not a packed run" in cli("eval", "data.npz", code=2).stderr

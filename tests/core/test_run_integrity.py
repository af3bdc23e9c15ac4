"""A run stays true to itself, and one from elsewhere reaches nothing outside its folder."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vpcore
from helpers import TINY, drifting
from vpcore import UserError
from vpcore.runs import Run, building, locking

SPEC = TINY["simvp"]
PLUGIN = """
from vpcore import hookimpl
from vpcore.components import DirectPredictor
import torch
class Scale(DirectPredictor):
    def __init__(self, options, site):
        super().__init__()
        self.output, self.gain = site.input, torch.nn.Parameter(torch.ones(()))
    def forecast(self, context, steps):
        return 1.0 * self.gain * context[:, -1:].expand(-1, steps, -1, -1, -1)
@hookimpl
def vpcore_predictors():
    return {"scale": Scale}
"""


def save_clips(folder, seeds):
    Path(folder).mkdir(exist_ok=True)
    for seed in seeds:
        np.save(f"{folder}/clip{seed}.npy", drifting(1, 6, seed=seed))
    return {"data.use": "arrays", "data.path": folder}


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_two_builds_at_once_get_a_folder_each(monkeypatch):
    check = building.check_spec

    def overtaken(*arguments):
        monkeypatch.setattr(building, "check_spec", check)
        vpcore.build(SPEC, overrides={"train.lr": 0.2})
        return check(*arguments)

    monkeypatch.setattr(building, "check_spec", overtaken)
    assert vpcore.build(SPEC, overrides={"train.lr": 0.1}).path.name == "simvp-2"
    assert [Run.open(f"runs/{name}").spec.train.lr for name in ("simvp", "simvp-2")] == [0.2, 0.1]


def test_a_run_that_changed_since_it_was_opened_is_not_trained():
    run = vpcore.build(SPEC, "run")
    building.revise(run, run.spec.overridden({"train.lr": 0.5}))
    with pytest.raises(UserError, match=r"changed train\.lr"), run.locked():
        pass


def test_a_build_that_was_killed_leaves_its_folder_free():
    vpcore.build(SPEC, "run")
    Path("run/run.json").unlink()
    assert vpcore.build(SPEC, "run").path == Path("run")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_the_lock_holds_and_that_of_a_killed_job_runs_out(monkeypatch, code):
    def no_flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_flock)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)
    killed = "import filelock, os; lock = filelock.SoftFileLease('.lease', lease_duration=1.0); "
    subprocess.run([sys.executable, "-c", killed + "lock.acquire(); os._exit(0)"], check=True)
    edit(".lease", socket.gethostname(), "another-node")
    with locking.locked(Path()):
        rival = killed + "lock.acquire(timeout=0)"
        assert (
            b"Timeout"
            in subprocess.run(
                [sys.executable, "-c", rival], capture_output=True, check=False
            ).stderr
        )
    assert not Path(".lease").exists()


def test_the_message_names_the_lock():
    with locking.locked(Path()), pytest.raises(UserError, match=r"\.lock"), locking.locked(Path()):
        pass


def test_a_metric_cannot_change_while_a_loss_uses_it():
    keys = {"head.frames.loss": {"error": 1}, "metric.error.use": "mse", "metric.other.use": "mse"}
    run = vpcore.train(SPEC, overrides=keys)
    with pytest.raises(UserError, match=r"metric\.error\.use cannot change"):
        vpcore.train(run, overrides={"metric.error.use": "mae"})
    vpcore.train(run, overrides={"metric.other.use": "mae"})


def test_a_logger_can_be_switched_on_later_but_averaging_cannot():
    run = vpcore.train(SPEC)
    assert "tensorboard" in vpcore.train(run, overrides={"train.tensorboard": True}).spec.callbacks
    with pytest.raises(UserError, match=r"train\.ema\S* cannot change"):
        vpcore.train(run.path, overrides={"train.ema": 0.9})


def test_edited_code_is_noticed_and_leaves_the_old_scores(cli):
    Path("idea.py").write_text(PLUGIN)
    own = ["--plugin", "idea.py"]
    spec = [SPEC, "--set", "predictor.model.use=scale", *own]
    cli("train", *spec)
    said = cli("eval", *own).stderr
    assert "Using runs/simvp" in said and "changed" not in said
    scores = Path("runs/simvp/scores/test.json").read_bytes()
    assert "needs the plugin file idea.py" in cli("eval", code=2).stderr
    edit("idea.py", "1.0 *", "0.5 *")
    assert "idea.py has changed" in cli("eval", *own).stderr
    assert Path("runs/simvp/scores/test.json").read_bytes() == scores
    assert "runs/simvp-2" in cli("build", *spec).stdout
    cli("train", "runs/simvp", *own)
    assert "has changed" in cli("train", "runs/simvp", "--set", "train.steps=3", *own).stderr
    assert "has changed" not in cli("eval", "runs/simvp", *own).stderr


def test_a_missing_plugin_package_is_named(cli):
    run = vpcore.build(TINY["sttr"], "run")
    assert run.code["vpcore-plugin-sttr"]["kind"] == "package"
    edit("run/run.json", "vpcore-plugin-sttr", "vpcore-plugin-gone")
    edit("run/spec.toml", f'use = "{run.spec.nodes["enc"].choice.use}"', 'use = "gone"')
    assert "plugin package vpcore-plugin-gone" in cli("eval", "run", code=2).stderr


def test_other_data_under_the_same_name_is_another_run(cli):
    keys = save_clips("clips", range(4))
    first = vpcore.train(SPEC, overrides=keys)
    np.save("clips/clip0.npy", drifting(1, 6, seed=9))
    assert "clip0.npy" in cli("train", first.path, "--set", "train.steps=3", code=2).stderr
    assert "clip0.npy" in cli("train", first.path, code=2).stderr
    assert vpcore.build(SPEC, overrides=keys).path.name == "simvp-2"


def test_a_run_that_starts_from_another_is_not_tested_on_what_that_learnt(cli):
    def splits(*arguments):
        lines = cli("build", *arguments).stderr.splitlines()
        pairs = (line.split(": ") for line in lines if ".npy" in line)
        return {split: set(names.split(", ")) for split, names in pairs}

    keys = [f"--set={key}={value}" for key, value in save_clips("clips", range(6)).items()]
    learnt = splits(SPEC, "--run", "first", *keys)["train"]
    vpcore.train("first")
    for turn in range(4):
        renamed = {path.name: f"{turn}{path.name}" for path in Path("clips").iterdir()}
        for old, new in renamed.items():
            Path("clips", old).rename(Path("clips", new))
        learnt = {renamed[name] for name in learnt}
        found = splits("first/spec.toml", "--set", "train.start_from=first")
        assert found["test"] and not learnt & (found["val"] | found["test"])


@pytest.mark.parametrize("name", ["scores", "checkpoints", ".lock", "log.jsonl", "scores/val.json"])
def test_a_link_in_a_run_is_not_followed(trained, cli, name):
    shutil.copytree(trained.path, "run")
    Path("run", name).rename("mine")
    Path("run", name).symlink_to(Path("mine").resolve())
    for command in ("eval", "train", "report"):
        assert "is a link" in cli(command, "run", code=2).stderr


def test_linked_weights_and_a_linked_folder_are_fine(trained):
    shutil.copytree(trained.path, "run")
    Path("run/best.safetensors").rename("blob")
    Path("run/best.safetensors").symlink_to("../blob")
    Path("latest").symlink_to("run")
    assert vpcore.load("latest").predict(drifting(1)[0])["frames"].shape == (1, 2, 16, 16, 3)


def test_the_spec_of_a_run_extends_nothing(trained, cli):
    shutil.copytree(trained.path, "run")
    Path("mine.toml").write_text("train.seed = 4242")
    edit("run/spec.toml", "[data]", 'extends = "../mine.toml"\n[data]')
    assert "reads no other file" in cli("report", "run", code=2).stderr


@pytest.mark.parametrize("with_split", [True, False])
def test_other_files_are_read_only_when_they_are_named(cli, with_split):
    vpcore.train(SPEC, "run", overrides=save_clips("clips", range(4)))
    vpcore.evaluate("run")
    save_clips("private", range(70, 74))
    edit("run/spec.toml", str(Path("clips").resolve()), "../private")
    if not with_split:
        record = json.loads(Path("run/run.json").read_text())
        Path("run/run.json").write_text(json.dumps(record | {"facts": {}}))
    cli("report", "run")
    assert "clip7" not in Path("run/report.html").read_text()
    assert "--set data.path" in cli("eval", "run", code=2).stderr
    cli("eval", "run", "--set", "data.path=private")


def test_a_plugin_file_can_take_a_bundled_name_and_is_then_never_taken_for_it(cli):
    Path("idea.py").write_text(PLUGIN.replace('"scale"', '"copy_last"'))
    spec = [SPEC, "--set", "predictor.model.use=copy_last"]
    cli("train", *spec, "--run", "own", "--plugin", "idea.py")
    assert "needs the plugin file idea.py" in cli("eval", "own", code=2).stderr
    Path("idea.py").rename("renamed.py")
    assert "changed" not in cli("eval", "own", "--plugin", "renamed.py").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_data_path_that_is_not_utf8_gets_a_message():
    with pytest.raises(UserError, match="not UTF-8"):
        vpcore.build(SPEC, overrides=save_clips(os.fsdecode(b"caf\xe9"), range(4)))

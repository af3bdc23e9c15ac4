"""Run folders: never overwritten, never lost, and resumed exactly."""

import errno
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import vpcore
from helpers import ROOT, TINY
from vpcore import UserError
from vpcore.runs import Run
from vpcore.runs.tensors import load_note, load_tensors

SPEC = TINY["mspred"]
OFTEN = {"train.checkpoint_every": 2, "train.validate_every": 7, "train.log_every": 1}


def rows(run):
    return [
        {key: value for key, value in row.items() if key != "seconds"} for row in run.log.rows()
    ]


def assert_identical(first, second):
    assert rows(first) == rows(second)
    for which in ("last", "best"):
        torch.testing.assert_close(
            *(load_tensors(run.weights(which)) for run in (first, second)), rtol=0, atol=0
        )


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )


def wait_for_step(run, step, job):
    while max((row["step"] for row in run.log.rows()), default=0) < step:
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)


def test_a_run_that_is_killed_again_and_again_ends_as_one_that_was_not():
    kills = int(os.environ.get("VPCORE_TEST_KILLS", "3"))
    keys = OFTEN | {"train.steps": 12 * kills + 30, "encoder.enc.norm": "batch"}
    run, chance = vpcore.build(SPEC, "killed", overrides=keys), random.Random(0)
    for kill in range(kills):
        with start("vpcore", "train", run.path) as job:
            wait_for_step(
                run,
                max((row["step"] for row in run.log.rows()), default=0) + chance.randint(1, 6),
                job,
            )
            deadline = time.monotonic() + (0.2 if kill % 2 else chance.uniform(0, 0.05))
            while time.monotonic() < deadline and not (
                kill % 2 and list(run.path.rglob("*.part.safetensors"))
            ):
                pass  # every other kill waits for a save to begin
            job.kill()
    assert_identical(vpcore.train(run), vpcore.train(SPEC, "whole", overrides=keys))
    assert not list(run.path.rglob("*.part.safetensors"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_a_second_trainer_is_refused(number):
    run = vpcore.build(SPEC, overrides={"train.steps": 10**6})
    with start("vpcore", "train", run.path) as job:
        try:
            wait_for_step(run, 2, job)
            with pytest.raises(UserError, match="another process is training"):
                vpcore.train(run)
        finally:
            job.send_signal(number)
        assert job.wait() == 128 + number
        assert "Traceback" not in job.stderr.read()
    assert load_note(run.weights("last"))["step"] == run.log.rows()[-1]["step"]


def test_a_finished_run_can_be_extended_and_dropout_resumes_too():
    np.save("motion.npy", np.random.default_rng(0).normal(size=(6, 12, 5, 3)))
    keys = {
        "data.path": "motion.npy",
        "predictor.model.dropout": 0.5,
        "train.schedule": "constant",
        "train.validate_every": 3,
    }
    short = vpcore.train(TINY["pose-small"], "short", overrides=keys | {"train.steps": 3})
    extended = vpcore.train(short, overrides={"train.steps": 6})
    assert_identical(
        extended, vpcore.train(TINY["pose-small"], "long", overrides=keys | {"train.steps": 6})
    )


def test_a_truncated_checkpoint_is_reported_and_the_one_before_is_used(cli):
    whole = vpcore.train(SPEC, "whole", overrides=OFTEN | {"train.steps": 6})
    shutil.copytree("whole", "cut")
    older, newest = sorted(Path("cut/checkpoints").iterdir())
    os.truncate(newest, newest.stat().st_size // 2)
    error = cli("train", "cut").stderr
    assert f"{newest} is damaged" in error and "from step 4" in error
    assert_identical(Run.open("cut"), whole)
    for path in (older, newest):
        os.truncate(path, 10)
    assert "train.start_from" in cli("train", "cut", code=2).stderr


def test_a_full_disk_loses_no_checkpoint(trained, monkeypatch, cli):
    shutil.copytree(trained.path, "run")
    before = {path: path.read_bytes() for path in Path("run/checkpoints").iterdir()}
    original = Path.write_bytes

    def full(path, data):
        original(path, data[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert "No space left" in cli("train", "run", "--set", "train.steps=6", code=2).stderr
    assert {path: path.read_bytes() for path in Path("run/checkpoints").iterdir()} == before
    assert "from step 4" in cli("train", "run").stderr


def test_a_run_is_never_overwritten(trained, cli):
    shutil.copytree(trained.path, "run")
    before = Path("run/spec.toml").read_text()
    assert "another spec" in cli("build", TINY["simvp"], "--run", "run", code=2).stderr
    assert "train.steps" in cli("build", SPEC, "--run", "run", code=2).stderr
    assert "train.lr cannot change" in cli("train", "run", "--set", "train.lr=1", code=2).stderr
    assert Path("run/spec.toml").read_text() == before
    Path("notes").mkdir()
    Path("notes/spec.toml").write_text("mine")
    assert "not a run" in cli("build", SPEC, "--run", "notes", code=2).stderr
    names = [vpcore.build(SPEC, overrides={"train.lr": lr}).path.name for lr in (1, 2, 1)]
    assert names == ["mspred", "mspred-2", "mspred"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.json", '{"format": 99}', "Upgrade vpcore"),
        ("run.json", '{"form', "run.json is damaged"),
        ("best.safetensors", "?", "best.safetensors is damaged"),
    ],
)
def test_a_newer_or_damaged_run_gets_a_message(trained, cli, name, text, message):
    shutil.copytree(trained.path, "run")
    Path("run", name).write_text(text)
    assert message in cli("eval", "run", code=2).stderr


def test_a_run_of_format_1_opens_whole(cli):
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", "run")
    stored = json.loads(Path("run/scores/test.json").read_text())
    found = vpcore.evaluate("run")
    for head, scores in stored["scores"].items():
        assert found["scores"][head]["mse"]["per_step"] == pytest.approx(
            scores["mse"]["per_step"], rel=1e-4
        )
    assert "from step 2" in cli("train", "run", "--set", "train.steps=3").stderr
    assert [row["step"] for row in Run.open("run").log.rows() if "loss" in row] == [1, 2, 3]


def test_two_processes_give_the_losses_and_scores_of_one():
    keys = {
        "train.steps": 10,
        "train.batch_size": 5,
        "train.precision": "float32",
        "train.log_every": 1,
    }
    keys |= {"eval.clips": 7, "train.warmup": 0, "train.device": "cpu"}
    one, two = (vpcore.train("quickstart", f"on{n}", overrides=keys, devices=n) for n in (1, 2))
    for ours, theirs in zip(two.log.rows(), one.log.rows(), strict=True):
        assert ours.get("loss", ours.get("val_loss")) == pytest.approx(
            theirs.get("loss", theirs.get("val_loss")), abs=1e-4
        )
    sharded = json.loads((two.path / "scores" / "val.json").read_text())["scores"]
    vpcore.train(two)
    alone = json.loads((two.path / "scores" / "val.json").read_text())["scores"]
    for head, scores in alone.items():
        assert sharded[head]["mse"]["clips"] == 7
        assert sharded[head]["mse"]["per_step"] == pytest.approx(
            scores["mse"]["per_step"], rel=1e-5
        )


def test_two_nodes_meet_end_when_a_process_dies_and_resume_on_one(free_port):
    run = vpcore.build(SPEC, overrides=OFTEN | {"train.steps": 10**6})
    meeting = [
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port}",
    ]
    jobs = [
        start(
            "torch.distributed.run",
            *meeting,
            f"--node-rank={n}",
            "-m",
            "--",
            "vpcore",
            "train",
            run.path,
        )
        for n in (0, 1)
    ]
    try:
        wait_for_step(run, 5, jobs[0])
        psutil.Process(jobs[1].pid).children()[0].kill()
        assert all(job.wait(60) for job in jobs)
    finally:
        for job in jobs:
            job.terminate()
            job.communicate()
    last = run.log.rows()[-1]["step"] + 2
    steps = [
        row["step"]
        for row in vpcore.train(run, overrides={"train.steps": last}).log.rows()
        if "loss" in row
    ]
    assert steps == list(range(1, last + 1))


@pytest.fixture
def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]

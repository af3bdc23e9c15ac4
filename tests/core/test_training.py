import json
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

import vpcore
from helpers import TINY, assert_same_gradients, gradients, losses, model_and_batch, spec_of
from vpcore import UserError
from vpcore.graph import Noise, Objective
from vpcore.runs.checkpoints import Progress
from vpcore.runs.tensors import load_note, load_tensors
from vpcore.spec import TrainOptions
from vpcore.training import step
from vpcore.training.schedules import settings_at


def test_build_then_train_learns_and_leaves_a_whole_run(cli):
    built = json.loads(
        cli(
            "build",
            TINY["mspred"],
            "--json",
            "--set",
            "train.steps=60",
            "--set",
            "train.validate_every=10",
            "--set",
            "eval.samples=1",  # validation draws one
        ).stdout
    )
    assert built["parameters"] == sum(node["parameters"] for node in built["nodes"]) > 0
    assert "validation clips" in cli("train").stdout
    run = Path("runs/mspred")
    rows = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    steps = [row for row in rows if "loss" in row]
    assert [row["step"] for row in steps] == list(range(1, 61))
    assert steps[-1]["loss"] < 0.6 * steps[0]["loss"] and steps[-1]["seconds"] > steps[0]["seconds"]
    assert load_note(run / "best.safetensors")["val_loss"] == min(
        row["val_loss"] for row in rows if "loss" not in row
    )
    scored = json.loads((run / "scores/val.json").read_text())["scores"]["frames"]["mse"]["mean"]
    best = min((row for row in rows if "loss" not in row), key=lambda row: row["val_loss"])
    assert best["scores"]["frames.mse"] == pytest.approx(scored, rel=1e-5)
    assert all(
        (run / name).exists()
        for name in ("last.safetensors", "report.html", "forecast.gif", "scores/val.json")
    )
    before = (run / "log.jsonl").read_bytes()
    assert "finished" in cli("train").stderr
    assert (run / "log.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"warmup": 4}, {0: 0.25, 3: 1, 99: 1}),
        ({"warmup": 200, "schedule": "cosine"}, {0: 0.005, 99: 0.5}),
        ({"schedule": "step", "decay_at": (10, 20)}, {9: 1, 10: 0.1, 20: 0.01}),
        ({"schedule": "linear", "decay_steps": 20}, {80: 1, 90: 0.5, 99: 0.05}),
        ({"schedule": "cosine"}, {0: 1, 25: 0.853553, 50: 0.5}),
    ],
)
def test_schedules_follow_the_steps_or_stretch_to_the_minutes(keys, rates):
    options = TrainOptions(steps=100, lr=1, **keys)
    for done, rate in rates.items():
        assert settings_at(options, Progress(done, 0)).lr == pytest.approx(rate)
        assert settings_at(
            attrs.evolve(options, minutes=100), Progress(1, 60 * done)
        ).lr == pytest.approx(rate)


def test_the_kl_weight_rises_and_teacher_forcing_falls():
    options = TrainOptions(kl_weight=2, kl_warmup=10, teacher_forcing=1, teacher_forcing_steps=20)
    assert [settings_at(options, Progress(done))[1:] for done in (0, 5, 50)] == [
        (0, 1),
        (1, 0.75),
        (2, 0),
    ]


def test_a_budget_in_minutes_goes_on_from_the_time_spent():
    run = vpcore.train(TINY["video-small"], overrides={"train.minutes": 0.002})
    first = run.log.rows()
    rows = vpcore.train(run, overrides={"train.minutes": 0.004}).log.rows()
    assert rows[: len(first)] == first
    times = sorted({row["seconds"] for row in rows})
    assert times[-2] <= 0.24 <= times[-1]


def test_accumulated_batches_give_the_losses_of_whole_ones():
    keys = {"train.steps": 10, "train.batch_size": 5}
    whole, parts = (
        vpcore.train(TINY["mspred"], overrides=keys | {"train.accumulate": n}) for n in (1, 2)
    )
    assert losses(parts) == pytest.approx(losses(whole), abs=1e-4)


def test_recomputing_changes_neither_gradients_nor_running_statistics():
    spec, graph, batch = model_and_batch("mspred")
    found = [
        gradients(Objective(graph, own)(batch, Noise.of(0, 0, [0, 1]))[0], graph)
        for own in (spec, spec_of("mspred", {"train.recompute": True}))
    ]
    assert_same_gradients(*found)
    runs = [
        vpcore.train(TINY["svg-lp"], overrides={"train.recompute": on, "train.steps": 1})
        for on in (False, True)
    ]
    plain, again = (load_tensors(run.weights("last")) for run in runs)
    torch.testing.assert_close(
        *({k: x for k, x in side.items() if "running" in k} for side in (plain, again))
    )


def test_any_metric_can_be_the_loss():
    keys = {"head.frames.loss": {"mae": 2, "ssim": 1}, "head.frames.activation": "sigmoid"}
    spec, graph, batch = model_and_batch("predrnnpp", keys | {"head.frames.context_loss": False})
    _, terms = Objective(graph, spec)(batch)
    video = batch.streams["video"] / 255
    output, truth = graph(video[:, :3])["frames"].detach(), video[:, 3:]
    keys = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    pairs = zip(output.flatten(0, 2).numpy(), truth.flatten(0, 2).numpy(), strict=True)
    ssim = np.mean([structural_similarity(*pair, **keys) for pair in pairs])
    wanted = 2 * (output - truth).abs().mean().item() - ssim
    assert terms["frames"].item() == pytest.approx(wanted, abs=1e-5)


def test_a_run_that_diverges_before_a_checkpoint_does_not_claim_to_keep_one():
    with pytest.raises(UserError, match=r"not finite\. Start a new run"):
        vpcore.train(TINY["simvp"], overrides={"train.lr": 1e11, "train.steps": 20})


def test_a_forecast_that_cannot_be_fed_back_is_refused_before_training():
    with pytest.raises(UserError, match="Forecast every channel"):
        vpcore.build(TINY["predrnnpp"], overrides={"head.frames.channels": [0]})


def test_a_non_finite_loss_names_its_step_and_term_and_keeps_the_last_checkpoint(monkeypatch):
    original = step.Learner.step

    def poisoned(self, number, settings):
        if number == 4:
            self.graph.nodes["position_mid"].layers[-1].bias.data.fill_(torch.nan)
        return original(self, number, settings)

    monkeypatch.setattr(step.Learner, "step", poisoned)
    keys = {"train.steps": 9, "train.log_every": 100, "train.checkpoint_every": 3}
    with pytest.raises(UserError, match="at step 5, the term position_mid is not finite"):
        vpcore.train(TINY["mspred"], "run", overrides=keys)
    assert load_note(Path("run/last.safetensors"))["step"] == 3
    assert all(x.isfinite().all() for x in load_tensors(Path("run/last.safetensors")).values())


def test_running_out_of_memory_gives_advice(monkeypatch, cli):
    monkeypatch.setattr(step.Learner, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "train.accumulate" in cli("train", TINY["mspred"], code=2).stderr


def test_a_batch_that_cannot_fit_is_refused_before_it_is_tried(cli):
    keys = ["--set", "train.batch_size=1000000", "--set", "data.size=[1024, 1024]"]
    assert "GiB" in cli("train", TINY["mspred"], *keys, code=2).stderr


def test_a_new_run_can_start_from_another_s_weights(trained):
    run = vpcore.train(
        TINY["mspred"],
        overrides={"train.start_from": trained.path, "train.lr": 1e-12, "train.seed": 5},
    )
    torch.testing.assert_close(
        load_tensors(run.weights("last")), load_tensors(trained.weights("best"))
    )


def test_tensorboard_gets_the_log():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = vpcore.train(TINY["video-small"], overrides={"train.tensorboard": True})
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(losses(run))

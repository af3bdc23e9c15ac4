"""Frozen nodes, learning rates, averages, warm starts, optimisers, and other sizes."""

import numpy as np
import pytest
import torch

import vpcore
from helpers import PLUGINS, STRANGERS, TINY, drifting, losses, spec_of, train_strangers
from vpcore import UserError
from vpcore.components import Window
from vpcore.data import Clips, open_dataset
from vpcore.graph import build_graph
from vpcore.runs.tensors import load_tensors, stored_weights

CONSTANT = {"train.schedule": "constant", "train.validate_every": 2}


def first_weights(run):
    return build_graph(run.spec, run.streams).state_dict()


def raw_weights(run):
    return load_tensors(max(run.path.glob("checkpoints/*")))


@pytest.mark.parametrize(
    "keys",
    [
        {"train.optimizer": "muon", "encoder.enc.widths": [8, 8, 8, 8]},
        {"train.ema": 0.5, "train.frozen": ["enc"], "train.node_lr": {"low": 0.1}},
    ],
)
def test_a_resumed_run_is_one_that_never_stopped(keys):
    keys = keys | CONSTANT | {"encoder.enc.norm": "batch"}
    vpcore.train(TINY["mspred"], "parts", overrides=keys | {"train.steps": 2})
    parts = vpcore.train("parts", overrides={"train.steps": 4})
    whole = vpcore.train(TINY["mspred"], "whole", overrides=keys | {"train.steps": 4})
    assert losses(parts) == losses(whole)
    for read in (raw_weights, lambda run: stored_weights(run.weights("best"))):
        torch.testing.assert_close(read(parts), read(whole), rtol=0, atol=0)


def test_a_stranger_s_optimiser_and_callback_resume_exactly():
    keys = {"predictor.model.use": "noisy", "train.optimizer": "signs", "train.tally": 10}
    parts = train_strangers(keys | {"train.steps": 2}, "parts")
    vpcore.train(parts, overrides={"train.steps": 4}, plugins=STRANGERS)
    whole = train_strangers(keys | {"train.steps": 4}, "whole")
    assert losses(parts) == losses(whole)
    assert (parts.path / "sum.txt").read_text() == "100"
    spread = load_tensors(parts.weights("last"))["node_model.spread"].item()
    assert spread == pytest.approx(0.1 - 1e-3 * (1 / 2 + 1 / 4 + 1 / 6 + 1 / 8))


def test_a_frozen_node_keeps_its_weights_and_statistics_and_is_stored_once():
    keys = {"train.frozen": ["enc"], "train.init_std": 0.02, "encoder.enc.norm": "batch"}
    run = vpcore.train(TINY["mspred"], overrides=keys)
    spec = spec_of("mspred", {"encoder.enc.norm": "batch"})
    untouched = build_graph(spec, open_dataset(spec, {}).streams).nodes["enc"].state_dict()
    torch.testing.assert_close(vpcore.load(run).model.nodes["enc"].state_dict(), untouched)
    holders = [
        p.name for p in run.path.rglob("*.safetensors") if "node_enc" in str(list(load_tensors(p)))
    ]
    assert holders == ["frozen.safetensors"]


def test_each_node_moves_by_its_own_learning_rate():
    """Adam's first step moves each weight by the learning rate."""
    keys = {"train.steps": 1, "train.lr": 1e-3, "train.node_lr": {"enc": 1e-5}, "train.clip": False}
    run = vpcore.train(TINY["mspred"], overrides=keys | CONSTANT)
    before, after = first_weights(run), raw_weights(run)
    for name, lr in (("enc.stages.stage1.0.weight", 1e-5), ("frames.layer.0.weight", 1e-3)):
        step = (after[f"node_{name}"] - before[f"node_{name}"]).abs().max().item()
        assert step == pytest.approx(lr, rel=0.01)


def test_the_averaged_weights_are_torch_s_and_are_the_ones_used():
    keys = {"predictor.model.use": "noisy", "train.lr": 0.01, "train.ema": 0.75}
    run, average = train_strangers(keys | {"train.steps": 1}, "run"), None
    for steps in range(1, 5):
        run = vpcore.train(run, overrides={"train.steps": steps}, plugins=STRANGERS)
        spread = raw_weights(run)["node_model.spread"].item()
        average = spread if average is None else 0.75 * average + 0.25 * spread
    model = vpcore.load(run, overrides={"eval.weights": "last"}, plugins=STRANGERS).model
    assert model.nodes["model"].spread.item() == pytest.approx(average, rel=1e-6)
    assert spread < average - 0.005


def test_muon_makes_the_updates_of_torch_s_on_matrices():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 1, 384).reshape(16, 24)) for _ in "ab")
    start, groups = ours.detach().clone(), [{"params": [ours], "lr": 0.1, "weight_decay": 0.2}]
    optimisers = (
        PLUGINS.load("optimizer", "muon")(None).create(groups, (0.9, 0.99), torch.float32),
        torch.optim.Muon([theirs], 0.1, 0.2, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        gradient = torch.randn(16, 24)
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            weight.grad = gradient.clone()
            optimiser.step()
    assert (ours - theirs).norm() < 0.02 * (theirs - start).norm()  # torch's is in bfloat16


def test_a_warm_start_takes_the_weights_that_fit_and_names_the_others(cli):
    parent = vpcore.train(TINY["flow"], "parent")
    keys = ["train.start_from=parent", "data.horizon=3", "train.lr=1e-12", "train.seed=5"]
    said = cli("train", TINY["flow"], "--run", "child", *(f"--set={key}" for key in keys)).stderr
    assert "model.path_proj.weight" in said and "context_proj" not in said
    old, new = (
        load_tensors(parent.weights("best")),
        load_tensors(parent.path.with_name("child") / "last.safetensors"),
    )
    same = {name for name in new if old[name].shape == new[name].shape}
    assert len(same) == len(new) - 3
    torch.testing.assert_close(*({name: side[name] for name in same} for side in (old, new)))
    with pytest.raises(UserError, match="none of the weights"):
        vpcore.train(
            TINY["simvp"], overrides={"train.start_from": "parent", "predictor.model.width": 6}
        )


def test_a_model_trains_on_crops_and_forecasts_at_any_size():
    sizes, keys = [], {"data.size": [40, 48], "data.crop": [16, 24], "train.steps": 1}
    hook = torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, inputs: (
            sizes.append((module.training, inputs[0].shape[-2:]))
            if type(module).__name__ == "FrameHead"
            else None
        )
    )
    with hook:
        run = vpcore.train(TINY["flow"], overrides=keys)
    assert {size for training, size in sizes if training} == {(16, 24)}
    assert (False, (40, 48)) in sizes
    model = vpcore.load(run)
    for size in ((40, 48), (19, 70)):
        assert model.predict(drifting(1, 3, size)[0])["frames"].shape == (1, 2, *size, 3)


def test_weights_that_fit_one_size_only_say_so():
    with pytest.raises(
        UserError, match=r"made for frames of \(32, 32\), and do not fit \(16, 16\)"
    ):
        vpcore.build(TINY["svg-det"], overrides={"data.size": [32, 32], "data.crop": [16, 16]})
    model = vpcore.load(vpcore.train(TINY["svg-det"]))
    with pytest.raises(UserError, match=r"do not fit \(32, 32\)"):
        model.predict(drifting(1, 3, (32, 32))[0])


def test_a_crop_moves_points_with_their_frames():
    spec = spec_of("mspred", {"data.size": [32, 48], "data.crop": [24, 24], "data.objects": 1})
    clips = Clips(open_dataset(spec, {}), "train", Window(2, 3, 3))
    batch, inside = clips.drawn(range(20), 0, crop=True), 0
    for masks, (x, y) in zip(
        batch.streams["masks"][:, 0], batch.streams["centers"][:, 0, 0].long(), strict=True
    ):
        if 0 <= x < 24 and 0 <= y < 24:
            inside += 1
            assert masks[y, x] == 1
    assert 3 < inside < 20


@pytest.mark.parametrize(("scale", "offset"), [(1e-11, 0), (0.3, 6378137), (500, -3)])
def test_learning_depends_on_neither_the_unit_nor_the_offset(scale, offset):
    def curve(name, values):
        np.save(f"{name}.npy", values)
        keys = {"data": {"use": "arrays", "path": f"{name}.npy"}, "train.steps": 4}
        keys |= {"head.frames.loss": {"mae": 1, "rmse": 1}}
        return losses(vpcore.train(TINY["simvp"], name, overrides=keys))

    clips = drifting(channels=1) / 255 * 2 - 1
    assert curve("moved", clips * scale + offset) == pytest.approx(curve("plain", clips), rel=1e-3)

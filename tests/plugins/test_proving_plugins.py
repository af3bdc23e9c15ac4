"""The action-conditioned model, flow matching and the timm encoder."""

import runpy
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import vpcore
from helpers import ROOT, drifting, model_and_batch
from vpcore.graph import Noise
from vpcore.runs.tensors import load_tensors
from vpcore_actions import world


def test_the_pusher_moves_by_its_action_and_shoves_the_puck_only_on_contact():
    pusher, puck = np.array([[10.0, 16], [5, 16]]), np.array([[17.0, 16]] * 2)
    moved, shoved = world.step(pusher, puck, np.array([2.0, 0]))
    assert moved.tolist() == [[12, 16], [7, 16]] and shoved.tolist() == [[19, 16], [17, 16]]
    frame = world.render(moved[0], shoved[0])
    assert frame[16, [12, 19]].tolist() == [[64, 160, 255], [255, 128, 32]]


def test_actions_are_learnt_and_a_push_is_planned_with_them(monkeypatch, capsys):
    keys = {"train.steps": 250, "train.batch_size": 8, "train.teacher_forcing_steps": False}
    keys |= {"predictor.model": {"width": 48, "blocks": 2}, "eval.clips": 32, "train.warmup": 10}
    result = vpcore.evaluate(run := vpcore.train("pushing", overrides=keys))
    ours, last = result["scores"], result["baselines"]["copy_last"]
    assert ours["frames"]["mse"]["mean"] < 0.4 * last["frames"]["mse"]["mean"]
    monkeypatch.setattr(sys, "argv", ["", str(run.path)])
    runpy.run_path(ROOT / "examples" / "plan_a_push.py")
    before, after = (float(line.split()[-5]) for line in capsys.readouterr().out.splitlines())
    assert after < before / 2


def test_the_sampler_follows_the_flow_to_a_known_distribution(monkeypatch):
    """With the exact estimate for N(0.7, 0.1), samples have that mean and spread."""
    _, graph, _ = model_and_batch("flow", {"predictor.model": {"steps": 100, "shift": 1}})
    node, (mean, spread) = graph.nodes["model"], (2 * 0.7 - 1, 2 * 0.1)

    def exact(context, point, t):
        t = t[:, None, None, None, None]
        gain = t * spread**2 / ((t * spread) ** 2 + (1 - t) ** 2)
        return (mean + gain * (point - t * mean) + 1) / 2

    monkeypatch.setattr(node, "_estimate", exact)
    frames = graph(torch.rand(8, 3, 3, 16, 16), noise=Noise.of(0, 0, range(8)))["frames"]
    assert (frames.mean().item(), frames.std().item()) == pytest.approx((0.7, 0.1), abs=0.005)


def test_a_frozen_vit_feeds_st_sttr_and_is_stored_once(tmp_path):
    published = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(published, "vit.safetensors")
    keys = {
        "encoder.enc": {"model": "test_vit", "weights": "vit.safetensors"},
        "data.size": [32, 32],
    }
    keys |= {"train": {"steps": 2, "init_std": 0.5, "batch_size": 2}, "eval.clips": 2}
    run = vpcore.train("st-sttr-vit", overrides=keys)
    (tmp_path / "vit.safetensors").unlink()
    model = vpcore.load(run)
    loaded = model.model.nodes["enc"].network.model.blocks[0].attn.qkv.weight
    assert torch.equal(loaded, published["blocks.0.attn.qkv.weight"])
    assert not any("node_enc" in name for name in load_tensors(max(run.path.glob("checkpoints/*"))))
    first, second = model.predict(drifting(1, 4, (32, 32))[0], samples=2)["frames"]
    assert first.shape == (4, 32, 32, 3) and not np.array_equal(first, second)

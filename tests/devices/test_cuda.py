"""What a real card should check, each against the CPU. `nox -s gpu` runs it.

With VPCORE_TEST_DEVICE=cpu, these tests themselves can be tried without a card.
"""

import os

import numpy as np
import onnxruntime
import pytest
import torch

import vpcore
from helpers import (
    TINY,
    assert_same_gradients,
    drifting,
    gradients,
    losses,
    model_and_batch,
    own_data,
)
from vpcore.data import move
from vpcore.devices import Hardware
from vpcore.graph import Noise, Objective

pytestmark = pytest.mark.gpu
DEVICE = os.environ.get("VPCORE_TEST_DEVICE", "cuda")
FAMILIES = ["mspred", "sttr", "video-small", "flow"]


def trained(family, name, **keys):
    keys = {f"train.{key}": x for key, x in {"steps": 6, "device": DEVICE, **keys}.items()}
    return vpcore.train(TINY[family], name, overrides=own_data(family) | keys)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", TINY)
def test_a_step_has_the_cpu_s_loss_and_gradients(family, precision):
    spec, graph, batch = model_and_batch(family, {"train.init_std": False})
    found = []
    for hardware in (Hardware.choose("cpu", "float32"), Hardware.choose(DEVICE, precision)):
        graph.eval().to(hardware.device)
        with hardware.selected():
            with hardware.autocast():
                noise = Noise.of(0, 0, range(2)).to(hardware.device)
                loss, _ = Objective(graph, spec)(move(batch, hardware.device), noise, 0.1)
            found.append((loss.item(), {k: x.cpu() for k, x in gradients(loss, graph).items()}))
    (wanted_loss, wanted), (loss, ours) = found
    assert loss == pytest.approx(wanted_loss, rel=1e-4 if precision == "float32" else 0.02)
    if precision == "float32":
        assert_same_gradients(ours, wanted, 1e-2)
    flat = [torch.cat([side[name].flatten() for name in wanted]) for side in (ours, wanted)]
    assert torch.cosine_similarity(*flat, dim=0) > 0.98


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loop_the_scores_and_a_forecast_are_the_cpu_s(family):
    on_cpu, run = trained(family, "cpu", device="cpu"), trained(family, "card", workers=2)
    assert losses(run) == pytest.approx(losses(on_cpu), rel=5e-3)
    scores, frames = [], []
    for keys in ({"train.device": "cpu"}, {}):
        scores.append(vpcore.evaluate(run, overrides=keys)["scores"]["frames"]["mse"]["per_step"])
        frames.append(vpcore.load(run, overrides=keys).predict(drifting(1, 9)[0], samples=2))
    assert scores[1] == pytest.approx(scores[0], rel=1e-4)
    np.testing.assert_allclose(frames[1]["frames"], frames[0]["frames"], atol=0.1)


def test_a_run_resumes_on_the_card_and_on_the_cpu():
    keys = {"schedule": "constant", "ema": 0.9}
    whole = trained("mspred", "whole", **keys)
    trained("mspred", "parts", steps=2, **keys)
    vpcore.train("parts", overrides={"train.steps": 4})
    parts = vpcore.train("parts", overrides={"train.steps": 6, "train.device": "cpu"})
    assert losses(parts) == pytest.approx(losses(whole), rel=5e-3)


@pytest.mark.parametrize(("accumulate", "precision"), [(1, "bfloat16"), (2, "float32")])
def test_a_compiled_step_learns_as_a_plain_one(accumulate, precision):
    keys = {"accumulate": accumulate, "precision": precision, "batch_size": 4}
    torch.compiler.reset()
    plain, compiled = (trained("flow", f"{on}", compile=on, **keys) for on in (False, True))
    assert losses(compiled) == pytest.approx(losses(plain), rel=2e-2)
    assert compiled.log.rows()[0]["seconds"] == 0  # compiling is not training time


def test_a_run_from_the_card_exports():
    run = trained("flow", "run")
    shapes = vpcore.export(run, "model.onnx")["inputs"]
    inputs = {name: np.zeros([1, *shape[1:]], np.float32) for name, shape in shapes.items()}
    (frames,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    assert frames.shape == (1, 2, 16, 16, 3) and np.isfinite(frames).all()

"""Other people's modules run as plain torch runs them, and the process stays as it was."""

import copy
import ctypes

import pytest
import torch

import vpcore
from helpers import STRANGERS, TINY, drifting, gradients, losses, strangers_model, train_strangers
from strangers import Denoising, Nearest, Noisy, Plain
from vpcore import layers
from vpcore.graph import Noise, Objective
from vpcore.signals import Signal
from vpcore.testing import ContractError, check_node

PLAIN = {"predictor.model": {"use": "plain", "feedback": "frames"}}
IMAGE = Signal(kind="image", shape=(3, 8, 8))


def test_a_plain_module_gets_plain_torch_s_gradients():
    spec, graph, batch = strangers_model(PLAIN | {"data.horizon": 1})
    node = graph.nodes["model"]
    node.rate = 0.0
    twin, video = copy.deepcopy(node), batch.streams["video"] / 255
    found = gradients(Objective(graph, spec)(batch, Noise.of(0, 0, [0, 1]))[0], node)
    forecast = twin.advance(video[:, :3].contiguous(), None, None)[0][:, -1]
    torch.testing.assert_close(found, gradients((forecast - video[:, 3]).square().mean(), twin))
    assert all(parameter.is_contiguous() for parameter in node.parameters())


def test_what_passes_the_kit_trains():
    check_node(Plain, IMAGE)
    assert len(losses(train_strangers(PLAIN))) == 2


def test_the_kit_accepts_samplers_and_losses():
    check_node(Noisy, IMAGE)
    check_node(Denoising, IMAGE, stream=IMAGE)
    check_node(Nearest, IMAGE, IMAGE)


def test_the_kit_gives_a_node_that_claims_any_memory_order_the_core_s():
    with pytest.raises(RuntimeError, match="view"):
        check_node(type("Claiming", (Plain,), {"channels_last": True}), IMAGE)


def test_the_kit_catches_an_action_that_changes_an_earlier_frame():
    class Peeking(Noisy):
        takes_conditions = True

        def forecast(self, context, steps, actions):
            shift = layers.as_map(actions, context.shape[3:]).mean((1, 2), keepdim=True)
            return super().forecast(context, steps) + shift

    with pytest.raises(ContractError, match=r"^future: a later action"):
        check_node(Peeking, IMAGE, conditions=[Signal(shape=(2,), role="action")])


def test_training_loading_and_forecasting_leave_the_process_as_it_was(monkeypatch):
    state, opened, load = torch.get_rng_state(), [], ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *a, **k: opened.append(name) or load(name, *a, **k)
    )
    run = train_strangers({"predictor.model.use": "noisy"})
    vpcore.load(run, plugins=STRANGERS).predict(drifting(1, 3)[0], samples=2)
    vpcore.evaluate(run, plugins=STRANGERS)
    assert torch.equal(torch.get_rng_state(), state)
    assert None not in opened  # the way to mallopt


def test_workers_give_the_same_run():
    keys = {"train.steps": 4, "train.accumulate": 2}
    alone, ahead = (
        vpcore.train(TINY["flow"], overrides=keys | {"train.workers": n}) for n in (0, 2)
    )
    assert losses(ahead) == losses(alone)


def test_a_flow_that_is_not_finite_does_not_end_the_process():
    flows = torch.full((1, 2, 8, 8), torch.nan, requires_grad=True)
    layers.warp(torch.rand(1, 1, 8, 8, requires_grad=True), flows, "border").sum().backward()
    assert flows.grad.shape == flows.shape

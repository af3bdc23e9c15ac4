"""Training steps as CUDA graphs. All but the choice of them needs a real card."""

import pytest
import torch

import vpcore
from helpers import BARE, STRANGERS, TINY, losses, own_data, read_spec
from scoring_helpers import WEATHER
from vpcore.components import row_weights
from vpcore.devices import Hardware, ProcessGroup, Replay
from vpcore.discovery import Plugins
from vpcore.training.replaying import replays

CARD, CPU = (Hardware(torch.device(name), torch.float32) for name in ("cuda", "cpu"))
SCHEDULES = {"steps": 8, "warmup": 4, "schedule": "linear", "kl_warmup": 6, "lr": 3e-3}


@pytest.mark.parametrize(
    ("keys", "hardware", "wanted"),
    [
        ({}, CARD, True),
        ({}, CPU, False),
        ({"train.cuda_graph": True}, CPU, False),
        ({"train.cuda_graph": False}, CARD, False),
        ({"train.accumulate": 2}, CARD, False),
        ({"train.accumulate": 2, "train.cuda_graph": True}, CARD, True),
        ({"train.recompute": True, "train.cuda_graph": True}, CARD, False),
        ({"train.ema": 0.9, "train.optimizer": "muon"}, CARD, True),
        ({"train.optimizer": "signs"}, CARD, False),
        ({"train.optimizer": "signs", "train.cuda_graph": True}, CARD, True),
        ({"train.tally": 10}, CARD, False),
    ],
)
def test_a_step_is_replayed_only_where_that_is_safe(keys, hardware, wanted):
    spec = read_spec(TINY["mspred"], keys, Plugins(STRANGERS))
    assert replays(spec, hardware, ProcessGroup()) == wanted


def test_a_node_whose_plugin_says_nothing_is_not_replayed():
    spec = read_spec(BARE, {"predictor.model.use": "plain"}, Plugins(STRANGERS))
    assert not replays(spec, CARD, ProcessGroup())


def assert_replayed_as_called(family, monkeypatch, **keys):
    made, record = [], Replay._record
    monkeypatch.setattr(Replay, "_record", lambda *given: made.append(1) or record(*given))
    keys = own_data(family) | {f"train.{key}": x for key, x in (SCHEDULES | keys).items()}
    called, replayed = (
        vpcore.train(TINY[family], name, overrides=keys | {"train.device": "cuda"} | more)
        for name, more in {"called": {"train.cuda_graph": False}, "replayed": {}}.items()
    )
    assert made
    assert losses(replayed) == pytest.approx(losses(called), rel=2e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("family", TINY)
def test_every_family_learns_the_same_when_replayed(family, monkeypatch):
    assert_replayed_as_called(family, monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("predrnnpp", {"teacher_forcing": 0.9, "teacher_forcing_steps": 7}),
        ("mspred", {"optimizer": "muon", "clip": 0.1, "weight_decay": 0.5, "ema": 0.9}),
        ("mspred", {"validate_every": 4, "checkpoint_every": 5, "log_every": 3}),
    ],
)
def test_a_replay_follows_the_rest_of_the_recipe(family, keys, monkeypatch):
    assert_replayed_as_called(family, monkeypatch, **keys)


@pytest.mark.gpu
def test_each_shape_has_its_recording_and_results_are_kept():
    replay = Replay(lambda x: x * row_weights(WEATHER, x))
    inputs = [torch.rand(len(WEATHER.latitudes), 2 + n % 2, device="cuda") for n in range(10)]
    outputs = [replay(x) for x in inputs]
    assert len(replay.recordings) == 2
    torch.testing.assert_close(outputs, [replay.function(x) for x in inputs])


@pytest.mark.gpu
def test_a_function_that_reads_the_device_is_called():
    replay = Replay(lambda x: x * x.item())
    assert [replay(torch.tensor(n, device="cuda")).item() for n in range(5)] == [0, 1, 4, 9, 16]
    assert not replay.recordings

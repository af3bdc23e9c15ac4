"""Actions, known and static inputs, and several streams: what each node is given, and when."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vpcore
from helpers import BARE, STRANGERS, TINY, model_and_batch, strangers_model, train_strangers
from plain_loop import plain_loss
from vpcore import UserError
from vpcore.graph import Noise, Objective

WIRES = ["video", "action", "known", "static"]
PUSHING = {"data": {"use": "pushing"}}
STEERED = {
    "mspred": {
        "predictor.low.from": ["enc.stage2", "action"],
        "head": {"position_mid": False, "position_high": False},
    },
    "sttr": {"predictor.model.from": ["enc.vector", "action"]},
    "svg-lp": {"predictor.model.from": ["enc.vector", "action"]},
    "convlstm": {
        "predictor.model": {"use": "dynamics", "from": ["video", "action"], "feedback": "frames"}
    },
}


@settings(max_examples=12)
@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 3))
def test_a_tick_gets_the_actions_that_lead_to_its_frame_and_the_known_row_of_it(
    context, period, stride
):
    model = {"use": "recurrent_spy", "from": WIRES, "feedback": "self", "period": period}
    data = {"use": "counting", "context": context, "stride": stride}
    _, graph, batch = strangers_model({"predictor.model": model, "data": data})
    seen = graph.nodes["model"].seen = []
    next(graph.futures(batch.streams, graph.request(), Noise.of(0, 0, [0, 1]), 1, 2))
    hop = period * stride
    frames = range((context - 1) * stride % hop, (context - 1) * stride + 2 * hop, hop)
    assert seen == [[*range(100 + t, 100 + t + hop), 200 + t + hop, 300] for t in frames]


def test_a_direct_predictor_gets_a_row_for_each_frame_of_its_context_and_block():
    model = {"use": "direct_spy", "from": WIRES, "feedback": "frames"}
    keys = {"predictor.model": model, "data": {"use": "counting", "context": 2, "horizon": 3}}
    _, graph, batch = strangers_model(keys)
    seen = graph.nodes["model"].seen = []
    graph(batch.streams | {"video": batch.streams["video"][:, :2]})
    assert seen == [
        [[0, 100, 101, 102], [200, 201, 202, 203], [300] * 4],
        [[101, 102, 103], [202, 203, 204], [300] * 3],
    ]


@pytest.fixture(params=STEERED)
def steered(request):
    keys = PUSHING | STEERED[request.param] | {"train.init_std": False}
    keys |= {"data.horizon": 4, "data.context": 3}
    return vpcore.train(TINY[request.param], overrides=keys)


def test_a_later_action_cannot_change_an_earlier_frame_in_any_way_of_forecasting(steered):
    model, random = vpcore.load(steered), np.random.default_rng(0)
    clip, actions = random.integers(0, 256, (5, 32, 32, 3), np.uint8), random.normal(size=(8, 2))
    plans = np.stack([actions] * 5)
    for step in range(4):
        plans[1 + step, 4 + step] += 3  # row 4 leads from the clip's last frame to the next
    base, *changed = model.predict_batch([clip] * 5, inputs={"action": plans})["frames"][:, 0]
    for step, frames in enumerate(changed):
        np.testing.assert_allclose(frames[:step], base[:step], atol=1e-3)
        assert np.abs(frames[step] - base[step]).max() > 1e-3

    np.save("actions.npy", actions)
    alone = model.predict(clip, inputs={"action": "actions.npy"})["frames"][0]
    np.testing.assert_allclose(alone, base, atol=1e-3)
    stream = model.stream()
    for frame in clip:
        stream.push(frame)
    streamed = stream.forecast(inputs={"action": actions})["frames"][0]
    np.testing.assert_allclose(streamed, base, atol=2e-2)
    with pytest.raises(UserError, match=r"needs 8 rows of 'action'.*there are 7"):
        model.predict(clip, inputs={"action": actions[:7]})
    with pytest.raises(UserError, match="--input action=FILE"):
        model.predict(clip)


def test_onnx_takes_the_actions():
    run = vpcore.train("pushing", overrides={"train.steps": 2, "eval.clips": 2})
    shapes = vpcore.export(run, "model.onnx")["inputs"]
    assert shapes == {"context": ["batch", 2, 32, 32, 3], "action": ["batch", 5, 2]}
    inputs = {name: torch.rand(3, *shape[1:]).numpy() for name, shape in shapes.items()}
    (found,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    wanted = vpcore.load(run).predict_batch(inputs["context"], inputs={"action": inputs["action"]})
    np.testing.assert_allclose(found, wanted["frames"][:, 0], atol=1e-4)


def test_a_slow_level_s_actions_give_the_loss_of_a_plain_loop():
    keys = PUSHING | STEERED["mspred"] | {"predictor.high.from": ["enc.stage4", "action"]}
    spec, graph, batch = model_and_batch("mspred", keys)
    noise = Noise.of(0, 0, range(2))
    torch.testing.assert_close(
        Objective(graph, spec)(batch, noise, 0.1)[0], plain_loss(spec, graph, batch, noise, 0.1)
    )


def test_the_valid_port_marks_missing_values_and_fed_frames_as_there():
    model = {"use": "direct_spy", "from": ["video", "video.valid"], "feedback": "frames"}
    keys = {"predictor.model": model, "data": {"use": "counting", "context": 3, "horizon": 3}}
    _, graph, _ = strangers_model(keys)
    seen = graph.nodes["model"].seen = []
    graph(torch.tensor([torch.nan, 1, 1]).reshape(1, 3, 1, 1, 1))
    assert seen == [[[0, 1, 1]], [[1, 1, 1]]]


TWO = {
    "data": {"use": "two_sizes"},
    "encoder.large": {"use": "dcgan", "from": "video", "widths": [4], "norm": "none"},
    "encoder.both": {"use": "vgg", "from": ["large", "small"], "widths": [4], "depths": [1]},
    "predictor.model.from": "both",
    "head.frames": {"project": True},
    "head.little": {"use": "frames", "from": "model", "target": "small"},
}


def test_a_model_with_two_streams_trains_loads_and_forecasts_each_at_its_size():
    model = vpcore.load(train_strangers(TWO), plugins=STRANGERS)
    video, small = np.random.rand(3, 12, 12, 1), np.random.rand(3, 6, 6, 1)
    forecast = model.predict(video, inputs={"small": small})
    assert (forecast["frames"].shape, forecast["little"].shape) == (
        (1, 2, 12, 12, 1),
        (1, 2, 6, 6, 1),
    )
    assert model.model.nodes["little"].output.size == (6, 6)
    changed = model.predict({"video": video, "small": 1 - small})
    assert not np.allclose(changed["frames"], forecast["frames"])


def test_a_head_whose_map_is_larger_than_its_target_is_refused_and_keeps_no_corner():
    keys = {"data": {"use": "two_sizes"}, "head.frames.target": "small"}
    with pytest.raises(UserError, match=r"give the frames' \(6, 6\)"):
        vpcore.build(BARE, overrides=keys, plugins=STRANGERS)

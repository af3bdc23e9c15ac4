import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import vpcore
from helpers import TINY, drifting, own_data
from vpcore import UserError
from vpcore.graph import build_graph
from vpcore.media import video
from vpcore.runs.tensors import save_tensors

CLIP = drifting(1, 9)[0]


def untrained(family, **overrides):
    """A run with its first weights, which is all that these tests need."""
    run = vpcore.build(
        TINY[family], overrides=own_data(family) | {"train.init_std": False} | overrides
    )
    save_tensors(run.weights("best"), build_graph(run.spec, run.streams).state_dict(), {"step": 0})
    return run


def clip_for(model):
    return CLIP if model.signal.is_map else np.random.default_rng(0).normal(size=(9, 5, 3))


def test_an_array_gives_every_head_in_the_units_of_the_clip(trained, cli):
    np.save("bytes.npy", CLIP)
    np.save("floats.npy", CLIP / 255)
    for name in ("bytes", "floats"):
        cli(
            "predict",
            trained.path,
            f"{name}.npy",
            "-o",
            f"{name}.npz",
            "--samples",
            3,
            "--horizon",
            4,
        )
    as_bytes, as_floats = np.load("bytes.npz"), np.load("floats.npz")
    shapes = {
        "frames": (3, 4, 16, 16, 3),
        "position_mid": (3, 4, 16, 16, 1),
        "position_high": (3, 4, 16, 16, 1),
    }
    assert {name: x.shape for name, x in as_bytes.items()} == shapes
    assert as_bytes["frames"].dtype == np.float32
    np.testing.assert_allclose(as_bytes["frames"], 255 * as_floats["frames"], atol=1e-3)
    assert vpcore.load(trained).predict(CLIP).times == {
        "frames": [1, 2],
        "position_mid": [2, 4],
        "position_high": [4, 8],
    }


def test_the_seed_decides_the_futures(trained):
    model = vpcore.load(trained)
    first, again, other = (
        model.predict(CLIP, samples=n, seed=seed)["frames"] for n, seed in ((3, 0), (20, 0), (3, 1))
    )
    np.testing.assert_allclose(first, again[:3], atol=1e-3)
    assert not np.array_equal(first[0], first[1]) and not np.array_equal(first, other)


@pytest.mark.parametrize("family", TINY)
def test_longer_forecasts_begin_with_shorter_ones_and_streams_agree(family):
    model = vpcore.load(untrained(family, **{"data.stride": 2}))
    clip, stream = clip_for(model), model.stream()
    for frame in clip:
        stream.push(frame)
    short, long = (model.predict(clip, horizon, samples=2) for horizon in (4, 12))
    head = next(iter(model.model.topology.heads))
    np.testing.assert_allclose(long[head][:, :4], short[head], atol=2e-3)
    np.testing.assert_allclose(stream.forecast(12, samples=2)[head], long[head], atol=2e-2)


def test_a_long_forecast_shows_its_start_in_a_notebook():
    forecast = vpcore.load(untrained("video-unet")).predict(CLIP, horizon=101)
    assert "data:image/gif" in forecast._repr_html_() and "1 to 101" in forecast._repr_html_()


def test_threads_can_share_a_model(trained):
    model = vpcore.load(trained)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: model.predict(CLIP)["frames"], range(16))
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3)


def test_a_stream_encodes_each_frame_once(trained):
    model = vpcore.load(trained)
    encoded, stream = [], model.stream()
    model.model.nodes["enc"].register_forward_hook(
        lambda _, inputs, __: encoded.append(inputs[0].shape[1])
    )
    for count, frame in enumerate(CLIP, 1):
        stream.push(frame)
        assert stream.ready == (count >= 5)
        if stream.ready:
            stream.forecast()
    assert sum(encoded) == len(CLIP)


def test_a_moved_run_whose_data_is_gone_forecasts_the_same_in_a_new_process():
    temperatures = 250 + drifting(channels=2) * (60 / 255)
    np.save("data.npy", temperatures)
    np.save("clip.npy", temperatures[0])
    run = vpcore.train(
        TINY["video-small"], "run", overrides={"data.use": "arrays", "data.path": "data.npy"}
    )
    wanted = vpcore.load(run).predict(temperatures[0])["frames"]
    assert wanted.mean() == pytest.approx(280, abs=3)
    with pytest.raises(UserError, match="units that it was trained on"):
        vpcore.load(run).predict(temperatures[0] - 273)
    shutil.move("run", "élsewhere now")
    Path("data.npy").unlink()
    subprocess.run(
        [sys.executable, "-m", "vpcore", "predict", "élsewhere now", "clip.npy", "-o", "out.npz"],
        check=True,
    )
    np.testing.assert_array_equal(np.load("out.npz")["frames"], wanted)


def test_videos_and_folders_go_in_and_come_out(trained, cli):
    Path("frames").mkdir()
    for index, frame in enumerate(CLIP, 5):
        Image.fromarray(frame.repeat(2, 0).repeat(2, 1)).save(f"frames/frame{index}.png")
    model = vpcore.load(trained)
    np.testing.assert_array_equal(model.predict("frames")["frames"], model.predict(CLIP)["frames"])
    video.write_mp4(Path("in.MP4"), CLIP, 25)
    for name in ("out.mp4", "out.gif", "out"):
        cli("predict", trained.path, "in.MP4", "-o", name, "--horizon", 3)
    assert len(list(video.decode(Path("out.mp4"), (16, 16), 3, None))) == 3
    assert Image.open("out.gif").size == (16, 16)
    drawn = np.stack([Image.open(path) for path in sorted(Path("out").glob("frames_*.png"))])
    np.testing.assert_allclose(drawn, model.predict("in.MP4", 3)["frames"][0], atol=0.51)
    assert "overwrite" in cli("predict", trained.path, "frames", "-o", "frames", code=2).stderr


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        (CLIP[:2], "needs 5 frames"),
        (CLIP[..., :2], r"takes \(time, 16, 16, 3\)"),
        (CLIP.astype(float), "floats from 0 to 1"),
        (CLIP * np.nan, "NaN"),
        ("nowhere.npy", "does not exist"),
    ],
)
def test_a_clip_that_does_not_fit_gets_a_message(trained, clip, message):
    with pytest.raises(UserError, match=message):
        vpcore.load(trained).predict(clip)


def test_some_channels_can_be_forecast_from_all():
    model = vpcore.load(untrained("video-small", **{"head.frames.channels": [2]}))
    still = np.repeat(CLIP[-1:], len(CLIP), axis=0)
    np.testing.assert_allclose(model.predict(still)["frames"][0, 0], CLIP[-1, ..., 2:], atol=10)
    with pytest.raises(UserError, match="every channel"):
        model.predict(CLIP, horizon=3)


@pytest.mark.parametrize("family", TINY)
def test_onnx_runtime_agrees_with_torch(family):
    run = untrained(
        family, **({} if "pose" in family or family.startswith("st-") else {"data.size": [15, 18]})
    )
    # Motion that is estimated from white noise magnifies rounding errors.
    tolerance = 2e-3 if family in ("video-small", "field-small") else 1e-4
    shapes = vpcore.export(run, "model.onnx")
    session, graph = onnxruntime.InferenceSession("model.onnx"), vpcore.load(run).model
    plan = graph.plan(graph.request())
    for batch in (1, 3):
        inputs = {name: torch.rand(batch, *shape[1:]) for name, shape in shapes["inputs"].items()}

        class Given:
            def normal(self, node, ticks, like, inputs=inputs):
                return inputs[f"noise_{node}"][
                    :, [(plan.ticks("sample", node) or [0]).index(tick) for tick in ticks]
                ]

        context = inputs["context"]
        with torch.no_grad():
            wanted = graph(context.movedim(-1, 2) if context.ndim == 5 else context, noise=Given())
        outputs = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        for (head, x), found in zip(wanted.items(), outputs, strict=True):
            close = np.isclose(
                found,
                x.movedim(2, -1) if x.ndim == 5 else x,
                0,
                tolerance * graph.results[head].peak,
            )
            # An argmax between near-equal values can fall either way.
            assert close.mean() >= (
                0.9 if graph.results[head].kind in ("points", "labels") else 1
            ), head

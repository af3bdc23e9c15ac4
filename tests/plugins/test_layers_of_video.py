"""video-small's layers: things that pass each other, a flickering background, and large frames."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import vpcore
from helpers import TINY
from vpcore.components import Site
from vpcore.media import video
from vpcore.signals import Signal
from vpcore_ensemble.flicker import Flicker
from vpcore_ensemble.tracking import HISTORY, track_layers
from vpcore_ensemble.video import LayerEnsemble


def ring(radius):
    rows, columns = np.mgrid[:64, :64]
    return np.exp(-((np.hypot(rows - 32, columns - 32) - radius) ** 2) / 2)


def moving(picture, start, velocity, times):
    """`start` and `velocity` are across and down."""
    places = (np.add(start, np.multiply(velocity, time))[::-1] for time in times)
    return torch.tensor(np.stack([ndimage.shift(picture, place) for place in places])).float()


def tracked(clip, count=2):
    last = clip[None, -1:]
    return track_layers(clip[None, :, None], last, last, count)


def likeliest(clip, zoom=1):
    """An untrained model's next four frames, without noise."""
    torch.manual_seed(0)
    signal = Signal(kind="image", shape=(1, *clip.shape[1:]))
    site = Site(inputs=(signal,), context=len(clip), horizon=4, zoom=zoom)
    node = LayerEnsemble(LayerEnsemble.Options(widths=(8, 8), bend=0), site)
    noise = {name: torch.zeros(1, *x.shape) for name, x in node.noise_signals.items()}
    return node.forecast(node.encode_context(clip[None, :, None]), 4, noise=noise)[0, :, 0]


@pytest.mark.parametrize("seed", range(8))
def test_two_rigid_things_get_a_layer_and_a_track_each_even_where_they_overlap(seed):
    random = np.random.default_rng(seed)
    velocities = random.uniform(1.5, 3.5, (2, 2)) * [[1, -1], [-1, -1]]
    things = [
        moving(ring(radius), random.uniform(-4, 4, 2), velocity, range(-HISTORY, 1))
        for radius, velocity in zip((9, 5), velocities, strict=True)
    ]
    tracks = tracked(torch.maximum(*things))
    for layer, (thing, velocity) in enumerate(zip(things, velocities, strict=True)):
        assert tracks.moves[0, layer].mean(0).tolist() == pytest.approx(velocity, abs=0.2)
        assert tracks.masks[0, layer, 0][thing[-1] > 0.5].mean() > 0.9
    only_first = (things[0][-1] > 0.5) & (things[1][-1] < 0.01)
    assert tracks.masks[0, 1, 0][only_first].mean() < 0.1


def test_an_arm_that_swings_stays_in_its_body_s_layer():
    body, arm = np.zeros((2, 64, 64))
    body[12:52, 28:36], arm[31:34, 32:56] = 1, 1
    frames = [np.maximum(body, ndimage.rotate(arm, 15 * t, reshape=False)) for t in range(6)]
    masks = tracked(torch.tensor(np.stack(frames)).float()).masks[0]
    assert (masks[0] == 1).all() and (masks[1] == 0).all()


def test_things_pass_each_other_whole():
    things = [
        moving(ring(radius), (start, 0), (speed, 0), range(-7, 5))
        for radius, start, speed in ((7, -10, 2), (4, 12, -2))
    ]
    clip = torch.maximum(*things)
    error = (likeliest(clip[:8]) - clip[8:]).square().mean()
    assert error < 0.25 * (clip[7] - clip[8:]).square().mean()


def test_larger_frames_of_a_scene_get_the_same_motion_and_keep_their_detail():
    clip = moving(ring(8), (0, 0), (2, 1), range(-7, 1))
    grain = 0.02 * (-1) ** (torch.arange(128) + torch.arange(128)[:, None])
    large = clip.repeat_interleave(2, 1).repeat_interleave(2, 2) + grain
    forecast = likeliest(large, zoom=2)
    shrunk = torch.nn.functional.avg_pool2d(forecast, 2)
    assert (shrunk - likeliest(clip)).abs().mean() < 0.003
    torch.testing.assert_close(forecast[-1, :8, :8], grain[:8, :8], rtol=0, atol=0.005)


def test_flicker_stays_within_what_the_context_has_shown_and_leaves_no_ghost():
    torch.manual_seed(0)
    frames, flicker = 0.5 + 0.01 * torch.randn(1, 6, 1, 32, 32), Flicker(6, 5)
    frames[0, 2, 0, :8, :8] = 1
    grain = frames[:, -1:] + flicker(flicker.changes(frames, frames), 9 * torch.randn(1, 5, 6), 5)
    assert (grain >= frames.amin(1) - 1e-6).all() and (grain <= frames.amax(1) + 1e-6).all()
    assert grain.max() < 0.6
    assert grain[..., 16:, 16:].std(1).mean() > 0.005


@pytest.fixture
def footage():
    """A video and a folder of images of 96 by 128, and data to train on."""
    Path("clips").mkdir()
    stills = np.random.default_rng(0).integers(0, 256, (5, 12, 16, 3), np.uint8)
    for number, still in enumerate(stills.repeat(8, 1).repeat(8, 2)):
        frames = np.stack([np.roll(still, 4 * time, axis=1) for time in range(8)])
        video.write_mp4(Path(f"clips/{number}.mp4"), frames, 25)
    Path("images").mkdir()
    for time, frame in enumerate(frames):
        Image.fromarray(frame).save(f"images/{time}.png")
    Image.new("RGB", (8, 8)).save("images/thumbnail.png")
    return {"data": {"use": "videos", "path": "clips", "size": [24, 32], "context": 3}}


def test_footage_is_forecast_at_its_own_size_up_to_a_limit(footage):
    def size(source, **overrides):
        return vpcore.load(run, overrides=overrides).predict(source)["frames"].shape[2:4]

    run = vpcore.train(TINY["video-small"], overrides=footage | {"data.horizon": 2})
    assert size("clips/0.mp4") == size("images") == (96, 128)
    assert size("clips/0.mp4", **{"eval.longest_side": 64}) == (48, 64)
    assert size("clips/0.mp4", **{"eval.longest_side": 8}) == (24, 32)
    assert size("clips/0.mp4", **{"data.size": [36, 48]}) == (36, 48)


def test_a_model_that_is_tied_to_its_resolution_forecasts_at_that(footage):
    run = vpcore.train(TINY["video-unet"], overrides=footage | {"data.horizon": 2})
    assert vpcore.load(run).predict("clips/0.mp4")["frames"].shape[2:4] == (24, 32)

"""Time, labels and values of users' videos and images are read as they are."""

import json
import os
import shutil
import struct
from concurrent.futures import CancelledError
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path
from threading import Event

import av
import numpy as np
import pytest
import torch
from PIL import Image

import vpcore
from helpers import ROOT
from vpcore import UserError
from vpcore.components import Window
from vpcore.graph import units
from vpcore.media import images, video
from vpcore.media.cancelling import cancellable
from vpcore.media.orientation import Orientation
from vpcore.media.times import name_times
from vpcore.recordings import ledger
from vpcore.recordings.opening import for_each
from vpcore.recordings.splitting import SPLITS
from vpcore_videos.videos import Videos

WINDOW = Window(2, 4, 4)


def opened(path, facts=None, **options):
    options = Videos.Options(path=Path(path), context=2, horizon=2, **options)
    return Videos(options, json.loads(json.dumps(facts or {})))


def numbered(number, seed=0):
    """Noise, with its number in the top rows."""
    frame = np.random.default_rng([seed, number]).integers(0, 256, (16, 16), np.uint8)
    frame[:8] = number
    return frame


def numbers(data, split):
    size = data.size(split, WINDOW)
    return data.batch(split, range(size), WINDOW).streams["video"][:, :, 0, 0, 0].long().numpy()


def context(data, path, frames):
    clip = Videos.read_context(Path(path), data.streams, data.options, frames, 0)
    return clip.streams["video"], clip.skipped


def save(path, pixels, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **more)


def film(path, frames, ticks=None, codec="ffv1", layout="gray", aspect=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options, pix_fmt=layout)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for tick, pixels in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "gray16le" if "16" in layout else "gray")
            frame.pts, frame.time_base = int(tick), Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def dates(pattern, start=(2023, 12, 20, 22), count=70, **step):
    return [f"{datetime(*start) + index * timedelta(**step):{pattern}}" for index in range(count)]


SERIES = {
    "counter": [f"cam2_f{index}" for index in range(120)],
    "every fifth": [f"{5 * index:04}" for index in range(60)],
    "decimals": [f"t_{index / 4:g}" for index in range(60)],
    "negative": [f"t={index / 2}" for index in range(-20, 30)],
    "exponents": [f"t_{index * 2e-5:g}" for index in range(1, 50)],
    "dashes": [f"take-{index}" for index in range(50)],
    "nanoseconds": [f"{1403636579763555584 + 50_000_000 * index}" for index in range(50)],
    "counter and time": [f"{index}_{1700000000 + index**2}" for index in range(50)],
    "day first": dates("%d-%m-%Y", days=1),
    "month first": dates("%m.%d.%Y", days=1),
    "packed day first": dates("sat3_%d%m%Y", days=1),
    "short year": dates("%d_%m_%y", days=1),
    "month names": dates("%d %b %Y", days=1),
    "iso": dates("%Y-%m-%dT%H-%M-%S", minutes=10),
    "packed": dates("radar%Y%m%d%H%M", minutes=5),
    "day of the year": dates("AQC%y%j%H%MF_00005.801", minutes=5),
    "time of day": dates("%H%M", (2023, 1, 1, 9), minutes=5),
    "months": [f"{2000 + index // 12}-{index % 12 + 1}" for index in range(50)],
}


@pytest.mark.parametrize("kind", SERIES)
def test_names_give_the_order_and_the_gaps(kind):
    kept = [name for index, name in enumerate(SERIES[kind]) if index not in (17, 30, 31)]
    shuffled = np.random.default_rng(0).permutation(kept).tolist()
    times = name_times([Path(f"{name}.png") for name in shuffled])
    assert [shuffled[index] for index in times.order] == kept and times.gaps == 2


def test_missing_frames_are_not_taken_for_the_turn_of_an_hour():
    assert name_times([Path(f"{n:04}.png") for n in [*range(60), *range(100, 150)]]).gaps == 1


def test_a_counter_after_a_date_is_no_time_of_day():
    assert not name_times([Path(f"2023-05-01_{n:04}.png") for n in range(40)]).dated


def test_an_ambiguous_order_is_refused_until_it_is_given():
    days = [(day, month) for month in (1, 2, 3) for day in range(1, 11)]
    for index, (day, month) in enumerate(days):
        save(f"data/{day:02}-{month:02}-2023.png", numbered(index))
    with pytest.raises(UserError, match=r"ambiguous.*data.time_format"):
        opened("data")
    data = opened("data", time_format="%d-%m-%Y")
    assert data.all[0].streams["video"][0, :][:, 0, 0, 0].tolist() == list(range(30))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["numbers", "dates", "video"])
def test_no_window_and_no_context_crosses_a_gap(kind, seed):
    starts = np.random.default_rng(seed).choice(np.arange(10, 100, 15), 3, replace=False)
    lost = {start + offset for start in starts for offset in range(4 if kind == "video" else 1)}
    kept = [time for time in range(110) if time not in lost]
    path = "data.mkv" if kind == "video" else "data"
    if kind == "video":
        film(path, [numbered(time) for time in kept], kept)
    else:
        names = dates("%d.%m.%Y %H-%M", count=110, minutes=30) if kind == "dates" else range(110)
        for time in kept:
            save(f"data/{names[time]}.png", numbered(time))
    data = opened(path)
    assert all((np.diff(numbers(data, split)) == 1).all() for split in SPLITS)
    assert data.streams["video"].fps == {"video": 25, "dates": 1 / 1800}.get(kind)
    after = list(range(max(lost) + 1, 110))
    assert context(data, path, len(after))[0][:, 0, 0, 0].tolist() == after
    with pytest.raises(UserError, match=f"gap in time.*only {len(after)} of"):
        context(data, path, len(after) + 1)
    assert len(opened(path, gaps=False).all[0].stretches()) == 1


def test_a_split_stays_where_it_is_at_another_rate_and_size_and_in_a_run_that_follows():
    film("one.mkv", [numbered(time) for time in range(200)])
    run = opened("one.mkv")
    own = {split: set(numbers(run, split).ravel()) for split in SPLITS}
    Path("one.mkv").rename("two.mkv")
    for facts in (run.facts, ledger.inheritance(run.facts)):
        for fps in (10.0, 50.0):
            later = opened("two.mkv", facts, fps=fps, size=(8, 8))
            assert set(numbers(later, "train").ravel()) <= own["train"]
            assert numbers(later, "test").min() >= min(own["test"])


def test_stacks_are_clips_and_single_gifs_are_frames():
    pages = [Image.fromarray(numbered(time)) for time in range(20)]
    Path("data").mkdir()
    pages[0].save("data/cell_1.TIF", save_all=True, append_images=[*pages[1:], pages[0].reduce(4)])
    for time in range(12):
        save(f"data/radar/{time}.gif", numbered(time, seed=1))
    data = opened("data")
    assert {r.name: len(r.times) for r in data.all} == {"cell_1.TIF": 20, "radar": 12}
    for path, last in (("data/cell_1.TIF", 19), ("data/radar", 11)):
        values, skipped = context(data, path, 2)
        assert values[:, 0, 0, 0].tolist() == [last - 1, last] and skipped == last - 1
    text = "ImageJ=1.54\nimages=20\nchannels=2\nframes=10\n"
    pages[0].save("both.tif", save_all=True, append_images=pages[1:], description=text)
    with pytest.raises(UserError, match="channels=2, frames=10"):
        opened("both.tif")


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp4", "libx264"), ("mkv", "libx264"), ("avi", "mpeg4")]
)
@pytest.mark.parametrize("fps", [7.0, 25.0, 40.0])
def test_only_the_end_of_a_video_is_decoded_for_a_forecast(suffix, codec, fps, monkeypatch):
    path = f"long.{suffix}"
    film(path, [numbered(time % 250) for time in range(400)], None, codec, "yuv420p", g="12")
    data = opened(path, fps=fps)
    whole, shown, decoded = data.all[0].streams["video"][0, :], video.shown, []
    monkeypatch.setattr(
        video, "shown", lambda *args: (decoded.append(x) or x for x in shown(*args))
    )
    values, skipped = context(data, path, 5)
    assert np.array_equal(values, whole[-5:]) and skipped == len(whole) - 5 and len(decoded) < 60


def test_a_subclass_reads_clips_its_own_way():
    class Own(Videos):
        @classmethod
        def read_clip(cls, path, signal, options, frames):
            return np.ones((frames, *signal.shape))

    film("a.mkv", [numbered(time) for time in range(20)])
    data = opened("a.mkv")
    assert Own.read_context(Path("a.mkv"), data.streams, data.options, 2, 0).streams["video"].all()


def test_work_on_other_threads_stops_with_the_main_thread():
    started, outcome = Event(), []

    def work(item):
        if item == 0:
            started.wait(1)
            raise KeyboardInterrupt
        try:
            started.set()
            outcome.append(sum(cancellable(range(10**9))))
        except CancelledError:
            outcome.append("stopped")

    with pytest.raises(KeyboardInterrupt):
        for_each("Decoding", work, [0, 1])
    assert outcome == (["stopped"] if started.is_set() else [])


@pytest.mark.parametrize("kind", ["png", "tif", "mkv"])
def test_what_the_model_sees_and_psnr_do_not_depend_on_the_container(kind):
    frames = np.stack([numbered(time) for time in range(40)]).astype(np.uint16)
    seen = []
    for name, gain, offset in (("full", 257, 0), ("twelve", 16, 0), ("warm", 2, 7000)):
        values = frames * gain + offset
        if kind == "mkv":
            film(f"{name}/a.mkv", values, layout="gray16le")
        for time in range(0 if kind == "mkv" else 40):
            save(f"{name}/{time}.{kind}", values[time].astype("f" if kind == "tif" else "H"))
        data = opened(name)
        signal, clip = data.streams["video"], data.batch("test", [0], WINDOW).streams["video"]
        assert signal.peak == 255 * gain and np.array_equal(clip[0, :, 0], values[36:])
        source = f"{name}/a.mkv" if kind == "mkv" else name
        assert np.array_equal(context(data, source, 1)[0][0, 0], values[-1])
        seen.append(units.to_model(clip, signal))
    torch.testing.assert_close(seen[1:], seen[:-1])


@pytest.mark.parametrize("tag", range(1, 9))
def test_orientations_agree_with_pillow_and_masks_turn_with_their_frames(tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    ids = np.zeros((8, 16), np.uint8)
    ids[1, 3] = 1
    for time in range(12):
        save(f"data/images/{time}.png", ids * (100 + time), exif=exif)
        # A mask without the tag can only be told from an upright one by its shape.
        save(f"data/masks/{time}.png", ids, **({} if tag > 4 and time % 2 else {"exif": exif}))
    frames, masks = (array[0, :] for array in opened("data").all[0].streams.values())
    assert np.array_equal(frames[:, 0] > 0, masks == 1)
    turn, upright = Orientation.of_exif(tag), images.read_image(Path("data/images/0.png"))[..., 0]
    assert np.array_equal(turn.upright(ids * 100), upright)
    x, y = turn.upright_points(np.array([3, 1]), upright.shape)
    assert upright[y, x] == 100


@pytest.mark.parametrize(
    "matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (0, 1, -1, 0), (0, 1, 1, 0), (0, -1, -1, 0)]
)
def test_a_display_matrix_moves_each_pixel_where_the_standard_says(matrix):
    picture = np.zeros((32, 48), np.uint8)
    picture[:8, 8:16] = 255
    film("a.mp4", [picture] * 2, codec="libx264", layout="yuv420p")
    data, (a, b, c, d) = bytearray(Path("a.mp4").read_bytes()), matrix
    start = data.index(b"tkhd") + 44
    data[start : start + 20] = struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16)
    Path("a.mp4").write_bytes(data)
    size = video.probe(Path("a.mp4")).size
    frame = next(video.decode(Path("a.mp4"), size, 1, None))[..., 0]
    x, y = 12 - 24, 4 - 16  # from the centre
    found = np.argwhere(frame > 128).mean(0) + 0.5 - np.divide(size, 2)
    assert found.tolist() == [b * x + d * y, a * x + c * y]


def dot(x):
    frame = np.zeros((16, 64), np.uint8)
    frame[7:10, x - 1 : x + 2] = 255
    return frame


@pytest.mark.parametrize(
    ("ticks", "aspect", "scale", "first"),
    [
        ([*range(20), *range(20, 60, 2)], None, (1, 1), 0),
        (None, Fraction(3, 2), (1, 1), 0),
        (None, None, (64, 16), 0),
        (None, None, (1, 1), 1),
    ],
    ids=["variable rate", "wide pixels", "from 0 to 1", "counted from 1"],
)
def test_keypoints_land_on_their_pixels(ticks, aspect, scale, first):
    film("data/a.mp4", [dot(t + 5) for t in range(40)], ticks, "libx264", "yuv420p", aspect)
    for time in range(40):
        person = {"pose_keypoints_2d": [(time + 5) / scale[0], 8 / scale[1], 0.9] * 25}
        path = Path(f"data/a_{time + first:012}_keypoints.json")
        path.write_text(json.dumps({"people": [person]}))
    frames, joints = (array[0, :] for array in opened("data").all[0].streams.values())
    centres = [np.argwhere(frame[0] > 128).mean(0)[::-1] for frame in frames]
    np.testing.assert_allclose(joints[:, 0], centres, atol=0.5)


def coco(names, scale=1):
    size = {"width": 64 * scale, "height": 16 * scale}
    text = {
        "images": [{"id": i, "file_name": name, **size} for i, name in enumerate(names)],
        "annotations": [
            {"image_id": i, "keypoints": [(10 + i) * scale, 8 * scale, 2]}
            for i in range(len(names))
        ],
        "categories": [{"keypoints": ["nose"]}],
    }
    Path("data/labels.json").write_text(json.dumps(text))


@pytest.mark.parametrize(("prefix", "scale"), [("", 1), ("export/val/", 1), ("C:\\sets\\", 2)])
def test_coco_files_find_their_frames_at_their_own_size(prefix, scale):
    for clip in "ab":
        for time in range(12):
            save(f"data/{clip}/{time}.png", dot(5 + time) // (1 + "ab".index(clip)))
    coco([f"{prefix}{clip}/3.png" for clip in "abc"], scale)
    data = opened("data")
    assert [r.streams["joints"][0, 3, 0].tolist() for r in data.all] == [[10, 8], [11, 8]]
    assert data.streams["joints"].names == ("nose",)


@pytest.mark.parametrize("label", ["other_masks/1.png", "a_masks/99.png", "labels.json"])
def test_labels_that_match_nothing_are_an_error(label):
    for time in range(12):
        save(f"data/a/{time}.png", dot(5 + time))
    if label.endswith("json"):
        coco(["elsewhere.png"])
    else:
        save(f"data/{label}", dot(5))
    with pytest.raises(UserError, match=f"match no frame: data/{label}"):
        opened("data")


@pytest.mark.parametrize("size", [(37, 91), (720, 128)])
def test_an_mp4_plays_everywhere_in_its_colours(size):
    video.write_mp4(Path("a.mp4"), [np.full((*size, 3), (200, 40, 60), np.uint8)] * 2, 25)
    with av.open("a.mp4") as container:
        frame = next(container.decode(video=0))
    assert (frame.format.name, frame.colorspace, frame.color_range) == ("yuv420p", 1, 1)
    luma = 16 + 219 / 255 * (0.2126 * 200 + 0.7152 * 40 + 0.0722 * 60)
    assert np.frombuffer(frame.planes[0], np.uint8)[0] == pytest.approx(luma, abs=1.5)


@pytest.mark.parametrize("fps", [0.5, 12, 30, 60, 240])
def test_a_gif_lasts_as_long_as_its_frames(fps):
    video.write_gif(Path("a.gif"), [np.dstack([numbered(t)] * 3) for t in range(60)], fps)
    with Image.open("a.gif") as gif:
        delays = [gif.seek(index) or gif.info["duration"] for index in range(gif.n_frames)]
    assert sum(delays) == pytest.approx(60_000 / fps, abs=10) and min(delays) >= 20
    assert len(delays) == 60 or fps > 50


def test_files_that_cannot_be_used_are_named(cli):
    save("frame_001.png", numbered(0))
    assert "only single images: frame_001.png" in cli("init", "frame_001.png", code=2).stderr
    film("data/a.mkv", [numbered(time) for time in range(20)])
    Path("data/b.mp4").symlink_to("gone.mp4")
    assert "b.mp4 is a link to gone.mp4" in cli("init", "data", code=2).stderr


def test_a_name_that_is_not_utf_8_and_a_clip_of_six_frames_give_a_run(cli):
    for time in range(6):
        save(os.fsdecode(b"data/caf\xe9/%d.png" % time), numbered(time))
    cli("init", "data")
    cli("build", "spec.toml")
    facts = json.loads(Path("runs/spec/run.json").read_text())["facts"]
    assert list(facts["splits"]) == ["caf\\xe9"]


def test_footage_that_is_scaled_encoded_and_named_anew_is_not_tested_on_again():
    def waves(seed, side):
        phases = np.random.default_rng(seed).uniform(0, 6, 3)
        y, x = (np.mgrid[:side, :side] + 0.5) * 6 / side
        moving = [
            np.sin(x + phases[0] + t * phases[1] / 9) * np.cos(y + phases[2]) for t in range(9)
        ]
        return (128 + 100 * np.array(moving)).astype(np.uint8)

    for seed in range(6):
        film(f"old/{seed}.mkv", waves(seed, 32))
        film(f"new/{seed + 1}.mp4", waves(seed, 48), codec="libx264", layout="yuv420p")
    run = opened("old")
    wanted = [f"{int(recording.name[0]) + 1}.mp4" for recording in run.recordings["test"]]
    for facts in (run.facts, Videos.inheritance(run.options, run.facts)):
        assert [recording.name for recording in opened("new", facts).recordings["test"]] == wanted


def test_one_video_in_three_encodings_is_used_once(real_data):
    Path("data").mkdir()
    for path in (real_data / "videos").glob("flower*"):
        Path("data", path.name).symlink_to(path)
    facts = opened("data", size=(18, 32)).facts
    assert len(facts["splits"]) == 1 and len(facts["unused"]) == 2


def test_a_run_from_format_1_weights_keeps_their_split_when_files_are_renumbered_and_resized():
    shutil.copytree(ROOT / "tests/stored/format-1-videos", ".", dirs_exist_ok=True)
    old = json.loads(Path("run/run.json").read_text())["facts"]["splits"]
    Path("data").rename("old")
    Path("data").mkdir()
    for index in range(5):
        Path(f"old/{index}.mp4").rename(f"data/{(index + 1) % 5}.mp4")
    keys = {"train.start_from": "run", "data.size": [24, 24], "data.path": "data"}
    new = vpcore.build("run/spec.toml", "new", overrides=keys).facts["splits"]
    for index in range(5):
        assert new[f"{(index + 1) % 5}.mp4"]["parts"][0][0] == old[f"{index}.mp4"]["parts"][0][0]


def test_an_avi_with_reordered_frames_shows_each_once():
    frames = [numbered(0) // 2 + time for time in range(40)]
    film("a.avi", frames, None, "libx264", "yuv420p", bf="8", b_strategy="0")
    assert opened("a.avi").all[0].stored_frames.tolist() == list(range(40))

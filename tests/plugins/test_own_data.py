"""Users' own files, as they really save them."""

import json
import os
import shutil
import tomllib
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from helpers import drifting
from vpcore.components import Window
from vpcore.media import images, video
from vpcore.testing import check_dataset
from vpcore_fields.arrays import Arrays
from vpcore_videos.videos import Videos

SHORT = {"context": 2, "horizon": 2}
WINDOW = Window(2, 4, 4)
QUICK = ["--set", "train.steps=2", "--set", "eval.clips=2"]


def opened(cls, path, facts=None, **options):
    return cls(cls.Options(path=Path(path), **SHORT | options), facts or {})


def whole(dataset, stream="video"):
    return {recording.name: recording.streams[stream][0, :] for recording in dataset.all}


def save_frames(folder, frames, name="frame{}.png"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(Path(folder, name.format(index)))


def test_of_two_overrides_of_one_key_init_writes_the_later(cli):
    np.save("clips.npy", drifting(frames=24))
    cli("init", "clips.npy", "--set", "train.clip=false", "--set", "train.clip=0.5")
    assert "clip = 0.5" in Path("spec.toml").read_text()


def test_init_train_predict_on_a_messy_folder(cli):
    Path("mes vidéos").mkdir()
    for index, clip in enumerate(drifting(4, 24, (38, 92))):
        video.write_mp4(Path(f"mes vidéos/clip {index}.{'MP4' if index else 'mp4'}"), clip, 25)
    video.write_mp4(Path("mes vidéos/brief.mp4"), drifting(1, 3, (38, 92))[0], 25)
    for litter in (".DS_Store", "._clip 0.mp4", "Thumbs.db", "notes.txt"):
        Path("mes vidéos", litter).write_text("?")
    Image.new("RGB", (9, 9)).save("mes vidéos/cover.png")
    found = cli("init", "mes vidéos", "--set", "data.size=[37, 91]")
    assert "5 clips of 3 to 24 frames" in found.stdout and "brief.mp4" in found.stderr
    assert Image.open("spec.preview.png").width > 91
    assert "exists already" in cli("init", "mes vidéos", code=2).stderr
    cli("train", "spec.toml", *QUICK)
    cli("predict", "runs/spec", "mes vidéos/clip 1.MP4", "-o", "future.mp4")
    assert video.probe(Path("future.mp4"))[:2] == ((38, 92), 25)
    before = json.loads(cli("eval", "--json").stdout)
    shutil.move("future.mp4", "mes vidéos")
    shutil.copytree("runs", "mes vidéos/runs")
    after = json.loads(cli("eval", "--json").stdout)
    assert after["scores"] == before["scores"] and after["notes"][0].endswith("built: future.mp4.")
    Path("mes vidéos/broken.avi").write_bytes(b"RIFF" * 99)
    assert "broken.avi" in cli("build", "spec.toml", "--run", "other", code=2).stderr


def test_numbered_images_keep_their_order_and_their_16_bits():
    levels = np.arange(12, dtype=np.uint16) * 4001
    for clip in range(3):
        save_frames(
            f"data/{clip}", levels.reshape(-1, 1, 1) + np.full((12, 12), 999 * clip, np.uint16)
        )
    check_dataset(Videos, {"path": "data", **SHORT})
    dataset = opened(Videos, "data")
    assert whole(dataset)["0"][:, 0, 0, 0].tolist() == levels.tolist()
    steps = dataset.batch("train", [0], WINDOW).streams["video"][0, :, 0, 0, 0].diff()
    assert steps.tolist() == pytest.approx([4001] * 3)
    colour = np.random.default_rng(0).integers(0, 2**16, (5, 7, 3), np.uint16)
    codec = av.CodecContext.create("png", "w")
    codec.height, codec.width, codec.pix_fmt = 5, 7, "rgb48be"
    Path("deep.png").write_bytes(
        bytes(codec.encode(av.VideoFrame.from_ndarray(colour, format="rgb48be"))[0])
    )
    assert np.array_equal(images.read_image(Path("deep.png")), colour)


def test_the_cache_notices_a_changed_file_and_stays_out_of_the_data():
    save_frames("data", drifting(1, 20)[0])
    before = whole(opened(Videos, "data"))["data"].copy()
    Image.new("RGB", (16, 16)).save("data/frame3.png")
    after = whole(opened(Videos, "data"))["data"]
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)].index(False) == 3
    assert len(list(Path("data").iterdir())) == 20


def test_a_variable_frame_rate_is_put_on_an_even_clock():
    with av.open("uneven.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=16, height=16, pix_fmt="gray")
        for level, tenths in enumerate([0, 1, 4, 5, 7]):
            frame = av.VideoFrame.from_ndarray(
                np.full((16, 16), 50 * level, np.uint8), format="gray"
            )
            frame.pts, frame.time_base = tenths, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())

    def levels(fps):
        return [
            round(frame.mean() / 50) for frame in video.decode(Path("uneven.mkv"), (16, 16), 1, fps)
        ]

    assert levels(10) == [0, 1, 1, 1, 2, 3, 3, 4]
    assert levels(5) == [0, 1, 2, 3]


def test_every_sample_video_is_read_upright_and_for_its_whole_length(real_data):
    clips = whole(opened(Videos, real_data / "videos", fps=10.0, size=(32, 32)))
    assert len(clips) == 9
    for name, clip in clips.items():
        with av.open(real_data / "videos" / name) as container:
            times = [frame.time for frame in container.decode(container.streams.best("video"))]
        assert len(clip) == pytest.approx(
            10 * (times[-1] - times[0]) * len(times) / (len(times) - 1), abs=1.01
        ), name
    assert np.abs(clips["flower.mp4"][:40].astype(int) - clips["flower.webm"][:40]).mean() < 4
    sizes = [video.probe(real_data / "videos" / f"video_{angle}.mov").size for angle in (0, 90)]
    assert sizes[0] == sizes[1][::-1]
    with av.open(real_data / "videos" / "video_90.mov") as container:
        stored = next(container.decode(video=0)).to_ndarray(format="rgb24")
    clockwise = images.fit(np.rot90(stored, -1), (32, 32), 3).transpose(2, 0, 1)
    assert np.abs(clips["video_90.mov"][0].astype(int) - clockwise).mean() < 4


@pytest.mark.parametrize("name", ["take%d.mp4", "pipe:0.mp4"])
def test_neither_a_name_nor_latin_1_metadata_changes_how_a_video_is_read(name):
    video.write_mp4(Path(name), drifting(1, 8)[0], 25)
    Path(name).write_bytes(Path(name).read_bytes().replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(list(video.decode(Path(name), (16, 16), 3, None))) == 8


def test_a_video_that_opens_on_black_keeps_its_colour():
    clip = drifting(1, 30)[0]
    clip[:12] = 0
    video.write_mp4(Path("fade.mp4"), clip, 25)
    assert opened(Videos, "fade.mp4").streams["video"].channels == 3


@pytest.mark.parametrize(
    ("frames", "masks"),
    [
        ("a/images", "a/Masks"),
        ("JPEGImages/a", "Annotations/a"),
        ("a", "a/labels"),
        ("a", "a_masks"),
    ],
)
def test_masks_find_their_frames_and_keep_their_ids(frames, masks):
    save_frames(f"data/{frames}", drifting(1, 20)[0])
    Path("data", masks).mkdir(parents=True)
    mask = Image.fromarray(np.tile(np.array([0, 1, 3, 255], np.uint8).repeat(4), (16, 1))[:, :15])
    mask.putpalette(bytes(range(255, -1, -1)) * 3)
    mask.save(f"data/{masks}/mask_00011.png")
    dataset = opened(Videos, "data")
    (labels,) = whole(dataset, "masks").values()
    assert labels[11, 0, 1::4].tolist() == [0, 1, 3, -1]
    assert (np.delete(labels, 11, axis=0) == -1).all() and len(dataset.streams["masks"].names) == 4


@pytest.mark.parametrize("view", [0, 1, 6, 77, 1023])
def test_jitter_moves_masks_with_their_frames_and_leaves_scored_clips_alone(view):
    for name, ids in enumerate(np.random.default_rng(0).integers(0, 2, (3, 40, 56), np.uint8)):
        save_frames(f"data/{name}/images", [100 + 20 * ids] * 4)
        save_frames(f"data/{name}/masks", [ids] * 4)
    plain, varied = opened(Videos, "data"), opened(Videos, "data", flip=True, jitter=True)
    before = plain.batch("train", [0], WINDOW).streams["video"]
    frames, masks = varied.batch("train", [view], WINDOW).streams.values()
    assert torch.equal(frames, before) == (view == 0)
    assert torch.equal((frames > frames.min()).flatten(), (masks == 1).flatten())
    for split in ("val", "test"):
        assert varied.size(split, WINDOW) == plain.size(split, WINDOW)
        scored = (data.batch(split, [0], WINDOW).streams["video"] for data in (plain, varied))
        assert torch.equal(*scored)


def test_real_masks_train_a_segmentation_head(real_data, cli):
    cli("init", real_data / "masks" / "chair", "--set", "data.size=[32, 48]")
    assert tomllib.loads(Path("spec.toml").read_text())["data"]["horizon"] == 6
    assert "iou" in cli("train", "spec.toml", *QUICK).stdout


def test_openpose_files_beside_a_video_become_a_target(real_data, cli):
    shutil.copytree(
        next(path for path in (real_data / "openpose").iterdir() if path.is_dir()), "data/keypoints"
    )
    video.write_mp4(
        Path("data/Workout-March.mp4"),
        [np.full((720, 1280, 3), n, np.uint8) for n in range(120)],
        30,
    )
    (points,) = whole(opened(Videos, "data"), "joints").values()
    person = json.loads(Path(f"data/keypoints/Workout-March_{7:012}_keypoints.json").read_text())[
        "people"
    ][0]
    assert points[7, 1] == pytest.approx(
        (np.array(person["pose_keypoints_2d"][3:5]) + 0.5) / 10 - 0.5
    )
    cli("init", "data", "--set", "data.size=[18, 32]")
    assert "pdj" in cli("train", "spec.toml", *QUICK).stdout


def test_coco_keypoints_become_a_target():
    save_frames("data/a", drifting(1, 20)[0])
    coco = {
        "images": [{"id": 9, "file_name": "a\\frame10.png"}],
        "annotations": [{"image_id": 9, "keypoints": [4, 6, 2, 0, 0, 0]}],
        "categories": [{"skeleton": [[1, 2]]}],
    }
    Path("data/person_keypoints.json").write_text(json.dumps(coco), "utf-8-sig")
    dataset = opened(Videos, "data")
    points = whole(dataset, "joints")["a"]
    assert points[10, 0].tolist() == [4, 6] and np.isfinite(points).sum() == 2
    assert dataset.streams["joints"].bones == ((0, 1),)


def test_split_folders_are_honoured_and_one_sequence_is_cut_with_gaps():
    for index, name in enumerate(["Train/a", "Train/b", "TEST/c"]):
        save_frames(f"data/{name}", drifting(1, 8, seed=index)[0])
    found = {
        split: [r.name[:-2] for r in own]
        for split, own in opened(Videos, "data").recordings.items()
    }
    assert found == {"train": ["Train"], "val": ["Train"], "test": ["TEST"]}
    np.save("long.npy", drifting(1, 100))
    spans = [own[0].times for own in opened(Arrays, "long.npy").recordings.values()]
    assert spans == [range(66), range(68, 83), range(85, 100)]


def test_a_run_can_be_scored_on_data_that_it_has_never_seen(cli):
    np.save("old.npy", drifting())
    np.save("new.npy", drifting(4, seed=1))
    cli("init", "old.npy")
    cli("train", "spec.toml", "--set", "train.steps=1")
    assert json.loads(cli("eval", "--json", "--set", "data.path=new.npy").stdout)["clips"] == 4


def test_a_subfolder_without_permission_is_named(cli, monkeypatch):
    """Root can read any folder, so the system's refusal is put in by hand."""
    for index, clip in enumerate(drifting(4, 24)):
        (folder := Path("clips", "open" if index else "shut")).mkdir(parents=True, exist_ok=True)
        video.write_mp4(folder / f"{index}.mp4", clip, 25)

    def refusing(function, is_refused):
        def call(path=".", **keywords):
            if not isinstance(path, int) and is_refused(Path(path)):
                raise PermissionError(13, "Permission denied", str(path))
            return function(path, **keywords)

        return call

    monkeypatch.setattr(os, "stat", refusing(os.stat, lambda path: path.parent.name == "shut"))
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).parent.name != "shut")
    monkeypatch.setattr(os, "scandir", refusing(os.scandir, lambda path: path.name == "shut"))
    assert "shut cannot be read: Permission denied" in cli("init", "clips", code=2).stderr

"""KTH on its real videos; the data that we lack on files written in its published layouts."""

import json
import random
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import vpcore
from helpers import TINY
from vpcore import UserError
from vpcore.components import Window
from vpcore.testing import check_dataset
from vpcore_datasets.public import h36m_skeleton as skeleton
from vpcore_datasets.public.h36m import Human36M
from vpcore_datasets.public.kth import Kth
from vpcore_datasets.public.synpick import SynPick

FEW = ["walking/person07_walking_d1", "boxing/person15_boxing_d1", "running/person23_running_d3"]


@pytest.fixture
def kth(real_data):
    Path("kth").mkdir()
    shutil.copy(real_data / "kth" / "00sequences.txt", "kth")
    for name in FEW:
        with zipfile.ZipFile(f"kth/{Path(name).parent}.zip", "w") as archive:
            archive.write(real_data / "kth" / f"{name}_uncomp.avi", f"{Path(name).name}_uncomp.avi")
    return Path("kth")


def test_a_partial_kth_has_both_splits_and_says_so(real_data):
    root = real_data / "kth"
    check_dataset(Kth, {"path": str(root)})
    dataset = Kth(Kth.Options(path=root), {})
    names = {
        split: {recording.name for recording in found}
        for split, found in dataset.recordings.items()
    }
    assert {name[6:8] for name in names["test"]} == {"21", "23"}
    assert names["val"] and not names["val"] & names["train"]
    assert dataset.size("test", Window(10, 40, 40)) == 1000
    assert "partial, with 16 of 599" in dataset.notes[0]
    listed = [range(95), range(95, 185), range(185, 245), range(245, 360)]
    assert spans(dataset) == [range(360)]
    assert spans(Kth(Kth.Options(path=root, protocol="mspred"), {})) == listed
    assert spans(Kth(Kth.Options(path=root), {"validation": []})) == listed  # format 1


def spans(dataset):
    recordings = (recording for found in dataset.recordings.values() for recording in found)
    return [recording.times for recording in recordings if recording.name == "person01_boxing_d1"]


def test_mspred_draws_kth_sequences_equally_and_tests_all_models_on_the_same_clips(real_data):
    options = Kth.Options(path=real_data / "kth", protocol="mspred")
    dataset, long, short = Kth(options, {}), Window(9, 49, 14), Window(9, 14, 14)
    drawn = Counter(cut.recording for cut in dataset.cuts("train", long))
    assert len(set(drawn.values())) == 1 and min(len(r.times) for r in drawn) >= 29
    cuts = list(dataset.cuts("test", long))
    assert cuts == list(dataset.cuts("test", short))
    for recording, _, start in cuts:
        room = max(0, len(recording.times) - 49)
        assert start - recording.times.start == random.Random(1234).randint(0, room)
    old = Kth(options, {"validation": dataset.facts["validation"]})
    assert all(cut.start == cut.recording.times.start for cut in old.cuts("test", long))
    assert len(set(Counter(cut.recording for cut in old.cuts("train", long)).values())) > 1


def test_weights_that_trained_on_a_kth_person_are_not_tested_on_that_person(kth):
    with zipfile.ZipFile(kth / "boxing.zip") as archive:
        (kth / "person18_boxing_d1.avi").write_bytes(archive.read(archive.namelist()[0]))
    first, second = Kth.Options(path=kth), Kth.Options(path=kth, protocol="mspred")
    facts = Kth.inheritance(first, Kth(first, {}).facts)
    persons = [{r.name[6:8] for r in Kth(second, f).recordings["test"]} for f in ({}, facts)]
    assert persons == [{"18", "23"}, {"23"}]


def test_kth_reads_the_same_from_its_zips_and_forecasts_30_frames(kth, real_data):
    zipped, plain = (Kth(Kth.Options(path=path), {}).videos for path in (kth, real_data / "kth"))
    assert len(zipped) == 3
    assert all(
        np.array_equal(r.streams["video"][0], plain[name].streams["video"][0])
        for name, r in zipped.items()
    )
    Path("spec.toml").write_text(
        f'extends = [{json.dumps(str(TINY["sttr"]))}, "data/kth"]\n'
        'eval = { metrics = "mse", samples = 2 }'
    )
    result = vpcore.evaluate(vpcore.train("spec.toml", overrides={"data.path": kth}))
    assert (
        len(result["scores"]["frames"]["mse"]["per_step"]) == 30 and "partial" in result["notes"][0]
    )


def test_without_keypoints_mspred_kth_says_what_to_do(kth):
    with pytest.raises(
        UserError, match=r"(?s)OpenPose.*--set head.keypoints=false --set head.position=false"
    ):
        vpcore.build("mspred-kth", overrides={"data.path": kth})


@pytest.mark.parametrize("source", ["authors", "openpose"])
def test_kth_keypoints_land_on_their_frames_and_flips_swap_sides(kth, source):
    pixels = np.array([[3 + 5 * joint, 60 - 4 * joint] for joint in range(10)])
    for name in (Path(name).name for name in FEW):
        if source == "authors":
            shares = ((pixels + 0.5) / 64).tolist()
            table = {
                f"{name}/image-002_64x64.png": [[0, 0], *shares[1:]],
                f"{name}/image-003_64x64.png": [],
            }
            (kth / f"{name}_keypoints64x64.json").write_text(json.dumps(table))
        else:
            body = np.zeros((25, 3))
            body[[2, 5, 4, 7, 10, 13, 11, 14, 1]] = np.c_[
                (pixels[1:] + 0.5) * [160 / 64, 120 / 64] - 0.5, [1] * 9
            ]
            people = {"people": [{"pose_keypoints_2d": body.ravel().tolist()}]}
            (kth / f"{name}_uncomp_{1:012}_keypoints.json").write_text(json.dumps(people))
    dataset = Kth(Kth.Options(path=kth, protocol="mspred", flip=True), {})
    batch = dataset.batch("train", [0, 1], Window(2, 4, 4))
    plain, mirrored = batch.streams["joints"]
    assert plain[[0, 2, 3]].isnan().all() and plain[1, 0].isnan().all()
    assert plain[1, 1:].tolist() == pixels[1:9].tolist()
    assert mirrored[1, 1].tolist() == [63 - pixels[2, 0], pixels[2, 1]]
    assert batch.streams["centers"][:, 1, 0].tolist() == [[48, 24], [15, 24]]
    assert torch.equal(batch.streams["video"][0].flip(-1), batch.streams["video"][1])
    assert batch.categories[0] in (("walking", "moving"), ("boxing", "standing"))


def test_synpick_in_its_published_layout():
    for episode, split in enumerate(("train", "val", "test")):
        for folder in ("rgb", "masks", "scene_gt"):
            Path("processed", split, folder).mkdir(parents=True)
        poses = {}
        for frame in range(40):
            x = -100 + 5 * min(frame, 24)  # the gripper stops at frame 24
            mask = np.zeros((27, 48), np.uint8)
            mask[:9], mask[:, frame] = 7, 22
            Image.fromarray(mask).save(f"processed/{split}/masks/{episode:06}_{frame:06}.png")
            Image.new("RGB", (48, 27), (frame, 90 * episode, 0)).save(
                f"processed/{split}/rgb/{episode:06}_{frame:06}.png"
            )
            poses[frame] = [
                {"obj_id": 22, "cam_t_m2c": [x, 0, 900]},
                {"obj_id": 7, "cam_t_m2c": [0, 0, 900]},
            ]
        Path(f"processed/{split}/scene_gt/{episode:06}_scene_gt.json").write_text(json.dumps(poses))
    check_dataset(SynPick, {"path": ".", "skip": 4, "context": 2, "horizon": 2})
    dataset, window = SynPick(SynPick.Options(path=Path(), skip=4), {}), Window(2, 4, 4)
    assert [dataset.size(split, window) for split in ("train", "test")] == [18, 5]
    same = SynPick(SynPick.Options(path=Path(), skip=4, test_frames=8), {})
    for own in (window, Window(2, 12, 4)):
        assert sorted(cut.start for cut in same.cuts("test", own)) == [4, 12]
    streams = dataset.batch("train", [0], window).streams
    assert streams["video"][0, :, 0, 0, 0].tolist() == [4, 5, 6, 7]
    assert streams["masks"].unique().tolist() == [0, 7, 22]
    assert streams["centers"][0, 0, 0].tolist() == [int((-80 / 615 + 0.5) * 112), 32]
    keys = {"data.path": ".", "data.skip": 0, "data.context": 2, "data.horizon": 1}
    keys["data.test_frames"] = 6
    assert vpcore.build("mspred-synpick", overrides=keys).summary["clips"]["test"] == 2


def test_forward_kinematics_keeps_bone_lengths_and_agrees_with_scipy():
    rows = np.random.default_rng(0).normal(size=(5, 99))
    rows[0, 9:12] = 0
    found = skeleton.positions(rows)
    turns, places = {0: Rotation.identity(5)}, {0: np.zeros((5, 3))}
    for joint, parent in enumerate(skeleton.PARENTS[1:], 1):
        # The field's row vectors turn each joint by the inverse of its axis-angle.
        turns[joint] = (
            turns[parent] * Rotation.from_rotvec(rows[:, 3 + 3 * joint : 6 + 3 * joint]).inv()
        )
        places[joint] = places[parent] + turns[parent].apply(skeleton.OFFSETS[joint])
        np.testing.assert_allclose(found[:, joint], places[joint], atol=1e-6)
        lengths = np.linalg.norm(found[:, joint] - found[:, parent], axis=1)
        np.testing.assert_allclose(lengths, np.linalg.norm(skeleton.OFFSETS[joint]), atol=1e-6)
    assert all(
        np.allclose(found[:, joint], found[:, twin]) for joint, twin in skeleton.TWINS.items()
    )
    assert np.ptp(found[:, skeleton.FIXED], axis=0).max() == 0


def test_h36m_in_its_published_layout():
    generator, takes = np.random.default_rng(0), {}
    for name in [
        "S1/walking_1",
        "S11/walking_1",
        *(f"S5/{a}_{n}" for a in ("eating", "walking") for n in (1, 2)),
    ]:
        (path := Path("h3.6m/dataset", f"{name}.txt")).parent.mkdir(parents=True, exist_ok=True)
        takes[name] = generator.normal(0, 0.01, (400 + 20 * len(takes), 99)).cumsum(0)
        np.savetxt(path, takes[name], delimiter=",")
    check_dataset(Human36M, {"path": "h3.6m"})
    dataset, window = Human36M(Human36M.Options(path=Path("h3.6m")), {}), Window(10, 35, 35)
    batch = dataset.batch("test", range(512), window)
    draw = np.random.RandomState(1234567890)
    for take in ("S5/walking_1", "S5/walking_2"):
        start = draw.randint(16, len(takes[take]) // 2 - 150) + 40
        clip = batch.streams["motion"][batch.names.index(f"{take}, from frame {start}")]
        np.testing.assert_allclose(
            clip,
            skeleton.positions(takes[take][::2][start : start + 35])[:, skeleton.USED],
            atol=1e-3,
        )
    far = dataset.batch("test", range(512), Window(10, 160, 160))
    assert far.names == batch.names and 110 <= far.lengths.min() < far.lengths.max() == 160
    keys = {
        "data.path": "h3.6m",
        "encoder.enc.width": 4,
        "predictor.model.depth": 1,
        "train.steps": 1,
        "train.batch_size": 2,
    }
    result = vpcore.evaluate(
        vpcore.train("st-transformer-h36m", overrides=keys | {"eval.clips": 8})
    )
    scores = result["scores"]["pose"]
    walking = scores["mpjpe"]["categories"]["walking"]
    assert walking["at_ms"] == {
        str(40 * frame): walking["per_step"][frame - 1] for frame in (2, 4, 8, 10, 25)
    }
    assert walking["up_to_ms"]["1000"] == pytest.approx(walking["mean"])
    assert 1 < scores["mpjpe_32"]["mean"] < scores["mpjpe"]["mean"]

"""Reading and writing BVH files."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pybvh
import pytest
from motion_helpers import (
    FIGURE,
    TINY_RUN,
    TRAVEL,
    ZXY,
    moved,
    positions,
    rows_in,
    swaying,
    with_channels,
    write_take,
    write_takes,
)
from scipy.spatial.transform import Rotation

import vpcore
from vpcore import UserError
from vpcore.testing import check_dataset
from vpcore_motion.bvh import Bvh
from vpcore_motion.euler import to_euler
from vpcore_motion.takes import read_take

SKELETONS = {
    "plain": FIGURE,
    "position channels": with_channels(dict.fromkeys(range(7), TRAVEL + ZXY)),
    "root only rotates": with_channels({0: ZXY}),
    "lacking channels": with_channels(
        {0: "Zposition Yrotation Xposition", 1: "", 3: "Xrotation", 5: "Yrotation Xrotation"}
    ),
    "mixed orders": with_channels(
        {0: "Xrotation Yrotation Zrotation " + TRAVEL, 3: "Yrotation Xrotation Zrotation"}
    ),
}


def opened(path, **options):
    return Bvh(Bvh.Options(path=Path(path), context=3, horizon=4, **options), {})


@pytest.mark.parametrize("joints", SKELETONS.values(), ids=SKELETONS)
def test_any_channels_are_read_forecast_and_written(joints):
    overrides = TINY_RUN | {"data.path": write_takes("takes", joints)}
    model = vpcore.load(vpcore.train("pose-small", overrides=overrides))
    rows = swaying(joints, seed=9, degrees=170)
    clip = write_take("clip.bvh", joints, rows)
    np.testing.assert_allclose(read_take(clip).states[..., :3], positions(joints, rows), atol=1e-9)

    forecast = model.predict(clip, horizon=9)
    forecast.save("future.bvh")
    world = forecast["pose"][0] + forecast["root"][0, :, None]
    np.testing.assert_allclose(positions(joints, rows_in("future.bvh")), world, atol=5e-3)
    assert Path("future.bvh").read_text().startswith(clip.read_text().partition("Frames")[0])


def test_a_body_that_travels_below_a_fixed_reference_is_the_skeleton():
    below = [
        (name, 1 + (-1 if parent is None else parent), *more) for name, parent, *more in FIGURE
    ]
    joints = (("Reference", None, (0, 0, 0), TRAVEL + ZXY), *below)
    rows = np.hstack([np.tile([5, 0, 7, 0, 0, 40], (24, 1)), swaying(FIGURE)])
    take = read_take(write_take("take.bvh", joints, rows))
    assert take.names[0] == "Hips"
    np.testing.assert_allclose(take.states[..., :3], positions(joints, rows)[:, 1:], atol=1e-9)
    np.testing.assert_allclose(take.continued(take.states).rows, rows, atol=1e-6)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \n\n").replace(" ", "\t ").encode(),
        lambda text: text.replace("\n\t{", " {").replace("End Site", "End site").encode(),
        lambda text: text.replace("rotation", "Rotation").replace("MOTION", "Motion").encode(),
    ],
)
def test_files_as_programs_save_them(resave):
    joints = [(f"Bip01 {name} é", *more) for name, *more in FIGURE]
    clean = write_take("clean.bvh", joints)
    Path("other.BVH").write_bytes(resave(clean.read_text("utf-8")))
    take = read_take(Path("other.BVH"))
    assert take.names == tuple(name for name, *_ in joints)
    assert np.array_equal(take.states, read_take(clean).states)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Frames: 24", "Frames: 25", "says Frames: 25, but has 24"),
        ("0.0333333", "0", "Frame Time '0'"),
        ("OFFSET 0 30 0", "OFFSET 0 3,0 0", "line 8: expected a number such as -1.5, got '3,0'"),
        ("Xposition", "Xscale", "line 5: expected one of Xposition"),
        ("0.0333333\n", "0.0333333\n1 2\n", "line 52: has 2 values, but the hierarchy has 24"),
        ("}\nMOTION", "MOTION", "expected }"),
        ("MOTION", "", "lacks the lines MOTION"),
    ],
)
def test_a_broken_file_is_refused_with_the_place(old, new, message):
    path = write_take("take.bvh")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=f"take.bvh.*{message}"):
        read_take(path)


@pytest.mark.parametrize(
    ("joints", "message"),
    [
        (FIGURE[:-1], "has 6 joints, not 7; lacks RightFoot"),
        ((*FIGURE[:-1], ("Paw", *FIGURE[-1][1:])), "adds Paw; lacks RightFoot"),
        ((*FIGURE[:-1], ("RightFoot", 0, *FIGURE[-1][2:])), "RightFoot hangs on Hips, not RightUp"),
        (with_channels({4: "Xrotation"}), "LeftFoot turns only about X"),
    ],
)
def test_another_skeleton_is_refused_with_what_differs(joints, message):
    write_take(write_takes("takes") / "odd.bvh", joints)
    with pytest.raises(UserError, match=f"odd.bvh: {message}"):
        opened("takes")


@pytest.mark.parametrize(("degrees", "up"), [(0, (0, 1, 0)), (90, (0, 0, 1)), (180, (0, -1, 0))])
def test_the_up_axis_is_found_and_clips_turn_about_it(degrees, up):
    tilt = Rotation.from_euler("x", degrees, degrees=True)
    for seed in range(5):
        write_take(f"takes/{seed}.bvh", rows=moved(swaying(FIGURE, seed), tilt))
    data = opened("takes")
    assert data.streams["body"].up == up
    clip = data.takes["0.bvh"].states.astype(np.float32)
    quarter, found = Rotation.from_rotvec(np.pi / 2 * np.array(up)), data.viewed("body", clip, 6)
    np.testing.assert_allclose(found[:, 4, :3], quarter.apply(clip[:, 4, :3]), atol=1e-3)
    turns = [Rotation.from_quat(x[:, 4, 3:], scalar_first=True) for x in (found, clip)]
    assert turns[0].approx_equal(quarter * turns[1], atol=1e-4).all()


def test_fine_tuning_keeps_the_frame_that_the_weights_know_and_finds_its_own_floor():
    parent = opened(write_takes("takes"))
    parent.facts["stance"] |= {"across": [6, 4], "floor": 50.0}
    body = Bvh(parent.options, Bvh.inheritance(parent.options, parent.facts)).streams["body"]
    assert body.groups["across"] == (6, 4) and body.floor == parent.streams["body"].floor


def test_other_speeds_add_no_frame_of_another_split():
    data = opened(write_take("take.bvh", frames=200), speeds=(0.5, 2))
    reach = {}
    for split, recordings in data.recordings.items():
        paths = [x.streams["body"][0, x.times.start : x.times.stop, 0, 2] for x in recordings]
        reach[split] = np.concatenate(paths)
        if split == "train":
            speeds = [np.diff(path).mean() * 30 for path in paths]
            assert speeds == pytest.approx([100, 50, 200], rel=0.02)
    assert reach["train"].max() < min(reach["val"].min(), reach["test"].min())


def test_a_mirrored_clip_is_the_other_side_doing_the_same():
    data = opened(write_takes("takes", frames=76), turn=False, mirror=True)
    clip = data.takes["0.bvh"].states.astype(np.float32)
    found, twins = data.viewed("body", clip, 1), [0, 1, 2, 5, 6, 3, 4]
    np.testing.assert_allclose(found[..., :3], clip[:, twins, :3] * [1, 1, -1])
    for child, parent in data.streams["body"].bones:
        turn = Rotation.from_quat(found[:, parent, 3:], scalar_first=True)
        offsets = turn.inv().apply(found[:, child, :3] - found[:, parent, :3])
        assert np.ptp(offsets, axis=0).max() < 1e-3
        np.testing.assert_allclose(offsets[0], FIGURE[child][2], atol=8)
    check_dataset(Bvh, {"path": "takes", "mirror": True, "context": 3, "horizon": 4})


@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_euler_angles_go_on_through_gimbal_lock_and_whole_turns(axes):
    angles = np.radians(np.linspace([400, 0, -30], [900, 180, -400], 61))
    matrices = Rotation.from_euler("".join("XYZ"[axis] for axis in axes), angles).as_matrix()
    found, regular = to_euler(matrices, axes, angles[0]), np.arange(61) != 30
    np.testing.assert_allclose(found[regular], angles[regular], atol=1e-6)
    again = Rotation.from_euler("".join("XYZ"[axis] for axis in axes), found).as_matrix()
    np.testing.assert_allclose(again, matrices, atol=1e-6)


def test_predict_continues_a_take_at_its_own_rate_for_another_reader(cli):
    vpcore.train("pose-small", "run", overrides=TINY_RUN | {"data.path": write_takes("takes")})
    # 120 frames a second, with a last frame that a grid from the first one would miss.
    clip = write_take("clip.bvh", fps=120, frames=63)
    cli("predict", "run", clip, "-o", "out.bvh", "--samples", 2)
    cli("predict", "run", clip, "-o", "out.npz", "--samples", 2)
    cli("predict", "run", clip, "-o", "whole.bvh", "--with-context")
    saved, before = np.load("out.npz"), pybvh.read_bvh_file(clip).joint_positions()
    assert saved["root"].shape == (2, 4, 3) and not saved["pose"][:, :, 0].any()
    for sample in range(2):
        future = pybvh.read_bvh_file(f"out-{sample + 1}.bvh")
        joints = future.joint_positions()
        assert future.frame_time == pytest.approx(1 / 120) and len(joints) == 16
        world = saved["pose"][sample] + saved["root"][sample, :, None]
        np.testing.assert_allclose(joints[3::4], world, atol=5e-3)
        step = np.abs(before[-1] - before[-2]).max()
        assert np.abs(joints[0] - before[-1]).max() < 2 * step
    assert np.array_equal(rows_in("whole.bvh")[:63], rows_in(clip))
    assert not np.allclose(saved["pose"][0], saved["pose"][1])
    np.save("states.npy", saved["skeleton"][0])
    assert "was an array" in cli("predict", "run", "states.npy", "-o", "x.bvh", code=2).output


def test_real_takes_agree_with_another_reader_and_lose_only_an_added_t_pose(real_data):
    for path in [*real_data.glob("bvh/cmu/*.bvh"), *real_data.glob("bvh/accad/*_C0[12]*.bvh")]:
        wanted = pybvh.read_bvh_file(path).joint_positions()[int(path.parent.name == "cmu") :]
        np.testing.assert_allclose(read_take(path).states[..., :3], wanted, atol=1e-8)


def test_real_takes_with_position_channels_are_written_as_they_were_read(real_data):
    paths = sorted(real_data.glob("bvh-position-channels/*.bvh"))
    assert paths
    for path in paths:
        take = read_take(path)
        found = take.continued(take.states[-1:]).rows
        np.testing.assert_allclose(found, take.file.rows[-1:], atol=1e-6)

"""The models, scores and pictures of motion."""

from pathlib import Path
from types import SimpleNamespace

import attrs
import numpy as np
import pytest
import torch
from motion_helpers import FIGURE, TINY_RUN, moved, positions, swaying, write_take, write_takes
from PIL import Image
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import vpcore
from helpers import PLUGINS, ROOT, read_spec
from vpcore.components import Task
from vpcore.media import bodies, poses
from vpcore.signals import Signal
from vpcore_motion.drift import drifted
from vpcore_motion.kinematics import Body
from vpcore_motion.rigidity import Rigidity
from vpcore_motion.takes import read_take

BONES = tuple((child, joint[1]) for child, joint in enumerate(FIGURE) if child)
POSE = Signal(kind="pose", shape=(7, 3), bones=BONES)
BODY = Signal(kind="skeleton", shape=(7, 7), bones=BONES, floor=0.0, groups={"across": (3, 5)})


def metric(name, signal):
    cls = PLUGINS.load("metric", name)
    return cls(cls.Options(), signal)


def mean(score):
    return (score.value * score.weight).sum((0, 1)) / score.weight.sum((0, 1))


def lengths(joints):
    children, parents = np.transpose(BONES)
    return np.linalg.norm(joints[..., children, :] - joints[..., parents, :], axis=-1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("motion")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        overrides = TINY_RUN | {"data.path": write_takes(folder / "takes")}
        return vpcore.train("pose-small", folder / "run", overrides=overrides)


@pytest.mark.parametrize("seed", range(3))
def test_a_forecast_goes_and_turns_with_the_actor(run, seed):
    random, rows, model = np.random.default_rng(seed), swaying(FIGURE, seed), vpcore.load(run)
    turn = Rotation.from_euler("y", random.uniform(0, 2 * np.pi))
    shift = random.normal(0, 500, 3) * [1, 0, 1]
    here = model.predict(write_take("here.bvh", rows=rows), horizon=10)
    there = model.predict(write_take("there.bvh", rows=moved(rows, turn, shift)), horizon=10)
    np.testing.assert_allclose(there["root"][0], turn.apply(here["root"][0]) + shift, atol=0.02)
    np.testing.assert_allclose(there["pose"][0, -1], turn.apply(here["pose"][0, -1]), atol=0.02)


def test_another_actor_keeps_their_own_bones_far_past_the_horizon(run):
    tall = [(name, parent, np.multiply(offset, 1.3), own) for name, parent, offset, own in FIGURE]
    pose = vpcore.load(run).predict(write_take("tall.bvh", tall), horizon=200, samples=2)["pose"]
    wanted = np.linalg.norm([joint[2] for joint in tall[1:]], axis=1)
    np.testing.assert_allclose(lengths(pose) / wanted, 1, atol=1e-3)


def test_only_steps_past_the_horizon_count_as_fed_back(run):
    clip = write_take("clip.bvh")
    first, second = (
        vpcore.load(run, overrides={"predictor.model.feedback_noise": x}).predict(clip, 8)["pose"]
        for x in (0, 1)
    )
    assert np.array_equal(first[:, :4], second[:, :4])
    assert not np.allclose(first[:, 4], second[:, 4])


def test_a_drifted_context_is_slower_and_keeps_its_bones():
    states = torch.tensor(read_take(write_take("take.bvh")).states[None, :10]).float()
    found = drifted(Body(BODY), states.expand(50, -1, -1, -1)).numpy()[..., :3]
    np.testing.assert_allclose(lengths(found) / lengths(states[0, -1, :, :3].numpy()), 1, atol=1e-4)
    shares = np.ptp(found[:, :, 0, 2], axis=1) / np.ptp(states[0, :, 0, 2].numpy())
    assert 0.64 < shares.min() < 0.7 and 0.95 < shares.max() < 1.01


def test_a_stream_of_skeletons_forecasts_as_the_file_does(run):
    model, clip = vpcore.load(run), write_take("clip.bvh")
    stream = model.stream()
    for state in read_take(clip).states:
        stream.push(state)
    np.testing.assert_allclose(stream.forecast()["root"], model.predict(clip)["root"], atol=1e-3)


def test_eval_has_the_fields_scores_beside_both_baselines(run):
    result = vpcore.evaluate(run)
    assert result["scores"]["pose"]["bone_stretch"]["mean"] < 1e-5
    assert result["scores"]["pose"]["fde"]["best"] < result["scores"]["pose"]["fde"]["mean"]
    errors = {name: x["root"]["root_error"]["mean"] for name, x in result["baselines"].items()}
    # The figure goes at 100 a second, so the mean of four steps lies 2.5 frames on.
    assert errors["copy_last"] == pytest.approx(2.5 * 100 / 30, rel=0.05)
    assert errors["constant_velocity"] < 0.3


@pytest.mark.parametrize("name", ["st-transformer", "st-sttr"])
def test_the_transformers_write_bvh_with_whole_bones(name):
    overrides = {key: x for key, x in TINY_RUN.items() if key != "predictor.model"}
    overrides |= {"data.path": write_takes("takes"), "encoder.enc.width": 8}
    run = vpcore.train(ROOT / "examples" / f"{name}-bvh.toml", overrides=overrides)
    vpcore.load(run).predict("takes/0.bvh", horizon=12).save("out.bvh")
    future, take = read_take(Path("out.bvh")).poses, read_take(Path("takes/0.bvh")).poses
    assert len(future) == 12
    np.testing.assert_allclose(lengths(future) / lengths(take[-1]), 1, atol=1e-4)


@pytest.mark.parametrize("axes", [2, 3])
def test_arrays_with_actions_keep_the_contexts_bones_and_see_no_later_action(axes):
    clips = np.stack([positions(FIGURE, swaying(FIGURE, seed)) for seed in range(6)])
    if axes == 2:
        rows = [swaying(FIGURE, seed) * ([1, 1, 0] + [1, 0, 0] * 7) for seed in range(6)]
        clips = np.stack([positions(FIGURE, own) for own in rows])[..., :2]
    actions = np.random.default_rng(0).normal(size=(6, 24, 2))
    np.savez("data.npz", poses=clips, push=actions)
    keys = {"use": "arrays", "path": "data.npz", "key": "poses", "actions": ["push"]}
    overrides = {"data": keys} | TINY_RUN | {"predictor.model.from": ["motion", "push"]}
    model = vpcore.load(vpcore.train("pose-small", overrides=overrides))
    clip, late = 1.2 * clips[0, :3], actions[0].copy()
    late[4:] += 1
    first, second = (model.predict(clip, 11, inputs={"push": x}) for x in (actions[0], late))
    assert list(first) == ["pose"]
    np.testing.assert_allclose(lengths(first["pose"]) / lengths(clip[-1]), 1, atol=1e-4)
    assert np.array_equal(first["pose"][:, :2], second["pose"][:, :2])
    assert not np.allclose(first["pose"][:, 2], second["pose"][:, 2])


def test_bones_are_found_only_where_distances_hold():
    takes = [positions(FIGURE, swaying(FIGURE, seed, degrees=40)) for seed in range(3)]
    assert {tuple(bone) for bone in bodies.measure(takes)["bones"]} == set(BONES)
    assert not bodies.measure([np.random.default_rng(0).normal(size=(50, 5, 3))])["bones"]


def test_a_rigid_part_keeps_its_bones_though_other_links_are_shorter():
    chest = [(f"Rib{x}", 1, (x, 40 - x, z), "") for x, z in ((3, 9), (-4, 7), (6, -5), (0, 8))]
    joints = (*FIGURE, *chest, ("Arm", 7, (30, 0, 0), ""))
    joints = (*joints[:7], (*joints[7][:3], FIGURE[1][3]), *joints[8:])
    takes = [positions(joints, swaying(joints, seed, degrees=40)) for seed in range(3)]
    signal = Signal(kind="pose", shape=(12, 3), **bodies.signal_fields(bodies.measure(takes)))
    true = [(child, joint[1]) for child, joint in enumerate(joints) if child]
    assert set(signal.bones) != set(true)
    start = torch.tensor(takes[0][None, :1]).float()
    found = Rigidity(signal)(start + 5 * torch.randn(1, 6, 12, 3), start, None)
    for child, parent in true:
        distances = (found[0, :, child] - found[0, :, parent]).norm(dim=-1)
        np.testing.assert_allclose(distances, np.linalg.norm(joints[child][2]), rtol=1e-4)


def test_keys_for_one_data_set_yield_to_the_users():
    assert set(read_spec("pose-small").nodes) == {"model", "pose", "root", "skeleton"}
    assert set(read_spec("pose-small", ["data.use=arrays"]).nodes) == {"model", "pose"}
    spec = read_spec("pose-small", ["head.root=false", "data.turn=true", "eval.metrics=['ade']"])
    assert "root" not in spec.nodes and spec.data.options.turn and spec.eval.metrics == ("ade",)


def test_ade_fde_and_apd_are_those_of_dlow():
    truth, *samples = torch.randn(3, 1, 5, 7, 3, dtype=torch.float64)
    distances = np.linalg.norm((samples[0] - truth).reshape(5, -1), axis=1)
    assert mean(metric("ade", POSE).score(samples[0], truth)) == pytest.approx(distances.mean())
    assert mean(metric("fde", POSE).score(samples[0], truth)) == pytest.approx(distances[-1])
    apd = metric("apd", POSE).score_ensemble(torch.stack(samples), truth)
    assert mean(apd) == pytest.approx(pdist(torch.stack(samples).flatten(1)).mean())


def test_bone_stretch_is_a_share_and_leaves_out_bones_without_length():
    truth = torch.randn(2, 3, 7, 3)
    truth[:, :, 1] = truth[:, :, 0]
    assert mean(metric("bone_stretch", POSE).score(0.9 * truth + 5, truth)) == pytest.approx(0.1)


def test_the_speed_ratio_pools_the_moves_that_the_truth_has():
    truth = torch.randn(3, 5, 7, 3)
    truth[0] = truth[0, 0]
    forecast = 0.25 * truth + 5
    truth[1, 2, 4] = torch.nan
    forecast[1, 2, 4] = 100
    speed = metric("speed_ratio", POSE)
    score = speed.score(forecast, truth)
    assert speed.summarise(mean(score), torch.ones(2)) == pytest.approx(0.25)
    assert not score.weight[:, 0].any()
    assert not speed.score(forecast[:, :1].expand_as(truth), truth).value[..., 0].any()


def test_only_joints_on_the_floor_slide():
    pose = torch.tensor(positions(FIGURE, np.zeros((1, 24)))).float()
    pose[:, 6, 1] += 20
    standing = torch.nn.functional.pad(pose, (0, 4)).expand(1, 5, -1, -1)

    def gliding(speed, joint):
        states = standing.clone()
        states[0, :, joint, 0] += speed * torch.arange(5)
        return states

    sliding, ratio = metric("foot_sliding", BODY), metric("foot_sliding_ratio", BODY)
    assert mean(sliding.score(gliding(3, 4), standing)) == pytest.approx(3)
    assert mean(sliding.score(gliding(3, 6), standing)) == 0
    means = mean(ratio.score(gliding(3, 4), gliding(2, 4)))
    assert ratio.summarise(means, torch.ones(2)) == pytest.approx(1.5)


def test_the_skeletons_energy_is_the_fair_score_and_blind_to_a_quaternions_sign():
    truth = torch.tensor(read_take(write_take("take.bvh")).states[None])
    size = np.linalg.norm(FIGURE[3][2]) + np.linalg.norm(FIGURE[4][2])
    samples = torch.stack([truth, truth])
    samples[..., 0] += torch.tensor([3.0, 7.0])[:, None, None, None]
    samples[0, ..., 3:] *= -1
    energy = metric("skeleton_energy", BODY)
    wanted = energy.options.root * (5 - 4 / 2) / size
    assert mean(energy.score_ensemble(samples, truth)) == pytest.approx(wanted, rel=1e-3)


def test_constant_velocity_counts_in_frames():
    task = Task(signal=Signal(kind="path", shape=(3,)), context=(-4, -2, 0), times=(2, 6))
    context = torch.tensor([[[9.0, 9, 9], [0, 0, 1], [2, 4, 1]]])
    (forecast,) = PLUGINS.load("baseline", "constant_velocity")(task).forecast(context, None, {})
    assert forecast.tolist() == [[[4, 8, 1], [8, 16, 1]]]


def test_pictures_show_the_stride_whatever_the_heading_and_the_up_axis():
    def last_picture(turn, signal):
        rows = moved(swaying(FIGURE), turn)
        states = read_take(write_take("take.bvh", rows=rows)).states
        _, (future,) = poses.staged(signal, states[:10], [states[10:]])
        return np.asarray(poses.render_pose(future[-1], signal), float), future

    plain, future = last_picture(Rotation.identity(), BODY)
    travel = future[-1, 0] - future[0, 0]
    assert travel[0] > 1.5 * abs(travel[2])
    turned, _ = last_picture(
        Rotation.from_euler("yx", [2, np.pi / 2]), attrs.evolve(BODY, up=(0, 0, 1))
    )
    # The floor's tiles lie elsewhere, and differ by less than this.
    assert (np.abs(turned - plain) > 40).mean() < 1e-3
    assert (plain == poses.TRAIL_COLOUR).all(-1).any()


def test_an_animation_has_every_sample_at_the_datas_rate(run):
    vpcore.load(run).predict(write_take("clip.bvh"), horizon=6, samples=3).save("out.gif")
    with Image.open("out.gif") as image:
        assert image.size == (3 * poses.POSE_SIDE, poses.POSE_SIDE) and image.n_frames == 6
        durations = [image.seek(frame) or image.info["duration"] for frame in range(6)]
    assert sum(durations) == pytest.approx(200, abs=10)


def test_a_skeletons_forecast_exports_to_onnx(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    vpcore.export(run, "model.onnx")
    context = torch.tensor(read_take(write_take("clip.bvh")).states[None, -3:]).float()
    noise = torch.randn(1, 1, 32)
    given = SimpleNamespace(normal=lambda node, ticks, like: noise)
    with torch.no_grad():
        wanted = vpcore.load(run).model(context, noise=given)
    inputs = {"context": context.numpy(), "noise_model": noise.numpy()}
    outputs = onnxruntime.InferenceSession("model.onnx").run(list(wanted), inputs)
    for found, values in zip(outputs, wanted.values(), strict=True):
        np.testing.assert_allclose(found, values, atol=1e-2)

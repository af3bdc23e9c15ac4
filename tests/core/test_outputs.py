"""A command replaces its own earlier output, and nothing else."""

import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vpcore
from helpers import TINY, drifting
from vpcore import UserError
from vpcore.errors import printable
from vpcore.forecasting import Forecast
from vpcore.runs.outputs import output
from vpcore.signals import Signal, Variable

PICTURE = Signal(kind="image", shape=(3, 16, 16))


def forecast(samples=1, steps=3, seed=0, head="frames", **more):
    values = drifting(samples, steps, seed=seed).astype(np.float32)
    times = {head: list(range(1, steps + 1))}
    return Forecast({head: values}, times, {head: PICTURE}, 25, 255, **more)


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["a.npz", "a.MP4", "né w/a.gif"])
def test_an_earlier_forecast_is_replaced_until_the_user_changes_it(name):
    forecast().save(name)
    first = Path(name).read_bytes()
    forecast(seed=1).save(name)
    assert Path(name).read_bytes() != first
    Path(name).write_bytes(Path(name).read_bytes()[::-1])
    before = contents()
    with pytest.raises(UserError, match="will not overwrite"):
        forecast().save(name)
    assert contents() == before


def test_neither_another_kind_of_output_nor_a_link_is_replaced():
    with output(Path("a.npz"), "model") as draft:
        draft.write_text("weights")
    forecast().save("b.npz")
    Path("link.npz").symlink_to("b.npz")
    for name in ("a.npz", "link.npz"):
        with pytest.raises(UserError, match="will not overwrite"):
            forecast().save(name)


def test_a_new_series_takes_the_place_of_all_of_the_old_one():
    forecast(samples=2, steps=5).save("out")
    Path("out/notes.txt").write_text("mine")
    forecast(steps=2).save("out")
    assert names("out") == ["frames_0001.png", "frames_0002.png", "notes.txt"]


@pytest.mark.parametrize("name", ["frames_0001.png", "frames_0030.png", "IMG_1.JPG"])
def test_a_series_never_joins_the_users_frames(name):
    Path("camera").mkdir()
    Image.new("RGB", (4, 4)).save(f"camera/{name}")
    before = contents()
    with pytest.raises(UserError, match=name):
        forecast().save("camera")
    assert contents() == before and names("camera") == [name]


def test_files_beside_the_output_are_one_set():
    def write(*files):
        with output(Path("out.bvh"), "forecast") as draft:
            for name in files:
                draft.with_name(name).write_text("new")

    write("out-1.bvh", "out-2.bvh")
    write("out.bvh")
    assert names() == ["out.bvh"]
    Path("out-2.bvh").write_text("mine")
    with pytest.raises(UserError, match=r"out-2\.bvh"):
        write("out-1.bvh", "out-2.bvh")
    assert contents() == {Path("out.bvh"): b"new", Path("out-2.bvh"): b"mine"}


@pytest.mark.parametrize("name", ["forecast.gif", "checkpoints", "scores/new.npz"])
def test_the_files_of_a_run_are_refused(trained, name):
    shutil.copytree(trained.path, "run")
    with pytest.raises(UserError, match="belongs to the run"):
        forecast().save(f"run/{name}")
    forecast().save("run/future.gif")


def test_predict_leaves_the_training_data_and_its_clip_alone(cli):
    np.savez("data.npz", x=drifting())
    np.save("new.npy", drifting(1)[0])
    keys = {"data.use": "arrays", "data.path": "data.npz"}
    vpcore.train(TINY["simvp"], "run", overrides=keys)
    before = contents()
    cli("predict", "run", "new.npy", "-o", "data.npz", code=2)
    assert contents() == before
    said = cli("predict", "run", "new.npy", "-o", "out.npz", "--samples", 3).stderr
    assert "all the same" in said
    cli("predict", "run", "new.npy", "-o", "out.npz")
    assert "made from" in cli("predict", "run", "out.npz", "-o", "out.npz", code=2).stderr
    error = cli("predict", "run", "new.npy", "-o", "a.gif", "--option", "contxt=true", code=2)
    assert "Did you mean 'context'" in error.stderr


def test_many_samples_make_a_grid():
    forecast(samples=300, steps=2).save("many.mp4")
    with av.open("many.mp4") as container:
        assert [(f.width, f.height) for f in container.decode(video=0)] == [(288, 272)] * 2


def test_the_context_can_come_before_the_future():
    context = np.full((2, 16, 16, 3), 255 * np.arange(2)[:, None, None, None], np.float32)
    forecast(context={"frames": context}).save("both.gif", context=True)
    with Image.open("both.gif") as animation:
        frames = []
        for index in range(animation.n_frames):
            animation.seek(index)
            frames.append(np.asarray(animation.convert("RGB")))
    assert len(frames) == 5
    np.testing.assert_array_equal(frames[:2], context)
    assert all(np.abs(frame[-1] - np.array([255, 140, 0])).max() < 16 for frame in frames[2:])


def test_a_head_can_have_any_name():
    saved = forecast(head="file")
    saved.save("a.npz")
    np.testing.assert_array_equal(np.load("a.npz")["file"], saved["file"])


@given(st.text(st.characters(max_codepoint=0xDFFF, exclude_categories=())))
def test_no_control_character_reaches_the_terminal(text):
    shown = printable(text)
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in shown if c not in "\n\t")
    shown.encode()
    assert shown == text or not text.isprintable()


def test_messages_and_results_spell_out_escapes(cli):
    assert r"\x1b[2J" in cli("eval", "\x1b[2J", code=2).stderr
    assert r"Run: a\x1b]0;b\x07" in cli("build", TINY["simvp"], "--run", "a\x1b]0;b\x07").stdout


def test_sixteen_bit_frames_come_back_as_such():
    counts = Variable.spanning("intensity", 100, 4000, floor=0, ceiling=65535)
    signal = Signal(kind="image", shape=(1, 2, 2), variables=(counts,))
    values = np.float32([0, 300.4, 4095, 65535]).reshape(1, 1, 2, 2, 1)
    Forecast({"frames": values}, {"frames": [1]}, {"frames": signal}, None).save("out")
    assert np.asarray(Image.open("out/frames_0001.png")).tolist() == [[0, 300], [4095, 65535]]


def test_an_input_comes_from_its_own_file(cli):
    actions = np.random.default_rng(0).normal(size=(6, 12, 2)).astype(np.float32)
    keys = {"data": {"use": "arrays", "actions": ["actions"]}, "train.steps": 1}
    keys["predictor.model.from"] = ["enc.vector", "actions"]
    np.savez("data.npz", frames=drifting(), actions=actions)
    run = vpcore.train(TINY["svg-det"], "run", data="data.npz", overrides=keys)
    clip = drifting(1, 5)[0]
    np.save("clip.npy", clip)
    np.save("plan.npy", actions[0])
    command = ["predict", "run", "clip.npy", "-o", "out.npz"]
    assert "--input actions=FILE" in cli(*command, code=2).stderr
    assert "NAME=FILE" in cli(*command, "--input", "plan.npy", code=2).stderr
    cli(*command, "--input", "actions=plan.npy")
    wanted = vpcore.load(run).predict(clip, inputs={"actions": actions[0]})["frames"]
    np.testing.assert_array_equal(np.load("out.npz")["frames"], wanted)


def test_pictures_leave_out_what_the_data_does_not_cover_and_arrays_do_not():
    warmth = Variable.spanning("sst", 270, 300)
    signal = Signal(kind="image", shape=(1, 16, 16), variables=(warmth,), missing=True)
    values = np.full((1, 1, 16, 16, 1), 280, np.float32)
    context = np.repeat(values[0], 2, axis=0)
    context[:, :4] = context[0, 4:8] = np.nan
    saved = Forecast({"a": values}, {"a": [1]}, {"a": signal}, None, context={"a": context})
    saved.save("out")
    saved.save("out.npz")
    pixels = np.asarray(Image.open("out/a_0001.png"))
    is_sea = (pixels == pixels[-1, -1]).all(-1)
    assert is_sea[4:].all() and not is_sea[:4].any()
    assert np.isfinite(np.load("out.npz")["a"]).all()

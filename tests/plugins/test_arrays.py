"""Arrays in .npy, .npz and HDF5 files: their values, their scales, their inputs."""

import json
import os
import tomllib
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import torch
from fields_helpers import TINY, WINDOW, bumps, frames_of, opened, reference_run
from hypothesis import given, settings
from hypothesis import strategies as st

import vpcore
from helpers import drifting
from vpcore import UserError
from vpcore.graph import units
from vpcore.testing import check_dataset
from vpcore_fields import blocks
from vpcore_fields.arrays import Arrays

NTHW = {"layout": "NTHW"}


def model_input(dataset, split="train"):
    batch = dataset.batch(split, [0], WINDOW)
    return units.to_model(batch.streams["video"], dataset.streams["video"])


def test_every_way_of_storing_the_same_clips_gives_the_same_model_input():
    clips = drifting()
    np.save("bytes.npy", clips)
    np.save("unit.npy", np.asfortranarray(clips / 255))
    np.savez_compressed("wide.npz", frames=clips.astype(">f4"), labels=np.arange(6))
    with h5py.File("time-first.H5", "w", userblock_size=512) as file:
        file["group/frames"] = clips.transpose(1, 0, 4, 2, 3).astype(np.int16)
    with h5py.File("chunked.hdf5", "w") as file:
        file.create_dataset("x", data=clips, chunks=(6, 12, 3, 5, 1), compression="gzip")
    ways = {
        "bytes.npy": {},
        "unit.npy": {},
        "chunked.hdf5": {},
        "wide.npz": {"range": (0, 255)},
        "time-first.H5": {"range": (0, 255), "layout": "TNCHW"},
    }
    for path, options in ways.items():
        check_dataset(Arrays, {"path": path, "context": 3, "horizon": 3, **options})
        expected = torch.from_numpy(clips[:1, :6] / np.float32(255)).movedim(-1, 2)
        torch.testing.assert_close(model_input(opened(Arrays, path, **options)), expected)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=5, max_size=5), st.data())
def test_an_array_is_copied_whole_whatever_its_chunks_and_each_is_read_once(sides, data):
    shape, chunks = zip(*sides, strict=True)
    values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    reads = np.zeros(shape, int)

    def read(box):
        assert all(span.start % side == 0 for span, side in zip(box, chunks, strict=True))
        reads[box] += 1
        return values[box]

    with pytest.MonkeyPatch.context() as patch, Path("copy").open("w+b") as file:
        patch.setattr(blocks, "BLOCK_VALUES", data.draw(st.integers(20, 400)))
        block = blocks.block_shape(shape, chunks, data.draw(st.permutations(range(5))))
        assert np.prod(block) <= max(blocks.BLOCK_VALUES, np.prod(chunks))
        blocks.rechunk(read, shape, block, values.dtype, file)
    assert np.array_equal(np.fromfile("copy", np.int32).reshape(shape), values)
    assert (reads == 1).all()


def test_ambiguous_axes_and_pickles_are_refused(cli):
    np.save("clips.npy", drifting()[..., 0])
    assert "data.layout" in cli("init", "clips.npy", code=2).stderr
    assert "6 clips of 12 frames" in cli("init", "clips.npy", "--set", "data.layout=NTHW").stdout
    np.save("objects.npy", np.empty((2, 2, 2), object))
    assert "objects.npy" in cli("init", "objects.npy", "-o", "other.toml", code=2).stderr


def test_values_that_are_not_finite_stop_init_unless_declared_missing(cli):
    clips = 250 + drifting(channels=1) * (60 / 255)
    clips[5, 7, 3, 2, 0] = np.inf
    np.save("kelvin.npy", clips)
    error = cli("init", "kelvin.npy", code=2).stderr
    assert "kelvin.npy" in error and "(5, 7, 3, 2, 0)" in error
    clips[:, :, 0] = np.nan
    np.save("kelvin.npy", clips)
    run = reference_run("kelvin.npy", missing=True, context=6, horizon=6)
    clips[~np.isfinite(clips)] = np.nan
    scores = json.loads(cli("eval", run.path, "--json", "--set", "eval.metrics=mae").stdout)
    expected = np.nanmean(np.abs(clips[5, 6:] - clips[5, 5]), (1, 2, 3)).mean()
    assert scores["scores"]["frames"]["mae"]["mean"] == pytest.approx(expected, rel=1e-4)


def test_every_way_of_marking_missing_values_gives_what_nan_gives():
    values = np.round(20 * bumps(), 2)
    hole = np.zeros(values.shape, bool)
    hole[:, :, :3, :4] = True
    np.save("nan.npy", np.where(hole, np.nan, values))
    np.save("declared.npy", np.where(hole, -7.7, values).astype(np.float32))
    np.save("customary.npy", np.where(hole, -999, values))
    np.save("unwritten.npy", np.where(hole, 9.96921e36, values).astype(np.float32))
    with h5py.File("packed.h5", "w") as file:
        file["x"] = np.where(hole, -5, np.round((values - 3) * 100) + 1000).astype(np.int16)
        file["x"].attrs.update(_FillValue=np.int16(-5), scale_factor=[0.01], add_offset=-7.0)
    masked = Arrays.save_data(np.ma.masked_array(values, hole), Path())
    expected = opened(Arrays, "nan.npy", missing=True, **NTHW)
    ways = {"declared.npy": {"missing": -7.7}, "customary.npy": {}, "unwritten.npy": {}}
    for path, options in (ways | {"packed.h5": {}, masked: {}}).items():
        dataset = opened(Arrays, path, **NTHW, **options)
        assert dataset.streams["video"].missing
        assert dataset.streams["video"].range == pytest.approx((0, 20), abs=0.1)
        np.testing.assert_allclose(frames_of(dataset), frames_of(expected), atol=1e-5)


def test_a_marker_that_could_be_a_value_is_kept_and_named():
    values = (1000 * bumps()).astype(np.uint16)
    values[:, :, 0] = 65535
    np.save("a.npy", values)
    dataset = opened(Arrays, "a.npy", **NTHW)
    assert not dataset.streams["video"].missing and "data.missing=65535" in dataset.notes[0]
    np.save("heights.npy", np.round(4000 * bumps() ** 0.2 - 999).clip(min=-999))
    assert not opened(Arrays, "heights.npy", **NTHW).streams["video"].missing


def test_markers_and_masks_in_a_clip_are_missing_too():
    values = 20 * bumps()
    values[:, :, 0] = -999
    np.save("a.npy", values)
    model = vpcore.load(reference_run("a.npy", **NTHW))
    for clip in (values[0], np.ma.masked_less(values[0] + (values[0] < 0), 0)):
        assert np.isnan(model.predict(clip).clip.streams["video"][:, 0, 0]).all()


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-4, 0), (1e-11, 0), (1e14, 0), (0.3, 101325), (0.3, 6378137)]
)
def test_the_model_sees_the_same_whatever_the_unit_and_the_offset(scale, offset):
    np.save("plain.npy", 20 * bumps())
    np.save("other.npy", offset + scale * bumps())
    plain, other = (opened(Arrays, name, **NTHW) for name in ("plain.npy", "other.npy"))
    torch.testing.assert_close(model_input(other), model_input(plain), atol=1e-5, rtol=0)
    assert other.streams["video"].peak == pytest.approx(scale, rel=0.01)


def test_skewed_values_get_a_logarithm_and_a_floor_in_any_unit():
    rain = np.random.default_rng(0).lognormal(0, 1.5, bumps().shape) * (bumps() > 0.3)
    inputs = []
    for scale in (1, 1 / 3.6e6):
        np.save("a.npy", rain * scale)
        dataset = opened(Arrays, "a.npy", **NTHW)
        (variable,) = dataset.streams["video"].variables
        assert variable.knee and variable.floor == 0 and variable.ceiling is None
        inputs.append(model_input(dataset))
    torch.testing.assert_close(*inputs)
    keys = {"transform": {"value": "none"}, "floor": {"value": False}}
    (variable,) = opened(Arrays, "a.npy", **NTHW, **keys).streams["video"].variables
    assert variable.knee is None and variable.floor is None
    with pytest.raises(UserError, match="Did you mean 'value'"):
        opened(Arrays, "a.npy", **NTHW, floor={"vale": 0})


def test_the_range_comes_from_training_values_without_their_outliers():
    values = 280 + 10 * bumps()
    values[0, 0, 0, 0], values[5] = 1e7, values[5] + 4
    np.save("a.npy", values)
    assert opened(Arrays, "a.npy", **NTHW).streams["video"].range == pytest.approx((280, 290), 1e-3)


def test_each_channel_is_scaled_as_it_would_be_alone():
    channels = [5e4 + 500 * bumps(), 0.002 * bumps(seed=3)]
    np.save("both.npy", np.stack(channels, -1))
    both = opened(Arrays, "both.npy", names=("p", "q"), units=("Pa", "1"))
    assert [(v.name, v.units) for v in both.streams["video"].variables] == [("p", "Pa"), ("q", "1")]
    for index, channel in enumerate(channels):
        np.save("one.npy", channel)
        alone = model_input(opened(Arrays, "one.npy", **NTHW))
        torch.testing.assert_close(model_input(both)[:, :, [index]], alone)


def test_scores_keep_their_precision_beside_a_large_offset():
    values = 0.3 * bumps(frames=6)
    np.save("a.npy", 6378137 + values)
    result = vpcore.evaluate(reference_run("a.npy", **NTHW), overrides={"eval.metrics": "mse"})
    expected = np.mean((values[5, 3:] - values[5, 2]) ** 2)
    assert result["scores"]["frames"]["mse"]["mean"] == pytest.approx(expected, rel=1e-4)


def test_a_run_that_starts_from_another_keeps_its_scale_where_that_suits():
    np.save("first.npy", 20 * bumps())
    first = opened(Arrays, "first.npy", **NTHW)
    inherited = Arrays.inheritance(first.options, first.facts)
    for peak, scale in ((12, 20), (1e4, 1e4)):
        np.save("later.npy", peak * bumps(seed=1))
        (variable,) = opened(Arrays, "later.npy", inherited, **NTHW).streams["video"].variables
        assert (variable.range[1], variable.scale) == pytest.approx((peak, scale), rel=0.01)


def test_a_forecast_stays_within_a_declared_range():
    np.save("rain.npy", 20 * bumps())
    vpcore.init("rain.npy", overrides={"data.layout": "NTHW", "data.range": [0, 20]})
    model = vpcore.load(vpcore.train("spec.toml", overrides=TINY))
    forecast = model.predict(30 * bumps()[0] - 5)["frames"]
    assert forecast.min() >= 0 and forecast.max() <= 20


def test_data_in_other_units_is_refused_and_data_outside_its_range_is_named():
    np.save("unit.npy", bumps()[..., None])
    np.save("bytes.npy", 255 * bumps()[..., None])
    with pytest.raises(UserError, match=r"bytes\.npy.*range of 0 to 1"):
        opened(Arrays, "bytes.npy", range=(0, 1))
    with pytest.raises(UserError, match=r"bytes\.npy.*range of 0 to 1"):
        opened(Arrays, "bytes.npy", opened(Arrays, "unit.npy").facts)
    assert "range is 0 to 200" in opened(Arrays, "bytes.npy", range=(0, 200)).notes[0]
    assert "its range is" in opened(Arrays, "unit.npy", range=(0, 1e4)).notes[0]


def test_a_group_for_each_simulation_is_a_clip_and_its_arrays_are_variables():
    with h5py.File("runs.h5", "w") as file:
        for index, clip in enumerate(bumps()):
            file[f"sim{index}/u"], file[f"sim{index}/v"] = 5 * clip, -clip
            file[f"sim{index}/u"].attrs["units"] = np.bytes_("m s-1")
            file[f"sim{index}/grid/x"] = np.arange(16)
    dataset = opened(Arrays, "runs.h5")
    variables = [(v.name, v.units) for v in dataset.streams["video"].variables]
    assert variables == [("u", "m s-1"), ("v", "")]
    np.testing.assert_array_equal(frames_of(dataset), np.stack([5 * bumps(), -bumps()], 2))
    np.testing.assert_array_equal(frames_of(opened(Arrays, "runs.h5", key="v"))[:, :, 0], -bumps())


def test_no_window_crosses_a_gap_in_the_timestamps():
    minutes = np.delete(np.arange(90), [20, 21, 50])
    values = minutes[:, None, None] + bumps(1, len(minutes))[0] / 2
    np.savez("a.npz", frames=values, time=np.datetime64("2020-01-01T00:00") + 5 * minutes)
    dataset = opened(Arrays, "a.npz", layout="THW")
    assert dataset.streams["video"].fps == pytest.approx(1 / 300)
    clips = dataset.batch("train", range(dataset.size("train", WINDOW)), WINDOW).streams["video"]
    assert (clips.amin((2, 3, 4)).round().diff() == 1).all()
    np.savez("rows.npz", x=values[None].repeat(6, 0) + bumps(6, 87) / 9, t=[minutes] * 6)
    assert [len(r.gaps) for r in opened(Arrays, "rows.npz", **NTHW).all] == [2] * 6


def test_a_damaged_chunk_and_a_missing_filter_name_the_file_and_the_remedy():
    with h5py.File("damaged.h5", "w") as file:
        chunked = file.create_dataset("x", data=drifting(), chunks=True, compression="gzip")
        offset = chunked.id.get_chunk_info(1).byte_offset
    with Path("damaged.h5").open("r+b") as file:
        file.seek(offset + 20)
        file.write(b"\xff" * 50)
    with pytest.raises(UserError, match=r"damaged\.h5.*damaged"):
        opened(Arrays, "damaged.h5")
    with h5py.File("filtered.h5", "w") as file:
        shape = drifting().shape
        how = {"chunks": shape, "compression": 32999, "allow_unknown_filter": True}
        file.create_dataset("x", shape, np.uint8, **how).id.write_direct_chunk((0,) * 5, b"packed")
    with pytest.raises(UserError, match=r"filtered\.h5.*filter 32999.*HDF5_PLUGIN_PATH"):
        opened(Arrays, "filtered.h5")


@pytest.mark.skipif(os.name != "posix", reason="counts file descriptors")
def test_no_file_stays_open():
    Path("data").mkdir()
    for index in range(30):
        with h5py.File(f"data/{index}.h5", "w") as file:
            file.create_dataset("x", data=drifting(1, seed=index), chunks=bool(index % 2) or None)
    dataset = opened(Arrays, "data")
    dataset.batch("train", range(20), WINDOW)
    assert not [file for file in psutil.Process().open_files() if file.path.endswith(".h5")]


def test_a_clip_is_resized_as_the_training_data_was_and_otherwise_keeps_its_size():
    values = 20 * bumps()
    np.save("a.npy", values)
    forecast = vpcore.load(reference_run("a.npy", size=[8, 8], **NTHW)).predict(values[0])
    pooled = values[0, -1].reshape(8, 2, 8, 2).mean((1, 3))
    np.testing.assert_allclose(forecast["frames"][0, 0, ..., 0], pooled, atol=1e-4)
    model = vpcore.load(reference_run("a.npy", **NTHW))
    assert model.predict(values[0, :, :12, :5])["frames"].shape == (1, 3, 12, 5, 1)


def test_predict_reads_only_the_end_of_a_file_and_follows_its_key():
    values = 20 * bumps()
    np.save("a.npy", values)
    with h5py.File("clip.h5", "w") as file:
        file["other"] = values[1]
        chunked = file.create_dataset("x", data=values[0], chunks=(1, 16, 16), compression="gzip")
        chunked.id.write_direct_chunk((0, 0, 0), b"damaged")
    run = reference_run("a.npy", **NTHW)
    with pytest.raises(UserError, match="several arrays"):
        vpcore.load(run).predict("clip.h5")
    forecast = vpcore.load(run, overrides={"data.key": "x"}).predict("clip.h5")
    np.testing.assert_allclose(forecast["frames"][0, 0, ..., 0], values[0, -1], atol=1e-4)


def save_with_inputs(path):
    random = np.random.default_rng(0)
    arrays = {
        "frames": 20 * bumps(),
        "actions": random.normal(size=(6, 11, 2)),
        "sun": random.normal(size=(6, 12)),
        "wind": random.normal(size=(6, 12, 16, 16)),
        "height": random.normal(size=(16, 16)),
        "viscosity": random.normal(size=6),
    }
    np.savez(path, **arrays)
    return arrays, {
        "actions": ["actions"],
        "known": ["sun", "wind"],
        "static": ["height", "viscosity"],
    }


def test_inputs_are_streams_whose_rows_go_with_their_frames():
    arrays, keys = save_with_inputs("a.npz")
    dataset = opened(Arrays, "a.npz", **NTHW, **keys)
    assert {name: (x.role, x.kind, x.shape) for name, x in dataset.streams.items()} == {
        "video": ("observed", "image", (1, 16, 16)),
        "actions": ("action", "features", (2,)),
        "sun": ("known", "features", (1,)),
        "wind": ("known", "image", (1, 16, 16)),
        "height": ("static", "image", (1, 16, 16)),
        "viscosity": ("static", "features", (1,)),
    }
    found = dataset.batch("train", [7 * 2 + 6], WINDOW).streams
    expected = {
        "video": arrays["frames"][2, 6:],
        "actions": arrays["actions"][2, [6, 7, 8, 9, 10, 10]],
        "sun": arrays["sun"][2, 6:],
        "wind": arrays["wind"][2, 6:],
        "height": arrays["height"],
        "viscosity": arrays["viscosity"][2],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].squeeze(), values, atol=1e-5)
    with pytest.raises(UserError, match=r"known input 'actions' is \(6, 11, 2\).*\(6, 12, chann"):
        opened(Arrays, "a.npz", **NTHW, key="frames", known=["actions"])


def test_a_clip_file_gives_its_inputs_from_the_first_frame_of_the_context():
    arrays, keys = save_with_inputs("a.npz")
    dataset = opened(Arrays, "a.npz", **NTHW, **keys)
    own = {name: values[0] for name, values in arrays.items()} | {"height": arrays["height"]}
    del own["wind"]
    np.savez("clip.npz", **own | {"frames": own["frames"][:5]})
    clip = Arrays.read_context(Path("clip.npz"), dataset.streams, dataset.options, 3, 4)
    assert clip.skipped == 2 and "wind" not in clip.streams
    np.testing.assert_array_equal(clip.streams["video"][:, 0], own["frames"][2:5])
    np.testing.assert_array_equal(clip.streams["actions"], own["actions"][2:9])
    np.testing.assert_array_equal(clip.streams["height"], own["height"][None, None])
    np.testing.assert_array_equal(clip.streams["viscosity"], [[own["viscosity"]]])


def test_init_wires_the_inputs_and_a_forecast_reads_them_from_the_clip(cli):
    arrays, keys = save_with_inputs("a.npz")
    overrides = {f"data.{key}": value for key, value in (keys | NTHW).items()}
    vpcore.init("a.npz", overrides=overrides)
    wires = tomllib.loads(Path("spec.toml").read_text())["predictor"]["model"]["from"]
    assert wires[0] == "video" and set(arrays) - {"frames"} <= set(wires)
    model = vpcore.load(vpcore.train("spec.toml", overrides=TINY))
    own = {name: values[0] for name, values in arrays.items()} | {"height": arrays["height"]}
    frames = own.pop("frames")[:6]
    np.savez("clip.npz", frames=frames, **own)
    expected = model.predict(frames, inputs=own)["frames"]
    np.testing.assert_array_equal(model.predict("clip.npz")["frames"], expected)
    lines = vpcore.init("a.npz", "other.toml", preset="model/copy-last", overrides=overrides)
    assert any(line.startswith("The model does not read actions, sun") for line in lines)


def test_init_finds_actions_and_keeps_a_users_picture():
    np.savez("a.npz", frames=drifting(), actions=np.random.default_rng(0).normal(size=(6, 12, 2)))
    Path("spec.preview.png").write_text("mine")
    lines = vpcore.init("a.npz")
    assert tomllib.loads(Path("spec.toml").read_text())["data"]["actions"] == ["actions"]
    assert "test: a.npz (rows 5 to 5 of 6)" in lines
    assert Path("spec.preview.png").read_text() == "mine" and Path("spec.preview-2.png").exists()

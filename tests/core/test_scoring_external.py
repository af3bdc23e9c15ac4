"""`vpcore score`, and what `eval` saves for it."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

import vpcore
from helpers import drifting
from vpcore import UserError
from vpcore.media.video import write_mp4
from vpcore.scoring import paired_difference, stored_results

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.normal(280, 5, (6, 3, 12, 13, 2))
FORECAST = TRUTH[:, None] + RANDOM.normal(0, 1, (6, 4, 3, 12, 13, 2))


def mean(result, metric="mse"):
    return next(iter(result["scores"].values()))[metric]["mean"]


def test_arrays_are_scored_as_numpy_would(cli):
    np.save("forecast.npy", FORECAST)
    np.savez("truth.npz", anything=TRUTH)
    result = json.loads(cli("score", "forecast.npy", "truth.npz", "--json").stdout)
    assert result == vpcore.score(FORECAST, torch.tensor(TRUTH))
    assert (result["clips"], result["samples"], result["baselines"]) == (6, 4, {})
    assert list(result["scores"]["frames"]) == ["crps", "mae", "mse", "psnr", "ssim"]
    errors, entry = (FORECAST - TRUTH[:, None]) ** 2, result["scores"]["frames"]["mse"]
    assert entry["mean"] == pytest.approx(errors.mean(), rel=1e-4)
    assert entry["best"] == pytest.approx(errors.mean((2, 3, 4, 5)).min(1).mean(), rel=1e-4)
    of_mean = ((FORECAST.mean(1) - TRUTH) ** 2).mean()
    assert entry["ensemble_mean"] == pytest.approx(of_mean, rel=1e-4)
    by_variable = [own["mean"] for own in entry["variables"].values()]
    assert by_variable == pytest.approx(errors.mean((0, 1, 2, 3, 4)), rel=1e-4)
    assert "best of 4" in cli("score", "forecast.npy", "truth.npz", "--metric", "mae,bias").stdout


def test_axes_can_be_left_out_or_named():
    errors = (FORECAST - TRUTH[:, None]) ** 2
    first = [np.moveaxis(x, -1, -3) for x in (FORECAST, TRUTH)]
    cases = [
        (FORECAST[:, 0], TRUTH, {}, errors[:, 0]),
        (FORECAST[..., 0], TRUTH[..., 0], {}, errors[..., 0]),
        (FORECAST[0], TRUTH[0], {}, errors[0]),
        (*first, {"data.layout": "NTCHW"}, errors),
        (FORECAST.astype(">f8").tolist(), np.asfortranarray(TRUTH.astype(">f8")), {}, errors),
    ]
    for forecast, truth, keys, wanted in cases:
        result = vpcore.score(forecast, truth, "mse", overrides=keys)
        assert mean(result) == pytest.approx(wanted.mean(), rel=1e-4)
    poses = vpcore.score(FORECAST[:, :1, :, 0], TRUTH[:, :, 0])["scores"]["pose"]
    wanted = np.linalg.norm(FORECAST[:, 0, :, 0] - TRUTH[:, :, 0], axis=-1).mean()
    assert [poses[x]["mean"] for x in ("mpjpe", "energy")] == pytest.approx([wanted] * 2, rel=1e-4)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-15)])
def test_scores_follow_the_unit_and_ignore_the_offset(offset, scale):
    plain = vpcore.score(FORECAST, TRUTH)
    moved = vpcore.score(offset + scale * FORECAST, offset + scale * TRUTH)
    for name, factor in {"crps": scale, "mse": scale**2, "psnr": 1, "ssim": 1}.items():
        assert mean(moved, name) / factor == pytest.approx(mean(plain, name), rel=1e-4)


def test_masks_and_keypoints_are_scored_where_the_metrics_are_theirs():
    truth = np.array([0, 0, 1, 1, 255], np.uint8).reshape(1, 1, 1, 5)
    forecast = np.array([0, 0, 0, 1, 1]).reshape(1, 1, 1, 1, 5)
    result = vpcore.score(forecast, truth, ["iou"], context=truth, overrides={"data.missing": 255})
    assert result["scores"]["frames"]["iou"]["per_class"] == pytest.approx({"0": 2 / 3, "1": 1 / 2})
    assert result["baselines"]["copy_last"]["frames"]["iou"]["mean"] == 1
    points = np.array([[[[0.0, 0], [0, 10]]]])
    result = vpcore.score(points + np.array([[1, 0], [3, 0]]), points, ["pdj", "mpjpe"])
    assert (mean(result, "pdj"), mean(result, "mpjpe")) == (0.5, 2)


def test_pictures_score_alike_in_any_type():
    truth, forecast = drifting(2, 3), drifting(2, 3, seed=1)
    wanted = ((forecast / 255 - truth / 255) ** 2).mean()
    for ours in (forecast, forecast.astype(np.float32), forecast / 255, forecast * np.uint16(257)):
        assert mean(vpcore.score(ours, truth, ["mse"])) == pytest.approx(wanted)


def test_missing_values_are_left_out_for_the_forecast_and_the_baselines_alike():
    truth, forecast, context = TRUTH.copy(), FORECAST.copy(), TRUTH[::-1]
    truth[0, :, :5], forecast[1, 2, :, :, :3] = -999, np.nan
    unknown = (truth == -999) | np.isnan(forecast).any(1)
    for given, keys in ((truth, {"data.missing": -999}), (np.ma.masked_equal(truth, -999), {})):
        result = vpcore.score(forecast, given, ["rmse_pooled"], context=context, overrides=keys)
        errors = np.moveaxis(forecast, 1, 0) - truth
        wanted = np.sqrt(np.mean(errors[:, ~unknown] ** 2))
        assert mean(result, "rmse_pooled") == pytest.approx(wanted, rel=1e-4)
        last = result["baselines"]["copy_last"]["frames"]["rmse_pooled"]["mean"]
        assert last == pytest.approx(np.sqrt(np.mean((context[:, -1:] - truth)[~unknown] ** 2)))
        assert "missing at 216 of" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("forecast", "keys", "message"),
    [
        (FORECAST[:5], {}, "has 5 clips, but the truth has 6"),
        (FORECAST[:, :, :2], {}, "data.context=1"),
        (FORECAST[..., :1], {}, r"is \(3, 12, 13, 1\), but a clip of the truth"),
        (FORECAST[0, 0, 0], {}, "clips, samples, steps"),
        (FORECAST * np.nan, {}, "all are missing"),
        (FORECAST.astype(complex), {}, "real numbers"),
        ("nowhere.npy", {}, "does not exist"),
        (FORECAST, {"eval.metrics": ["msee"]}, "Did you mean 'mse'"),
        (FORECAST, {"eval.metrics": ["iou"]}, "these metrics score masks"),
        (FORECAST, {"eval.metrics": ["csi"]}, "metric.csi: threshold is missing"),
        (FORECAST, {"eval.samples": 3}, "eval.samples: unknown key"),
        (FORECAST, {"eval.baselines": ["mean"]}, "Give the context"),
    ],
)
def test_mistakes_are_named(forecast, keys, message):
    with pytest.raises(UserError, match=message):
        vpcore.score(forecast, TRUTH, overrides=keys)


def test_folders_of_videos_and_images_are_paired_by_name():
    truth, forecast = drifting(2, 3), drifting(4, 3, seed=1).reshape(2, 2, 3, 16, 16, 3)

    def save(folder, frames):
        Path(folder).mkdir(parents=True)
        for number, frame in enumerate(frames, 9):
            Image.fromarray(frame).save(f"{folder}/{number}.png")

    for name, clip in zip(["Café 1", "walk"], truth, strict=True):
        save(f"truth/{name}", clip)
    for name, clip in zip(
        ["cafe\u0301 1-1", "café 1-2", "WALK/a", "WALK/b"],
        forecast.reshape(4, 3, 16, 16, 3),
        strict=True,
    ):
        save(f"forecast/{name}", clip)
    Path("truth/notes.txt").touch()
    assert vpcore.score("forecast", "truth")["scores"] == vpcore.score(forecast, truth)["scores"]
    save("forecast/run", truth[0])
    with pytest.raises(UserError, match="run has no truth"):
        vpcore.score("forecast", "truth")
    write_mp4(Path("a.mp4"), np.full((3, 16, 16, 3), 100, np.uint8), 10)
    write_mp4(Path("b.mp4"), np.full((5, 16, 16, 3), 151, np.uint8), 10)
    result = vpcore.score("a.mp4", "b.mp4", overrides={"data.context": 2})
    assert mean(result, "mae") == pytest.approx(0.2, abs=0.01)
    assert result["baselines"]["copy_last"]["frames"]["mae"]["mean"] == 0


def test_saved_forecasts_score_as_eval_scored_them(trained, cli):
    keys = ["--set", 'eval.metrics=["mse", "crps"]', "--samples", 3, "--json"]
    saves = ["--save", "out", "--per-clip", "clips.csv"]
    evaluated = json.loads(cli("eval", trained.path, *keys, *saves).stdout)
    paths = [f"out/frames-{kind}.npy" for kind in ("forecast", "truth", "context")]
    scored = vpcore.score(*paths[:2], ["mse", "crps"], context=paths[2])
    for name, entry in scored["scores"]["frames"].items():
        for key, value in entry.items():
            assert evaluated["scores"]["frames"][name][key] == pytest.approx(value, rel=1e-5)
    assert evaluated["protocol"]["overrides"]["eval.samples"] == 3
    rows = csv.DictReader(Path("clips.csv").read_text().splitlines())
    wanted = ("model", "frames", "mse")
    found = [float(x["mean"]) for x in rows if (x["source"], x["head"], x["metric"]) == wanted]
    errors = (np.load(paths[0]) - np.load(paths[1])[:, None]) ** 2
    assert found == pytest.approx(errors.reshape(3, -1).mean(1), rel=1e-5)
    stored = next(x for x in stored_results(trained) if x == evaluated)
    assert paired_difference(stored, stored, "frames", "mse") == (0, 0, True)
    Path("mine.csv").write_text("mine")
    assert "not overwrite" in cli("eval", trained.path, "--per-clip", "mine.csv", code=2).stderr


def test_differences_are_paired_over_clips_and_cover_seeds():
    truth = np.zeros((8, 1, 1, 3))
    hard = np.random.default_rng(0).uniform(1, 9, 8)

    def result(errors, truth=truth):
        return vpcore.score(truth + errors.reshape(8, 1, 1, 1), truth, ["mae"])

    other = hard + 0.2 + np.random.default_rng(1).normal(0, 0.05, 8)
    low, high = stats.ttest_rel(other, hard).confidence_interval()
    found = paired_difference(result(other), result(hard), "pose", "mae")
    assert found == pytest.approx(((low + high) / 2, (high - low) / 2, False), rel=1e-4)
    shifts = [[0.0, 0.5, 0.1], [0.2, 0.7, 0.3]]
    seeds = [[result(hard + shift) for shift in own] for own in shifts]
    low, high = stats.ttest_ind(*shifts, equal_var=False).confidence_interval()
    found = paired_difference(*seeds, "pose", "mae")
    assert found == pytest.approx(((low + high) / 2, (high - low) / 2, True), rel=1e-4)
    assert paired_difference(result(hard), result(hard, truth + 1), "pose", "mae") is None


def test_findings_tell_a_loss_from_a_tie_and_a_win():
    truth, context = np.zeros((8, 1, 1, 3)), np.ones((8, 1, 1, 3))
    noise = np.resize([0.3, -0.3], 8).reshape(8, 1, 1, 1)
    cases = {
        "is worse than the copy-last baseline (mae 2 against 1; mse 4 against 1)": 2 * context,
        "is no better than the copy-last baseline, and no worse: a tie": context,
        "trails within the noise, a tie": 1.01 * context + noise,
        "leads the copy-last baseline only within the noise": 0.99 * context + noise,
    }
    for words, forecast in cases.items():
        result = vpcore.score(forecast, truth, ["mae", "mse"], context=context)
        assert words in " ".join(result["findings"])
    result = vpcore.score(0.22 * context, truth, ["mae", "mse"], context=context)
    assert not result["findings"]
    assert "mae is 78% below the best baseline, copy-last" in result["summary"]


def test_a_wide_gap_in_every_block_is_no_tie_however_few_they_are():
    truth, context = np.zeros((2, 1, 1, 3)), np.ones((2, 1, 1, 3))
    for errors, verdict in (([1.5, 4], "worse"), ([0.9, 4], "tie"), ([0.1, 0.8], "better")):
        forecast = context * np.reshape(errors, (2, 1, 1, 1))
        result = vpcore.score(forecast, truth, ["mae"], context=context)
        comparison = result["comparisons"]["pose"]["mae"]
        assert (comparison["verdict"], comparison["within_noise"]) == (verdict, True)
        assert ("to be sure" in result["summary"]) == (verdict != "tie")


def test_a_loss_at_one_threshold_of_one_variable_is_found():
    truth = np.random.default_rng(0).gamma(1, 2, (6, 1, 12, 12, 2))
    forecast = np.stack([truth[..., 0], truth[..., 1].clip(max=4)], -1)
    context = truth + np.random.default_rng(1).normal(0, 0.3, truth.shape)
    keys = {"metric.csi.thresholds": [1, 5]}
    result = vpcore.score(forecast, truth, ["csi"], context=context, overrides=keys)
    (finding,) = [line for line in result["findings"] if "is worse" in line]
    assert finding.startswith("frames, channel_1: ") and "(csi>=5 0 against" in finding


def test_names_stay_text_in_tables_and_notebooks(cli):
    np.save("forecast.npy", FORECAST)
    np.save("truth.npy", TRUTH)
    keys = r'metric={"=1+1"={use="mse"}, "<b>\u001b[2J"={use="bias"}}'
    arguments = "score", "forecast.npy", "truth.npy", "--metric", "=1+1", "--set", keys
    text = cli(*arguments, "--csv", "--per-clip", "clips.csv").stdout
    for table in (text, Path("clips.csv").read_text()):
        cells = [cell for row in csv.reader(table.splitlines()) for cell in row]
        assert "'=1+1" in cells and "=1+1" not in cells and "\x1b" not in table
    assert r"<b>\x1b[2J" in cli(*arguments).stdout
    result = vpcore.score(FORECAST, TRUTH, ["=1+1"], overrides=[keys])
    assert "&lt;b&gt;" in result._repr_html_() and "<table>" in result._repr_html_()
    assert (
        isinstance(result, dict) and pickle.loads(pickle.dumps(result)).per_clip == result.per_clip
    )

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

import vpcore
from helpers import TINY, drifting
from scoring_helpers import numbers
from vpcore.data import shuffled

METRICS = {"eval.metrics": ["mse", "psnr", "ssim", "crps", "diversity", "spread_skill"]}


def copy_last(clips, **overrides):
    np.save("clips.npy", clips)
    keys = {"data.use": "arrays", "data.path": "clips.npy", "data.context": 2, "data.horizon": 2}
    return vpcore.build("model/copy-last", overrides=keys | METRICS | overrides)


def figures(result):
    return numbers([result["scores"], result["baselines"]])


def test_scores_do_not_depend_on_the_batch_size_and_all_clips_count(trained):
    keys = METRICS | {"eval.clips": 7, "eval.samples": 3}
    results = [
        vpcore.evaluate(trained, overrides=keys | {"eval.batch_size": size})
        for size in (1, 4, 7, 7, 64)
    ]
    assert {
        entry["clips"] for head in results[0]["scores"].values() for entry in head.values()
    } == {7}
    for result in results[1:]:
        assert figures(result) == pytest.approx(figures(results[0]), rel=1e-5, abs=1e-7)


def test_a_result_says_what_it_is(trained, cli):
    result = json.loads(cli("eval", trained.path, "--json", "--set", "eval.posterior=true").stdout)
    assert (result["clips"], result["samples"]) == (3, 2)
    assert result["baselines"].keys() == {"copy_last", "mean"}
    entry = result["scores"]["frames"]["mse"]
    assert entry["best"] < entry["mean"] == pytest.approx(np.mean(entry["per_step"]))
    wanted = {
        "split": "test",
        "seed": 0,
        "weights": "best",
        "step": 4,
        "overridden": ["eval.posterior"],
    }
    assert wanted.items() <= result["protocol"].items()
    assert "averaged" in result["protocol"]["conventions"]["frames"]["mse"]
    assert result["posterior"]["saw_the_future"]
    assert result["posterior"]["scores"]["frames"]["mse"]["mean"] != entry["mean"]
    rows = list(csv.DictReader(cli("eval", trained.path, "--csv").stdout.splitlines()))
    assert float(rows[0]["mean"]) == entry["mean"]
    assert {row["source"] for row in rows} == {"model", "copy_last", "mean"}
    assert (
        json.loads((trained.path / "scores" / "test.json").read_text())["protocol"]["overridden"]
        == []
    )


@given(st.integers(1, 300), st.integers(0, 9))
def test_each_epoch_has_every_clip_once(size, seed):
    for epoch in (0, 1):
        assert sorted(shuffled(epoch * size + i, size, seed) for i in range(size)) == list(
            range(size)
        )


def test_a_perfect_forecast_gives_valid_json(cli):
    copy_last(drifting(frames=1).repeat(4, axis=1))
    scores = json.loads(cli("eval", "--json").stdout, parse_constant=pytest.fail)["scores"][
        "frames"
    ]
    assert [scores[name]["mean"] for name in ("mse", "psnr", "ssim")] == pytest.approx([0, 100, 1])


def test_psnr_and_mae_are_in_the_data_s_units():
    levels = np.array([0, 0, 16, 16]).reshape(1, 4, 1, 1, 1) * np.ones((5, 1, 12, 12, 1))
    scores = vpcore.evaluate(copy_last(levels.astype(np.uint8)))["scores"]["frames"]
    assert scores["psnr"]["mean"] == pytest.approx(24.05, abs=0.005)
    run = copy_last(
        280 + levels / 16, **{"data.range": [250, 310], "eval.metrics": ["mae", "psnr"]}
    )
    scores = vpcore.evaluate(run)["scores"]["frames"]
    assert (scores["mae"]["mean"], scores["psnr"]["mean"]) == pytest.approx((1, 35.56), abs=0.005)


def test_the_mean_baseline_comes_from_the_training_split_alone():
    clips = np.full((10, 4, 12, 12, 1), 0.25)
    clips[8:] = 1
    assert vpcore.evaluate(copy_last(clips))["baselines"]["mean"]["frames"]["mse"][
        "mean"
    ] == pytest.approx(0.75**2)


def test_blank_frozen_and_trivial_forecasts_are_called_out():
    clips = drifting(frames=4)
    findings = " ".join(vpcore.evaluate(copy_last(clips))["findings"])
    assert "frozen" in findings and "worse than the mean baseline" in findings
    assert "blank" not in findings and "mass" not in findings
    shutil.rmtree("runs")
    clips[:, :2] = 9
    findings = " ".join(vpcore.evaluate(copy_last(clips))["findings"])
    assert "blank" in findings and "loses mass; its last step has 7%" in findings


def test_a_collapsed_latent_is_called_out():
    run = vpcore.train(TINY["svg-lp"], overrides={"train.init_std": 1e-4, "train.lr": 1e-9})
    assert "collapsed" in " ".join(vpcore.evaluate(run)["findings"])
    lively = vpcore.train(TINY["svg-lp"], overrides={"train.init_std": 0.5, "train.lr": 1e-9})
    assert "collapsed" not in " ".join(vpcore.evaluate(lively)["findings"])


def test_a_level_can_be_switched_off_at_test_time(trained):
    whole, without = (
        vpcore.evaluate(trained, overrides=keys)["scores"]
        for keys in ({}, {"predictor.mid.bypass": True})
    )
    assert whole["position_high"] == without["position_high"]
    assert whole["position_mid"] != without["position_mid"]


def test_short_clips_train_and_score_the_levels_that_they_can():
    for split in ("train", "val", "test"):
        (folder := Path("data", split)).mkdir(parents=True)
        for frames in (7, 9, 13):
            np.save(folder / f"{frames}.npy", drifting(1, frames, seed=frames + len(split) * 20)[0])
    keys = {"data.use": "arrays", "data.path": "data", "data.layout": "THWC"}
    keys |= {"head.position_mid": False, "head.position_high": False, "eval.clips": 99}
    keys |= {
        "head.far": {"use": "frames", "from": "up", "target": "video"},
        "eval.metrics": ["mse"],
    }
    keys |= {"head.up": {"use": "dcgan_stage", "from": "up_mid"}}
    scores = vpcore.evaluate(vpcore.train(TINY["mspred"], overrides=keys))["scores"]
    assert (scores["frames"]["mse"]["clips"], scores["far"]["mse"]["clips"]) == (4, 3)

import csv
import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vpcore
from helpers import ROOT, TINY, drifting
from scoring_helpers import numbers
from vpcore.api.plugin_objects import load_plugins
from vpcore.components import Batch, Dataset
from vpcore.data import shuffled
from vpcore.devices import ProcessGroup
from vpcore.runs import Run
from vpcore.scoring import paired_difference, score_run, stored_results
from vpcore.signals import Signal
from vpcore.testing import ContractError, check_dataset
from vpcore_metrics.frechet import Frechet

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


def test_chosen_steps_are_scored_alone_with_their_own_best_sample(trained):
    keys = {"eval.metrics": ["mse"], "eval.samples": 4}
    whole = vpcore.evaluate(trained, overrides=keys)
    last = whole["times"]["frames"][-1]
    result = vpcore.evaluate(trained, overrides=keys | {"eval.times": [last]})
    entry, every = result["scores"]["frames"]["mse"], whole["scores"]["frames"]["mse"]
    assert set(map(tuple, result["times"].values())) == {(last,)}
    assert entry["mean"] == pytest.approx(every["per_step"][-1])
    assert entry["best"] <= every["best_per_step"][-1] and entry["best"] < entry["mean"]
    with pytest.raises(vpcore.UserError, match=r"eval\.times: no head has a step 99 frames"):
        vpcore.evaluate(trained, overrides={"eval.times": [99]})


def test_a_deterministic_model_s_samples_are_all_the_same_and_it_says_so():
    result = vpcore.evaluate(copy_last(drifting(frames=4)), overrides={"eval.samples": 5})
    scores = result["scores"]["frames"]
    assert scores["mse"]["mean"] == scores["mse"]["best"] == scores["mse"]["ensemble_mean"]
    assert scores["diversity"]["mean"] == scores["spread_skill"]["mean"] == 0
    assert "5 samples are all the same" in " ".join(result["notes"])


def test_a_threshold_that_a_picture_cannot_reach_is_refused_with_one_that_works():
    clips = drifting(frames=4)
    run, keys = copy_last(clips), {"eval.metrics": ["csi"]}
    with pytest.raises(vpcore.UserError, match=r"74 of 255, write 0\.290196\)"):
        vpcore.evaluate(run, overrides=keys | {"metric.csi.threshold": 74})
    result = vpcore.evaluate(run, overrides=keys | {"metric.csi.threshold": 0.290196})
    said, happened = clips[-1, 1] >= 74, clips[-1, 2:] >= 74
    wanted = (said & happened).sum() / (said | happened).sum()
    assert result["scores"]["frames"]["csi"]["mean"] == pytest.approx(wanted)


def test_a_convolutional_model_is_scored_at_another_size():
    run = vpcore.train(TINY["simvp"])
    result = vpcore.evaluate(run, overrides={"data.size": [24, 32]})
    assert result["protocol"]["shapes"]["frames"].endswith("24x32")
    assert result["baselines"]["mean"]["frames"]["mse"]["mean"] > 0


def test_results_of_the_first_release_gain_the_present_keys():
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", "run")
    old = stored_results(Run.open("run"))[0]
    new = vpcore.evaluate("run")
    assert old.keys() == new.keys() and old["protocol"].keys() == new["protocol"].keys()
    assert old["metrics"]["frames"]["mse"]["higher_is_better"] is False
    best = min(scores["frames"]["mse"]["mean"] for scores in old["baselines"].values())
    assert old["comparisons"]["frames"]["mse"]["theirs"] == best
    assert paired_difference(old, new, "frames", "mse") is None


class FrechetOfMeans(Frechet):
    """Of each channel's mean."""

    kinds = ("image",)

    def features(self, clips):
        return clips.mean((1, 3, 4))


@attrs.frozen
class Threads(ProcessGroup):
    """Stands for processes: what is gathered goes through pickle."""

    barrier: threading.Barrier = None
    slots: dict = None

    def gather(self, value):
        self.slots[self.rank] = pickle.dumps(value)
        self.barrier.wait(60)
        values = [pickle.loads(self.slots[rank]) for rank in range(self.size)]
        self.barrier.wait(60)
        return values


@pytest.mark.parametrize("size", [2, 6])
def test_scores_and_saved_forecasts_do_not_depend_on_the_number_of_processes(size):
    clips = np.random.default_rng(0).integers(0, 256, (50, 4, 12, 12, 3), np.uint8)
    copy_last(clips)
    run = Run.open(None, load_plugins([FrechetOfMeans]))
    spec = run.spec.overridden({"eval.metrics": ["mse", "crps", "FrechetOfMeans"]})
    alone = score_run(run, spec, "test", ProcessGroup(), save="alone")
    barrier, slots = threading.Barrier(size), {}
    with ThreadPoolExecutor(size) as pool:
        groups = [Threads(rank, size, barrier, slots) for rank in range(size)]
        results = list(pool.map(lambda x: score_run(run, spec, "test", x, save="shared"), groups))
    assert alone["clips"] == 5 and alone["scores"]["frames"]["FrechetOfMeans"]["mean"] > 0
    for result in results:
        assert figures(result) == pytest.approx(figures(alone), rel=1e-5)
        assert result["protocol"] == alone["protocol"]
    for file in Path("alone").iterdir():
        assert file.read_bytes() == Path("shared", file.name).read_bytes()


def test_the_contract_of_data_sets_gives_a_static_stream_one_step():
    class WithLand(Dataset):
        steps = 1

        def __init__(self, options, facts):
            super().__init__(options, facts)
            self.streams = {"land": Signal(shape=(2,), role="static"), "video": Signal(shape=(2,))}

        def size(self, split, window):
            return 2

        def batch(self, split, indices, window):
            video = torch.full((len(indices), window.length, 2), float(len(split)))
            return Batch({"land": torch.ones(len(indices), self.steps, 2), "video": video})

    check_dataset(WithLand)
    with pytest.raises(ContractError, match="shapes: land"):
        check_dataset(type("Repeated", (WithLand,), {"steps": 20}))

"""Means, best of N, intervals and paired differences, against NumPy and SciPy."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from scoring_helpers import scored
from vpcore.components import Metric, Score
from vpcore.scoring.capacity import Capacity
from vpcore.scoring.intervals import mean_interval, t_95
from vpcore.scoring.scorer import ClipInfo
from vpcore.signals import Signal

POSE = Signal(kind="pose", shape=(1, 1))


class Itself(Metric):
    """The forecast's value."""

    kinds = ("pose",)

    def score(self, forecast, target):
        return Score(forecast[..., 0, 0], torch.ones_like(forecast[..., 0, 0]))


class Higher(Itself):
    higher_is_better = True


def entry_of(values, metric, **keys):
    values = values[..., None, None]
    return scored(values, np.zeros_like(values[0]), POSE, {"x": metric}, **keys)["x"]


def t_interval(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def test_the_t_quantile_agrees_with_scipy():
    freedoms = [*range(1, 40), 1000]
    assert list(map(t_95, freedoms)) == pytest.approx(stats.t.ppf(0.975, freedoms), rel=2e-5)
    assert mean_interval([1.0, 2.0, 6.0]) == pytest.approx((3, t_interval([1, 2, 6])))
    assert mean_interval([1.0]) == (1, None)


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(2, 9), st.integers(1, 5), st.booleans())
def test_entries_agree_with_numpy(seed, clips, samples, higher):
    values = np.random.default_rng(seed).normal(size=(samples, clips, 3))
    infos = [ClipInfo(row, categories=("first",) if row == 0 else ()) for row in range(clips)]
    metric = (Higher if higher else Itself)(None, POSE)
    entry = entry_of(values, metric, capacity=Capacity(clips=4), clips=infos, steps_at={80: 1})
    by_clip = values.mean(2)
    assert entry["mean"] == pytest.approx(values.mean()) == entry["ensemble_mean"]
    assert entry["per_step"] == pytest.approx(values.mean((0, 1)))
    assert entry["ci95"] == pytest.approx(t_interval(by_clip.mean(0)), rel=1e-4)
    assert entry["categories"]["first"]["mean"] == pytest.approx(values[:, 0].mean())
    assert entry["at_ms"]["80"] == pytest.approx(values[..., 1].mean())
    assert entry["up_to_ms"]["80"] == pytest.approx(values[..., :2].mean())
    # The best sample is chosen for the whole clip, and never step by step.
    best = values[by_clip.argmax(0) if higher else by_clip.argmin(0), np.arange(clips)]
    assert entry["best"] == pytest.approx(best.mean())
    assert entry["best_per_step"] == pytest.approx(best.mean(0))
    assert entry["best_at_ms"]["80"] == pytest.approx(best[:, 1].mean())
    assert entry["best_up_to_ms"]["80"] == pytest.approx(best[:, :2].mean())


def test_repeating_the_clips_of_a_block_does_not_narrow_the_interval():
    recordings = np.random.default_rng(0).normal(size=5)
    for windows in (1, 10):
        values = recordings.repeat(windows)[None, :, None]
        infos = [ClipInfo(i, block=f"recording {i // windows}") for i in range(5 * windows)]
        entry = entry_of(values, Itself(None, POSE), clips=infos)
        assert (entry["blocks"], entry["ci95"]) == (5, pytest.approx(t_interval(recordings)))
    alone = [ClipInfo(i, block="one") for i in range(50)]
    assert entry_of(values, Itself(None, POSE), clips=alone)["ci95"] is None


def test_the_interval_of_a_pooled_score_is_that_of_the_score_itself():
    errors = np.random.default_rng(0).normal(size=8)
    without = np.array([np.sqrt(np.mean(np.delete(errors, i) ** 2)) for i in range(8)])
    values = errors.reshape(1, 8, 1, 1, 1)
    entry = scored(values, 0 * values[0], POSE, {"rmse_pooled": {}})["rmse_pooled"]
    assert entry["ci95"] == pytest.approx(stats.t.ppf(0.975, 7) * np.sqrt(7 * without.var()))


def test_the_mean_of_masks_is_the_class_that_most_samples_have():
    signal = Signal(kind="labels", shape=(1, 3), names=("a", "b", "c"))
    samples = torch.tensor([[0, 2, 1], [2, 2, 0], [2, 1, 0]]).reshape(3, 1, 1, 1, 3)
    entry = scored(samples, samples[1], signal, {"accuracy": {}})["accuracy"]
    assert (entry["mean"], entry["ensemble_mean"]) == pytest.approx((2 / 3, 1))

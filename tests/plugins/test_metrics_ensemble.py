"""Scores of all samples together, against `scores` and plain sums over pairs."""

import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scores.probability import crps_for_ensemble

from scoring_helpers import metric, scored
from vpcore.signals import Signal

FIELD = Signal(kind="image", shape=(1, 5, 6), missing=True)
POSE = Signal(kind="pose", shape=(4, 3))


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(2, 12), st.booleans(), st.booleans())
def test_crps_agrees_with_scores(seed, count, fair, gradient):
    values = np.random.default_rng(seed).normal(size=(count + 1, 1, 1, *FIELD.shape)).clip(0)
    values[0, ..., 0, :2] = np.nan
    samples = torch.tensor(values[1:], requires_grad=gradient)
    crps = metric("crps", FIELD, alpha=float(fair))
    found = crps.score_ensemble(samples, torch.tensor(values[0])).value
    wanted = crps_for_ensemble(
        xr.DataArray(values[1:].reshape(count, -1), dims=["member", "x"]),
        xr.DataArray(values[0].ravel(), dims=["x"]),
        "member",
        method="fair" if fair else "ecdf",
    )
    assert found.item() == pytest.approx(float(wanted))


@pytest.mark.parametrize("count", [2, 3, 7])
def test_energy_is_the_sum_over_all_pairs(count):
    truth, *samples = np.random.default_rng(count).normal(size=(count + 1, *POSE.shape))
    error = np.mean([np.linalg.norm(x - truth, axis=1) for x in samples])
    pairs = sum(np.linalg.norm(x - y, axis=1).mean() for x in samples for y in samples)
    found = metric("energy", POSE).score_ensemble(
        torch.tensor(np.array(samples))[:, None, None], torch.tensor(truth)[None, None]
    )
    assert found.value.item() == pytest.approx(error - pairs / (2 * count * (count - 1)))


@pytest.mark.parametrize(("name", "alone"), [("crps", "mae"), ("energy", "mpjpe")])
@pytest.mark.parametrize("count", [1, 2, 6])
def test_equal_samples_score_as_one_and_have_finite_gradients(name, alone, count):
    forecast, truth = torch.randn(2, 2, 3, *POSE.shape)
    samples = forecast.repeat(count, 1, 1, 1, 1).requires_grad_()
    found = metric(name, POSE).score_ensemble(samples, truth).value
    assert torch.allclose(found, metric(alone, POSE).score(forecast, truth).value, atol=1e-6)
    assert torch.autograd.grad(found.sum(), samples)[0].isfinite().all()


@pytest.mark.parametrize("name", ["crps", "energy"])
@pytest.mark.parametrize("count", [2, 6])
def test_gradients_agree_with_finite_differences(name, count):
    truth = torch.randn(1, 1, *POSE.shape, dtype=torch.float64)
    samples = torch.randn(count, *truth.shape, dtype=torch.float64, requires_grad=True)
    scorer = metric(name, POSE)
    assert torch.autograd.gradcheck(lambda x: scorer.score_ensemble(x, truth).value, samples)


def test_a_pair_metric_is_the_mean_over_successive_pairs():
    samples = torch.randn(5, 2, 3, *POSE.shape)
    entry = scored(samples, samples[0], POSE, {"diversity": {}})["diversity"]
    assert entry["mean"] == pytest.approx(samples.diff(dim=0).abs().mean().item())

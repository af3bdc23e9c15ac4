"""The scores of weather forecasts, against pysteps, `scores` and NumPy."""

import attrs
import numpy as np
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scores import continuous, functions, probability

from scoring_helpers import WEATHER, metric, numbers, scored
from vpcore.scoring.capacity import Capacity
from vpcore.signals import Signal, Variable

RAIN = Signal(
    kind="image",
    shape=(1, 13, 17),
    variables=(Variable.spanning("rain", 0, 10, units="mm/h", floor=0),),
    missing=True,
)
LEVELS = {"thresholds": (0.5, 2.0)}
AXES = ["member", "clip", "time", "channel", "lat", "lon"]


def showers(seed, samples=1, gaps=True):
    """Forecasts and their truth, with a share of missing cells that differs between clips."""
    random = np.random.default_rng(seed)
    truth = random.gamma(0.5, 2, (3, 2, *RAIN.shape))
    forecast = truth * random.lognormal(0, 1, (samples, *truth.shape))
    if gaps:
        truth[0, :, :, :6] = truth[1, 0] = np.nan
    return forecast, truth


def weather(samples=5):
    low, high = np.array([x.range for x in WEATHER.variables]).T[..., None, None]
    values = np.random.default_rng(0).random((samples + 1, 3, 2, *WEATHER.shape))
    values = low + (high - low) * (values + values[0]) / 2
    values[0, 0, :, 1, :1] = np.nan
    return values[1:], values[0]


@pytest.mark.parametrize("name", ["csi", "pod", "far"])
def test_contingency_scores_agree_with_pysteps(name):
    from pysteps.verification import det_cat_fct

    forecast, truth = showers(0, samples=3)
    entry = scored(forecast, truth, RAIN, {name: LEVELS})[name]
    known = ~np.isnan(truth)

    def wanted(values, level, where=known):
        true = np.broadcast_to(truth, values.shape)[..., where]
        return det_cat_fct(values[..., where], true, level, name.upper())[name.upper()]

    for level, own in zip(LEVELS["thresholds"], entry["thresholds"].values(), strict=True):
        assert own["mean"] == pytest.approx(wanted(forecast, level))
        assert own["ensemble_mean"] == pytest.approx(wanted(forecast.mean(0), level))
        last = known & (np.arange(2) == 1)[:, None, None, None]
        assert own["per_step"][1] == pytest.approx(wanted(forecast, level, last))
    assert list(entry["thresholds"]) == ["0.5", "2"]
    assert entry["mean"] == pytest.approx(np.mean([wanted(forecast, x) for x in (0.5, 2)]))
    chosen = scored(forecast, truth, RAIN, {name: {**LEVELS, "threshold": 2.0}})[name]
    assert chosen["thresholds"] == entry["thresholds"]
    assert chosen["mean"] == pytest.approx(wanted(forecast, 2))


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(1, 20))
def test_fss_agrees_with_pysteps(seed, window):
    from pysteps.verification import spatialscores

    forecast, truth = showers(seed)
    peer = spatialscores.fss_init(2.0, window)
    masked = np.where(np.isnan(truth), np.nan, forecast[0])
    for pair in zip(masked.reshape(-1, 13, 17), truth.reshape(-1, 13, 17), strict=True):
        spatialscores.fss_accum(peer, *pair)
    found = scored(forecast, truth, RAIN, {"fss": {"threshold": 2.0, "window": window}})
    assert found["fss"]["mean"] == pytest.approx(spatialscores.fss_compute(peer), rel=1e-5)


@pytest.mark.parametrize("by_area", [False, True])
def test_pooled_scores_agree_with_scores(by_area):
    latitudes = np.linspace(-10, 85, 13)
    signal = attrs.evolve(RAIN, latitudes=tuple(latitudes) if by_area else ())
    forecast, truth = showers(1, samples=6)
    names = {"rmse_pooled": {}, "bias": {}, "mass": {}, "brier": {"threshold": 2.0}}
    found = scored(forecast, truth, signal, names)
    ours, true = xr.DataArray(forecast, dims=AXES), xr.DataArray(truth, dims=AXES[1:])
    areas = functions.create_latitude_weights(xr.DataArray(latitudes, dims="lat"))
    keys = {"weights": areas} if by_area else {}
    assert found["rmse_pooled"]["mean"] == pytest.approx(continuous.rmse(ours, true, **keys))
    of_mean = continuous.rmse(ours.mean("member"), true, **keys)
    assert found["rmse_pooled"]["ensemble_mean"] == pytest.approx(of_mean)
    by_lead = continuous.additive_bias(ours, true, preserve_dims=["time"], **keys)
    assert found["bias"]["per_step"] == pytest.approx(by_lead.values)
    assert found["mass"]["mean"] == pytest.approx(
        continuous.multiplicative_bias(ours, true, **keys)
    )
    brier = probability.brier_score_for_ensemble(
        ours, true, "member", 2.0, fair_correction=False, **keys
    )
    assert found["brier"]["mean"] == pytest.approx(brier.item())


def test_plain_means_are_weighted_by_area_too():
    latitudes = np.linspace(0, 88, 13)
    forecast, truth = showers(2, samples=6, gaps=False)
    signal = attrs.evolve(RAIN, latitudes=tuple(latitudes), missing=False)
    found = scored(forecast, truth, signal, {"crps": {}, "mse": {}, "mae": {}})
    ours, true = xr.DataArray(forecast, dims=AXES), xr.DataArray(truth, dims=AXES[1:])
    areas = xr.DataArray(np.cos(np.radians(latitudes)), dims="lat")
    crps = probability.crps_for_ensemble(ours, true, "member", method="fair", weights=areas)
    wanted = [crps, *(f(ours, true, weights=areas) for f in (continuous.mse, continuous.mae))]
    assert [entry["mean"] for entry in found.values()] == pytest.approx(list(map(float, wanted)))


@pytest.mark.parametrize("count", [2, 20])
@pytest.mark.parametrize("width", [1.0, 0.5])
def test_spread_over_skill_is_one_for_a_calibrated_ensemble_of_any_size(count, width):
    signal = Signal(kind="image", shape=(1, 100, 100))
    truth, *samples = torch.randn(count + 1, 2, 2, *signal.shape)
    found = scored(width * torch.stack(samples), truth, signal, {"spread_skill": {}})
    wanted = np.sqrt(width**2 * (1 + 1 / count) / (1 + width**2 / count))
    assert found["spread_skill"]["mean"] == pytest.approx(wanted, rel=0.02)


def test_each_variable_scores_as_it_would_alone():
    forecast, truth = weather()
    names = ["mse", "psnr", "ssim", "crps", "spread_skill", "bias", "contrast_error"]
    metrics = {name: {} for name in names}
    together = scored(forecast, truth, WEATHER, metrics)
    for index, variable in enumerate(WEATHER.variables):
        pair = forecast[:, :, :, [index]], truth[:, :, [index]]
        for name, alone in scored(*pair, WEATHER.select([index]), metrics).items():
            assert together[name]["variables"][variable.name] == alone["variables"][variable.name]
    for name in ("psnr", "ssim"):
        each = [entry["mean"] for entry in together[name]["variables"].values()]
        assert together[name]["mean"] == pytest.approx(np.mean(each), rel=0.02)
        assert each[0] == pytest.approx(each[1], rel=0.1)


def test_thresholds_can_name_their_variable():
    forecast, truth = weather()
    entry = scored(forecast, truth, WEATHER, {"csi": {"threshold": 1.0, "variable": "rain"}})["csi"]
    pair = forecast[:, :, :, 1:], truth[:, :, 1:]
    alone = scored(*pair, WEATHER.select([1]), {"csi": {"threshold": 1.0}})["csi"]
    assert list(entry["variables"]) == ["rain"]
    assert entry["mean"] == entry["variables"]["rain"]["mean"] == alone["mean"]


@pytest.mark.parametrize(
    "capacity",
    [Capacity(clips=1), Capacity(clips=2, samples=3), Capacity(clips=2, held_bytes=25_000)],
    ids=["one clip", "samples together", "on the disk"],
)
def test_scores_do_not_depend_on_how_much_is_done_at_once(capacity):
    forecast, truth = weather(samples=7)
    metrics = {name: {} for name in ("mse", "ssim", "crps", "diversity", "spread_skill")}
    metrics |= {name: {**LEVELS, "variable": "rain"} for name in ("fss", "brier")}
    found, wanted = (scored(forecast, truth, WEATHER, metrics, x) for x in (capacity, None))
    assert numbers(found) == pytest.approx(numbers(wanted), rel=1e-5, abs=1e-9)


def test_contrast_error_leaves_out_missing_pixels():
    forecast, truth = torch.rand(2, 1, 1, 1, 8, 8)
    whole = metric("contrast_error", Signal(kind="image", shape=(1, 8, 8))).score(forecast, truth)
    gappy = metric("contrast_error", Signal(kind="image", shape=(1, 8, 24), missing=True))
    wide = torch.cat([forecast, torch.rand(1, 1, 1, 8, 16)], -1).requires_grad_()
    score = gappy.score(wide, torch.nn.functional.pad(truth, (0, 16), value=torch.nan))
    assert score.value.item() == pytest.approx(whole.value.item())
    gradient = torch.autograd.grad(score.value.sum(), wide)[0]
    assert gradient.isfinite().all() and not gradient[..., 8:].any()
    assert gappy.score(wide, torch.full_like(wide, torch.nan)).weight.item() == 0

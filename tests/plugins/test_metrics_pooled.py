"""Metrics that pool over a split, and those on a pretrained network."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.linalg import sqrtm

import vpcore
from helpers import PLUGINS, drifting
from scoring_helpers import metric, scored
from vpcore.components import EnsembleMetric, masked_mean
from vpcore.scoring.capacity import Capacity
from vpcore.signals import Signal
from vpcore.testing import check_metric
from vpcore.testing.rules import ContractError
from vpcore_metrics.frechet import Frechet

POSE = Signal(kind="pose", shape=(2, 2))


class PlainFrechet(Frechet):
    """Of the first step's values."""

    kinds = ("pose",)

    def features(self, clips):
        return clips[:, 0].flatten(1)


def distance(forecast, truth, clips=16):
    metrics = {"frechet": PlainFrechet(None, POSE)}
    pair = forecast.reshape(1, -1, 1, 2, 2), truth.reshape(-1, 1, 2, 2)
    return scored(*pair, POSE, metrics, Capacity(clips=clips))["frechet"]["mean"]


def test_the_frechet_distance_agrees_with_the_closed_forms():
    random = np.random.default_rng(0)
    truth = random.normal(size=(50, 4)) @ random.normal(size=(4, 4))
    # Stretched by 3 about its mean and moved by 2, a set is at 4 x 2^2 + (3 - 1)^2 tr(covariance).
    stretched = 3 * (truth - truth.mean(0)) + truth.mean(0) + 2
    assert distance(stretched, truth) == pytest.approx(16 + 4 * np.cov(truth.T).trace())
    other = random.normal(size=(50, 4)) @ random.normal(size=(4, 4))
    a, b = np.cov(other.T), np.cov(truth.T)
    wanted = np.sum((other.mean(0) - truth.mean(0)) ** 2) + np.trace(a + b - 2 * sqrtm(a @ b).real)
    assert [distance(other, truth, clips) for clips in (1, 7, 50)] == pytest.approx([wanted] * 3)
    assert distance(other[:1], truth[:1]) is None


def test_the_contract_kit_finds_a_wrong_merge_and_an_order_that_matters():
    check_metric(PlainFrechet, POSE)

    class Forgetful(PlainFrechet):
        """Keeps one batch's sums."""

        def merge(self, first, second):
            return first | {"count": first["count"] + second["count"]}

    class FirstOnly(EnsembleMetric):
        """Reads one sample."""

        kinds = ("pose",)

        def score_ensemble(self, samples, target):
            return masked_mean((samples[0] - target).abs())

    with pytest.raises(ContractError, match="merge"):
        check_metric(Forgetful, POSE)
    with pytest.raises(ContractError, match="order"):
        check_metric(FirstOnly, POSE)


def test_frechet_resnet18_sees_motion_as_well_as_looks():
    import timm

    safetensors.torch.save_file(timm.create_model("resnet18").state_dict(), "w.safetensors")
    signal, options = (
        Signal(kind="image", shape=(1, 16, 16)),
        {"weights": "w.safetensors", "size": 32},
    )
    check_metric(PLUGINS.load("metric", "frechet_resnet18"), signal, options)
    truth = torch.rand(6, 2, *signal.shape).repeat(1, 2, 1, 1, 1)
    metrics = {"frechet_resnet18": metric("frechet_resnet18", signal, **options)}
    other_clips, other_order = (
        scored(x[None], truth, signal, metrics)["frechet_resnet18"]["mean"]
        for x in (truth.roll(1, 0), truth[:, [0, 2, 1, 3]])
    )
    assert other_clips < 1e-3 * other_order
    with pytest.raises(vpcore.UserError, match=r"nowhere\.safetensors"):
        metric("frechet_resnet18", signal, weights="nowhere.safetensors")


def test_lpips_vpsuite_is_lpips_at_half_the_contrast(real_data):
    signal = Signal(kind="image", shape=(1, 32, 32))
    forecast, truth = torch.rand(2, 1, 1, *signal.shape)
    weights = real_data / "lpips" / "alexnet_features.pth"
    half, whole = (metric(name, signal, weights=weights) for name in ("lpips_vpsuite", "lpips"))
    wanted = whole.score((forecast + 1) / 2, whole.prepare((truth + 1) / 2)).value
    assert half.score(forecast, half.prepare(truth)).value == pytest.approx(wanted, rel=1e-4)


def test_eval_leaves_out_a_metric_whose_download_gets_no_answer(cli, monkeypatch, tmp_path):
    from torchvision.models import AlexNet_Weights

    np.save("clips.npy", drifting(frames=4, size=(32, 32)))
    keys = {"data.use": "arrays", "data.path": "clips.npy", "data.context": 2, "data.horizon": 2}
    vpcore.build("model/copy-last", overrides=keys | {"eval.metrics": ["mse", "lpips_vpsuite"]})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("vpcore_metrics.perceptual.TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/alexnet.pth"
        monkeypatch.setattr(AlexNet_Weights.IMAGENET1K_V1.value, "url", url)
        output = cli("eval", "--json")
    result = json.loads(output.stdout)
    assert list(result["scores"]["frames"]) == ["mse"] and socket.getdefaulttimeout() is None
    for text in (output.stderr, " ".join(result["notes"])):
        assert "timed out" in text and "metric.lpips_vpsuite.weights=FILE" in text


def test_weights_that_hold_more_than_tensors_are_refused_plainly():
    torch.save({"features.0.weight": POSE}, "odd.pth")
    with pytest.raises(vpcore.UserError, match=r"odd\.pth \(it is no file of tensors alone\)"):
        metric("lpips", Signal(kind="image", shape=(1, 32, 32)), weights=Path("odd.pth"))

"""Each metric against an independent oracle, or a case worked out by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import norm
from skimage.metrics import structural_similarity
from sklearn.metrics import jaccard_score, recall_score

import vpcore
from helpers import PLUGINS, TINY
from scoring_helpers import metric, scored
from vpcore import UserError
from vpcore.signals import Signal
from vpcore.testing import check_metric
from vpcore_datasets.public.h36m import JOINT_NAMES

NAN = float("nan")


def score(name, forecast, target, kind="image", signal=None, **options):
    """Of one step."""
    forecast, target = (torch.as_tensor(x)[None, None] for x in (forecast, target))
    scorer = metric(
        name,
        signal
        or Signal(kind=kind, shape=tuple(target.shape[2:]), missing=bool(target.isnan().any())),
        **options,
    )
    return scorer.score(forecast, scorer.prepare(target)).value[0, 0].tolist()


def test_errors_by_hand():
    forecast, target = [[[0.5, 0.0], [1.0, 0.25]]], [[[0.0, 0.0], [0.0, 0.25]]]
    found = [score(name, forecast, target) for name in ("mse", "mae", "mse_sum", "mae_sum", "psnr")]
    assert found == pytest.approx([0.3125, 0.375, 1.25, 1.5, 5.0515], abs=1e-4)
    assert score("mae", forecast, [[[0.0, 0.0], [NAN, 0.25]]]) == pytest.approx(0.5 / 3)


@given(st.integers(0, 99), st.integers(11, 200), st.integers(11, 200), st.sampled_from([1, 3]))
def test_ssim_agrees_with_scikit_image(seed, height, width, channels):
    x, noise = np.random.default_rng(seed).random((2, channels, height, width), np.float32)
    y = x + (noise - x) * seed / 99
    keys = {
        "gaussian_weights": True,
        "use_sample_covariance": False,
        "data_range": 1,
        "channel_axis": 0,
    }
    assert score("ssim", x, y) == pytest.approx(structural_similarity(x, y, **keys), abs=1e-5)
    assert score("ssim_vpsuite", x, y) == pytest.approx(
        structural_similarity((x + 1) / 2, (y + 1) / 2, **keys), abs=1e-4
    )
    kelvin = Signal(kind="image", shape=x.shape, range=(250, 310))
    assert score("ssim", 250 + 60 * x, 250 + 60 * y, signal=kelvin) == pytest.approx(
        score("ssim", x, y), abs=1e-4
    )


def test_ssim_leaves_out_windows_with_missing_values():
    x, y = torch.rand(2, 1, 12, 20)
    gappy = torch.cat([y[..., :15], y[..., 15:] * NAN], dim=-1)
    assert score("ssim", x, gappy) == pytest.approx(
        score("ssim", x[..., :15], y[..., :15]), abs=1e-6
    )


def test_crps_and_diversity_agree_with_the_closed_forms_for_a_gaussian():
    signal, sigma, z = Signal(kind="image", shape=(1, 500, 500)), 2.0, 0.75
    first, second = sigma * torch.randn(2, 1, 1, 1, 500, 500)
    found = [
        metric(name, signal)
        .score_ensemble(torch.stack([first, second]), torch.full_like(first, sigma * z))
        .value.item()
        for name in ("crps", "diversity")
    ]
    crps = sigma * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
    assert found == pytest.approx([crps, 2 * sigma / np.sqrt(np.pi)], rel=0.01)


def test_csi_by_hand():
    forecast, target = [[[0.9, 0.9, 0.1, 0.1, 0.6, 0.9]]], [[[0.9, 0.1, 0.9, 0.1, 0.5, NAN]]]
    assert score("csi", forecast, target, threshold=0.5) == 0.5


def test_keypoint_scores_by_hand():
    # The person is 10 tall. The joints are: right, 2.5 away, 4 away but undetected, and unlabelled.
    target = [[0, 0, 1], [0, 10, 1], [5, 5, 1], [NAN, NAN, 0]]
    forecast = [[0, 0, 0.9], [1.5, 12, 0.9], [5, 9, 0.01], [3, 3, 0.9]]
    wanted = {
        "mpjpe": 6.5 / 3,
        "position_error": 1.25,
        "pck": 1 / 3,
        "pdj": 1 / 3,
        "ap": 8 / 15,
        "ar": 8 / 15,
    }
    assert {name: score(name, forecast, target, "points") for name in wanted} == pytest.approx(
        wanted
    )
    forecast[3][2] = 0
    assert [
        score(name, forecast, target, "points") for name in ("pck", "pdj", "ap")
    ] == pytest.approx([1 / 2, 1 / 3, 0.8])


def test_pose_errors_by_hand():
    target, signal = torch.zeros(22, 3), Signal(kind="pose", shape=(22, 3), names=JOINT_NAMES)
    forecast = target.clone()
    forecast[JOINT_NAMES.index("Neck")] = torch.tensor([3.0, 4, 12])  # both shoulders lie on it
    forecast[0, 0] = 9
    assert score("mpjpe", forecast, target, signal=signal) == pytest.approx(1)
    assert score("mpjpe_32", forecast, target, signal=signal) == pytest.approx(48 / 32)


@given(st.integers(0, 99))
def test_class_scores_agree_with_scikit_learn(seed):
    random, signal = (
        np.random.default_rng(seed),
        Signal(kind="labels", shape=(6, 7), names=tuple("abcd")),
    )
    forecast, target = random.integers(0, 4, (6, 7)), random.integers(-1, 4, (6, 7))
    pair, keys = (
        (target[target >= 0], forecast[target >= 0]),
        {"labels": range(4), "average": None, "zero_division": 0},
    )
    assert score("iou", forecast, target, signal=signal) == pytest.approx(
        jaccard_score(*pair, **keys)
    )
    assert score("class_accuracy", forecast, target, signal=signal) == pytest.approx(
        recall_score(*pair, **keys)
    )
    assert score("accuracy", forecast, target, signal=signal) == pytest.approx(
        np.mean(pair[0] == pair[1])
    )


def test_iou_is_averaged_over_the_frames_that_have_a_class_then_over_classes_and_groups():
    signal = Signal(kind="labels", shape=(1, 4), names=tuple("abcd"), groups={"things": (1, 2, 3)})
    forecast, target = torch.tensor(
        [[[[0, 0, 1, 1]], [[0, 0, 0, 2]]], [[[0, 0, 0, 1]], [[0, 0, 0, 2]]]]
    )[:, None]
    result = scored(forecast[None], target, signal, {"iou": {}})["iou"]
    assert result["per_class"] == pytest.approx({"a": 5 / 6, "b": 0.5, "c": 1, "d": None})
    assert (result["mean"], result["groups"]["things"]) == pytest.approx((7 / 9, 0.75))


def test_lpips_gives_its_authors_values(real_data):
    def picture(name):
        return (
            torch.tensor(
                np.array(Image.open(real_data / "lpips" / f"ex_{name}.png").convert("RGB"))
            ).movedim(-1, 0)
            / 255
        )

    weights = real_data / "lpips" / "alexnet_features.pth"
    found = [
        score("lpips", picture(name), picture("ref"), weights=weights) for name in ("p0", "p1")
    ]
    assert found == pytest.approx([0.7219, 0.1376], abs=1e-4)
    grey = [picture(name)[:1] for name in ("p0", "ref")]
    assert score("lpips", *grey, weights=weights) == pytest.approx(
        score("lpips", *(x.expand(3, -1, -1) for x in grey), weights=weights)
    )
    check_metric(
        PLUGINS.load("metric", "lpips"),
        Signal(kind="image", shape=(1, 32, 32)),
        {"weights": str(weights)},
    )
    with pytest.raises(UserError, match="does not hold the weights"):
        score("lpips_vgg", *grey, weights=weights)


def test_lpips_without_weights_stops_eval_at_once_but_not_training():
    keys = {"eval.metrics": ["mse", "lpips"], "metric.lpips.weights": "nowhere.pth"}
    with pytest.raises(UserError, match="32 pixels"):
        vpcore.build(TINY["video-small"], overrides=keys)
    run = vpcore.train(TINY["video-small"], overrides=keys | {"data.size": [32, 32]})
    with pytest.raises(UserError, match=r"nowhere\.pth"):
        vpcore.evaluate(run)


def test_contrast_error_minds_blur_but_not_where_an_edge_lies_in_its_block():
    edge, moved = torch.zeros(2, 1, 4, 4)
    edge[..., 1:], moved[..., 3:] = 1, 1
    assert score("contrast_error", moved, edge) == 0
    flat = torch.full_like(edge, 0.75)
    assert score("contrast_error", flat, edge) == pytest.approx(0.5, abs=0.005)

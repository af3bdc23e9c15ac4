import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vpcore
from helpers import spec_of
from vpcore import UserError
from vpcore.components import Window
from vpcore.data import open_dataset
from vpcore.testing import check_dataset
from vpcore_datasets.generated.bouncing import Course, generators
from vpcore_datasets.generated.digits import read_digits
from vpcore_datasets.generated.mnist import MovingMnist
from vpcore_datasets.generated.shapes import Shapes


@pytest.fixture
def digits():
    """Files in MNIST's format, in which every pixel of a digit is its number."""
    Path("MNIST/raw").mkdir(parents=True)
    for part, numbers in (("train", range(1, 25)), ("t10k", range(101, 110))):
        pixels = np.repeat(np.array(numbers, np.uint8), 784).tobytes()
        header = np.array([2051, len(numbers), 28, 28], ">i4").tobytes()
        Path(f"MNIST/raw/{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + pixels))
    return {"path": "."}


def test_copy_last_gives_the_thesis_s_row(real_data):
    run = vpcore.build("copy-last-mmnist", overrides={"data.path": real_data / "mnist"})
    keys = {"eval.clips": 1000, "eval.metrics": ["mse_sum", "psnr", "ssim_vpsuite", "ssim"]}
    scores = vpcore.evaluate(run, overrides=keys)["scores"]["frames"]
    found = {
        name: round(scores[name]["mean"], places)
        for name, places in (("mse_sum", 2), ("psnr", 2), ("ssim_vpsuite", 3), ("ssim", 3))
    }
    assert found == {"mse_sum": 857.69, "psnr": 11.73, "ssim_vpsuite": 0.638, "ssim": 0.596}


@pytest.mark.parametrize("motion", ["mspred", "steady", "speed", "direction"])
def test_moving_mnist_keeps_the_contract_and_its_splits_share_no_digit(digits, motion):
    check_dataset(MovingMnist, digits | {"motion": motion})
    dataset = MovingMnist(MovingMnist.Options(path=Path(), digits=1, motion=motion), {})
    for split, numbers in (("train", range(1, 23)), ("val", (23, 24)), ("test", range(101, 110))):
        streams = dataset.batch(split, range(200), Window(1, 8, 8)).streams
        assert streams["video"].amax((1, 2, 3, 4)).unique().tolist() == list(numbers)
        assert ((streams["video"] > 0).sum((2, 3, 4)) == 784).all()
        x, y = streams["centers"][0, 5, 0].long()
        assert streams["video"][0, 5, 0, y - 14 : y + 14, x - 14 : x + 14].all()


def test_downsampled_digits_are_block_means_of_the_same_scenes(digits):
    whole, half = (
        MovingMnist(MovingMnist.Options(path=Path(), downsample=factor), {})
        .batch("test", range(4), Window(1, 5, 5))
        .streams
        for factor in (1, 2)
    )
    means = whole["video"].float().unflatten(3, (32, 2)).unflatten(5, (32, 2)).mean((4, 6))
    assert (half["video"] - means).abs().max() <= 0.5
    assert half["centers"].equal(whole["centers"] / 2)
    with pytest.raises(UserError, match="downsample = 4 does not divide"):
        MovingMnist(MovingMnist.Options(size=(64, 66), downsample=4), {})


def test_the_standard_benchmark_tests_on_its_file(digits):
    clips = np.random.default_rng(0).integers(0, 256, (20, 5, 64, 64), np.uint8)
    np.save("mnist_test_seq.npy", clips)
    Path("spec.toml").write_text(
        'extends = ["copy-last-mmnist", "data/mmnist-standard"]\ndata.path = "."'
    )
    result = vpcore.evaluate(vpcore.build("spec.toml"))
    wanted = (((clips[10:].astype(float) - clips[9]) / 255) ** 2).sum((2, 3)).mean()
    assert (result["clips"], result["scores"]["frames"]["mse_sum"]["mean"]) == (
        5,
        pytest.approx(wanted),
    )


@pytest.mark.parametrize(
    ("preset", "speed", "direction"), [("dmmnist", 0, 0), ("smmnist", 1, 0), ("dirmmnist", 0, 1)]
)
def test_velocities_change_on_the_step_into_every_fifth_frame(preset, speed, direction):
    motion = open_dataset(spec_of(f"data/{preset}"), {}).options.motion
    corners = Course(motion, (2e3, 5e3), np.array([10**9, 10**9])).corners(
        generators("test", range(50)), 1, 16
    )
    steps = np.diff(corners[:, :, 0] @ [1, 1j])
    turns = steps[:, 1:] / steps[:, :-1]  # column 0 is about the step into frame 3
    for changes, wanted in (
        (np.abs(np.abs(turns) - 1), speed),
        (np.abs(np.angle(turns)), direction),
    ):
        assert list(np.flatnonzero(changes.max(0) > 0.01) + 3) == [5, 10, 15] * wanted


@given(st.integers(0, 9999), st.integers(8, 40), st.integers(8, 40))
def test_the_shapes_labels_agree_with_their_frames(index, height, width):
    dataset = Shapes(Shapes.Options(size=(height, width), objects=3, motion="direction"), {})
    short, long = (dataset.batch("val", [index], Window(1, n, n)).streams for n in (6, 12))
    assert all(torch.equal(short[name], long[name][:, :6]) for name in short)
    assert torch.equal(long["video"].any(2).bool(), long["masks"] > 0)
    rows, columns = (long["masks"][0, -1] == 3).nonzero().float().T
    assert long["centers"][0, -1, 2].tolist() == [columns.mean(), rows.mean()]
    assert long["keypoints"][0, -1, 8].tolist() == [columns.mean(), rows.min()]


def test_an_interrupted_download_is_tried_again(monkeypatch):
    name = "MNIST/raw/train-images-idx3-ubyte"
    whole = struct.pack(">4i", 2051, 2, 28, 28) + bytes(2 * 28 * 28)
    sizes = iter([100, len(whole)])

    def download(root, download):
        (Path(root) / name).parent.mkdir(parents=True, exist_ok=True)
        if (Path(root) / name).write_bytes(whole[: next(sizes)]) < len(whole):
            raise KeyboardInterrupt

    monkeypatch.setenv("VPCORE_CACHE", "own-cache")
    monkeypatch.setattr("torchvision.datasets.MNIST", download)
    Path("own-cache/MNIST/raw").mkdir(parents=True)
    Path("own-cache", f"{name}.gz").write_bytes(gzip.compress(whole)[:20])
    with pytest.raises(KeyboardInterrupt):
        read_digits(None, "train")
    assert read_digits(None, "train").shape == read_digits(None, "train").shape == (2, 28, 28)

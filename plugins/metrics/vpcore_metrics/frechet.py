"""The Fréchet distance between the features of forecast clips and of true ones."""

import math
from abc import abstractmethod
from pathlib import Path
from typing import Any, cast

import attrs
import torch
from torch import Tensor
from torch.nn import functional

from vpcore import UserError
from vpcore.bounds import Side
from vpcore.components import DownloadError, PooledMetric
from vpcore.signals import Signal
from vpcore_metrics.cells import normalised

FRAMES_AT_ONCE = 32


def _moments(features: Tensor, side: str) -> dict[str, Tensor]:
    return {f"{side}_sum": features.sum(0), f"{side}_products": features.T @ features}


def _gaussian(state: dict[str, Tensor], side: str) -> tuple[Tensor, Tensor]:
    """The mean, and the square root of the covariance."""
    count = state["count"]
    mean = state[f"{side}_sum"] / count
    covariance = (state[f"{side}_products"] - count * mean.outer(mean)) / (count - 1)
    values, vectors = torch.linalg.eigh(covariance)
    return mean, vectors * values.clamp(min=0).sqrt() @ vectors.T


class Frechet(PooledMetric):
    """The squared Fréchet distance between Gaussians that are fitted to two sets of features."""

    @abstractmethod
    def features(self, clips: Tensor) -> Tensor:
        """`[batch, features]`."""

    def prepare(self, target: Tensor) -> dict[str, Tensor]:
        return _moments(self.features(target).cpu().double(), "truth")

    def update(self, forecast: Tensor, target: dict[str, Tensor]) -> dict[str, Tensor]:
        moments = _moments(self.features(forecast).cpu().double(), "forecast")
        return {"count": torch.tensor(len(forecast)), **moments, **target}

    def compute(self, state: dict[str, Tensor]) -> float:
        if state["count"] < 2 or not state["forecast_products"].isfinite().all():
            return math.nan
        mean, root = _gaussian(state, "forecast")
        true_mean, true_root = _gaussian(state, "truth")
        # The trace of sqrt(A B) is the sum of the singular values of sqrt(A) sqrt(B).
        shared = torch.linalg.svdvals(root @ true_root).sum()
        spread = root.square().sum() + true_root.square().sum() - 2 * shared
        return float(((mean - true_mean).square().sum() + spread).clamp(min=0))


class FrechetResnet18(Frechet):
    """The Fréchet distance between forecast and true clips, on timm's resnet18.a1_in1k.

    A clip's features are the mean of its frames' pooled features, and the mean absolute change of
    those from step to step. It is not FVD, which needs I3D. It falls as the clips grow in number.
    """

    kinds = ("image",)
    in_validation = False

    @attrs.frozen(kw_only=True)
    class Options:
        weights: Path | None = None
        """The network's weights, as .safetensors. By default timm downloads them."""
        size: Side = 224
        """Frames are resized to this many pixels a side."""

    options: Options

    @property
    def convention(self) -> str:
        return f"{super().convention} Frames are resized to {self.options.size} pixels a side."

    @classmethod
    def objection(cls, options: Options, signal: Signal) -> str | None:
        if signal.channels not in (1, 3):
            return "needs 1 or 3 channels"
        return "cannot leave out missing values" if signal.missing else None

    def __init__(self, options: Options, signal: Signal) -> None:
        super().__init__(options, signal)
        try:
            import timm
        except ImportError:
            raise UserError("needs the package timm. Install it: pip install timm") from None
        overlay = {"file": str(options.weights)} if options.weights else None
        try:
            with torch.random.fork_rng(devices=[]):
                model = timm.create_model(
                    "resnet18.a1_in1k",
                    pretrained=True,
                    pretrained_cfg_overlay=overlay,
                    num_classes=0,
                )
        except Exception as error:
            error_type = UserError if options.weights else DownloadError
            raise error_type(
                f"cannot load {options.weights or 'timm/resnet18.a1_in1k'} ({error}). Name a file "
                "with --set metric.frechet_resnet18.weights=FILE, or take it off eval.metrics."
            ) from None
        self.model = model.eval().requires_grad_(False)
        config = cast(dict[str, Any], model.pretrained_cfg)
        self.mean, self.std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))

    def features(self, clips: Tensor) -> Tensor:
        model = self.model.to(clips.device)
        mean, std = self.mean.to(clips.device), self.std.to(clips.device)
        pieces = []
        for frames in normalised(clips, self.signal).flatten(0, 1).float().split(FRAMES_AT_ONCE):
            frames = functional.interpolate(
                frames, self.options.size, mode="bilinear", antialias=True
            )
            pieces.append(model((frames - mean) / std))
        steps = torch.cat(pieces).unflatten(0, clips.shape[:2])
        change = steps.diff(dim=1).abs().sum(1) / max(1, steps.shape[1] - 1)
        return torch.cat([steps.mean(1), change], dim=1)

"""LPIPS (Zhang et al., 2018), with the linear heads of the `lpips` package."""

import pickle
import socket
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import ClassVar

import attrs
import torch
from torch import Tensor

from vpcore import UserError
from vpcore.components import DownloadError, Metric, Score
from vpcore.signals import Signal
from vpcore_metrics.cells import normalised

SMALLEST_SIDE = 32
TIMEOUT = 4.0
"""Seconds that a download waits for an answer."""


@contextmanager
def _socket_timeout() -> Iterator[None]:
    """torch's downloads take no timeout, and would wait for minutes behind a silent firewall."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


class Lpips(Metric):
    """LPIPS 0.1 with AlexNet, on images scaled to -1 to 1, with grey repeated to three channels."""

    kinds = ("image",)
    in_validation = False
    name: ClassVar[str] = "lpips"
    net: ClassVar[str] = "alex"
    published: ClassVar[str] = "AlexNet_Weights"
    """The name of the backbone's weights in `torchvision.models`."""
    black: ClassVar[float] = -1.0
    """What black is to the network. White is 1."""

    @attrs.frozen(kw_only=True)
    class Options:
        weights: Path | None = None
        """The backbone's weights under torchvision's names, as .pth or .safetensors.
        By default torchvision downloads them."""

    @classmethod
    def objection(cls, options: Options, signal: Signal) -> str | None:
        if signal.channels not in (1, 3) or min(signal.shape[1:]) < SMALLEST_SIDE:
            return f"needs 1 or 3 channels, and {SMALLEST_SIDE} pixels a side"
        return "cannot leave out missing values" if signal.missing else None

    def __init__(self, options: Options, signal: Signal) -> None:
        import lpips

        super().__init__(options, signal)
        stored = self._backbone(options.weights)
        with warnings.catch_warnings(action="ignore"):  # of torchvision's old `pretrained` argument
            self.model = lpips.LPIPS(net=self.net, pnet_rand=True, verbose=False)
        expected = self.model.net.state_dict()
        # The package calls torchvision's "features.3.weight" "slice2.3.weight".
        found = {name: stored.get(f"features.{name.partition('.')[2]}") for name in expected}
        if any(x is None or x.shape != expected[name].shape for name, x in found.items()):
            raise UserError(
                f"{options.weights} does not hold the weights of torchvision's {self.net}"
            )
        self.model.net.load_state_dict(found)
        self.model.requires_grad_(False).to(memory_format=torch.channels_last)

    def _backbone(self, path: Path | None) -> dict[str, Tensor]:
        import safetensors.torch
        import torchvision

        try:
            if path is None:
                with redirect_stdout(sys.stderr), _socket_timeout():
                    weights = getattr(torchvision.models, self.published).IMAGENET1K_V1
                    return weights.get_state_dict()
            if path.suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            return dict(torch.load(path, "cpu", weights_only=True))
        except Exception as error:
            # torch's own message would advise the unsafe `weights_only=False`.
            refused = isinstance(error, pickle.UnpicklingError)
            reason = "it is no file of tensors alone" if refused else error
            error_type = UserError if path else DownloadError
            action = f"read {path}" if path else "download its backbone"
            raise error_type(
                f"cannot {action} ({reason}). "
                f"Name a file with --set metric.{self.name}.weights=FILE, "
                "or take it off eval.metrics."
            ) from None

    def prepare(self, target: Tensor) -> list[Tensor]:
        """Each layer's features, of unit length at every pixel."""
        images = normalised(target, self.signal).flatten(0, 1).float()
        images = (self.black + (1 - self.black) * images).expand(-1, 3, -1, -1)
        model = self.model.to(target.device)
        maps = model.net(model.scaling_layer(images).contiguous(memory_format=torch.channels_last))
        return [x / (torch.linalg.vector_norm(x, dim=1, keepdim=True) + 1e-10) for x in maps]

    def score(self, forecast: Tensor, target: list[Tensor]) -> Score:
        layers = zip(self.model.lins, self.prepare(forecast), target, strict=True)
        distances = [weigh((x - y).square().mean((2, 3), keepdim=True)) for weigh, x, y in layers]
        value = torch.stack(distances).sum(0).reshape(forecast.shape[:2])
        return Score(value, torch.ones_like(value))


class LpipsVgg(Lpips):
    """LPIPS 0.1 with VGG16, on images scaled to -1 to 1, with grey repeated to three channels."""

    name = "lpips_vgg"
    net = "vgg"
    published = "VGG16_Weights"


class LpipsVpsuite(Lpips):
    """LPIPS 0.1 with AlexNet at half the contrast, as in vp-suite and the MSPred thesis.

    Images from 0 to 1 are passed where the network expects -1 to 1.
    """

    name = "lpips_vpsuite"
    black = 0.0

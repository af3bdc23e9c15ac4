"""An image model from timm (Wightman, 2019) as an encoder."""

from pathlib import Path
from typing import Any

import attrs
import torch
from torch import Tensor, nn
from torch.nn import functional

from vpcore import UserError, layers
from vpcore.components import Encoder, Site
from vpcore.errors import suggest
from vpcore.signals import features


class TimmEncoder(Encoder):
    """The last features of a timm model, normalised: as a `map`, and as patch `tokens`.

    It takes pictures of one or three channels. Name it in `train.frozen` to keep its weights.
    """

    @attrs.frozen(kw_only=True)
    class Options:
        model: str = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
        """timm's name for the architecture and its weights."""
        pretrained: bool = True
        """Whether training starts from those weights, which timm downloads from huggingface.co."""
        weights: Path | None = None
        """A file of those weights, in place of the download."""

    mean: Tensor
    std: Tensor

    @classmethod
    def multiple(cls, options: Options) -> int:
        return 16

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        channels, *self.size = site.maps()
        if channels not in (1, 3):
            raise UserError("takes pictures of one or three channels")
        self.options = options
        self.network = self._create(pretrained=False)
        config: Any = self.network.pretrained_cfg
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(config[name])[:, None, None], persistent=False)
        # A blank picture shows the shape of the features.
        with torch.no_grad():
            _, width, rows, columns = self.network.eval()(torch.zeros(1, 3, *self.size))[0].shape
        self.ports = {
            "map": features(width, rows, columns),
            "tokens": features(rows * columns, width),
        }

    def _create(self, *, pretrained: bool) -> nn.Module:
        try:
            import timm
        except ImportError:
            raise UserError("needs timm: pip install timm") from None
        name = self.options.model.removeprefix("timm/")
        if not timm.is_model(name):
            raise UserError(f"has no model {name!r} ({suggest(name, timm.list_models())})")
        try:
            config = timm.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise UserError(f"has no such weights ({error})") from None
        # timm resamples a transformer's positions to the size that it is given.
        keywords: dict[str, Any] = (
            {"img_size": self.size} if config and config.fixed_input_size else {}
        )
        if self.options.weights:
            keywords["pretrained_cfg_overlay"] = {
                "file": str(self.options.weights),
                "custom_load": False,
            }
        return timm.create_model(
            name, pretrained, features_only=True, out_indices=(-1,), **keywords
        )

    def load_pretrained(self) -> None:
        if not self.options.pretrained:
            return
        try:
            published = self._create(pretrained=True)
        except Exception as error:
            raise UserError(
                f"cannot get the weights of {self.options.model} ({error}). "
                "Name a file of them with the encoder's option `weights`."
            ) from None
        self.network.load_state_dict(published.state_dict())

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        pictures = (layers.fold(frames) - self.mean) / self.std
        patches = self.network(pictures)[0].movedim(1, -1)
        patches = layers.unfold(functional.layer_norm(patches, patches.shape[-1:]), frames.shape[1])
        return {"map": patches.movedim(-1, 2), "tokens": patches.flatten(2, 3)}

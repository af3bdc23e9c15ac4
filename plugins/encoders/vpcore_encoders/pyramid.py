"""What the convolutional encoders share: stages of falling size, and a way to and from a vector."""

from collections.abc import Sequence

import attrs
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import Encoder, Site, Stage
from vpcore.signals import Signal, features


class Pyramid(Encoder):
    """Gives every stage's output, as `stage1`, `stage2` and so on, and `vector` if there is one."""

    channels_last = True

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleDict()
        self.ports = {}

    def add_stage(self, blocks: Sequence[nn.Module], output: Signal) -> None:
        """Append a stage."""
        name = f"stage{len(self.stages) + 1}"
        self.stages[name], self.ports[name] = layers.Framewise(*blocks), output

    def add_vector(
        self, before: Sequence[nn.Module], shape: Sequence[int], width: int, norm: layers.Norm
    ) -> None:
        """End in one convolution over the whole of a map of this shape."""
        channels, rows, columns = shape
        whole = nn.Conv2d(channels, width, (rows, columns))
        squash = [*layers.norm(norm, width), nn.Tanh(), nn.Flatten()]
        self.stages["vector"] = layers.Framewise(*before, whole, *squash)
        self.ports["vector"] = features(width)

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        x, outputs = layers.join(*inputs), {}
        for name, stage in self.stages.items():
            x = outputs[name] = stage(x)
        return outputs


class VectorStage(Stage):
    """The first stage of a decoder that starts from a vector: it spreads the vector over a map."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 512
        """Channels of the map."""
        scale: Count = 16
        """How many times smaller than the frame the map is."""
        norm: layers.Norm = "batch"
        """The normalisation."""

    @classmethod
    def multiple(cls, options: Options) -> int:
        return options.scale

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if len(site.input.shape) != 1 or site.size is None:
            raise UserError("takes a vector, in a graph of frames")
        rows, columns = (side // options.scale for side in site.size)
        self.layers = layers.Framewise(
            nn.Unflatten(1, (site.input.channels, 1, 1)),
            layers.UpConv(site.input.channels, options.width, (rows, columns)),
            *layers.norm(options.norm, options.width),
            *layers.activation("leaky_relu"),
        )
        self.output = features(options.width, rows, columns)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)

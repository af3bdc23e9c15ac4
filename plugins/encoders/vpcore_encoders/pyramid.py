"""What the convolutional encoders share: stages of falling size, and a way to a vector."""

from collections.abc import Sequence

from torch import Tensor, nn

from vpcore import layers
from vpcore.components import Encoder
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

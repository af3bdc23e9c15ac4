"""The simplest forecast there is."""

from torch import Tensor

from vpcore.components import DirectPredictor, Site


class CopyLast(DirectPredictor):
    """Repeats the last step of the context. It has no parameters, and needs no training."""

    channels_last = True

    def __init__(self, options: object, site: Site) -> None:
        super().__init__()
        self.output = site.input

    def forecast(self, context: Tensor, steps: int) -> Tensor:
        return context[:, -1:].expand(-1, steps, *context.shape[2:])

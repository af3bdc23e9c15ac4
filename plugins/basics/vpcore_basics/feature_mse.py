"""A loss on features, for models that learn to predict an encoder's output."""

import attrs
from torch import Tensor

from vpcore import UserError
from vpcore.components import Loss, Score, Site, masked_mean


class FeatureMse(Loss):
    """The mean squared difference of two wires, such as `from = ["model", "true:enc"]`."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        detach: bool = True
        """Whether the second wire is a fixed target. If not, an encoder can collapse."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if len(site.inputs) != 2 or site.inputs[0].shape != site.inputs[1].shape:
            raise UserError("takes two wires of one shape")
        self.detach = options.detach

    def forward(self, forecast: Tensor, target: Tensor) -> Score:
        errors = forecast - (target.detach() if self.detach else target)
        return masked_mean(errors.square().mean(0))

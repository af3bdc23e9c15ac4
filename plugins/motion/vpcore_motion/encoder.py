"""A skeleton as a token for each joint."""

import attrs
import torch
from torch import Tensor, nn

from vpcore import UserError, layers
from vpcore.bounds import Count
from vpcore.components import Encoder, Site
from vpcore.signals import features
from vpcore_motion.kinematics import Body


class SkeletonEncoder(Encoder):
    """Maps a skeleton to a token for each joint, whatever its place, its heading and its units."""

    channels_last = True

    @attrs.frozen(kw_only=True)
    class Options:
        width: Count = 128
        """Of each token."""

    def __init__(self, options: Options, site: Site) -> None:
        super().__init__()
        if site.input.kind != "skeleton":
            raise UserError("takes a stream of skeletons")
        joints = site.input.channels
        self.output = features(joints, options.width)
        self.body = Body(site.input)
        # For each joint: 3 of position, 1 of height and 6 of orientation.
        self.linear = nn.Linear(10 * joints, joints * options.width)

    def forward(self, states: Tensor) -> Tensor:
        body, poses = self.body, states[..., :3]
        with layers.without_autocast(states):
            frame, size = body.heading(states), body.size(poses)
            heights = body.heights(poses.flatten(0, 1)[:, None]).reshape(*poses.shape[:3], 1)
            local = torch.cat([(poses - poses[:, :, :1]) @ frame, heights], -1) / size
            inputs = torch.cat([local, body.orientations(states, frame)], -1)
        return self.linear(inputs.flatten(2)).unflatten(2, self.output.shape)

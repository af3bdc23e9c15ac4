"""Plan a push. Run `vpcore train pushing`, and then this with the argument `runs/pushing`."""

import sys

import numpy as np

import vpcore
from vpcore_actions import world

HORIZON, CANDIDATES, ELITES, ROUNDS, MOVES = 4, 128, 16, 3, 12


def puck_place(frames):
    """The centre of what is orange in frames `[..., height, width, 3]`, as x and y."""
    orange = (frames[..., 0] - frames[..., 2] - 100.0).clip(min=1e-6)
    pixels = np.arange(world.SIDE)
    sums = np.stack([orange.sum(-2) @ pixels, orange.sum(-1) @ pixels], axis=-1)
    return sums / orange.sum((-2, -1))[..., None]


def plan(model, frames, last_action, goal, random):
    """The best next move, by the cross-entropy method over the model's forecasts."""
    mean, spread = np.zeros((HORIZON, 2)), np.full((HORIZON, 2), world.MAX_MOVE)
    for _ in range(ROUNDS):
        plans = random.normal(mean, spread, (CANDIDATES, HORIZON, 2))
        plans = plans.clip(-world.MAX_MOVE, world.MAX_MOVE)
        # Row 0 led from the first of the two frames to the second. The plan starts at row 1.
        actions = np.concatenate([np.broadcast_to(last_action, (CANDIDATES, 1, 2)), plans], axis=1)
        futures = model.predict_batch([frames] * CANDIDATES, HORIZON, inputs={"action": actions})
        distances = np.linalg.norm(puck_place(futures["frames"][:, 0]) - goal, axis=-1)
        elites = plans[distances.mean(1).argsort()[:ELITES]]
        mean, spread = elites.mean(0), elites.std(0)
    return mean[0]


model, random = vpcore.load(sys.argv[1]), np.random.default_rng(0)
pusher, puck, goal = np.array([5.0, 14.0]), np.array([13.0, 12.0]), np.array([23.0, 19.0])
frames, action = np.stack([world.render(pusher, puck)] * 2), np.zeros(2)
print(f"the puck starts {np.linalg.norm(puck - goal):.1f} pixels from the goal")
for _ in range(MOVES):
    action = plan(model, frames, action, goal, random)
    pusher, puck = world.step(pusher, puck, action)
    frames = np.stack([frames[-1], world.render(pusher, puck)])
print(f"after {MOVES} moves it is {np.linalg.norm(puck - goal):.1f} pixels from the goal")

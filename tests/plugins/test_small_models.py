import pytest
import torch

from helpers import model_and_batch
from vpcore_sprites.tracking import take_apart


def sliding(seed, size=(24, 32), steps=9):
    """Two faint patches that wander over a picture and each other, and the moves of each."""
    random = torch.Generator().manual_seed(seed)
    clip = 0.2 * torch.rand(1, *size, generator=random).expand(steps, -1, -1, -1)
    moves = torch.randint(-1, 2, (2, steps - 1, 2), generator=random) + torch.tensor(
        [[[2, 3]], [[-3, -2]]]
    )
    for own in moves:
        sprite = torch.zeros(1, *size)
        sprite[:, 4:10, 4:10] = 0.4 * (torch.rand(6, 6, generator=random) > 0.4)
        places = [(0, 0), *own.cumsum(0).tolist()]
        clip = clip + torch.stack([sprite.roll(place, (1, 2)) for place in places])
    return clip[None], moves


@pytest.mark.parametrize("seed", range(8))
def test_tracking_finds_each_things_moves_and_explains_the_last_frame(seed):
    clip, moves = sliding(seed)
    scene = take_apart(clip, 2, 3)
    assert sorted(scene.moves[0, :2].tolist()) == sorted(moves.tolist())
    torch.testing.assert_close(scene.background + scene.sprites.sum(1), clip[:, -1])
    assert scene.sprites[:, 2].square().mean() < 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_rounding_does_not_choose_among_equal_matches(seed):
    tile = torch.rand(1, 4, 1, 5, 7, generator=torch.Generator().manual_seed(seed))
    clip = tile.repeat(1, 1, 1, 3, 3)  # so every match has eight equals
    assert torch.equal(take_apart(clip, 1, 1).moves, take_apart(clip.double(), 1, 1).moves)


@pytest.mark.parametrize("family", ["sprites", "video-unet"])
def test_an_untrained_model_keeps_a_still_scene(family):
    _, graph, _ = model_and_batch(family)
    node = graph.nodes["model"]
    still = torch.rand(2, 1, *node.output.shape)
    forecast = node.forecast(still.expand(-1, graph.topology.context, -1, -1, -1), 2)
    assert (forecast - still).abs().mean() < 0.03

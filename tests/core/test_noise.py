"""Noise for any node, and losses that see several samples."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn import functional

import vpcore
from helpers import (
    STRANGERS,
    TINY,
    assert_same_gradients,
    drifting,
    gradients,
    losses,
    model_and_batch,
    own_data,
    strangers_model,
    train_strangers,
)
from plain_loop import plain_loss
from vpcore import UserError
from vpcore.graph import Noise, Objective
from vpcore.graph.torch_noise import AddressedDraws

CLIP = drifting(1, 3)[0] / 255
NOISY = {"predictor.model.use": "noisy"}
NOISE = Noise.of(0, 0, range(2))
WIRED = {
    "latent": False,
    "latent.noise": {"use": "normal", "channels": 2, "scale": 4},
    "predictor.low.from": ["enc.stage2", "noise"],
    "head.frames.loss": {"crps": 1},
}


def test_a_predictor_that_draws_its_own_noise_is_an_ensemble():
    run = train_strangers(NOISY)
    model = vpcore.load(run, plugins=STRANGERS)
    three, many, other = (
        model.predict(CLIP, samples=n, seed=seed)["frames"] for n, seed in ((3, 0), (40, 0), (3, 1))
    )
    assert len(np.unique(many.sum((1, 2, 3, 4)))) == 40 and not np.array_equal(three, other)
    np.testing.assert_array_equal(three, many[:3])
    results = [
        vpcore.evaluate(run, overrides={"eval.batch_size": size}, plugins=STRANGERS)
        for size in (1, 16)
    ]
    assert results[0]["protocol"]["stochastic"]
    one, sixteen = (result["scores"]["frames"]["crps"]["mean"] for result in results)
    assert one == pytest.approx(sixteen, rel=1e-5)


DRAWS = {
    "randn": (lambda rows: torch.randn(rows, 500), stats.norm()),
    "rand_like": (lambda rows: torch.rand_like(torch.empty(500, rows).T), stats.uniform()),
    "normal": (lambda rows: torch.normal(torch.ones(rows, 500), 2.0), stats.norm(1, 2)),
    "exponential": (lambda rows: torch.empty(rows, 500).exponential_(), stats.expon()),
    "gamma": (
        lambda rows: torch.distributions.Gamma(3.0, 1.0).sample((rows, 500)),
        stats.gamma(3),
    ),
    "dropout": (lambda rows: functional.dropout(torch.ones(rows, 500), 0.25), None),
    "multinomial": (lambda rows: torch.ones(rows, 3).multinomial(500, True), None),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_clip_s_own_draws_have_their_distribution_and_ignore_the_batch(name):
    draw, distribution = DRAWS[name]
    state = torch.get_rng_state()

    def drawn(seeds):
        with AddressedDraws(seeds, torch.device("cpu")):
            return torch.stack([draw(len(seeds)), draw(len(seeds))], dim=1)

    together = drawn([5, 6, 7])
    assert torch.equal(together[1:2], drawn([6]))
    assert len(together.flatten(0, 1).unique(dim=0)) == 6
    assert torch.equal(torch.get_rng_state(), state)
    if distribution:
        assert stats.kstest(together.flatten(), distribution.cdf).pvalue > 0.01
    else:
        assert together.float().mean().item() == pytest.approx(1, abs=0.06)


def test_dropout_does_not_depend_on_how_a_batch_is_split():
    keys = {"predictor.model": {"use": "plain", "feedback": "frames"}, "train.batch_size": 5}
    whole, parts = (train_strangers(keys | {"train.accumulate": n}) for n in (1, 3))
    assert losses(parts)[0] == pytest.approx(losses(whole)[0], rel=2e-3)  # spectral norm iterates
    keys = own_data("pose-small") | {"predictor.model.dropout": 0.5, "train.batch_size": 5}
    whole, parts = (
        vpcore.train(TINY["pose-small"], overrides=keys | {"train.accumulate": n, "train.steps": 4})
        for n in (1, 3)
    )
    assert losses(parts) == pytest.approx(losses(whole), rel=1e-5)


def test_the_crps_as_a_loss_learns_the_spread_of_the_data():
    """For a random walk the best spread is that of its steps. The MAE would take it to zero."""
    walks = np.random.default_rng(0).normal(0, 0.03, (40, 4, 8, 8, 1)).cumsum(1) + 0.5
    np.save("walks.npy", walks)
    keys = NOISY | {"data": {"use": "arrays", "path": "walks.npy", "context": 2, "horizon": 1}}
    keys |= {"train": {"steps": 120, "lr": 3e-3, "schedule": "linear"}, "eval.weights": "last"}
    spreads = {}
    for loss in ("crps", "mae"):
        run = train_strangers(keys | {"head.frames.loss": {loss: 1}})
        futures = vpcore.load(run, plugins=STRANGERS).predict(walks[0], samples=100)["frames"]
        spreads[loss] = futures.std(0).mean()
    assert spreads["crps"] == pytest.approx(0.03, rel=0.15) and spreads["mae"] < 0.006


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"head.frames.loss": {"crps": 1}, "train.samples": 1}, "compares 2 samples"),
        ({"head.frames.loss": {"csi": 1}, "metric.csi.threshold": 0.5}, "no gradient"),
        ({"head.frames.context_loss": True}, "predicts nothing inside the context"),
        ({"predictor.model.use": "clashing"}, "an option 'period', which is the core's key"),
        ({"head.frames.from": "true:video"}, "only a loss may read the future"),
        ({"loss.extra": {"use": "feature_mse", "from": ["model", "true:model"]}}, "no true future"),
    ],
)
def test_what_would_train_wrongly_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        train_strangers(NOISY | keys)


@pytest.mark.parametrize(
    "keys",
    [
        WIRED,
        WIRED | {"latent.noise.per_tick": False, "train.samples": 3},
        {"latent.z_low": {"use": "normal", "parents": []}, "head.frames.loss": {"crps": 1}},
    ],
)
def test_noise_as_a_wire_matches_a_plain_loop_and_leaves_the_encoder_one_pass(keys):
    spec, graph, batch = model_and_batch("mspred", keys)
    passes, objective = [], Objective(graph, spec)
    graph.nodes["enc"].register_forward_hook(lambda *_: passes.append(1))
    loss, _ = objective(batch, NOISE, 0.1)
    assert graph.stochastic and len(passes) == 1 and objective.samples > 1
    plain = plain_loss(spec, graph, batch, NOISE, 0.1, samples=objective.samples)
    torch.testing.assert_close(loss, plain)
    assert_same_gradients(gradients(loss, graph), gradients(plain, graph), 1e-3)


def test_a_loss_node_sees_samples_and_the_true_future():
    keys = {
        "latent.noise": {"use": "normal", "channels": 3, "scale": 1},
        "loss.nearest": {"use": "nearest", "from": ["model + noise", "true:video"], "weight": 2},
    }
    spec, graph, batch = strangers_model(keys)
    assert not graph.stochastic  # only the loss reads the noise
    loss, terms = Objective(graph, spec)(batch, NOISE)
    video = batch.streams["video"] / 255
    like = video[:, 3:].repeat(3, 1, 1, 1, 1)
    samples = video[:, 2:3] + NOISE.samples(0, 3).normal("noise", [0, 1], like).unflatten(0, (3, 2))
    wanted = (samples - video[:, 3:]).square().mean((3, 4, 5)).amin(0).mean()
    torch.testing.assert_close(terms["nearest"], wanted)
    torch.testing.assert_close(loss, terms["frames"] + 2 * wanted)


def test_a_model_can_learn_to_predict_features():
    keys = {"loss.features": {"use": "feature_mse", "from": ["mid", "true:enc.stage3"]}}
    spec, graph, batch = model_and_batch("mspred", keys | {"latent": False})
    _, terms = Objective(graph, spec)(batch, NOISE)
    encoded = graph.nodes["enc"](batch.streams["video"] / 255)["stage3"]
    first, state = graph.nodes["mid"].advance(encoded[:, [0, 2, 4]], None, None)
    second, _ = graph.nodes["mid"].advance(first[:, -1:], None, state)
    wanted = functional.mse_loss(torch.cat([first[:, -1:], second], 1), encoded[:, [6, 8]])
    torch.testing.assert_close(terms["features"], wanted)


def test_a_sampler_trains_on_the_truth_and_forecasts_without_it():
    spec, graph, batch = strangers_model({"head.frames.use": "denoising"})
    video = batch.streams["video"] / 255
    noise = NOISE.normal("frames_start", [0, 1], video[:, 3:])
    _, terms = Objective(graph, spec)(batch, NOISE)
    output = video[:, 2:3] + 0.5 * (video[:, 3:] + noise)
    torch.testing.assert_close(terms["frames"], functional.mse_loss(output, video[:, 3:]))
    torch.testing.assert_close(terms["sampler.frames"], 0.5 * video[:, 3:].mean())
    forecast = graph(video[:, :3], noise=NOISE)["frames"]
    torch.testing.assert_close(forecast, (video[:, 2:3] + 0.5 * noise).clamp(0, 1))

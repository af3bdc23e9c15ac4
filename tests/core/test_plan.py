"""Planned execution against a plain loop, and what a forecast may depend on."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import TINY, assert_same_gradients, gradients, model_and_batch, spec_of
from plain_loop import plain_loss, plain_rollout
from vpcore.data import open_dataset
from vpcore.graph import Noise, Objective, units
from vpcore.graph.summary import outline

NOISE = Noise.of(0, 0, range(2))

clocks = st.fixed_dictionaries(
    {
        "data.context": st.integers(1, 7),
        "data.horizon": st.integers(1, 3),
        "predictor.low.period": st.integers(1, 2),
        "predictor.mid.period": st.integers(2, 3),
        "predictor.high.period": st.integers(3, 5),
    }
)


@pytest.fixture
def in_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def check_training(spec, graph, batch, forcing=0.0):
    mask = NOISE.uniform("teacher forcing", [0], graph.window().length)[:, 0] < forcing
    forced = {0.0: None, 1.0: True}.get(forcing, mask)
    objective = Objective(graph, spec)
    loss, terms = objective(batch, NOISE, 0.1, forcing)
    penalties = sum(p for node in graph.nodes.values() if (p := node.penalty()) is not None)
    plain = plain_loss(spec, graph, batch, NOISE, 0.1, forced, objective.samples) + penalties
    torch.testing.assert_close(loss, plain, msg=str(terms))
    assert_same_gradients(gradients(loss, graph), gradients(plain, graph))


@torch.no_grad()
def check_forecast(graph, batch, horizon):
    plan = graph.plan(graph.request(horizon))
    context = {
        name: x[:, : graph.topology.context] if graph.streams[name].role == "observed" else x
        for name, x in batch.streams.items()
    }
    rollout = graph.eval().rollout(context, NOISE).run(plan.calls)
    plain, _ = plain_rollout(graph, context, horizon, NOISE)
    for head, outputs in plain.items():
        wanted = torch.cat([output for tick, output in outputs.items() if tick >= 0], dim=1)
        torch.testing.assert_close(rollout.gather(plan.outputs[head]), wanted)


@settings(max_examples=15)
@given(clocks)
def test_any_clocks_give_the_outputs_and_gradients_of_a_plain_loop(in_float64, overrides):
    spec, graph, batch = model_and_batch("mspred", overrides)
    check_training(spec, graph, batch)
    check_forecast(graph, batch, graph.horizon + 1)


@pytest.mark.parametrize("family", TINY)
def test_every_family_gives_the_outputs_and_gradients_of_a_plain_loop(in_float64, family):
    spec, graph, batch = model_and_batch(family, {"data.horizon": 4}, horizon=9)
    for forcing in (0.0, 0.5, 1.0) if graph.topology.feeds else (0.0,):
        check_training(spec, graph, batch, forcing)
    check_forecast(graph, batch, 9)


def test_a_bypassed_level_matches_a_plain_loop(in_float64):
    _, graph, batch = model_and_batch("mspred", {"predictor.mid.bypass": True})
    check_forecast(graph, batch, 3)


def check_isolation(graph, batch):
    def scored(streams, clips):
        noise = Noise.of(0, 0, clips)
        return list(graph.eval().futures(streams, graph.request(), noise, 3, 6))

    streams = {
        name: units.to_model(x, graph.streams[name]).float() for name, x in batch.streams.items()
    }
    blinded = {name: values[1:].clone() for name, values in streams.items()}
    for name, values in blinded.items():
        if graph.streams[name].role == "observed":
            values[:, graph.topology.context :] = torch.nan
    with torch.no_grad():
        for together, alone in zip(scored(streams, [0, 1]), scored(blinded, [1]), strict=True):
            for head, signal in graph.results.items():
                if signal.kind not in ("points", "labels"):  # an argmax can flip on rounding
                    torch.testing.assert_close(together[head][1:], alone[head])


@settings(max_examples=10)
@given(clocks)
def test_a_scored_forecast_ignores_the_future_and_its_batch_mates_at_any_clocks(overrides):
    check_isolation(*model_and_batch("mspred", overrides | {"encoder.enc.norm": "batch"})[1:])


@pytest.mark.parametrize("family", TINY)
def test_a_scored_forecast_ignores_the_future_and_its_batch_mates(family):
    check_isolation(*model_and_batch(family)[1:])


@settings(max_examples=10)
@given(clocks)
def test_the_top_head_alone_runs_no_lower_level(overrides):
    _, graph, batch = model_and_batch("mspred", overrides)
    ran = set()
    for name, node in graph.nodes.items():
        for module in node.modules():
            module.register_forward_hook(lambda *_, name=name: ran.add(name))
    assert list(graph(batch.streams, heads=["position_high"])) == ["position_high"]
    assert ran == {"enc", "z_high", "high", "up_high", "position_high"}


@pytest.mark.parametrize(
    ("context", "periods", "level", "consumed", "emitting", "targets"),
    [
        (9, (4, 8), "low", range(1, 10), range(9, 14), range(10, 15)),
        (9, (4, 8), "mid", [1, 5, 9], [9, 13, 17, 21, 25], [13, 17, 21, 25, 29]),
        (9, (4, 8), "high", [1, 9], [9, 17, 25, 33, 41], [17, 25, 33, 41, 49]),
        (17, (4, 8), "low", range(1, 18), range(17, 22), range(18, 23)),
        (17, (4, 8), "mid", [1, 5, 9, 13, 17], [17, 21, 25, 29, 33], [21, 25, 29, 33, 37]),
        (17, (4, 8), "high", [1, 9, 17], [17, 25, 33, 41, 49], [25, 33, 41, 49, 57]),
        (9, (2, 4), "mid", [1, 3, 5, 7, 9], [9, 11, 13, 15, 17], [11, 13, 15, 17, 19]),
        (9, (2, 4), "high", [1, 5, 9], [9, 13, 17, 21, 25], [13, 17, 21, 25, 29]),
    ],
)
def test_mspred_ticks_as_its_authors_do(context, periods, level, consumed, emitting, targets):
    clock = {"predictor.mid.period": periods[0], "predictor.high.period": periods[1]}
    spec = spec_of("mspred-mmnist", {"data.context": context, **clock})
    graph = outline(spec, open_dataset(spec, {}).streams)
    plan = graph.plan(Objective(graph, spec).request(0.0))

    def frames_read(job, vertex):
        calls = [call for call in plan.calls if call.task[:2] == (job, vertex)]
        steps = [pair for call in calls for pair in zip(call.ticks, call.arguments[0], strict=True)]
        return {
            tick + context: ref.tick + context for tick, ref in steps if ref.task.vertex == "enc"
        }

    head = {"low": "frames", "mid": "position_mid", "high": "position_high"}[level]
    assert list(frames_read("advance", level).values()) == list(consumed)
    assert [tick + context for tick in plan.ticks("advance", level) if tick >= 0] == list(emitting)
    assert [tick + context for tick in plan.kl_ticks[f"z_{level}"]] == list(emitting)
    assert [time + context for time in graph.topology.times(head, 5)] == list(targets)
    assert [frames_read("posterior", f"z_{level}")[tick] for tick in emitting] == list(targets)


def test_nodes_outside_a_loop_run_once_for_all_their_steps():
    spec, graph, _ = model_and_batch("mspred")
    calls = [call.task for call in graph.plan(Objective(graph, spec).request(0.0)).calls]
    assert all(
        calls.count(task) == 1 for task in calls if task.job in ("apply", "posterior", "prior")
    )
    spec, graph, _ = model_and_batch("svg-lp")
    calls = [call.task for call in graph.plan(Objective(graph, spec).request(1.0)).calls]
    # A node that reads a frozen skip gets the context in one call, and the future in another.
    for task in calls:
        frozen = any(wire.last for wire in graph.topology.vertices[task.vertex].wires)
        assert calls.count(task) == 1 + frozen


def test_all_samples_share_one_pass_over_the_context():
    _, graph, batch = model_and_batch("mspred")
    passes = []
    graph.nodes["enc"].register_forward_hook(lambda *_: passes.append(1))
    futures = [
        f["frames"] for f in graph.eval().futures(batch.streams, graph.request(), NOISE, 5, 4)
    ]
    assert len(passes) == 1
    assert len({future.sum().item() for future in futures}) == 5


def test_noise_is_standard_normal_and_differs_at_every_address():
    like = torch.empty(2, 2, 50_000)
    draws = [
        Noise.of(seed, step, [0, 1]).samples(sample, 1).normal(node, [0, 1], like)
        for seed, step, sample, node in [
            (0, 0, 0, "a"),
            (1, 0, 0, "a"),
            (0, 1, 0, "a"),
            (0, 0, 1, "a"),
            (0, 0, 0, "b"),
        ]
    ]
    rows = torch.cat(draws).flatten(0, 1)
    assert (torch.corrcoef(rows) - torch.eye(len(rows))).abs().max() < 0.02
    moments = [(rows**power).mean().item() for power in (1, 2, 3, 4)]
    assert moments == pytest.approx([0, 1, 0, 3], abs=0.03)

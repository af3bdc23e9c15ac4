"""What is particular to one model or head."""

import math

import attrs
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

from helpers import MOTION, PLUGINS, model_and_batch
from vpcore import layers
from vpcore.components import Gaussian, Site
from vpcore.graph import Noise, Objective, units
from vpcore.signals import Signal, features
from vpcore_baselines.phydnet import PhyCell
from vpcore_baselines.predrnnpp import CausalLSTM
from vpcore_baselines.trajgru import TrajGRUCell
from vpcore_svg.model import Layer

POINTS = Signal(kind="points", shape=(2, 2), canvas=(16, 24), missing=True)


def head(name, stream, *inputs, **options):
    cls = PLUGINS.load("head", name)
    site = Site(
        inputs=inputs or (features(2, 16, 24),), context=2, horizon=2, size=(16, 24), stream=stream
    )
    return cls(cls.Options(**options), site)


def test_the_kl_agrees_with_torch_distributions():
    one, other = (Gaussian(*torch.randn(2, 50)) for _ in range(2))
    normals = [Normal(g.mean, (g.log_variance / 2).exp()) for g in (one, other)]
    torch.testing.assert_close(one.kl(other), kl_divergence(*normals))


def test_the_lstm_agrees_with_torch_s():
    ours, theirs, x = Layer(5), nn.LSTM(5, 5, batch_first=True), torch.randn(2, 4, 5)
    with torch.no_grad():
        for linear, side in ((ours.from_input, "ih"), (ours.from_hidden, "hh")):
            for name in ("weight", "bias"):
                gates = getattr(linear, name).unflatten(0, (4, -1))[[0, 1, 3, 2]]
                getattr(theirs, f"{name}_{side}_l0").copy_(gates.flatten(0, 1))
    torch.testing.assert_close(ours(x, None)[0], theirs(x)[0])


def test_the_cell_s_memory_stays_in_float32_under_bfloat16():
    with torch.autocast("cpu", torch.bfloat16):
        _, (hidden, memory) = layers.ConvLSTMCell(2, 2)(torch.randn(1, 2, 4, 4), None)
    assert (hidden.dtype, memory.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize("family", ["sttr", "sttr-per-token", "st-sttr"])
def test_sttr_s_prior_never_sees_the_future_and_its_posterior_sees_the_last_frame(family):
    spec, graph, batch = model_and_batch(family, {"data.horizon": 4, "train.init_std": False})
    (stream,) = graph.topology.inputs
    clip = units.to_model(batch.streams[stream], graph.streams[stream])
    plan = graph.plan(Objective(graph, spec).request(1.0))

    def means(values):
        rollout = graph.train().rollout({stream: values}, Noise.of(0, 0, [0, 1])).run(plan.calls)
        return [rollout.gaussian(job, "z", range(4)).mean for job in ("prior", "posterior")]

    prior, posterior = means(clip)
    for time in range(1, 5):
        changed = clip.clone()
        changed[:, 2 + time] = torch.rand_like(changed[:, 0])
        new_prior, new_posterior = means(changed)
        assert torch.equal(new_prior[:, :time], prior[:, :time])
        assert time == 4 or not torch.equal(new_prior[:, time], prior[:, time])
        assert (new_posterior != posterior).any(-1).all()


def test_an_untrained_posterior_can_tell_which_frame_comes_next():
    """Blind to the order of the future, it has nothing to learn from, and its latent collapses."""
    node = model_and_batch("sttr", {"data.horizon": 4, "train.init_std": False})[1].nodes["z"]
    clips = torch.randn(64, 5, node.tokeniser.values).tanh()

    def first_mean(future):
        return node.posterior(future, (), None)[0].mean[:, 0]

    reordered = clips[:, [0, 4, 3, 2, 1]]
    replaced = torch.cat([clips[:, :1], clips.roll(1, 0)[:, 1:]], 1)
    by_order, by_content = (
        (first_mean(other) - first_mean(clips)).std() for other in (reordered, replaced)
    )
    assert by_order > 0.2 * by_content


@pytest.mark.parametrize("keep", [1, 3])
def test_a_transformer_that_drops_unused_steps_gives_the_same_last_ones(keep):
    node = model_and_batch("st-transformer")[1].nodes["model"]
    x = torch.randn(2, 4, node.tokeniser.joints, node.tokeniser.positions.shape[-1])
    torch.testing.assert_close(node._hidden(x, keep), node.blocks(x)[:, -keep:])


def test_the_per_token_form_trains_in_one_pass_and_the_repeated_one_in_a_pass_a_step():
    for family, passes in (("sttr-per-token", 1), ("sttr", 4)):
        spec, graph, batch = model_and_batch(family, {"data.horizon": 4})
        calls = []
        first = graph.nodes["model"].blocks[0]
        first.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        Objective(graph, spec)(batch, forcing=1.0)
        assert len(calls) == passes


def test_a_transformer_forgets_what_leaves_its_window():
    node = model_and_batch("det-transformer")[1].nodes["model"]
    x = torch.randn(1, 9, 8)
    torch.testing.assert_close(
        node.advance(x, None, None)[0][:, -1],
        node.advance(x[:, -node.window :], None, None)[0][:, -1],
    )


def test_a_trained_transformer_can_attend_to_all_earlier_tokens():
    trained = model_and_batch("det-transformer")[1].nodes["model"]
    wide = model_and_batch("det-transformer", {"predictor.model.window": 9})[1].nodes["model"]
    wide.load_state_dict(trained.state_dict())
    x = torch.randn(1, 9, 8, requires_grad=True)
    found, wanted = (node.advance(x, None, None)[0] for node in (wide, trained))
    torch.testing.assert_close(found[:, : trained.window], wanted[:, : trained.window])
    assert torch.autograd.grad(found[0, -1].sum(), x)[0][0, 0].any()


def test_predrnnpp_s_weights_of_format_1_give_the_same_output_gate():
    cell, both = CausalLSTM(2, 3, 3), torch.randn(3, 6, 3, 3)
    temporal, spatial = torch.randn(2, 1, 3, 4, 4)

    def gate():
        return cell.from_new(temporal)[:, -3:] + cell.read_spatial(spatial)

    wanted = gate() + functional.conv2d(torch.cat([temporal, spatial], 1), both, padding=1)
    cell.load_state_dict(cell.state_dict() | {"read_both.weight": both})
    torch.testing.assert_close(gate(), wanted)


def test_trajgru_with_zero_flow_leaves_its_state_unmoved():
    cell, state, seen = TrajGRUCell(2, 3, 4, 5), torch.randn(2, 3, 7, 10), []
    for parameter in cell.flows.parameters():
        nn.init.zeros_(parameter)
    cell.from_warped.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    cell(torch.randn(2, 2, 7, 10), state)
    torch.testing.assert_close(seen[0], state.repeat(1, 4, 1, 1))


def test_a_whole_pixel_flow_shifts_the_map():
    x, flow = (
        torch.randn(1, 2, 5, 7),
        torch.tensor([2.0, -1]).reshape(1, 2, 1, 1).expand(1, 2, 5, 7),
    )
    torch.testing.assert_close(layers.warp(x, flow)[..., 1:, :-2], x[..., :-1, 2:])


def test_phydnet_s_moment_loss_is_zero_for_finite_differences():
    cell = PhyCell(2, radius=1)
    assert cell.moment_loss() > 0.1
    stencils = torch.tensor([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])
    cell.derivatives.weight.data[:] = torch.einsum("iu,jv->ijuv", stencils, stencils).flatten(0, 1)[
        :, None
    ]
    assert cell.moment_loss() < 1e-10


def test_blobs_peak_at_one_on_their_points_and_read_back_as_them():
    node, points = head("keypoints", POINTS, sigma=2), torch.tensor([[[[20.0, 3], [5, 12]]]])
    blobs = node.blobs(points)
    assert blobs[0, 0, 0, 3, [20, 18, 12]].tolist() == pytest.approx([1, math.exp(-0.5), 0])
    torch.testing.assert_close(node.readout(blobs), node.expected(points))


@pytest.mark.parametrize("name", ["heatmap", "keypoints"])
def test_maps_of_points_start_nearly_blank(name):
    node = head(name, POINTS)
    assert node(torch.randn(2, 1, node.layers[0].in_channels, 8, 12)).mean() < 0.05


def test_unlabelled_joints_are_left_out_of_the_loss():
    points = torch.tensor([[[[20.0, 3], [torch.nan] * 2], [[torch.nan] * 2] * 2]])
    output = torch.rand(1, 2, 2, 16, 24, requires_grad=True)
    value, weight = head("keypoints", POINTS).loss(output, points)
    (value * weight).sum().backward()
    assert output.grad.flatten(3).any(-1).tolist() == [[[True, False], [False, False]]]
    assert head("keypoints", POINTS, empty_means_absent=True).loss(
        output, points
    ).weight.tolist() == [[1, 2]]


def test_segmentation_is_weighted_cross_entropy_that_ignores_unlabelled_pixels():
    stream = Signal(kind="labels", shape=(16, 24), names=("a", "b", "c"))
    logits, labels = torch.randn(1, 2, 3, 16, 24), torch.randint(-1, 3, (1, 2, 16, 24))
    value, weight = head("segmentation", stream, class_weights={"a": 0.5, "c": 2}).loss(
        logits, labels
    )
    wanted = functional.cross_entropy(
        logits[0], labels[0], torch.tensor([0.5, 1, 2]), ignore_index=-1
    )
    torch.testing.assert_close((value * weight).sum() / weight.sum(), wanted)


def test_a_pose_s_change_is_added_in_float32():
    node = head("pose", attrs.evolve(MOTION, centred=False), features(4), MOTION)
    nn.init.zeros_(node.change.weight)
    start = torch.randn(1, 2, 5, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(node(torch.randn(1, 2, 4), start), start)

"""The fast paths against the plain ones, and the CUDA path as far as it can be taken."""

from functools import partial

import pytest
import torch
from torch import nn

import vpcore
from helpers import TINY, gradients, model_and_batch
from vpcore import layers
from vpcore.components import Batch
from vpcore.data import move
from vpcore.devices import Hardware
from vpcore.graph import Noise, Objective
from vpcore.runs.tensors import load_tensors
from vpcore_baselines.cpu_layers import (
    Float32GroupNorm,
    LargeDepthwiseConv,
    PointwiseConv,
    warp_channels_last,
)
from vpcore_sttr.attention import _unfused_attention

NOISE = Noise.of(0, 0, range(2))


def step(hardware, spec, graph, batch):
    with hardware.autocast():
        loss, _ = Objective(graph, spec)(batch, NOISE.to(hardware.device), 0.1)
    return loss, gradients(loss, graph)


def assert_same_function(fast, plain, module, *inputs):
    sources = [*module.parameters(), *inputs]
    found, wanted = fast(*inputs), plain(*inputs)
    torch.testing.assert_close(found, wanted)
    pull = torch.randn_like(wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, sources, pull) for y in (found, wanted)))


@pytest.mark.parametrize(
    ("layer", "plain"),
    [
        (LargeDepthwiseConv(6, 5), nn.Conv2d),
        (LargeDepthwiseConv(6, 7, dilation=3), nn.Conv2d),
        (PointwiseConv(6, 5), nn.Conv2d),
        (Float32GroupNorm(3, 6), nn.GroupNorm),
    ],
    ids=str,
)
def test_a_cpu_layer_gives_torch_s_output_and_gradients(layer, plain):
    x = torch.randn(3, 6, 6, 9, dtype=torch.float64, requires_grad=True)
    assert_same_function(layer.double(), lambda x: plain.forward(layer, x), layer, x)


def test_warping_by_rows_gives_grid_sample_s_output_and_gradients_also_past_the_edges():
    torch.manual_seed(0)
    x = torch.randn(2, 5, 6, 9, dtype=torch.float64, requires_grad=True)
    flows = (3 * torch.randn(2, 6, 6, 9, dtype=torch.float64)).requires_grad_()
    assert_same_function(warp_channels_last, layers.warp, nn.Identity(), x, flows)


@pytest.mark.parametrize("causal", [False, True])
def test_unfused_attention_gives_torch_s_output_and_gradients(causal):
    inputs = (torch.randn(3, 2, 5, 4, dtype=torch.float64, requires_grad=True) for _ in range(3))
    fused = partial(nn.functional.scaled_dot_product_attention, is_causal=causal)
    assert_same_function(partial(_unfused_attention, causal=causal), fused, nn.Identity(), *inputs)


@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_a_layer_with_a_hook_is_called_even_beside_a_held_input(register):
    conv, calls = nn.Conv2d(2, 1, 1), []
    getattr(conv, register)(lambda *_: calls.append(1))
    layers.Framewise(conv)(
        torch.rand(1, 3, 1, 2, 2), torch.rand(1, 1, 1, 2, 2).expand(1, 3, 1, 2, 2)
    )
    assert calls == [1]


def test_torch_still_has_the_generator_of_mps_where_we_look_for_it():
    assert torch.mps._get_default_mps_generator.__annotations__["return"] is torch.Generator


@pytest.mark.parametrize("size", [(1, 1), (3, 4)])
@pytest.mark.parametrize(
    ("ours", "theirs", "geometry"),
    [
        (nn.Conv2d, nn.Conv2d, (3, 2, 1)),
        (layers.UpConv, nn.ConvTranspose2d, (4, 2, 1)),
        (layers.UpConv, nn.ConvTranspose2d, ((4, 2),)),
    ],
)
def test_an_input_that_is_held_still_gives_what_its_copies_would(ours, theirs, geometry, size):
    conv = ours(5, 4, *geometry).double()
    moving, held = (
        torch.randn(2, steps, channels, *size, dtype=torch.float64, requires_grad=True)
        for steps, channels in ((3, 2), (1, 3))
    )

    def fast(moving, held):
        return layers.Framewise(conv)(moving, held.expand(-1, 3, -1, -1, -1))

    def plain(moving, held):
        steps = [torch.cat([step, held[:, 0]], 1) for step in moving.unbind(1)]
        return torch.stack([theirs.forward(conv, step) for step in steps], 1)

    assert_same_function(fast, plain, conv, moving, held)


@pytest.mark.parametrize("family", TINY)
def test_bfloat16_points_where_float32_does(family):
    spec, graph, batch = model_and_batch(family, {"train.init_std": False}, clips=2)
    graph.eval()  # batch norm over two clips would magnify any rounding
    (loss, wanted), (half_loss, found) = (
        step(Hardware(torch.device("cpu"), dtype), spec, graph, batch)
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert half_loss.dtype == torch.float32
    assert half_loss.item() == pytest.approx(loss.item(), rel=0.02)
    flat = [torch.cat([side[name].flatten() for name in wanted]) for side in (found, wanted)]
    assert torch.cosine_similarity(*flat, dim=0) > 0.98


@pytest.mark.parametrize("family", TINY)
def test_a_step_runs_on_the_meta_device_so_it_never_waits_for_the_device(family):
    spec, graph, batch = model_and_batch(family)
    meta = torch.device("meta")
    batch = move(Batch(batch.streams, torch.tensor([4, 5])), meta)
    loss, _ = Objective(graph.to(meta), spec)(batch, NOISE.to(meta), 0.1, 0.5)
    loss.backward()
    assert all(parameter.grad.is_meta for parameter in graph.parameters())


@pytest.mark.parametrize("family", TINY)
def test_a_step_compiles_without_a_graph_break_and_once_for_all_steps(family):
    spec, graph, batch = model_and_batch(family)
    plain, compiled = Objective(graph, spec), Objective(graph, spec)
    torch.compiler.reset()
    compiled.planned = torch.compile(compiled.planned, backend="eager", fullgraph=True)
    for step, stance in enumerate(["default", "fail_on_recompile"]):
        arguments = batch, Noise.of(0, step, range(2)), 0.1 + step, 0.3 + step / 4
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(*arguments), plain(*arguments))


def test_inductor_draws_the_same_noise_for_a_single_tick():
    def draw(keys):
        return Noise(keys).samples(0, 2).uniform("z", [3], 5)

    assert torch.equal(torch.compile(draw, fullgraph=True)(NOISE.keys), draw(NOISE.keys))


def test_compiling_is_not_training_time_and_a_float32_region_keeps_its_gradient(monkeypatch):
    """Without autocast, the sprites' network gets the same gradients in either precision."""
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile_(f, backend="aot_eager"))
    torch.compiler.reset()
    keys = {"train.precision": "bfloat16", "train.steps": 2, "train.accumulate": 2}
    runs = [
        vpcore.train(TINY["sprites"], overrides=keys | {"train.compile": on})
        for on in (False, True)
    ]
    plain, compiled = (load_tensors(max(run.path.glob("checkpoints/*"))) for run in runs)
    name = "optimiser/node_model.out_proj.weight/exp_avg"
    torch.testing.assert_close(compiled[name], plain[name], rtol=1e-4, atol=1e-8)
    assert runs[1].log.rows()[0]["seconds"] == 0 < runs[1].log.rows()[1]["seconds"]

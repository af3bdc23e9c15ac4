"""Winograd's convolution against torch's own, on whatever CPU this is."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from helpers import assert_same_gradients, gradients, model_and_batch
from vpcore import layers
from vpcore.engine import Hardware, shared_kernels, winograd
from vpcore.graph import Noise, Objective

counts = st.integers(1, 4)


@settings(max_examples=60)
@given(
    st.sampled_from([(nn.Conv2d, *g) for g in winograd.GEOMETRIES] + [(layers.UpConv, 4, 2, 1)]),
    st.tuples(counts, counts, counts, counts, counts),
    st.sampled_from([1, 256]),
)
def test_it_gives_the_direct_output_and_gradients(kind, sizes, at_once):
    (cls, *geometry), (batch, inputs, outputs, rows, columns) = kind, sizes
    conv = cls(inputs, outputs, *geometry)
    x = torch.randn(batch, inputs, 8 * rows, 8 * columns, requires_grad=True)
    pull = torch.randn_like(y := conv(x))
    wanted = y, *torch.autograd.grad(y, [x, conv.weight, conv.bias], pull)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "TILES_AT_ONCE", at_once)
        tiled = winograd.Winograd(conv, conv.weight)
        found = tiled(x, conv.bias), tiled.backward(x, pull), *tiled.gradients()
    for ours, theirs in zip(found, wanted, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


@pytest.mark.parametrize("family", ["mspred", "mspred-vgg", "svg-lp", "predrnnpp", "video-small"])
def test_a_model_gets_the_plain_loss_and_gradients(family, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(winograd, "FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "FEWEST_TILES_FOR_ONE_CALL", 1)
    monkeypatch.setattr(shared_kernels, "FEWEST_TILES", 1)
    made, init = [], winograd.Winograd.__init__
    monkeypatch.setattr(winograd.Winograd, "__init__", lambda *a: made.append(init(*a)))
    spec, graph, batch = model_and_batch(family, {"train.init_std": False})
    objective, noise = Objective(graph.eval(), spec), Noise.of(0, 0, range(2))
    plain, _ = objective(batch, noise, 0.1)
    with Hardware(torch.device("cpu"), torch.float32).running(graph):
        loss, _ = objective(batch, noise, 0.1)
    assert made
    torch.testing.assert_close(loss, plain)
    assert_same_gradients(gradients(loss, graph), gradients(plain, graph), 1e-3)

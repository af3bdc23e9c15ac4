"""The kit catches a plugin that breaks each rule."""

import itertools

import pytest
import torch
from torch import nn

from helpers import PLUGINS
from vpcore import layers
from vpcore.components import Batch, Encoder, Score
from vpcore.signals import Signal, features
from vpcore.testing import ContractError, check_dataset, check_metric, check_node

IMAGE = Signal(kind="image", shape=(2, 4, 4))
ConvLSTM, Shapes, Mse = (
    PLUGINS.load("predictor", "convlstm"),
    PLUGINS.load("dataset", "shapes"),
    PLUGINS.load("metric", "mse"),
)


class Sound(Encoder):
    def __init__(self, options, site):
        super().__init__()
        self.conv, self.output = layers.Framewise(nn.Conv2d(2, 3, 1)), features(3, 4, 4)
        self.norm = layers.Framewise(nn.BatchNorm2d(3, affine=False))
        self.calls, self.unsaved = itertools.count(), torch.rand(1)

    def forward(self, x):
        return self.spoil(self.conv(x))

    def spoil(self, y):
        return y


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("shapes", lambda self, y: y[:, :, :2]),
        ("gradients", lambda self, y: y.detach()),
        ("future", lambda self, y: y + y.mean(1, keepdim=True)),
        ("future", lambda self, y: self.norm(y)),
        ("state", lambda self, y: y + (0 if self.training else next(self.calls))),
        ("batch-mates", lambda self, y: y - y.mean(0)),
        ("steps", lambda self, y: y.cumsum(1)),
        ("saving", lambda self, y: y + self.unsaved),
    ],
)
def test_a_broken_node_is_caught(rule, spoil):
    check_node(Sound, IMAGE)
    with pytest.raises(ContractError, match=f"^{rule}"):
        check_node(type("Broken", (Sound,), {"spoil": spoil}), IMAGE)


def test_a_predictor_that_forgets_its_state_is_caught():
    class Forgetful(ConvLSTM):
        def advance(self, x, z, state):
            return super().advance(x, z, None)

    with pytest.raises(ContractError, match=r"^steps"):
        check_node(Forgetful, IMAGE, options={"hidden": 4, "cells": 1})


@pytest.mark.parametrize(
    ("rule", "batch"),
    [
        (
            "splits",
            lambda self, split, indices, window: Shapes.batch(self, "train", indices, window),
        ),
        (
            "index",
            lambda self, split, indices, window: Shapes.batch(
                self, split, range(len(indices)), window
            ),
        ),
        ("shapes", lambda self, *_: Batch({name: torch.zeros(1) for name in self.streams})),
    ],
)
def test_a_broken_data_set_is_caught(rule, batch):
    with pytest.raises(ContractError, match=f"^{rule}"):
        check_dataset(type("Broken", (Shapes,), {"batch": batch}))


@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("direction", torch.neg),
        ("finite", torch.log),
        ("shapes", torch.mean),
        ("batch-mates", lambda x: x + x.max()),
    ],
)
def test_a_broken_metric_is_caught(rule, spoil):
    class Broken(Mse):
        """Not the MSE."""

        def score(self, forecast, target):
            value, weight = super().score(forecast, target)
            return Score(spoil(value), weight)

    with pytest.raises(ContractError, match=f"^{rule}"):
        check_metric(Broken, IMAGE)

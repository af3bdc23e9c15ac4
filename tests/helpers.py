import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import vpcore
from vpcore.components import Batch
from vpcore.data import Clips, open_dataset
from vpcore.discovery import Plugins
from vpcore.graph import build_graph
from vpcore.signals import Signal
from vpcore.spec import read_document, resolve

ROOT = Path(__file__).parents[1]
PLUGINS = Plugins()
STRANGERS = [Path(__file__).with_name("strangers.py")]
TINY = {path.stem: path for path in sorted(Path(__file__).with_name("specs").glob("[!_]*.toml"))}
"""A tiny instance of each model family."""
BARE = Path(__file__).with_name("specs") / "_bare.toml"
POSE_FAMILIES = ("st-transformer", "st-sttr", "pose-small")
IMAGE = Signal(kind="image", shape=(2, 16, 32))
LABELS = Signal(kind="labels", shape=(16, 32), names=("a", "b", "c"))
MOTION = Signal(kind="pose", shape=(5, 3), range=(-2, 2), centred=True)


def read_spec(source, overrides=(), plugins=PLUGINS):
    return resolve(read_document(source, plugins).overridden(overrides), plugins)


def strangers_model(overrides, source="bare", clips=2, horizon=None):
    """A tiny spec with other people's plugins in it, its model, and a batch."""
    spec = read_spec(TINY.get(source, BARE), overrides, Plugins(STRANGERS))
    dataset = open_dataset(spec, {})
    graph = build_graph(spec, dataset.streams)
    return spec, graph, Clips(dataset, "train", graph.window(horizon)).batch(range(clips))


def train_strangers(overrides, run=None):
    return vpcore.train(BARE, run, overrides=overrides, plugins=STRANGERS)


def losses(run):
    return [row["loss"] for row in run.log.rows() if "loss" in row]


def spec_of(source, overrides=()):
    """A family's tiny spec, or else a preset or a file."""
    return read_spec(TINY.get(source, source), overrides)


def model_and_batch(family, overrides=(), clips=2, horizon=None):
    spec = spec_of(family, overrides)
    if family in POSE_FAMILIES:
        graph = build_graph(spec, {"motion": MOTION})
        return (
            spec,
            graph,
            Batch({"motion": torch.randn(clips, graph.window(horizon).length, 5, 3)}),
        )
    dataset = open_dataset(spec, {})
    graph = build_graph(spec, dataset.streams)
    return spec, graph, Clips(dataset, "train", graph.window(horizon)).batch(range(clips))


def own_data(family):
    """Overrides that give a family data it can be built on, in the current folder."""
    if family not in POSE_FAMILIES:
        return {}
    np.save("motion.npy", np.random.default_rng(0).normal(size=(6, 12, 5, 3)).cumsum(1))
    return {"data.path": "motion.npy"}


def drifting(clips=6, frames=12, size=(16, 16), channels=3, seed=0):
    """uint8 clips [N, T, H, W, C] of noise that moves one pixel a frame."""
    stills = np.random.default_rng(seed).integers(0, 256, (clips, *size, channels), np.uint8)
    return np.stack([np.roll(stills, time, axis=2) for time in range(frames)], axis=1)


def gradients(loss, model):
    model.zero_grad()
    loss.backward()
    return {
        name: copy.deepcopy(p.grad) for name, p in model.named_parameters() if p.grad is not None
    }


def assert_same_gradients(found, wanted, tolerance=1e-7):
    for name in found.keys() | wanted.keys():
        ours, theirs = (side.get(name, torch.zeros(())) for side in (found, wanted))
        assert (ours - theirs).abs().max() <= tolerance * (1e-2 + theirs.abs().max()), name


def bundled(*kinds):
    entries = [entry for kind in kinds for entry in PLUGINS.entries(kind)]
    ours = [entry for entry in entries if entry.distribution in ("vpcore", "vpcore-plugin-sttr")]
    return [pytest.param(entry, id=entry.name) for entry in ours]

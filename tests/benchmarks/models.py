"""Training, scoring, forecasting and streaming, for every family at two sizes."""

import os
import tempfile
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.nn import functional

import vpcore
from benchmarks.timing import alternating, apart, table
from helpers import ROOT, TINY, read_spec
from plain_loop import plain_loss, plain_rollout
from vpcore.data import move, open_dataset
from vpcore.engine import Hardware, Team
from vpcore.graph import Noise, build_graph
from vpcore.graph.summary import outline, summarise
from vpcore.runs.tensors import save_tensors
from vpcore.training.optimisers import make_optimiser
from vpcore.training.schedules import Settings
from vpcore.training.step import Learner

SMALL = ROOT / "examples" / "small-baselines"
PER_TOKEN = {"predictor.model.form": "per_token"}
POSES = {"data.use": "arrays", "eval.metrics": "mpjpe", "eval.milliseconds": []}


def frames(channels, context, horizon):
    """Arrays of noise in place of a preset's data, so that nothing need be downloaded."""
    return {
        "data.use": "arrays",
        "data.context": context,
        "data.horizon": horizon,
        "channels": channels,
    }


# name: the spec, its overrides, and the batch size on a CPU. A GPU takes the preset's own.
CASES = {
    "small": {
        "quickstart": ("quickstart", {}, 8),
        "STTR": (ROOT / "examples" / "sttr-directions.toml", {}, 16),
        **{
            name: (SMALL / f"{name}.toml", {}, 8)
            for name in ("convlstm", "trajgru", "predrnnpp", "phydnet", "simvp")
        },
        "video-small": ("video-small", frames(3, 10, 10), 8),
        "pose-small": ("pose-small", POSES, 64),
    },
    "large": {
        "MSPred": ("mspred-mmnist", {"data.use": "shapes", "data.size": [64, 64]}, 8),
        "SVG-LP": ("svg-lp-smmnist", frames(1, 5, 10), 32),
        "STTR": ("sttr-smmnist", frames(1, 5, 10), 16),
        "STTR, per token": ("sttr-smmnist", frames(1, 5, 10) | PER_TOKEN, 16),
        "ST-STTR": ("st-sttr-h36m", POSES, 2),
        "ST-STTR, per token": ("st-sttr-h36m", POSES | PER_TOKEN, 2),
        "ConvLSTM": ("convlstm-mmnist", frames(1, 10, 10), 2),
        "TrajGRU": ("trajgru-mmnist", frames(1, 10, 10), 1),
        "PredRNN++": ("predrnnpp-mmnist", frames(1, 10, 10), 1),
        "PhyDNet": ("phydnet-mmnist", frames(1, 10, 10) | {"head.frames.loss": {}}, 8),
        "SimVP": ("simvp-mmnist", frames(1, 10, 10), 4),
    },
}


def each_case(measure):
    """Rows for the cases that VPCORE_BENCH names, such as "large MSPred", each in a new process."""
    for size, cases in CASES.items():
        for name, case in cases.items():
            if os.environ.get("VPCORE_BENCH", "") in f"{size} {name}":
                row, peak = apart(_in_a_folder, measure, *case)
                yield [name, size, *row, peak]


def _in_a_folder(measure, source, keys, batch):
    keys = (
        {"eval.metrics": "mse"}
        | keys
        | ({} if torch.cuda.is_available() else {"train.batch_size": batch})
    )
    with tempfile.TemporaryDirectory() as folder:
        if keys.get("data.use") == "arrays":
            random, channels = np.random.default_rng(0), keys.pop("channels", None)
            shape = (64, 64, channels) if channels else (22, 3)
            values = random.integers(0, 256, (40, 40, *shape), np.uint8)
            np.save(path := Path(folder, "clips.npy"), values if channels else values / 255)
            keys["data.path"] = path
        os.chdir(folder)
        return measure(source, keys)


def ceiling():
    """GFLOP/s of a large convolution, which no model here can beat."""
    for precision in ("auto", "float32"):
        hardware = Hardware.choose("auto", precision)
        x, weight = (
            torch.randn(shape, device=hardware.device, dtype=hardware.dtype).contiguous(
                memory_format=torch.channels_last
            )
            for shape in ((64, 256, 16, 16), (512, 256, 3, 3))
        )
        (took,) = alternating(lambda x=x, w=weight: functional.conv2d(x, w, padding=1), rounds=9)
        yield str(hardware), 2 * 64 * 16 * 16 * weight.numel() / took / 1e9


def _training(source, keys):
    specs = [
        read_spec(source, keys | {"train.precision": precision})
        for precision in ("auto", "float32")
    ]
    dataset, options = open_dataset(specs[0], {}), specs[0].train
    learners = [Learner(spec, dataset, Team()) for spec in specs]
    settings, device = Settings(1e-5, 1e-4, options.teacher_forcing), learners[0].hardware.device
    graph = build_graph(specs[0], dataset.streams).to(device, memory_format=torch.contiguous_format)
    optimiser = torch.optim.Adam(graph.parameters(), 1e-5)
    if options.optimizer == "muon":
        optimiser = make_optimiser(graph, options, torch.float32)

    def plain():
        batch = move(learners[0].train_clips.drawn(range(options.batch_size), 0), device)
        noise = Noise.of(0, 0, range(options.batch_size)).to(device)
        plain_loss(graph, batch, noise, 1e-4, bool(options.teacher_forcing) or None).backward()
        optimiser.step()
        optimiser.zero_grad()

    default, full, slow = alternating(
        *(lambda own=own: own.step(0, settings) for own in learners), plain
    )
    flops = (
        3 * options.batch_size * summarise(specs[0], outline(specs[0], dataset.streams))["flops"]
    )
    return [options.batch_size, default, flops / default / 1e9, slow / default, full, slow / full]


def training():
    table("The ceiling", ["device", "GFLOP/s"], ceiling())
    header = ["model", "size", "batch", "default, s", "GFLOP/s", "x plain", "float32, s", "x plain"]
    table(
        "A training step, against the plain loop in float32",
        header,
        (row[:-1] for row in each_case(_training)),
    )


def _one_step(source, keys):
    spec = read_spec(source, keys)
    learner = Learner(spec, open_dataset(spec, {}), Team())
    for step in range(3):
        learner.step(step, Settings(1e-5, 1e-4, spec.train.teacher_forcing))
    return []


def memory():
    table("Peak memory of training", ["model", "size", "GB"], each_case(_one_step))


def _resident(source, keys):
    spec = read_spec(source, keys)
    learner, sizes = Learner(spec, open_dataset(spec, {}), Team()), []
    for step in range(1, 2001):
        learner.step(step, Settings(1e-4, 1e-4, 0))
        sizes += [psutil.Process().memory_info().rss / 1e6] * (step in (200, 1000, 2000))
    return sizes


def growth():
    sizes, _ = apart(_resident, TINY["mspred"], {})
    table("Resident MB while a tiny MSPred trains", ["step 200", "1,000", "2,000"], [sizes])


def _inference(source, keys):
    run = vpcore.build(source, overrides=keys | {"eval.clips": 2, "eval.samples": 20})
    save_tensors(run.weights("best"), build_graph(run.spec, run.streams).state_dict(), {"step": 0})
    model = vpcore.load(run)
    graph, stream = model.model, model.stream()
    context = torch.rand(1, model.span, *model.signal.shape)
    clip = (context[0].movedim(1, -1) if model.signal.is_map else context[0]).numpy()
    for frame in clip:
        stream.push(frame)

    @torch.no_grad()
    def plain():
        device = model.hardware.device
        plain_rollout(
            graph, {model.input: context.to(device)}, graph.horizon, Noise.of(0, 0, [0]).to(device)
        )

    one, slow, streamed = alternating(
        lambda: model.predict(clip), plain, lambda: (stream.push(clip[-1]), stream.forecast())
    )
    (scoring,) = alternating(lambda: vpcore.evaluate(run), rounds=1)
    return [1000 * one, slow / one, 1000 * streamed, scoring / 2]


def inference():
    header = [
        "model",
        "size",
        "predict, ms",
        "x plain",
        "stream, ms",
        "eval of 20 samples, s a clip",
        "peak GB",
    ]
    table("Forecasting and scoring in float32", header, each_case(_inference))

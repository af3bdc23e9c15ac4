"""Training, scoring, forecasting and streaming, through the API and the commands."""

import json
from functools import partial
from itertools import count, repeat
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.nn import functional

import vpcore
from benchmarks.cases import each_case
from benchmarks.timing import alternating, apart, command, seconds, table
from helpers import TINY, read_spec
from plain_loop import plain_loss, plain_rollout
from vpcore.data import move, open_dataset
from vpcore.devices import Hardware, ProcessGroup
from vpcore.graph import Noise, build_graph
from vpcore.graph.summary import outline, summarise
from vpcore.runs.tensors import save_tensors
from vpcore.training.schedules import Settings
from vpcore.training.step import Learner


def precisions():
    """The default, and float32 if that is another."""
    return ["auto", "float32"][: 1 + (Hardware.choose("auto", "auto").dtype != torch.float32)]


def ceiling():
    """GFLOP/s of a large direct convolution. Only saved arithmetic can take a model past it."""
    for precision in precisions():
        hardware = Hardware.choose("auto", precision)
        x, weight = (
            torch.randn(shape, device=hardware.device, dtype=hardware.dtype).contiguous(
                memory_format=torch.channels_last
            )
            for shape in ((64, 256, 16, 16), (512, 256, 3, 3))
        )
        with hardware.selected():
            (took,) = alternating(partial(functional.conv2d, x, weight, padding=1), rounds=9)
        yield str(hardware), 2 * 64 * 16 * 16 * weight.numel() / took / 1e9


def _training(source, keys):
    specs = [read_spec(source, keys | {"train.precision": precision}) for precision in precisions()]
    dataset, options = open_dataset(specs[0], {}), specs[0].train
    learners = [Learner(spec, dataset, ProcessGroup()) for spec in specs]
    settings, device = Settings(1e-5, 1e-4, options.teacher_forcing), learners[0].hardware.device
    graph = build_graph(specs[0], dataset.streams).to(device, memory_format=torch.contiguous_format)
    optimiser = torch.optim.Adam(graph.parameters(), 1e-5)
    if options.optimizer == "muon":
        groups = [{"params": list(graph.parameters()), "lr": 1e-5}]
        optimiser = specs[0].optimizer.cls(None).create(groups, options.betas, torch.float32)

    # The plain loop has no workers, so it is spared the reading. The learners are not.
    ready = learners[0].train_clips.drawn(range(options.batch_size), 0)

    def plain():
        batch = move(ready, device)
        noise = Noise.of(0, 0, range(options.batch_size)).to(device)
        plain_loss(
            specs[0], graph, batch, noise, 1e-4, bool(options.teacher_forcing) or None
        ).backward()
        optimiser.step()
        optimiser.zero_grad()

    steps = (partial(next, map(own.step, count(), repeat(settings))) for own in learners)
    # On a card, the third step is the one that is recorded.
    turns = {"warm": 3, "rounds": 9} if device.type == "cuda" else {}
    with learners[0].hardware.selected():
        *ours, slow = alternating(*steps, plain, **turns)
    for learner in learners:
        learner.close()
    default, full = ours[0], ours[-1]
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
    learner = Learner(spec, open_dataset(spec, {}), ProcessGroup())
    for step in range(3):
        learner.step(step, Settings(1e-5, 1e-4, spec.train.teacher_forcing))
    return []


def memory():
    table("Peak memory of training", ["model", "size", "GB"], each_case(_one_step))


def _resident(source, keys):
    spec = read_spec(source, keys)
    learner, sizes = Learner(spec, open_dataset(spec, {}), ProcessGroup()), []
    for step in range(1, 2001):
        learner.step(step, Settings(1e-4, 1e-4, 0))
        if step in (200, 1000, 2000):
            sizes.append(psutil.Process().memory_info().rss / 1e6)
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
        lambda: model.predict(clip),
        plain,
        lambda: (stream.push(clip[-1]), stream.forecast()),
        rounds=3 if seconds(plain) > 0.3 else 25,
    )
    (scoring,) = alternating(lambda: vpcore.evaluate(run), rounds=1, warm=0)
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


def _commands(source, keys):
    keys |= {"train.steps": 5, "train.log_every": 1, "eval.clips": 2, "eval.samples": 1}
    sets = [f"--set={key}={json.dumps(value, default=str)}" for key, value in keys.items()]
    training = command("train", str(source), "--run", "run", "--quiet", *sets)
    rows = [json.loads(line) for line in Path("run/log.jsonl").read_text().splitlines()]
    model = vpcore.load("run")
    clip = np.zeros((model.span, *model.signal.shape), np.float32)
    np.save("clip.npy", np.moveaxis(clip, 1, -1) if model.signal.is_map else clip)
    return [
        training,
        (rows[4]["seconds"] - rows[2]["seconds"]) / 2,
        command("eval", "run"),
        command("predict", "run", "clip.npy", "-o", "forecast.npz"),
    ]


def cli():
    header = ["model", "size", "train 5 steps", "a step", "eval 2 clips", "predict"]
    table("Seconds for whole commands", header, (row[:-1] for row in each_case(_commands)))

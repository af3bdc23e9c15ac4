"""A few clips with the truth and several forecasts, drawn."""

import attrs
import torch
from PIL import Image
from torch import Tensor

from vpcore.components import Batch, Metric, PairMetric, Split
from vpcore.data import Clips, move
from vpcore.devices import Hardware
from vpcore.graph import Graph, Noise, units
from vpcore.media import pictures
from vpcore.runs import Run
from vpcore.scoring.evaluation import open_run_data
from vpcore.scoring.scorer import draw, make_metrics
from vpcore.scoring.tally import clip_scores

CLIPS = 3
SAMPLES = 8
SIDE = 128
"""Small frames are enlarged to about this."""


@attrs.frozen
class Strip:
    """One head on one clip."""

    head: str
    context: list[Image.Image]
    times: list[int]
    columns: dict[str, list[Image.Image]]
    """The truth first, then forecasts, by caption; each has one picture for each time."""


@attrs.frozen
class Example:
    """One clip."""

    name: str
    strips: list[Strip]


@torch.no_grad()
def make_examples(run: Run, split: Split) -> list[Example]:
    """The first clips of a split, so none is picked for looking good."""
    spec = run.spec
    hardware = Hardware.choose(spec.train.device, spec.eval.precision)
    graph = run.trained_graph(spec)[0].to(hardware.device)
    horizon = (split == "test" and spec.eval.horizon) or graph.horizon
    clips = Clips(open_run_data(run, spec), split, graph.window(horizon))
    indices = range(min(CLIPS, clips.size))
    batch = move(clips.batch(indices), hardware.device)
    noise = Noise.of(spec.eval.seed, 0, indices).to(hardware.device)

    def futures(samples: int, *, posterior: bool) -> list[dict[str, Tensor]]:
        request = graph.request(horizon, posterior=posterior)
        return list(
            map(dict, draw(graph, hardware, batch, request, noise, samples, spec.eval.batch_size))
        )

    samples = futures(SAMPLES if graph.stochastic else 1, posterior=False)
    informed = futures(1, posterior=True) if graph.stochastic else []
    metrics = make_metrics(spec, graph, validation=True)
    examples = [
        Example(batch.names[i] if batch.names else f"{split} clip {i}", []) for i in indices
    ]
    for head, stream in graph.topology.heads.items():
        times = list(graph.topology.times(head, horizon))
        columns = {"truth": graph.expected(head, batch.streams[stream], times)}
        columns["a random sample" if graph.stochastic else "forecast"] = samples[0][head]
        ranked = [metric for metric in metrics[head].values() if not isinstance(metric, PairMetric)]
        if graph.stochastic and ranked:
            columns |= _extremes([sample[head] for sample in samples], columns["truth"], ranked[0])
        if informed:
            columns["posterior (saw the future)"] = informed[0][head]
        for row, example in enumerate(examples):
            example.strips.append(_strip(graph, batch, row, head, times, columns))
    return examples


def _extremes(samples: list[Tensor], truth: Tensor, metric: Metric) -> dict[str, Tensor]:
    target = metric.prepare(truth)
    scores = torch.stack([clip_scores(metric.score(sample, target)) for sample in samples])
    order = scores.argsort(0, descending=metric.higher_is_better)
    return {
        f"{word} of {len(samples)}": torch.stack([samples[k][row] for row, k in enumerate(picks)])
        for word, picks in (("best", order[0]), ("worst", order[-1]))
    }


def _strip(
    graph: Graph, batch: Batch, row: int, head: str, times: list[int], columns: dict[str, Tensor]
) -> Strip:
    signal, topology = graph.results[head], graph.topology
    past = range(1 - topology.context, 1)
    source = graph.streams[topology.inputs[0]]
    clip = batch.streams[topology.inputs[0]][row : row + 1]
    frames = units.to_scored(units.to_model(clip, source), source)[0].cpu().numpy()
    zoom = max(1, SIDE // max(signal.size or (SIDE,)))

    def drawn(values: Tensor, when: list[int] | range) -> list[Image.Image]:
        images = []
        for step, time in zip(values[row].cpu().numpy(), when, strict=True):
            laid_over = source.kind == "image" and signal.kind in ("points", "labels")
            under = (
                pictures.draw(frames[topology.context - 1 + time], source) if laid_over else None
            )
            image = pictures.draw(step, signal, zoom, under)
            image.thumbnail((2 * SIDE, 2 * SIDE))
            images.append(image)
        return images

    context = drawn(graph.expected(head, batch.streams[topology.heads[head]], past), past)
    return Strip(head, context, times, {name: drawn(x, times) for name, x in columns.items()})

"""A few clips with the truth and a run's forecasts, as arrays."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import attrs
import numpy as np
import torch
from torch import Tensor

from vpcore.components import Batch, Metric
from vpcore.data import Clips, move
from vpcore.devices import Hardware
from vpcore.graph import Graph, Noise, units
from vpcore.media import poses
from vpcore.runs import Run
from vpcore.scoring import Result
from vpcore.scoring.batches import Schedule
from vpcore.scoring.capacity import cpu_capacity, scoring_on
from vpcore.scoring.evaluation import at_size_of, open_run_data
from vpcore.scoring.samples import RunningMean
from vpcore.scoring.scorer import make_metrics, sample_forecasts
from vpcore.scoring.tally import summarised, weighted_sums
from vpcore.signals import Signal
from vpcore.spec import Overrides

CLIPS = 3
SHOWN_SAMPLES = 3
DEFAULT_SAMPLES = 8
"""How many samples the mean is taken over, if the run was scored with a single one."""
MAX_STEPS = 40
"""Of a longer context or forecast, only every few steps are shown."""
MAIN, SHOWN, EXTRA = 0, 1, 2
"""A track's rank: the one to show if only one is, those to show at first, and the rest."""


class Track(NamedTuple):
    """One way to forecast a head."""

    caption: str
    values: np.ndarray
    """`[steps, *shape]`."""
    rank: int
    """`MAIN`, `SHOWN` or `EXTRA`."""


@attrs.frozen(eq=False)
class HeadExample:
    """One head on one clip. Times count steps from the last context frame."""

    name: str
    signal: Signal
    truth: dict[int, np.ndarray]
    """By time: the context, and the future as far as the clip reaches."""
    times: list[int]
    tracks: list[Track]


@attrs.frozen(eq=False)
class Example:
    """One clip."""

    name: str
    digest: str
    """Of its last context frame. Runs that forecast from the same moment have the same."""
    context: int
    fps: float | None
    stride: int
    heads: list[HeadExample]
    frames: np.ndarray
    """The first input stream, from the first context frame on, to lay masks and points over."""
    frames_signal: Signal


def thinned(times: Collection[int]) -> list[int]:
    """At most `MAX_STEPS` of the context and as many of the future, with the last of each."""
    kept: list[int] = []
    for part in ([t for t in times if t <= 0], [t for t in times if t > 0]):
        stride = max(1, math.ceil(len(part) / MAX_STEPS))
        kept += reversed(part[::-stride])  # counted back from the last step
    return kept


def forecast_examples(run: Run, result: Result | None, overrides: Overrides) -> Iterator[Example]:
    """The first clips of the scored split, so none is picked for looking good.

    They come one at a time, since the samples of large frames fill much memory.
    """
    spec = run.spec.overridden(overrides) if overrides else run.spec
    protocol = result["protocol"] if result else {}
    weights = protocol.get("weights") or spec.eval.weights
    spec = attrs.evolve(spec, eval=attrs.evolve(spec.eval, weights=weights))
    hardware = Hardware.choose(spec.train.device, spec.eval.precision)
    graph, dataset = run.trained_graph(spec)[0], open_run_data(run, spec)
    graph = at_size_of(dataset, graph, spec).to(hardware.device)
    sampler = _Sampler(
        graph,
        hardware,
        protocol.get("horizon", graph.horizon),
        result["samples"] if result else 1,
        spec.eval.batch_size,
        make_metrics(spec, graph, validation=True),
    )
    split = protocol.get("split", "val")
    clips = Clips(dataset, split, graph.window(sampler.horizon))
    for index in range(min(CLIPS, clips.size)):
        batch = move(clips.batch([index]), hardware.device)
        noise = Noise.of(protocol.get("seed", spec.eval.seed), 0, [index]).to(hardware.device)
        source, context = graph.topology.inputs[0], graph.topology.context
        signal = graph.streams[source]
        frames = _array(units.as_scored(batch.streams[source], signal))
        with scoring_on(hardware):
            heads = sampler.heads(batch, noise)
        yield Example(
            batch.names[0] if batch.names else f"{split} clip {index}",
            hashlib.sha256(frames[context - 1].tobytes()).hexdigest(),
            context,
            (batch.fps[0] if batch.fps else None) or signal.fps,
            spec.data.options.stride,
            heads,
            frames,
            signal,
        )


class _Ranking(NamedTuple):
    """The metric that picks the best and the worst sample."""

    name: str
    metric: Metric


@attrs.frozen
class _Sampler:
    graph: Graph
    hardware: Hardware
    horizon: int
    scored_samples: int
    batch_size: int | None
    metrics: Mapping[str, Mapping[str, Metric]]

    @torch.no_grad()
    def heads(self, batch: Batch, noise: Noise) -> list[HeadExample]:
        graph, topology = self.graph, self.graph.topology
        past = list(range(1 - topology.context, 1))
        times = {head: list(topology.times(head, self.horizon)) for head in topology.heads}
        truth = {
            head: graph.expected(head, batch.streams[stream], [*past, *times[head]])
            for head, stream in topology.heads.items()
        }
        ensembles = {
            head: _Ensemble(graph.results[head], self._ranking(head), truth[head][:, len(past) :])
            for head in truth
        }
        samples = self.scored_samples if self.scored_samples > 1 else DEFAULT_SAMPLES
        for future in self._futures(batch, noise, samples if graph.stochastic else 1):
            for head, ensemble in ensembles.items():
                ensemble.add(future[head])
        tracks = {head: ensemble.tracks() for head, ensemble in ensembles.items()}
        if topology.latents:
            for future in self._futures(batch, noise, 1, posterior=True):
                for head, own in tracks.items():
                    own.append(Track("posterior (saw the future)", _array(future[head]), EXTRA))

        reach = np.inf if batch.lengths is None else int(batch.lengths[0]) - topology.context
        heads = []
        for head, signal in graph.results.items():
            if signal.kind == "path":
                continue  # the skeleton's pictures show it
            steps = _array(truth[head])
            if signal.kind in poses.POSE_KINDS:
                steps, tracks[head] = _staged(signal, steps, len(past), tracks[head])
            if signal.is_map and signal.missing:
                uncovered = np.isnan(steps).all(0)
                tracks[head] = [
                    track._replace(values=np.where(uncovered, np.nan, track.values))
                    for track in tracks[head]
                ]
            known = {t: x for t, x in zip([*past, *times[head]], steps, strict=True) if t <= reach}
            heads.append(HeadExample(head, signal, known, times[head], tracks[head]))
        return heads

    def _futures(
        self, batch: Batch, noise: Noise, samples: int, *, posterior: bool = False
    ) -> Iterator[Mapping[str, Tensor]]:
        request = self.graph.request(self.horizon, posterior=posterior)
        size = Schedule.of(self.graph, self.horizon, 1).forecast_bytes()
        rows = cpu_capacity(self.batch_size, size, 1).rows
        return sample_forecasts(self.graph, self.hardware, batch, request, noise, samples, rows)

    def _ranking(self, head: str) -> _Ranking | None:
        """The metric that picks the best sample, where the scores have a best of N."""
        if self.scored_samples == 1 or not self.graph.stochastic:
            return None
        for name, metric in self.metrics[head].items():
            if metric.scores_one_sample and metric.direction is not None:
                return _Ranking(name, metric)
        return None


class _Ensemble:
    """Keeps the first samples of one clip, their mean, and the best and the worst so far."""

    def __init__(self, signal: Signal, ranking: _Ranking | None, truth: Tensor) -> None:
        self.signal, self.ranking = signal, ranking
        self.target = ranking.metric.prepare(truth) if ranking else None
        self.first: list[Tensor] = []
        self.mean: RunningMean | None = None
        self.extremes: list[tuple[float, Tensor]] = []
        """The best and the worst sample, each after its score, signed so that lower is better."""

    def add(self, sample: Tensor) -> None:
        self.first = [*self.first, sample][:SHOWN_SAMPLES]
        if self.mean is None:
            self.mean = RunningMean(sample, self.signal)
        else:
            self.mean.add(sample)
        if self.ranking:
            metric = self.ranking.metric
            sums = weighted_sums(metric.score(sample, self.target)).sum(2)
            score = float(summarised(metric, sums)[0])
            candidates = [*self.extremes, (-score if metric.higher_is_better else score, sample)]
            self.extremes = [pick(candidates, key=lambda x: x[0]) for pick in (min, max)]

    def tracks(self) -> list[Track]:
        if self.mean is None or self.mean.count == 1:
            return [Track("forecast", _array(self.first[0]), MAIN)]
        count = self.mean.count
        # The first sample is `MAIN`, the second `SHOWN`, and any other `EXTRA`.
        tracks = [
            Track(f"sample {i + 1}", _array(x), min(i, EXTRA)) for i, x in enumerate(self.first)
        ]
        tracks.append(Track(f"mean of {count}", _array(self.mean.value()), SHOWN))
        if self.ranking:
            for word, (_, sample) in zip(("best", "worst"), self.extremes, strict=True):
                caption = f"{word} of {count} by {self.ranking.name}"
                tracks.append(Track(caption, _array(sample), EXTRA))
        return sorted(tracks, key=lambda track: track.rank)


def _staged(
    signal: Signal, truth: np.ndarray, context: int, tracks: list[Track]
) -> tuple[np.ndarray, list[Track]]:
    """The true and forecast poses, all turned so that the context is seen from the side."""
    futures = [truth[context:], *(track.values for track in tracks)]
    past, (future, *others) = poses.staged(signal, truth[:context], futures)
    staged = [track._replace(values=x) for track, x in zip(tracks, others, strict=True)]
    return np.concatenate([past, future]), staged


def _array(values: Tensor) -> np.ndarray:
    """The only clip of a batch."""
    return values[0].cpu().numpy()

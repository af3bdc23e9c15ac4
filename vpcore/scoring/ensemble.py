"""Score the samples that one source gives for one head and one batch, as they come."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from vpcore.components import EnsembleMetric, PairMetric, PooledMetric, Score
from vpcore.scoring.capacity import Capacity
from vpcore.scoring.samples import RunningMean, SampleStore
from vpcore.scoring.tally import weighted_sums
from vpcore.scoring.views import Targets, View
from vpcore.signals import Signal

POOLED_SAMPLES = 4
"""A metric that pools over the split is averaged over this many first samples."""

State = dict[str, Tensor]


class Ensemble:
    """Samples are let go once they are scored, unless a metric needs them all together."""

    def __init__(
        self,
        signal: Signal,
        views: Sequence[View],
        targets: Targets,
        capacity: Capacity,
        files: ExitStack,
    ) -> None:
        self.signal, self.views, self.targets, self.capacity = signal, views, targets, capacity
        self.store = SampleStore(capacity.held_bytes, files)
        self.count = 0
        self.mean: RunningMean
        self.last: Tensor
        self.waiting: list[tuple[Tensor, Tensor | None]] = []
        """Samples that are not scored yet, each with the one before it."""
        self.scores: dict[View, list[Score]] = defaultdict(list)
        """On the device, with the samples one after the other along the batch."""
        self.states: dict[View, list[State]] = defaultdict(list)

    def add(self, sample: Tensor) -> None:
        """Take the next sample, `[batch, time, ...]`."""
        sample = sample.contiguous()  # a plugin's metric may take a view of it
        if self.count:
            self.mean.add(sample)
        else:
            self.mean = RunningMean(sample, self.signal)
        self.waiting.append((sample, self.last if self.count else None))
        self.count, self.last = self.count + 1, sample
        if any(needs_all_samples(view) for view in self.views):
            self.store.add(sample)
        for view in self.views:
            if isinstance(view.metric, PooledMetric) and self.count <= POOLED_SAMPLES:
                self.states[view].append(self._state(view, view.metric, sample))
        if len(self.waiting) == self.capacity.samples:
            self._score_waiting()

    def finish(self, *, varies: bool) -> None:
        """Score what is left. `varies` says that a further sample would have been different."""
        self._score_waiting()
        ensemble_metrics = [
            (view, view.metric)
            for view in self.views
            if isinstance(view.metric, EnsembleMetric)
            and not (view.metric.needs_two_samples and varies and self.count == 1)
        ]
        for view, metric in ensemble_metrics:
            if isinstance(metric, PairMetric) and self.count == 1:
                sample = view.select(self.last)
                self.scores[view] = [metric.score_pair(sample, sample, self.targets.prepared(view))]
        if not self.store.count:
            return
        from_store = [
            (view, metric) for view, metric in ensemble_metrics if needs_all_samples(view)
        ]
        whole = any(not metric.stepwise for _, metric in from_store)
        pieces: dict[View, list[Score]] = defaultdict(list)
        for steps, samples in self.store.pieces(whole=whole):
            for view, metric in from_store:
                target = self.targets.prepared(view, steps=steps)
                pieces[view].append(metric.score_ensemble(view.select(samples), target))
        self.scores |= {view: [_joined(scores, 1)] for view, scores in pieces.items()}

    def sums(self) -> Iterator[tuple[View, Tensor, Tensor | None]]:
        """For each view `[2, samples, batch, time, classes]`, and the sums of the samples' mean."""
        mean = self.mean.value()
        for view, scores in self.scores.items():
            sums = weighted_sums(_joined(scores, 0)).unflatten(1, (-1, len(mean)))
            mean_sums = None
            if self.count > 1 and view.metric.scores_one_sample:
                score = view.metric.score(view.select(mean), self.targets.prepared(view))
                mean_sums = weighted_sums(score)
            yield view, sums, mean_sums

    def _state(self, view: View, metric: PooledMetric, sample: Tensor) -> State:
        state = metric.update(view.select(sample), self.targets.prepared(view))
        return {name: x.cpu() for name, x in state.items()}

    def _score_waiting(self) -> None:
        waiting, self.waiting = self.waiting, []
        if not waiting:
            return
        samples = _batched([sample for sample, _ in waiting])
        earlier = [before for _, before in waiting if before is not None]
        for view in self.views:
            if view.metric.scores_one_sample:
                target = self.targets.prepared(view, len(waiting))
                self.scores[view].append(view.metric.score(view.select(samples), target))
            elif isinstance(view.metric, PairMetric) and earlier:
                # Each sample is paired with the one before it. The very first has none.
                first = view.select(_batched(earlier))
                second = view.select(samples[-len(first) :])
                target = self.targets.prepared(view, len(earlier))
                self.scores[view].append(view.metric.score_pair(first, second, target))


def needs_all_samples(view: View) -> bool:
    """Whether its metric cannot be computed while the samples pass by."""
    return isinstance(view.metric, EnsembleMetric) and not isinstance(view.metric, PairMetric)


def _batched(samples: list[Tensor]) -> Tensor:
    return samples[0] if len(samples) == 1 else torch.cat(samples)


def _joined(scores: Sequence[Score], axis: int) -> Score:
    return Score(*(torch.cat(parts, axis) for parts in zip(*scores, strict=True)))

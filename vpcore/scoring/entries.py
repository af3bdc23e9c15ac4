"""From a scorer's sums to the entries of a result, and to each clip's scores."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vpcore.components import Metric, PooledMetric
from vpcore.scoring.intervals import half_width, jackknife_variance
from vpcore.scoring.scorer import Key, Scorer, threshold_label
from vpcore.scoring.tally import summarised

Entry = dict[str, Any]
STATISTICS = ("mean", "best", "ensemble_mean")


def statistic_key(statistic: str, name: str) -> str:
    """The key of something that each statistic has, such as `ci95` and `best_ci95`."""
    return name if statistic == "mean" else f"{statistic}_{name}"


def finite(value: Tensor | float) -> float | None:
    """The value, or None for NaN and infinity, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None


def _rounded(value: float | None) -> float | None:
    """To seven digits, which keeps the file of per-clip scores small."""
    return None if value is None else finite(float(f"{value:.7g}"))


def _statistic_fields(statistic: str, value: Tensor, fields: Entry) -> Entry:
    """A statistic's value and its other fields, under the keys that they have in an entry."""
    return {statistic: finite(value)} | {statistic_key(statistic, k): v for k, v in fields.items()}


class Entries:
    """Reads a scorer that has been pooled.

    `steps_at` maps, for each head, milliseconds to the index of their step.
    """

    def __init__(
        self, scorer: Scorer, steps: Mapping[str, int], steps_at: Mapping[str, Mapping[int, int]]
    ) -> None:
        self.scorer, self.steps, self.steps_at = scorer, steps, steps_at
        self.block_names = [clip.block or f"clip {clip.position}" for clip in scorer.clips]
        numbers = {name: index for index, name in enumerate(dict.fromkeys(self.block_names))}
        self.blocks = torch.tensor([numbers[name] for name in self.block_names])
        self.block_count = len(numbers)

    def of(self, key: Key) -> tuple[Entry, Entry] | None:
        """An entry and its clips' scores, with its variables and thresholds, if it was scored."""
        scorer = self.scorer
        per_clip: Entry = {}
        if key in scorer.states:
            entry = self._pooled(key)
        elif (key, "mean") in scorer.tallies:
            entry, per_clip = self._tallied(key)
        else:
            return None
        parts: dict[str, dict[str, Key]] = {}
        if key.threshold is None:
            labels = map(threshold_label, scorer.metric(key).reported_thresholds)
            parts["thresholds"] = {label: key._replace(threshold=label) for label in labels}
        if key.threshold is None and key.variable is None:
            names = (variable.name for variable in scorer.signals[key.head].variables)
            parts["variables"] = {name: key._replace(variable=name) for name in names}
        for kind, keys in parts.items():
            if len(keys) == 1:  # the whole is its only part
                entry[kind] = {name: dict(entry) for name in keys}
                continue
            for name, part in keys.items():
                if found := self.of(part):
                    part_entry, part_per_clip = found
                    entry.setdefault(kind, {})[name] = part_entry
                    per_clip.setdefault(kind, {})[name] = part_per_clip
        return entry, per_clip

    def _pooled(self, key: Key) -> Entry:
        metric, states = self.scorer.metric(key), self.scorer.states[key]
        assert isinstance(metric, PooledMetric)
        return {
            "mean": finite(sum(map(metric.compute, states)) / len(states)),
            "ci95": None,
            "per_step": [None] * self.steps[key.head],
            "clips": sum(key.head in clip.digests for clip in self.scorer.clips),
        }

    def _tallied(self, key: Key) -> tuple[Entry, Entry]:
        entry, per_clip = self._category(key, None)
        signal, steps = self.scorer.signals[key.head], self.scorer.tallies[key, "mean"].steps
        metric, sums = self.scorer.metric(key), steps[None].sum(1)
        if signal.kind == "labels" and sums.shape[-1] == len(signal.names) > 1:
            classes = {name: (index,) for index, name in enumerate(signal.names)}
            for kind, sets in (("per_class", classes), ("groups", signal.groups)):
                entry[kind] = {
                    name: finite(summarised(metric, sums[:, list(ids)]))
                    for name, ids in sets.items()
                }
        if names := sorted(name for name in steps if name is not None):
            entry["categories"] = {name: self._category(key, name)[0] for name in names}
        return entry, per_clip

    def _category(self, key: Key, category: str | None) -> tuple[Entry, Entry]:
        """The entry of one category's clips. `None` is all clips, and gives their scores too."""
        scorer, metric = self.scorer, self.scorer.metric(key)
        statistics = [name for name in STATISTICS if (key, name) in scorer.tallies]
        chosen = torch.tensor([category in (None, *clip.categories) for clip in scorer.clips])
        entry: Entry = {}
        per_clip: Entry = {}
        for statistic in statistics:
            tally = scorer.tallies[key, statistic]
            sums = torch.where(chosen[:, None], tally.by_clip(len(chosen)), 0)
            value, shifts = self._jackknife(metric, sums)
            counted = [shift for shift in shifts if shift is not None]
            usable = all(map(math.isfinite, counted))
            fields = {"ci95": half_width([jackknife_variance(counted)]) if usable else None}
            fields |= self._over_time(key, tally.steps[category])
            entry |= _statistic_fields(statistic, value, fields)
            if statistic == "mean":
                entry |= {"clips": int((sums[1].sum(-1) > 0).sum()), "blocks": len(counted)}
            if statistics == ["mean"] and metric.scores_one_sample:
                # A single sample is its own best, and its own mean.
                for other in ("best", "ensemble_mean"):
                    entry |= _statistic_fields(other, value, fields)
            if category is None:
                per_clip[statistic] = {
                    "values": [_rounded(x) for x in summarised(metric, sums).tolist()],
                    "shifts": [_rounded(x) for x in shifts] if usable else None,
                }
        return entry, per_clip

    def _jackknife(self, metric: Metric, sums: Tensor) -> tuple[Tensor, list[float | None]]:
        """The value, and how far it moves without each block that has any weight."""
        by_block = sums.new_zeros(2, self.block_count, sums.shape[-1])
        by_block.index_add_(1, self.blocks, sums)
        total = by_block.sum(1, keepdim=True)
        value = summarised(metric, total)[0]
        shifts = (summarised(metric, total - by_block) - value).tolist()
        has_weight = (by_block[1].sum(-1) > 0).tolist()
        return value, [
            x if counted else None for x, counted in zip(shifts, has_weight, strict=True)
        ]

    def _over_time(self, key: Key, steps: Tensor) -> Entry:
        metric = self.scorer.metric(key)
        each = [finite(value) for value in summarised(metric, steps).tolist()]
        fields: Entry = {"per_step": each}
        if steps_at := self.steps_at.get(key.head):
            so_far = summarised(metric, steps.cumsum(1))
            fields["at_ms"] = {str(ms): each[step] for ms, step in steps_at.items()}
            fields["up_to_ms"] = {str(ms): finite(so_far[step]) for ms, step in steps_at.items()}
        return fields

"""Running sums of one metric, so that memory depends on neither the clips nor the samples."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch import Tensor

from vpcore.components import Score
from vpcore.signals import Signal

Z_95 = 1.959964


def _weighted(score: Score) -> Tensor:
    """`[2, batch, time, classes]`: value times weight, and weight."""
    value, weight = (torch.atleast_3d(part.cpu().double()) for part in score)
    return torch.stack([torch.where(weight > 0, value * weight, 0), weight])


def _mean(sums: Tensor) -> Tensor:
    """From `[2, ..., classes]`, the mean over the classes that occur; NaN if none does."""
    occurs = sums[1] > 0
    return torch.where(occurs, sums[0] / sums[1], 0).sum(-1) / occurs.sum(-1)


def clip_scores(score: Score) -> Tensor:
    """One number for each clip."""
    return _mean(_weighted(score).sum(2))


class BatchTally:
    """One batch of clips, over its samples."""

    def __init__(self, higher_is_better: bool) -> None:
        self.sign = -1 if higher_is_better else 1
        self.sums: Tensor | None = None
        self.best = torch.empty(0)

    def add(self, score: Score) -> None:
        """Count one more sample of each clip."""
        sums = _weighted(score)
        whole = sums.sum(2)
        if self.sums is None:
            self.sums, self.best = sums, whole
            return
        self.sums += sums
        new, old = ((self.sign * _mean(x)).nan_to_num(math.inf) for x in (whole, self.best))
        self.best = torch.where((new < old)[:, None], whole, self.best)


@attrs.define
class Tally:
    """Any number of clips. Tallies of different clips add up."""

    parts: dict[tuple[str, ...], Tensor] = attrs.Factory(dict)

    def __iadd__(self, other: "Tally") -> "Tally":
        for key, sums in other.parts.items():
            self.parts[key] = self.parts[key] + sums if key in self.parts else sums
        return self

    @classmethod
    def of(cls, batch: BatchTally, categories: Sequence[Sequence[str]]) -> "Tally":
        """The tally of one batch, overall and for each category."""
        tally = cls()
        if batch.sums is None:
            return tally
        rows: dict[tuple[str, ...], list[int]] = {(): list(range(batch.sums.shape[1]))}
        for row, names in enumerate(categories):
            for name in names:
                rows.setdefault((name,), []).append(row)
        for category, chosen in rows.items():
            sums = batch.sums[:, chosen]
            scores = _mean(sums.sum(2))[sums[1].sum((1, 2)) > 0]
            tally.parts["steps", *category] = sums.sum(1)
            tally.parts["best", *category] = batch.best[:, chosen].sum(1)
            tally.parts["moments", *category] = torch.stack([(scores**n).sum() for n in range(3)])
        return tally

    def result(self, signal: Signal, steps_at: Mapping[int, int], *, best: bool) -> dict[str, Any]:
        """The scores as JSON. `steps_at` maps milliseconds to the index of their step."""
        result = self._entry((), steps_at, best)
        sums = self.parts["steps",].sum(1)
        if signal.kind == "labels" and sums.shape[-1] == len(signal.names) > 1:
            classes = {name: (index,) for index, name in enumerate(signal.names)}
            for key, sets in (("per_class", classes), ("groups", signal.groups)):
                result[key] = {name: _json(_mean(sums[:, list(ids)])) for name, ids in sets.items()}
        if names := sorted({key[1] for key in self.parts if len(key) > 1}):
            result["categories"] = {name: self._entry((name,), steps_at, best) for name in names}
        return result

    def _entry(
        self, category: tuple[str, ...], steps_at: Mapping[int, int], best: bool
    ) -> dict[str, Any]:
        steps = self.parts["steps", *category]
        count, total, squares = self.parts["moments", *category]
        variance = ((squares - total**2 / count) / (count - 1)).clamp(min=0)
        entry: dict[str, Any] = {
            "mean": _json(_mean(steps.sum(1))),
            "ci95": _json(Z_95 * (variance / count).sqrt()) if count > 1 else None,
            "per_step": [_json(value) for value in _mean(steps)],
            "clips": int(count),
        }
        if best:
            entry["best"] = _json(_mean(self.parts["best", *category]))
        if steps_at:
            so_far = _mean(steps.cumsum(1))
            entry["at_ms"] = {str(ms): _json(_mean(steps)[step]) for ms, step in steps_at.items()}
            entry["up_to_ms"] = {str(ms): _json(so_far[step]) for ms, step in steps_at.items()}
        return entry


def _json(value: Tensor) -> float | None:
    return float(value) if value.isfinite() else None

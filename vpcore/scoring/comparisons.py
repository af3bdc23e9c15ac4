"""Differences between forecasts of the same clips, and each metric against its best baseline."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vpcore.scoring.intervals import Variance, half_width, jackknife_variance, mean_variance
from vpcore.scoring.results import Result

ROUNDING = 1e-5
"""Scores that differ by no more than this share are equal."""
NEGLIGIBLE = 1e-3
"""Scores that differ by no more than this share tie, however narrow the interval is."""


class Difference(NamedTuple):
    """The first score less the second."""

    value: float
    ci95: float | None
    """The half width of its interval, if there are two blocks or two seeds."""
    within_noise: bool
    """Whether the interval holds 0, or the scores are within a thousandth of each other."""


class _Side(NamedTuple):
    values: list[float]
    """One for each seed."""
    shifts: list[list[float | None] | None]


def paired_difference(
    first: Result | Sequence[Result],
    second: Result | Sequence[Result],
    head: str,
    metric: str,
    statistic: str | tuple[str, str] = "mean",
    variable: str | None = None,
    *,
    sources: tuple[str, str] = ("model", "model"),
) -> Difference | None:
    """Compare two results on the same clips, block by block.

    Args:
        first: A result, or those of several seeds. The interval then covers the seeds too.
        second: The same.
        head: The head, in both.
        metric: The metric, in both.
        statistic: `"mean"`, `"best"` or `"ensemble_mean"`, or one for each side.
        variable: Compare only this variable.
        sources: For each side, `"model"` or the name of a baseline.

    Returns:
        Nothing if the clips differ, their scores were not kept, or a side has no value.
    """
    groups = [[side] if isinstance(side, Mapping) else list(side) for side in (first, second)]
    results = [result for group in groups for result in group]
    identities = [_identity(result, head) for result in results]
    if not all(identity and identity == identities[0] for identity in identities):
        return None
    wanted = (statistic, statistic) if isinstance(statistic, str) else statistic
    ours, theirs = (
        _side(group, source, (head, metric), variable, own)
        for group, source, own in zip(groups, sources, wanted, strict=True)
    )
    if ours is None or theirs is None:
        return None
    interval = half_width(
        [_block_variance(ours, theirs), mean_variance(ours.values), mean_variance(theirs.values)]
    )
    return _difference(statistics.fmean(ours.values), statistics.fmean(theirs.values), interval)


def _difference(ours: float, theirs: float, interval: float | None) -> Difference:
    noise = max(interval or 0, NEGLIGIBLE * max(abs(ours), abs(theirs)))
    return Difference(ours - theirs, interval, abs(ours - theirs) <= noise)


def _identity(result: Result, head: str) -> tuple[str, list[int]] | None:
    """What tells a result's clips, and how they lie in blocks."""
    fingerprint = result["protocol"].get("fingerprints", {}).get(head)
    per_clip = getattr(result, "per_clip", None)
    if not fingerprint or not per_clip:
        return None
    numbers: dict[str, int] = {}
    return fingerprint, [numbers.setdefault(x["block"], len(numbers)) for x in per_clip["clips"]]


def _entry(heads: Mapping[str, Any], place: tuple[str, str], variable: str | None) -> Any:
    entry = heads.get(place[0], {}).get(place[1], {})
    return entry if variable is None else entry.get("variables", {}).get(variable, {})


def _side(
    results: Sequence[Result],
    source: str,
    place: tuple[str, str],
    variable: str | None,
    statistic: str,
) -> _Side | None:
    side = _Side([], [])
    for result in results:
        scores = result["scores"] if source == "model" else result["baselines"].get(source, {})
        value = _entry(scores, place, variable).get(statistic)
        if value is None or result.per_clip is None:
            return None
        kept = result.per_clip["scores"].get(source, {})
        # A lone variable, and the statistics of a lone sample, are kept only once.
        own = _entry(kept, place, variable) or _entry(kept, place, None)
        side.values.append(value)
        side.shifts.append(own.get(statistic, own.get("mean", {})).get("shifts"))
    return side


def _block_variance(ours: _Side, theirs: _Side) -> Variance | None:
    seeds = [shifts for shifts in (*ours.shifts, *theirs.shifts) if shifts is not None]
    count = len(ours.shifts)
    if len(seeds) < count + len(theirs.shifts):
        return None
    differences = []
    for block in zip(*seeds, strict=True):
        if any(shift is not None for shift in block):
            shifts = [shift or 0.0 for shift in block]
            differences.append(statistics.fmean(shifts[:count]) - statistics.fmean(shifts[count:]))
    return jackknife_variance(differences)


def compare_with_baselines(result: Result) -> dict[str, dict[str, Any]]:
    """For each head and ranked metric, the model against the best baseline."""
    found: dict[str, dict[str, Any]] = {head: {} for head in result["scores"]}
    for head, metrics in result["scores"].items():
        for name, entry in metrics.items():
            if not (whole := _comparison(result, (head, name), None)):
                continue
            found[head][name] = whole
            if len(variables := entry.get("variables", {})) > 1:
                each = {own: _comparison(result, (head, name), own) for own in variables}
                whole["variables"] = {own: value for own, value in each.items() if value}
    return found


def _strongest(entry: Mapping[str, Any], sign: int) -> tuple[float, str] | None:
    """The better of one sample's score and that of the samples' mean."""
    known = [name for name in ("mean", "ensemble_mean") if entry.get(name) is not None]
    if not known:
        return None
    statistic = max(known, key=lambda name: sign * entry[name])
    return entry[statistic], statistic


def _comparison(
    result: Result, place: tuple[str, str], variable: str | None
) -> dict[str, Any] | None:
    head, name = place
    higher_is_better = result["metrics"][head][name]["higher_is_better"]
    if higher_is_better is None:
        return None
    sign = 1 if higher_is_better else -1
    model = _strongest(_entry(result["scores"], place, variable), sign)
    best: tuple[str, float, str] | None = None
    for baseline, scores in result["baselines"].items():
        if not (found := _strongest(_entry(scores, place, variable), sign)):
            continue
        # Of baselines that are equal, the simplest is named.
        if best is None or sign * (found[0] - best[1]) > ROUNDING * abs(best[1]):
            best = baseline, *found
    if model is None or best is None:
        return None
    (ours, our_statistic), (baseline, theirs, their_statistic) = model, best
    pair = our_statistic, their_statistic
    difference = paired_difference(
        result, result, head, name, pair, variable, sources=("model", baseline)
    ) or _difference(ours, theirs, None)
    verdict = "better" if sign * difference.value > 0 else "worse"
    return {
        "baseline": baseline,
        "verdict": "tie" if difference.within_noise else verdict,
        "model": ours,
        "model_statistic": our_statistic,
        "theirs": theirs,
        "their_statistic": their_statistic,
        "difference": difference.value,
        "ci95": difference.ci95,
        "relative": difference.value / abs(theirs) if theirs else None,
    }

"""Differences between forecasts of the same clips, and each metric against its best baseline."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vpcore.scoring.intervals import half_width, jackknife_variance, mean_variance
from vpcore.scoring.results import Result
from vpcore.scoring.tables import Keys, follow, parts

ROUNDING = 1e-5
"""Scores that differ by no more than this share are equal."""
NEGLIGIBLE = 1e-3
"""Scores that differ by no more than this share tie, however narrow the interval is."""
CLEAR = 0.05
"""A gap of this share in every block is no tie, even if the blocks are too few to prove it."""


class Difference(NamedTuple):
    """The first score less the second."""

    value: float
    ci95: float | None
    """The half width of its interval, if there are two blocks or two seeds."""
    within_noise: bool
    """Whether the interval holds 0, or the scores are within a thousandth of each other."""


class _Side(NamedTuple):
    """One side of a comparison: for each seed, its score and its jackknife shifts by block."""

    values: list[float]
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
    identities = [_clip_identity(result, head) for group in groups for result in group]
    if not all(identity and identity == identities[0] for identity in identities):
        return None
    keys = (head, metric) if variable is None else (head, metric, "variables", variable)
    wanted = (statistic, statistic) if isinstance(statistic, str) else statistic
    ours, theirs = (
        _side(group, source, keys, own)
        for group, source, own in zip(groups, sources, wanted, strict=True)
    )
    return None if ours is None or theirs is None else _difference(ours, theirs)


def _difference(ours: _Side, theirs: _Side) -> Difference:
    over_blocks = jackknife_variance(_shifts(ours, theirs))
    interval = half_width([over_blocks, mean_variance(ours.values), mean_variance(theirs.values)])
    first, second = statistics.fmean(ours.values), statistics.fmean(theirs.values)
    noise = max(interval or 0, NEGLIGIBLE * max(abs(first), abs(second)))
    return Difference(first - second, interval, abs(first - second) <= noise)


def _clip_identity(result: Result, head: str) -> tuple[str, list[int]] | None:
    """The fingerprint of a result's truth, and each clip's block. Paired results share both."""
    fingerprint = result["protocol"].get("fingerprints", {}).get(head)
    per_clip = getattr(result, "per_clip", None)
    if not fingerprint or not per_clip:
        return None
    numbers: dict[str, int] = {}
    return fingerprint, [numbers.setdefault(x["block"], len(numbers)) for x in per_clip["clips"]]


def _side(results: Sequence[Result], source: str, keys: Keys, statistic: str) -> _Side | None:
    side = _Side([], [])
    for result in results:
        scores = result["scores"] if source == "model" else result["baselines"].get(source, {})
        if (value := follow(scores, keys).get(statistic)) is None:
            return None
        kept = follow(result.per_clip or {}, ("scores", source))
        # A lone variable, and the statistics of a lone sample, are kept only once.
        own = follow(kept, keys) or follow(kept, keys[:2])
        side.values.append(value)
        side.shifts.append(own.get(statistic, own.get("mean", {})).get("shifts"))
    return side


def _shifts(ours: _Side, theirs: _Side) -> list[float]:
    """How far the difference moves without each block that counts for either side."""
    seeds = [shifts for shifts in (*ours.shifts, *theirs.shifts) if shifts is not None]
    count = len(ours.shifts)
    if len(seeds) < count + len(theirs.shifts):
        return []
    differences = []
    for block in zip(*seeds, strict=True):
        if any(shift is not None for shift in block):
            shifts = [shift or 0.0 for shift in block]
            differences.append(statistics.fmean(shifts[:count]) - statistics.fmean(shifts[count:]))
    return differences


def compare_with_baselines(result: Result) -> dict[str, dict[str, Any]]:
    """Each ranked metric against its best baseline: as a whole, by variable and by threshold."""
    found: dict[str, dict[str, Any]] = {head: {} for head in result["scores"]}
    for head, metrics in result["scores"].items():
        for name, entry in metrics.items():
            for _, path in parts(name, entry):
                keys = head, name, *path
                comparison = _comparison(result, keys)
                if comparison and not path:
                    found[head][name] = comparison
                elif comparison and (parent := follow(found, keys[:-2])):
                    # A part's keys end in its kind and name, such as ("variables", "t2m").
                    parent.setdefault(keys[-2], {})[keys[-1]] = comparison
    return found


def _strongest(result: Result, source: str, keys: Keys, sign: int) -> tuple[_Side, str] | None:
    """The better of one sample's score and that of the samples' mean."""
    sides = {name: _side([result], source, keys, name) for name in ("mean", "ensemble_mean")}
    known = [(side, name) for name, side in sides.items() if side]
    return max(known, key=lambda item: sign * item[0].values[0], default=None)


def _comparison(result: Result, keys: Keys) -> dict[str, Any] | None:
    higher_is_better = follow(result["metrics"], keys[:2])["higher_is_better"]
    if higher_is_better is None:
        return None
    sign = 1 if higher_is_better else -1
    model = _strongest(result, "model", keys, sign)
    rivals = {
        name: found
        for name in result["baselines"]
        if (found := _strongest(result, name, keys, sign))
    }
    if model is None or not rivals:
        return None
    # Of baselines that are equal, the simplest is named.
    merits = {name: sign * side.values[0] for name, (side, _) in rivals.items()}
    top = max(merits.values())
    baseline = next(name for name, merit in merits.items() if top - merit <= ROUNDING * abs(top))
    (ours, our_statistic), (theirs, their_statistic) = model, rivals[baseline]
    difference, reference = _difference(ours, theirs), theirs.values[0]
    verdict = "better" if sign * difference.value > 0 else "worse"
    is_clear = _is_clear(difference.value, _shifts(ours, theirs), reference)
    if difference.within_noise and not is_clear:
        verdict = "tie"
    return {
        "baseline": baseline,
        "verdict": verdict,
        "within_noise": difference.within_noise,
        "model": ours.values[0],
        "model_statistic": our_statistic,
        "theirs": reference,
        "their_statistic": their_statistic,
        "difference": difference.value,
        "ci95": difference.ci95,
        "relative": difference.value / abs(reference) if reference else None,
    }


def _is_clear(difference: float, shifts: Sequence[float], reference: float) -> bool:
    """Whether each block's own difference, its jackknife pseudo-value, is wide and on one side."""
    own = [difference - (len(shifts) - 1) * shift for shift in shifts]
    margin = CLEAR * abs(reference)
    return len(own) > 1 and (min(own) > margin or max(own) < -margin)

"""Say in plain words how a forecast stands against the baselines, and what has gone wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from vpcore.scoring.comparisons import NEGLIGIBLE
from vpcore.scoring.tables import title

COLLAPSED = 0.01
"""Nats a tick. A posterior this close to its prior tells the predictor nothing."""

Comparison = Mapping[str, Any]

STANDINGS = {
    "worse": "is worse than the {} baseline",
    "equal": "is no better than the {} baseline, and no worse: a tie",
    "behind": "is no better than the {} baseline; it trails within the noise, a tie",
    "ahead": "leads the {} baseline only within the noise, a tie",
}
OUTCOMES = {
    "better": "The forecast wins",
    "worse": "The forecast loses",
    "tie": "A tie, within the noise",
}


def findings(result: Mapping[str, Any]) -> Iterator[str]:
    """What a reader of these scores must not miss."""
    for head, scores in result["scores"].items():
        if not result["metrics"][head]:
            yield f"{head}: no metric in eval.metrics fits this head, so it has no score."
        elif not scores:
            yield f"{head}: no clip could be scored. Bring longer clips, or set more eval.samples."
        for name, entry in scores.items():
            yield from _without_value(head, name, entry)
        yield from _against_baselines(result, head)
    idle = [name for name, curves in result["latents"].items() if max(curves["kl"]) < COLLAPSED]
    if idle:
        yield (
            f"{', '.join(idle)}: the latent has collapsed, to under {COLLAPSED} nats a tick. "
            "That is right where the future is certain; elsewhere, lower train.kl_weight."
        )


def _without_value(head: str, name: str, entry: Mapping[str, Any]) -> Iterator[str]:
    if empty := [level for level, own in entry.get("thresholds", {}).items() if not own["clips"]]:
        yield f"{head}: {name} has no value at {', '.join(empty)}, since it has no event to count."
    elif entry["mean"] is None:
        cause = "it is not finite on these clips" if entry["clips"] else "no clip could be scored"
        yield f"{head}: {name} has no value, since {cause}."


def _standing(comparison: Comparison, higher_is_better: bool) -> str:
    if comparison["verdict"] != "tie":
        return str(comparison["verdict"])
    if abs(comparison["difference"]) <= NEGLIGIBLE * abs(comparison["theirs"]):
        return "equal"
    return "ahead" if (comparison["difference"] > 0) == higher_is_better else "behind"


def _subject(name: str, comparison: Comparison) -> str:
    of_mean = comparison["model_statistic"] == "ensemble_mean"
    return f"{name} of the samples' mean" if of_mean else name


def _against_baselines(result: Mapping[str, Any], head: str) -> Iterator[str]:
    """One sentence for all metrics that stand alike against the same baseline."""
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for name, whole in result["comparisons"][head].items():
        for variable, own in whole.get("variables", {"": whole}).items():
            standing = _standing(own, result["metrics"][head][name]["higher_is_better"])
            if standing in STANDINGS:
                figures = f"{_subject(name, own)} {own['model']:.4g} against {own['theirs']:.4g}"
                groups[variable, standing, own["baseline"]].append(figures)
    for (variable, standing, baseline), listed in groups.items():
        place = f"{head}, {variable}" if variable else head
        how = STANDINGS[standing].format(title(baseline))
        yield f"{place}: the forecast {how} ({'; '.join(listed)})."


def summary(result: Mapping[str, Any]) -> str:
    """One sentence on the first ranked metric of the first head that has one."""
    for head, comparisons in result["comparisons"].items():
        for name, comparison in comparisons.items():
            place = f"{head}: " if len(result["scores"]) > 1 else ""
            return place + _verdict(name, comparison)
    return "There is no baseline to compare these scores with."


def _verdict(name: str, comparison: Comparison) -> str:
    if variables := comparison.get("variables"):
        verdicts = [own["verdict"] for own in variables.values()]
        better, tied, worse = map(verdicts.count, ("better", "tie", "worse"))
        return (
            f"By {name}, the forecast beats the best baseline for {better} of {len(verdicts)} "
            f"variables, ties for {tied} and loses for {worse}."
        )
    subject, baseline = _subject(name, comparison), title(comparison["baseline"])
    figures = f"{comparison['model']:.4g} against {comparison['theirs']:.4g}"
    if abs(comparison["difference"]) <= NEGLIGIBLE * abs(comparison["theirs"]):
        return f"A tie: {subject} is that of the best baseline, {baseline} ({figures})."
    side = "above" if comparison["difference"] > 0 else "below"
    if comparison["relative"] is not None:
        percent = 100 * abs(comparison["relative"])
        side = f"{percent:,.0f}% {side}" if percent >= 1 else f"{percent:.1g}% {side}"
    outcome = OUTCOMES[comparison["verdict"]]
    return f"{outcome}: {subject} is {side} the best baseline, {baseline} ({figures})."

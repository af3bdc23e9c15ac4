"""Say in plain words how a forecast stands against the baselines, and what has gone wrong."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from vpcore.scoring.comparisons import NEGLIGIBLE
from vpcore.scoring.tables import follow, parts, path_parts, title

COLLAPSED = 0.01
"""Nats a tick. A posterior this close to its prior tells the predictor nothing."""

Comparison = Mapping[str, Any]

STANDINGS = {
    "worse": "is worse than the {} baseline",
    "unproven": "is worse than the {} baseline in every block of clips, of which there are few",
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
            yield f"{head}: no metric in eval.metrics can score this head, so it has no score."
        elif not scores:
            yield f"{head}: no clip could be scored. Bring longer clips, or set more eval.samples."
        for name, entry in scores.items():
            yield from _without_value(head, name, entry)
        yield from _against_baselines(result, head)
    collapsed = [name for name, own in result["latents"].items() if max(own["kl"]) < COLLAPSED]
    if collapsed:
        yield (
            f"{', '.join(collapsed)}: the latent has collapsed, to under {COLLAPSED} nats a tick. "
            "That is right where the future is certain; elsewhere, lower train.kl_weight."
        )


def _without_value(head: str, name: str, entry: Mapping[str, Any]) -> Iterator[str]:
    if empty := [level for level, own in entry.get("thresholds", {}).items() if not own["clips"]]:
        yield f"{head}: {name} has no value at {', '.join(empty)}, since it has no event to count."
    elif entry["mean"] is None:
        cause = "it is not finite on these clips" if entry["clips"] else "no clip could be scored"
        yield f"{head}: {name} has no value, since {cause}."


def _is_negligible(comparison: Comparison) -> bool:
    return bool(abs(comparison["difference"]) <= NEGLIGIBLE * abs(comparison["theirs"]))


def _standing(comparison: Comparison, higher_is_better: bool) -> str:
    if comparison["verdict"] == "worse" and comparison["within_noise"]:
        return "unproven"
    if comparison["verdict"] != "tie":
        return str(comparison["verdict"])
    if _is_negligible(comparison):
        return "equal"
    return "ahead" if (comparison["difference"] > 0) == higher_is_better else "behind"


def _subject(name: str, comparison: Comparison) -> str:
    of_mean = comparison["model_statistic"] == "ensemble_mean"
    return f"{name} of the samples' mean" if of_mean else name


def _against_baselines(result: Mapping[str, Any], head: str) -> Iterator[str]:
    """One sentence for all metrics that stand alike against the same baseline."""
    groups: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(dict)
    for name, whole in result["comparisons"][head].items():
        for _, path in parts(name, result["scores"][head][name]):
            own = follow(whole, path)
            if not own or "variables" in own or "thresholds" in own:
                continue  # each variable or threshold gets a finding of its own
            standing = _standing(own, result["metrics"][head][name]["higher_is_better"])
            if standing not in STANDINGS:
                continue
            part = path_parts(path)
            label = f"{name}>={part['thresholds']}" if "thresholds" in part else name
            figures = f"{_subject(label, own)} {own['model']:.4g} against {own['theirs']:.4g}"
            place = f"{head}, {part['variables']}" if "variables" in part else head
            groups[place].setdefault((standing, own["baseline"]), []).append(figures)
    for place, sentences in groups.items():
        for (standing, baseline), listed in sentences.items():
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
    if _is_negligible(comparison):
        return f"A tie: {subject} is that of the best baseline, {baseline} ({figures})."
    side = "above" if comparison["difference"] > 0 else "below"
    if comparison["relative"] is not None:
        percent = 100 * abs(comparison["relative"])
        side = f"{percent:,.0f}% {side}" if percent >= 1 else f"{percent:.1g}% {side}"
    outcome = OUTCOMES[comparison["verdict"]]
    if comparison["within_noise"] and comparison["verdict"] != "tie":
        outcome += ", on too few blocks of clips to be sure"
    return f"{outcome}: {subject} is {side} the best baseline, {baseline} ({figures})."

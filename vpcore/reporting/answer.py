"""The sentence that a report opens with: who won, by how much, and whether that is beyond doubt."""

from typing import Literal, NamedTuple

from vpcore.reporting.scoreboard import Cell, Contest, Measure, is_tied, measures, ranked
from vpcore.reporting.tables import best_cell

Tone = Literal["better", "tie", "worse", "none"]
MAX_NAME = 48
_VERBS = {
    "better": "beats every baseline",
    "tie": "is level with a baseline",
    "worse": "loses to a baseline",
}


class Answer(NamedTuple):
    """What a reader learns first."""

    tone: Tone
    """How the best model stands to the baselines. A win beside losses is a tie."""
    headline: str
    details: list[str]
    verdicts: dict[Tone, list[str]]
    """The names of all scores, by how that model stands to the best baseline on each."""


def answer(contest: Contest, *, named: bool) -> Answer:
    """Judge by the first metric that ranks, each method at the better of its two forms.

    With `named`, a lone variant goes by its name, since the page has others.
    """
    ranking = [m for m in measures(contest.results) if m.higher_is_better is not None]
    for measure in ranking:
        models = ranked([best_cell(model, measure) for model in contest.models])
        if models:
            break
    else:
        why = "has a value, and the findings say why" if ranking else "is in eval.metrics"
        return Answer("none", "There is no verdict.", [f"No score that ranks {why}."], {})
    winner, baseline = models[0], _best_baseline(contest, measure)
    tone = _tone(winner, baseline)
    verdicts = _verdicts(contest, winner, ranking)
    details = [_numbers(winner, baseline, tone)]
    against = _against_baseline(winner, baseline, tone)
    if len(models) > 1:
        headline = _headline_of_several(models, tone, against)
        details.append(_runner_up(models[0], models[1]))
    elif tone == "none":
        headline = f"{against}."
    else:
        count = sum(map(len, verdicts.values()))
        scope = f" on {len(verdicts[tone])} of {count} scores" if len(verdicts) > 1 else ""
        subject = _name(winner) if named else "The model"
        headline = f"{subject} {_VERBS[tone]}{scope}: {against}."
    tone = "tie" if tone == "better" and "worse" in verdicts else tone
    return Answer(tone, headline, details, verdicts if len(ranking) > 1 else {})


def _verdicts(contest: Contest, winner: Cell, ranking: list[Measure]) -> dict[Tone, list[str]]:
    """The names of all ranked scores, by how the winner stands to the best baseline on each."""
    verdicts: dict[Tone, list[str]] = {}
    for measure in ranking:
        ours, theirs = best_cell(winner.method, measure), _best_baseline(contest, measure)
        tone = _tone(ours, theirs)
        same_head = measure.head == winner.measure.head
        name = measure.name if same_head else f"{measure.name} ({measure.head})"
        if theirs and tone != "none":
            is_unproven = tone != "tie" and is_tied(ours, theirs)
            verdicts.setdefault(tone, []).append(f"probably {name}" if is_unproven else name)
    return verdicts


def _against_baseline(winner: Cell, baseline: Cell | None, tone: Tone) -> str:
    name = winner.measure.name
    if baseline is None:
        return f"{name} is {_value(winner)}, and no baseline has this score"
    noise = ", within the noise" if tone == "tie" else ""
    return f"{name} is {_gap(winner, baseline)} the best baseline, {baseline.method.label}{noise}"


def _best_baseline(contest: Contest, measure: Measure) -> Cell | None:
    return next(iter(ranked([best_cell(x, measure) for x in contest.baselines])), None)


def _tone(model: Cell, baseline: Cell | None) -> Tone:
    if baseline is None or model.value is None:
        return "none"
    first, *other_seeds = model.method.results
    if not other_seeds and (stored := model.measure.entry(first["comparisons"])):
        verdict: Tone = stored["verdict"]  # as `vpcore eval` has printed it
        return verdict
    if is_tied(model, baseline):
        return "tie"
    return "better" if ranked([model, baseline])[0] is model else "worse"


def _headline_of_several(models: list[Cell], tone: Tone, against: str) -> str:
    name = _name(models[0])
    if tone in ("tie", "worse"):
        return f"No run beats every baseline. {name} comes closest: {against}."
    tied = [_name(cell) for cell in models[1:] if is_tied(cell, models[0])]
    if not tied:
        return f"{name} is best: {against}."
    others = tied[0] if len(tied) == 1 else f"{len(tied)} others"
    return f"{name} leads, within the noise of {others}: {against}."


def _runner_up(first: Cell, second: Cell) -> str:
    noise = {
        True: "which is within the noise",
        False: "which is beyond the noise",
        None: "which could not be tested against the noise",
    }[is_tied(first, second)]
    gap = _gap(first, second)
    return f"Its {first.measure.name} is {gap} the next run, {_name(second)}, {noise}."


def _numbers(model: Cell, baseline: Cell | None, tone: Tone) -> str:
    result = model.method.results[0]
    pooled = model.statistic == "ensemble_mean"
    who = f"The mean of its {result['samples']} samples" if pooled else "It"
    theirs = f" against {_value(baseline)} for {baseline.method.label}" if baseline else ""
    within_noise = is_tied(model, baseline) if baseline else False
    doubt = ""
    if within_noise is None:
        doubt = " That could not be tested against the noise."
    elif within_noise and tone != "tie":
        doubt = (
            " The gap is there in each recording or block of time, but they are too few to be sure."
        )
    return f"{who} scores {_value(model)}{theirs}; {model.measure.goal}.{doubt}"


def _name(cell: Cell) -> str:
    """A name that would fill the headline loses its middle."""
    name, half = cell.method.label, MAX_NAME // 2
    return name if len(name) <= MAX_NAME else f"{name[:half]}…{name[-half:]}"


def _value(cell: Cell) -> str:
    return f"{cell.text} {cell.measure.units}".rstrip()


def _gap(first: Cell, second: Cell) -> str:
    """Such as "78% below" or "3.2 times"."""
    ours, theirs = first.value or 0.0, second.value or 0.0
    if ours == theirs:
        return "equal to"
    side = "below" if ours < theirs else "above"
    # A share of a logarithm, or of a score that can be negative, means nothing.
    if min(ours, theirs) <= 0 or first.measure.units == "dB":
        return f"{abs(ours - theirs):.2g} {first.measure.units}".rstrip() + f" {side}"
    ratio = ours / theirs
    if ratio >= 3:
        decimals = 1 if ratio < 10 else 0
        return f"{ratio:,.{decimals}f} times that of"
    percent = 100 * abs(ratio - 1)
    if percent < 0.1:
        return f"under 0.1% {side}"
    # From 99 to 100 a decimal is kept, so that 99.6% does not read as 100%.
    decimals = 0 if 10 <= percent < 99 or percent >= 100 else 1
    return f"{percent:.{decimals}f}% {side}"

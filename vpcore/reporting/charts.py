"""What the charts show: scores by lead time, training curves, and the latents' variance."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from vpcore.media.lead_times import step_length
from vpcore.reporting.plots import Chart, Line, plot
from vpcore.reporting.protocols import frame_rate
from vpcore.reporting.scoreboard import Contest, Measure, Method, Statistic, measures
from vpcore.reporting.tables import best_cell
from vpcore.reporting.variants import Variant
from vpcore.scoring import Result
from vpcore.scoring.entries import statistic_key
from vpcore.scoring.tables import is_ensemble

MAX_FIRST_HEAD_CHARTS, MAX_OTHER_HEAD_CHARTS = 6, 3
MAX_CHART_POINTS = 1200
"""Over all lines of a training curve."""

Curves = dict[tuple[int, str, int], dict[int, list[tuple[float, float | None]]]]
"""By a line's colour, label and dash, then by training step: each seed's x and y."""


def horizon_charts(contest: Contest, *, named: bool) -> Iterator[Chart]:
    """Each head's first scores against the lead time. With `named`, lines name their variant."""
    variables = [m for m in measures(contest.results, parts=True) if not m.threshold]
    counts: Counter[str] = Counter()
    first_head = next(iter(contest.results[0]["scores"]))
    candidates = [*measures(contest.results), *variables]
    for measure in sorted(candidates, key=lambda measure: measure.higher_is_better is None):
        limit = MAX_FIRST_HEAD_CHARTS if measure.head == first_head else MAX_OTHER_HEAD_CHARTS
        if counts[measure.head] >= limit:
            continue
        if chart := _horizon_chart(contest, measure, named=named):
            counts[measure.head] += 1
            yield chart


def _horizon_chart(contest: Contest, measure: Measure, *, named: bool) -> Chart | None:
    result = next(x for x in contest.results if measure.head in x["times"])
    x, x_label = _lead_times(result, measure.head, result["times"][measure.head])
    lines = []
    for model in contest.models:
        colour = model.variant.index if model.variant else None
        if not is_ensemble(model.results[0]) or not _steps(model, measure, "ensemble_mean"):
            lines.append(Line(model.label if named else "model", x, _steps(model, measure), colour))
            continue
        titles = {"mean": "one sample", "ensemble_mean": f"mean of {model.results[0]['samples']}"}
        statistics: list[Statistic] = ["mean", "ensemble_mean"]
        if named:  # beside other variants, each has only its better line
            statistics = [best_cell(model, measure).statistic]
        for dash, statistic in enumerate(statistics):
            label = f"{model.label}, {titles[statistic]}" if named else titles[statistic]
            lines.append(Line(label, x, _steps(model, measure, statistic), colour, dash))
    for dash, baseline in enumerate(contest.baselines):
        steps = _steps(baseline, measure, best_cell(baseline, measure).statistic)
        lines.append(Line(baseline.label, x, steps, None, dash))
    lines = [line for line in lines if line.y]
    if not lines:
        return None
    heads = {other.head for other in measures(contest.results)}
    title = f"{measure.head}: {measure.name}" if len(heads) > 1 else measure.name
    return plot(title, lines, x_label, units=measure.units, subtitle=measure.goal)


def _steps(method: Method, measure: Measure, statistic: Statistic = "mean") -> list[float]:
    """The score at each step, averaged over seeds; empty if there is none."""
    key = statistic_key(statistic, "per_step")
    seeds = [entry.get(key) for entry in method.entries(measure)]
    return np.array(seeds, float).mean(0).tolist() if all(seeds) else []


def _lead_times(result: Result, head: str, frames: Sequence[int]) -> tuple[list[float], str]:
    stride = result["protocol"]["stride"]
    length, unit = step_length(frame_rate(result, head), stride)
    return [round(count / stride * length, 9) for count in frames], f"lead time ({unit})"


def training_charts(variants: Sequence[Variant]) -> tuple[list[Chart], list[Chart]]:
    """Validation scores against the time spent, with the loss; and the loss's separate terms."""
    scores: dict[str, Curves] = defaultdict(_no_curves)
    terms: dict[str, Curves] = defaultdict(_no_curves)
    loss = _no_curves()
    for variant in variants:
        colour = variant.index
        prefix = f"{variant.label}, " if len(variants) > 1 else ""
        name = variant.label if len(variants) > 1 else "model"
        for row in (row for member in variant.members for row in member.run.log.rows()):
            step = row["step"]
            if "loss" in row:
                loss[colour, f"{prefix}training", 0][step].append((step, row["loss"]))
            elif "val_loss" in row:
                loss[colour, f"{prefix}validation", 1][step].append((step, row["val_loss"]))
            for term, value in row.get("terms", {}).items():
                terms[term][colour, name, 0][step].append((step, value))
            for score, value in row.get("scores", {}).items():
                scores[score][colour, name, 0][step].append((row["seconds"] / 60, value))
    known = measures([result for variant in variants for result in variant.results])
    by_name = {f"{m.head}.{m.metric}": attrs.evolve(m, variable=None) for m in known}
    main = []
    for score, curves in scores.items():
        head, _, metric = score.partition(".")
        measure = by_name.get(score)
        units, goal = (measure.units, measure.goal) if measure else ("", "")
        title = f"{head}: validation {metric}" if len(scores) > 1 else f"validation {metric}"
        main.append(_curve_chart(title, curves, "minutes of training", units, goal))
    if loss:
        main.append(_curve_chart("loss", loss, "step", "", "lower is better"))
    parts = [_curve_chart(term, curves, "step", "", "") for term, curves in terms.items()]
    return [chart for chart in main if chart], [chart for chart in parts if chart]


def _no_curves() -> Curves:
    return defaultdict(lambda: defaultdict(list))


def _curve_chart(title: str, curves: Curves, x_label: str, units: str, goal: str) -> Chart | None:
    lines = []
    for (colour, label, dash), steps in curves.items():
        x, y = np.array([np.array(steps[step], float).mean(0) for step in sorted(steps)]).T
        lines.append(Line(label, x.tolist(), y.tolist(), colour, dash))
    max_points = min(100, max(20, MAX_CHART_POINTS // len(lines)))
    return plot(
        title, lines, x_label, units=units, subtitle=goal, max_points=max_points, from_zero=True
    )


def latent_charts(variants: Sequence[Variant]) -> Iterator[Chart]:
    """Prior and posterior variance over time, for each variant's first seed."""
    lines: dict[tuple[str, str], list[Line]] = defaultdict(list)
    for variant in variants:
        prefix = f"{variant.label}, " if len(variants) > 1 else ""
        if not variant.results:
            continue
        result = variant.results[0]
        for latent, curves in result["latents"].items():
            x, x_label = _lead_times(result, next(iter(result["times"])), curves["times"])
            lines[latent, x_label] += [
                Line(prefix + side, x, curves[f"{side}_variance"], variant.index, dash)
                for dash, side in enumerate(("prior", "posterior"))
            ]
    for (latent, x_label), found in lines.items():
        if chart := plot(latent, found, x_label, units="mean variance"):
            yield chart

"""Scores side by side, with the winner of each and those that tie with it."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs

from vpcore.reporting.protocols import describe, same_test
from vpcore.reporting.variants import Variant
from vpcore.scoring import Result, paired_difference
from vpcore.scoring.entries import statistic_key
from vpcore.scoring.intervals import mean_interval
from vpcore.scoring.tables import number, title

Statistic = Literal["mean", "ensemble_mean", "best"]
TIE_SIGN, BEST_RUN_TIE_SIGN = "≈", "†"
"""They mark a tie with the best score, and with the best run where a baseline is best."""


@attrs.frozen
class Measure:
    """One score of one head."""

    head: str
    metric: str
    variable: str | None = None
    threshold: str | None = None
    about: dict[str, Any] = attrs.field(factory=dict, eq=False)
    """The metric's entry in `result["metrics"]`."""

    @property
    def higher_is_better(self) -> bool | None:
        """None for a metric that ranks nothing, such as a bias."""
        return self.about.get("higher_is_better")

    @property
    def units(self) -> str:
        """Of its values; empty if it has none."""
        own = self.about.get("variables", {}).get(self.variable) if self.variable else None
        return str((self.about.get("units") if own is None else own) or "")

    @property
    def name(self) -> str:
        """Such as `"rmse"`, `"rmse of t2m"` or `"csi at 1"`."""
        variable = f" of {self.variable}" if self.variable else ""
        return self.metric + variable + (f" at {self.threshold}" if self.threshold else "")

    @property
    def goal(self) -> str:
        """Which way is good, in words."""
        if self.higher_is_better is not None:
            return f"{'higher' if self.higher_is_better else 'lower'} is better"
        ideal = self.about.get("ideal")
        return "not ranked" if ideal is None else f"{ideal:g} is ideal"

    def entry(self, scores: dict[str, Any]) -> dict[str, Any]:
        """Its entry among one source's scores; empty if that has none."""
        entry = scores.get(self.head, {}).get(self.metric, {})
        for part, key in (("variables", self.variable), ("thresholds", self.threshold)):
            entry = entry if key is None else entry.get(part, {}).get(key, {})
        return dict(entry)


@attrs.frozen(eq=False)
class Method:
    """What made some forecasts: a variant's model or its posterior, or a baseline."""

    label: str
    results: list[Result]
    """One for each seed."""
    source: str = "model"
    """Or `"posterior"`, or a baseline's name."""
    variant: Variant | None = None

    @property
    def is_baseline(self) -> bool:
        """Whether it needs no training."""
        return self.variant is None

    def entries(self, measure: Measure) -> list[dict[str, Any]]:
        """One for each seed."""
        return [measure.entry(self._scores(result)) for result in self.results]

    def _scores(self, result: Result) -> dict[str, Any]:
        if self.source == "model":
            return result["scores"]
        if self.source == "posterior":
            return result["posterior"]["scores"]
        return result["baselines"][self.source]

    def cell(self, measure: Measure, statistic: Statistic) -> "Cell":
        """Its score, with the interval over seeds, or for one run over clips."""
        entries = self.entries(measure)
        values = [entry.get(statistic) for entry in entries]
        known = [value for value in values if value is not None]
        if len(known) < len(values):
            return Cell(self, measure, statistic, None, None)
        if len(known) > 1:
            return Cell(self, measure, statistic, *mean_interval(known))
        interval = entries[0].get(statistic_key(statistic, "ci95"))
        return Cell(self, measure, statistic, known[0], interval)


@attrs.define(eq=False)
class Cell:
    """One number of a table."""

    method: Method
    measure: Measure
    statistic: Statistic
    value: float | None
    ci95: float | None
    is_best: bool = False
    within_noise: bool | None = None
    """Whether it ties with the best. None where that was not, or cannot be, tested."""
    is_best_run: bool = False
    """Where a baseline is best: whether it is the best of several runs."""
    ties_best_run: bool = False

    @property
    def signs(self) -> str:
        """The signs that mark its ties."""
        with_best = TIE_SIGN if self.within_noise else ""
        with_best_run = BEST_RUN_TIE_SIGN if self.ties_best_run else ""
        return with_best + with_best_run

    @property
    def text(self) -> str:
        """The value as people read it."""
        return number(self.value)

    @property
    def interval(self) -> str:
        """Half the width of the 95% interval; empty without one."""
        if not self.ci95:
            return ""
        return f"{self.ci95:.0f}" if 10 <= self.ci95 < 1e6 else f"{self.ci95:.2g}"


def is_tied(first: Cell, second: Cell) -> bool | None:
    """Whether two scores differ by no more than the noise; None if that cannot be told."""
    if first.value == second.value:
        return True
    measure = first.measure
    if measure.threshold:
        return None
    difference = paired_difference(
        first.method.results,
        second.method.results,
        measure.head,
        measure.metric,
        statistic=(first.statistic, second.statistic),
        variable=measure.variable,
        sources=(first.method.source, second.method.source),
    )
    if difference is None or (difference.ci95 is None and not difference.within_noise):
        return None
    return difference.within_noise


def ranked(cells: Sequence[Cell]) -> list[Cell]:
    """The cells that have a value, the best first. Empty for a metric that ranks nothing."""
    known = [cell for cell in cells if cell.value is not None]
    if not known or known[0].measure.higher_is_better is None:
        return []
    sign = -1 if known[0].measure.higher_is_better else 1
    # At equal scores a baseline goes first: a model that only matches it has not won.
    return sorted(known, key=lambda x: (sign * (x.value or 0), not x.method.is_baseline))


def mark_winner(cells: Sequence[Cell]) -> None:
    """Mark the best of some scores that compete, and test each of the others against it."""
    order = ranked(cells)
    if len(order) > 1:
        order[0].is_best = True
        for cell in order[1:]:
            cell.within_noise = is_tied(cell, order[0])
    runs = [cell for cell in order if not cell.method.is_baseline]
    if len({cell.method for cell in runs}) > 1 and not runs[0].is_best:
        runs[0].is_best_run = True
        for cell in runs[1:]:
            cell.ties_best_run = bool(is_tied(cell, runs[0]))


def measures(results: Sequence[Result], *, parts: bool = False) -> list[Measure]:
    """Each head's metrics; or with `parts`, their scores for each variable and threshold.

    A mean over variables says little unless they share a unit. If they do not, each variable is
    listed as a metric of its own.
    """
    found: list[Measure] = []
    for result in results:
        for head, metrics in result["scores"].items():
            for metric, entry in metrics.items():
                whole = Measure(head, metric, about=result["metrics"][head][metric])
                own = list(_parts(whole, entry))
                main = [whole]
                units = set(whole.about["variables"].values())
                if len(units) > 1 or "" in units:
                    main = [part for part in own if not part.threshold] or main
                found += [part for part in own if part not in main] if parts else main
    return list(dict.fromkeys(found))


def _parts(whole: Measure, entry: dict[str, Any]) -> Iterator[Measure]:
    variables = entry.get("variables", {})
    several = variables if len(variables) > 1 else {None: entry}
    for variable, own in several.items():
        if variable is not None:
            yield attrs.evolve(whole, variable=variable)
        if len(own.get("thresholds", {})) > 1:
            for threshold in own["thresholds"]:
                yield attrs.evolve(whole, variable=variable, threshold=threshold)


@attrs.frozen(eq=False)
class Contest:
    """Variants that were scored on the same clips, and the baselines on those clips."""

    variants: list[Variant]

    @property
    def results(self) -> list[Result]:
        """Of all its runs."""
        return [result for variant in self.variants for result in variant.results]

    @property
    def description(self) -> str:
        """What was scored."""
        return describe(self.results[0])

    @property
    def models(self) -> list[Method]:
        """One for each variant."""
        return [Method(v.label, v.results, variant=v) for v in self.variants]

    @property
    def baselines(self) -> list[Method]:
        """Each as the run with the most scores for it has stored it."""
        found = []
        for name in dict.fromkeys(name for result in self.results for name in result["baselines"]):
            counts = [sum(map(len, x["baselines"].get(name, {}).values())) for x in self.results]
            if max(counts):
                fullest = self.results[counts.index(max(counts))]
                found.append(Method(title(name), [fullest], name))
        return found


def contests(variants: Sequence[Variant]) -> list[Contest]:
    """The variants that have scores, sorted into sets whose scores can be compared."""
    found: list[Contest] = []
    for variant in variants:
        if not variant.results:
            continue
        for contest in found:
            if all(same_test(variant.results[0], x.results[0]) for x in contest.variants):
                contest.variants.append(variant)
                break
        else:
            found.append(Contest([variant]))
    return found

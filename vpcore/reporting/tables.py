"""The two tables of scores: several variants against each other, and one in detail."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from vpcore.errors import UserError, some
from vpcore.reporting.scoreboard import (
    BEST_RUN_TIE_SIGN,
    TIE_SIGN,
    Cell,
    Contest,
    Measure,
    Method,
    Statistic,
    mark_winner,
    measures,
    ranked,
)
from vpcore.scoring import Result
from vpcore.scoring.tables import interval_unit, is_ensemble

MAX_MAIN_ROWS = 16
SCORE_WIDTH, MAX_NAME_WIDTH = 17, 24
"""In characters: a score with its interval, and the part of a name that needs room on one line."""


class Column(NamedTuple):
    """One score of every method."""

    measure: Measure
    statistic: Statistic
    title: str
    cells: list[Cell]

    @property
    def arrow(self) -> str:
        """Points the way that is good; empty if neither is."""
        return {True: "↑", False: "↓", None: ""}[self.measure.higher_is_better]


@attrs.frozen(eq=False)
class Comparison:
    """A row for each variant and baseline, and a column for each score."""

    contest: Contest
    rows: list[Method]
    name_titles: list[str]
    names: list[list[str]]
    """For each row, the cells that name it. A baseline has only its name."""
    columns: list[Column]

    @classmethod
    def of(cls, contest: Contest, *, best: bool = False) -> "Comparison":
        """The table of a contest, with the winner of each column marked.

        `best` adds columns for the best of N.
        """
        rows, results = [*contest.models, *contest.baselines], contest.results
        several_heads = len({measure.head for measure in measures(results)}) > 1
        parts = [part for part in measures(results, parts=True) if not part.threshold]
        statistics: dict[Statistic, str] = {"ensemble_mean": "ensemble mean"}
        if best:
            statistics["best"] = f"best of {_sample_count(results)}"
        columns = []
        for measure in [*measures(results), *parts]:
            title = f"{measure.head}: {measure.name}" if several_heads else measure.name
            single = [row.cell(measure, "mean") for row in rows]
            columns.append(Column(measure, "mean", title, single))
            for statistic, name in statistics.items():
                pairs = [(cell, cell.method.cell(measure, statistic)) for cell in single]
                if any(b.value not in (None, a.value) for a, b in pairs):
                    # Copies, since `mark_winner` changes cells and some are in the first column.
                    cells = [attrs.evolve(a if b.value is None else b) for a, b in pairs]
                    columns.append(Column(measure, statistic, f"{title}, {name}", cells))
        for column in columns:
            mark_winner(column.cells)
        return cls(contest, rows, *_names(contest, rows), columns)

    def chunks(self, width: int) -> list[list[Column]]:
        """The columns, in as few even groups as fit beside the names in so many characters."""
        named = [self.name_titles, *self.names[: len(self.contest.variants)]]
        taken = sum(min(MAX_NAME_WIDTH, max(map(len, x))) + 2 for x in zip(*named, strict=True))
        count = math.ceil(len(self.columns) / max(2, (width - taken) // SCORE_WIDTH))
        size = math.ceil(len(self.columns) / count) if count else 1
        return [self.columns[start : start + size] for start in range(0, len(self.columns), size)]

    def notes(self) -> Iterator[str]:
        """How to read it."""
        yield f"{self.contest.description}."
        yield from scale_notes(self.contest)
        yield interval_note(self.contest)
        if any(map(is_ensemble, self.contest.results)):
            yield "A score is that of one sample on average, unless it judges all samples together."
        if any(column.statistic == "ensemble_mean" for column in self.columns):
            yield "Under ensemble mean it is that of the samples' mean."
        if any(column.statistic == "best" for column in self.columns):
            yield "Best of N picks each clip's sample with the truth in hand, so it favours spread."
        yield from marking_notes([column.cells for column in self.columns], "column")


def _sample_count(results: Sequence[Result]) -> int:
    """The N that all ensembles share. A best of more would win for that alone."""
    counts = sorted({result["samples"] for result in results if is_ensemble(result)})
    if len(counts) > 1:
        raise UserError(
            f"--best: the runs were scored with {some(counts)} samples. "
            "Run `vpcore eval` on them with one eval.samples."
        )
    return max(counts, default=1)


def interval_note(contest: Contest) -> str:
    """What ± is."""
    result = contest.results[0]
    blocks, over = result["blocks"], interval_unit(result)
    if any(len(variant.members) > 1 for variant in contest.variants):
        others = f", and for a single run or a baseline over {over}" if blocks > 1 else ""
        return f"± is the 95% interval over seeds{others}."
    if blocks == 1:
        return "The clips are of one recording or block of time, which gives no interval."
    return f"± is the 95% interval over {over}."


def scale_notes(contest: Contest) -> list[str]:
    """What stands in for units where the data has none."""
    streams = contest.variants[0].members[0].run.streams.values()
    has_pictures = any(x.is_picture and x.role == "observed" for x in streams)
    return ["Pixels run from 0 (black) to 1 (white)."] if has_pictures else []


def marking_notes(groups: Sequence[Sequence[Cell]], line: str) -> Iterator[str]:
    """What bold and the sign for a tie mean, and where ties could not be tested.

    Each of `groups` is the cells that compete in one `line`: a `"row"` or a `"column"`.
    """
    yield f"Bold is the best of a {line}."
    losers = [
        cell
        for cells in groups
        for cell in ranked(cells)[1:]
        if not cell.measure.threshold and not cell.is_best
    ]
    tested = [cell for cell in losers if cell.within_noise is not None]
    if any(cell.within_noise for cell in tested):
        yield f"{TIE_SIGN} is within the noise of the best (paired over the same clips, 95%)."
    elif tested and len(tested) == len(losers):
        yield "Each lead is beyond the noise (paired over the same clips, 95%)."
    if any(cell.is_best_run for cell in losers):
        tied = any(cell.ties_best_run for cell in losers)
        yield "Where a baseline is best, the best run is in italics" + (
            f", and {BEST_RUN_TIE_SIGN} is within the noise of that." if tied else "."
        )
    if len(tested) < len(losers):
        yield (
            f"{'Some' if tested else 'The'} differences could not be tested against the noise: "
            "that takes the stored scores of two or more recordings or blocks of time."
        )


def _names(contest: Contest, rows: Sequence[Method]) -> tuple[list[str], list[list[str]]]:
    variants = contest.variants
    keys = list(variants[0].keys) if variants[0].named_by_keys else []
    has_seeds = any(len(variant.members) > 1 for variant in variants)
    keys_suffice = keys and len({tuple(v.keys.values()) for v in variants}) == len(variants)
    # A folder's name adds nothing if it only spells out the keys, or a seed.
    has_name = not keys_suffice or not all(
        len(v.members) > 1 or v.members[0].is_swept for v in variants
    )
    titles = [*(["run"] if has_name else []), *keys, *(["seeds"] if has_seeds else [])]
    names = []
    for row in rows:
        if row.variant is None:
            names.append([f"{row.label} (baseline)"])
            continue
        cells = {"run": row.label, "seeds": str(len(row.results)), **row.variant.keys}
        names.append([cells[title] for title in titles])
    return titles, names


class Heading(NamedTuple):
    """A column of a variant's own table."""

    method: Method
    statistic: Statistic | None
    """None stands for the better of one sample and the samples' mean."""
    title: str
    about: str
    competes: bool = True
    """False for what was chosen or made with the truth in hand."""


class Detail(NamedTuple):
    """A row for each score, and a column for each way to forecast."""

    headings: list[Heading]
    rows: list[tuple[Measure, list[Cell]]]
    parts: list[tuple[Measure, list[Cell]]]
    """The same for each variable and threshold, and for the scores beyond the first."""
    notes: list[str]


def detail(contest: Contest) -> Detail:
    """The table of a contest of one variant, with the winner of each row marked."""
    (model,) = contest.models
    result = model.results[0]
    headings = list(_model_headings(model))
    for baseline in contest.baselines:
        about = result["baseline_about"].get(baseline.source) or "It needs no training."
        if any(best_cell(baseline, m).statistic != "mean" for m in measures([result])):
            about += " It has samples too, and is shown with their mean where that does better."
        headings.append(Heading(baseline, None, baseline.label, about))
    rivals: list[list[Cell]] = []

    def row(measure: Measure) -> tuple[Measure, list[Cell]]:
        cells = [
            h.method.cell(measure, h.statistic) if h.statistic else best_cell(h.method, measure)
            for h in headings
        ]
        rivals.append([cell for cell, h in zip(cells, headings, strict=True) if h.competes])
        mark_winner(rivals[-1])
        return measure, cells

    rows = [row(measure) for measure in measures([result])]
    parts = [row(measure) for measure in measures([result], parts=True)]
    rows, parts = rows[:MAX_MAIN_ROWS], [*rows[MAX_MAIN_ROWS:], *parts]
    notes = [*scale_notes(contest), interval_note(contest), *marking_notes(rivals, "row")]
    return Detail(headings, rows, parts, notes)


def best_cell(method: Method, measure: Measure) -> Cell:
    """The better of its two ways to give one forecast: a sample, or the samples' mean."""
    single = method.cell(measure, "mean")
    return next(iter(ranked([single, method.cell(measure, "ensemble_mean")])), single)


def _model_headings(model: Method) -> Iterator[Heading]:
    result = model.results[0]
    samples = result["samples"]
    if is_ensemble(result):
        about = f"One of the {samples} futures that the model drew for each clip, on average."
        yield Heading(model, "mean", "one sample", about)
        about = "The average of the samples: smoother than any, and usually closer."
        yield Heading(model, "ensemble_mean", f"mean of {samples}", about)
        about = "Each clip's best sample. It is picked with the truth in hand, so it cannot win."
        yield Heading(model, "best", f"best of {samples}", about, competes=False)
    elif result["protocol"]["stochastic"]:
        yield Heading(model, "mean", "one sample", "One future that the model drew for each clip.")
    else:
        yield Heading(model, "mean", "forecast", "The trained model's forecast.")
    if all(x.get("posterior") for x in model.results):
        about = "It saw the future, so it is no forecast and cannot win."
        posterior = attrs.evolve(model, source="posterior")
        yield Heading(posterior, "mean", "posterior", about, competes=False)

"""Results as CSV, and as rows for tables."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vpcore.errors import printable

Scores = Mapping[str, Any]
Keys = tuple[str, ...]
"""The keys that lead from a metric's entry to that of a variable or a threshold."""


def sources(result: Scores) -> dict[str, Any]:
    """The scores of everything in a result, by what made the forecast."""
    posterior = result.get("posterior")
    seen = {"posterior (saw the future)": posterior["scores"]} if posterior else {}
    return {"model": result["scores"], **seen, **result["baselines"]}


def is_ensemble(result: Scores) -> bool:
    """Whether its samples differ, so that their mean and their best are scores of their own."""
    return bool(result["protocol"]["stochastic"] and result["samples"] > 1)


def interval_unit(result: Scores) -> str:
    """What a result's intervals are over, in words."""
    blocks = result["blocks"]
    return "clips" if blocks == result["clips"] else f"{blocks:,} recordings or blocks of time"


def title(baseline: str) -> str:
    """A baseline's name in a sentence."""
    return baseline.replace("_", "-")


def number(value: float | None) -> str:
    """A score as people read it."""
    if value is None:
        return "-"
    return f"{value:.2f}" if 10 <= abs(value) < 1e7 else f"{value:#.4g}"


def csv_cell(text: str) -> str:
    """Escape text, so that it is no formula to a spreadsheet and no control code to a terminal."""
    text = printable(text).replace("\n", "\\n").replace("\t", "\\t")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [csv_cell(x) if isinstance(x, str) else x for x in row] for row in rows
    )
    return text.getvalue()


def parts(name: str, entry: Scores, path: Keys = ()) -> Iterator[tuple[str, Keys]]:
    """An entry, then each of its several variables and thresholds, with a label and a path."""
    yield name, path
    variables, thresholds = entry.get("variables", {}), entry.get("thresholds", {})
    if len(variables) > 1:
        for variable, own in variables.items():
            yield from parts(f"{name}[{variable}]", own, (*path, "variables", variable))
    elif len(thresholds) > 1:
        for level in thresholds:
            yield f"{name}>={level}", (*path, "thresholds", level)


def path_parts(path: Keys) -> dict[str, str]:
    """What a path selects, such as `{"variables": "t2m", "thresholds": "1"}`."""
    return dict(zip(path[::2], path[1::2], strict=True))


def follow(entry: Scores, path: Keys) -> Any:
    """The table at the end of these keys; an empty one if there is none."""
    for key in path:
        entry = entry.get(key, {})
    return entry


def as_csv(result: Scores) -> str:
    """One row for each source, head and metric, and for each of its variables and thresholds."""
    columns = ["mean", "ci95", "best", "clips"]
    count = max(map(len, result["times"].values()))
    steps = [f"step_{step + 1}" for step in range(count)]
    rows: list[list[object]] = [["source", "head", "metric", *columns, *steps, "ensemble_mean"]]
    for source, heads in sources(result).items():
        for head, metrics in heads.items():
            for name, whole in metrics.items():
                for label, path in parts(name, whole):
                    entry = follow(whole, path)
                    per_step = [*entry["per_step"], *[None] * (count - len(entry["per_step"]))]
                    values = [*map(entry.get, columns), *per_step, entry.get("ensemble_mean")]
                    rows.append([source, head, label, *values])
    return _csv(rows)


def per_clip_csv(per_clip: Scores) -> str:
    """One row for each clip, source, head and metric."""
    statistics = ["mean", "best", "ensemble_mean"]
    columns = [
        (source, head, label, follow(whole, path))
        for source, heads in per_clip["scores"].items()
        for head, metrics in heads.items()
        for name, whole in metrics.items()
        for label, path in parts(name, whole)
    ]
    rows: list[list[object]] = [["clip", "name", "block", "source", "head", "metric", *statistics]]
    for row, clip in enumerate(per_clip["clips"]):
        for *place, entry in columns:
            if "mean" in entry:
                values = [
                    entry[name]["values"][row] if name in entry else None for name in statistics
                ]
                rows.append([clip["index"], clip["name"], clip["block"], *place, *values])
    return _csv(rows)


class Table(NamedTuple):
    """Text cells, for the terminal and for a notebook."""

    header: list[str]
    rows: list[list[str]]


def headline(result: Scores) -> str:
    """What was scored, and what the intervals are over."""
    protocol, clips, blocks = result["protocol"], result["clips"], result["blocks"]
    split = {"val": "validation ", "test": "test "}.get(protocol["split"], "")
    scored = f"{clips:,} {split}{'clip' if clips == 1 else 'clips'}"
    if protocol["weights"]:
        scored += f", {protocol['weights']} weights (step {protocol['step']:,})"
    if blocks == 1:
        return f"{scored}; a single recording or block of time gives no interval."
    return f"{scored}; ± is the 95% interval over {interval_unit(result)}."


def _columns(result: Scores) -> Iterator[tuple[str, Scores, str]]:
    """After the model's first: each column's title, scores and statistic."""
    if is_ensemble(result):
        yield f"mean of {result['samples']}", result["scores"], "ensemble_mean"
        yield f"best of {result['samples']}", result["scores"], "best"
    for name, scores in sources(result).items():
        if name == "model":
            continue
        yield title(name), scores, "mean"
        entries = (entry for metrics in scores.values() for entry in metrics.values())
        if any(entry.get("ensemble_mean", entry["mean"]) != entry["mean"] for entry in entries):
            yield f"{title(name)}'s mean", scores, "ensemble_mean"


def as_table(result: Scores) -> Table:
    """A row for each head and metric, or for each of its variables, beside the baselines."""
    columns, rows = list(_columns(result)), []
    for head, metrics in result["scores"].items():
        for name, whole in metrics.items():
            about = result["metrics"][head][name]
            for label, path in parts(name, whole):
                entry = follow(whole, path)
                if not path and len(set(about["variables"].values())) > 1:
                    continue  # a mean over different units says nothing
                variable = path_parts(path).get("variables")
                units = about["units"] if variable is None else about["variables"][variable]
                interval = "" if entry["ci95"] is None else f" ± {entry['ci95']:.2g}"
                others = [
                    follow(scores, (head, name, *path)).get(statistic)
                    for _, scores, statistic in columns
                ]
                cells = [number(entry["mean"]) + interval, *map(number, others)]
                label = f"{label} ({units})" if units else label
                rows.append([head, label, *cells, str(entry["clips"])])
    stochastic = result["protocol"]["stochastic"]
    first = "one sample" if stochastic and result["samples"] == 1 else "model"
    return Table(["head", "metric", first, *(name for name, _, _ in columns), "clips"], rows)

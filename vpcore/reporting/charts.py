"""Line charts of logs and scores, as SVG."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vpcore.scoring import Result

MOST_POINTS = 300
MOST_METRICS = 3
MOST_INSIDE = 5
"""A legend of more lines stands beside its chart."""
_PAIRS = cast(Any, mpl.colormaps["tab20"]).colors  # ten colours, each dark and light
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "vpcore",
}
_BESIDE: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_BASELINES = {"copy_last": "--", "mean": ":"}

Points = dict[str, dict[str, list[tuple[float, float]]]]
"""By chart, then by line."""


class Line(NamedTuple):
    """One curve."""

    label: str
    x: Sequence[float]
    y: Sequence[float | None]
    style: str = "-"


class Chart(NamedTuple):
    """A title and an SVG document."""

    title: str
    svg: bytes


def _chart(title: str, x_label: str, lines: Sequence[Line], *, log: bool = False) -> Chart:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(3.9, 2.6))
        axes = figure.add_axes((0.16, 0.17, 0.81, 0.79))
        axes.set_prop_cycle(color=_PAIRS[::2] + _PAIRS[1::2])
        handles = []
        for line in lines:
            # Long logs are averaged over stretches, which also takes out the batches' noise.
            x, y = (
                [
                    part.mean()
                    for part in np.array_split(np.array(v, float), min(len(v), MOST_POINTS))
                ]
                for v in (line.x, line.y)
            )
            colour = "0.45" if line.style in _BASELINES.values() else None
            handles += axes.plot(x, y, line.style, color=colour, marker="." if len(x) < 30 else "")
        if log and all((y or 0) > 0 for line in lines for y in line.y):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            few_decades = axes.get_ylim()[1] < 30 * axes.get_ylim()[0]
            axes.yaxis.set_minor_locator(mpl.ticker.LogLocator(subs=(2, 5)))
            axes.yaxis.set_minor_formatter("{x:g}" if few_decades else "")
        elif all((y or 0) >= 0 for line in lines for y in line.y):
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set_xlabel(x_label)
        beside = _BESIDE if len(lines) > MOST_INSIDE else {}
        axes.legend(handles, [line.label for line in lines], **beside)
        file, box = io.BytesIO(), "tight" if beside else None
        figure.savefig(file, format="svg", metadata={"Date": None}, bbox_inches=box)
    return Chart(title, file.getvalue())


def loss_charts(logs: Mapping[str, list[dict[str, Any]]]) -> Iterator[Chart]:
    """The loss, and each of its terms, with a line for each run."""
    points: Points = defaultdict(lambda: defaultdict(list))
    for name, rows in logs.items():
        for row in rows:
            if "loss" not in row:
                points["loss"][f"{name}, validation"].append((row["step"], row["val_loss"]))
                continue
            for term, value in {"loss": row["loss"], **row["terms"]}.items():
                points[term][name].append((row["step"], value))
    return _curves(points, "step")


def progress_charts(logs: Mapping[str, list[dict[str, Any]]]) -> Iterator[Chart]:
    """Each validation score against the time spent training, with a line for each run."""
    points: Points = defaultdict(lambda: defaultdict(list))
    for name, rows in logs.items():
        for row in rows:
            for score, value in row.get("scores", {}).items():
                points[score.replace(".", ": ")][name].append((row["seconds"] / 60, value))
    return _curves(points, "minutes of training")


def _curves(points: Points, x_label: str) -> Iterator[Chart]:
    for title, runs in points.items():
        lines = [Line(name, [x for x, _ in xy], [y for _, y in xy]) for name, xy in runs.items()]
        yield _chart(title, x_label, lines, log=True)


def horizon_charts(results: Mapping[str, Result]) -> Iterator[Chart]:
    """Each head's first metrics against the time ahead, with the first run's baselines."""
    lines: dict[str, list[Line]] = defaultdict(list)
    for name, result in results.items():
        for head, metrics in result["scores"].items():
            times = result["times"][head]
            for metric in list(metrics)[:MOST_METRICS]:
                found = lines[f"{head}: {metric}"]
                for baseline, style in _BASELINES.items() if not found else ():
                    steps = result["baselines"][baseline][head][metric]["per_step"]
                    found.append(Line(baseline.replace("_", "-"), times, steps, style))
                found.append(Line(name, times, metrics[metric]["per_step"]))
    for title, found in lines.items():
        values = [y for line in found for y in line.y if y]
        wide = max(values, default=0) > 10 * min(values, default=0)
        yield _chart(title, "frames ahead", found, log=wide)


def latent_charts(results: Mapping[str, Result]) -> Iterator[Chart]:
    """Prior and posterior variance over time."""
    for name, result in results.items():
        for latent, curves in result["latents"].items():
            lines = [
                Line(side, curves["times"], curves[f"{side}_variance"])
                for side in ("prior", "posterior")
            ]
            title = f"{name}: {latent}" if len(results) > 1 else latent
            yield _chart(f"{title}, mean variance", "frames ahead", lines)

"""One HTML file that needs no network and no other file."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from vpcore.atomic import write_text
from vpcore.errors import UserError
from vpcore.media.pictures import tiled
from vpcore.progress import say
from vpcore.reporting import charts, diagram
from vpcore.reporting.animation import write_animation
from vpcore.reporting.examples import Example, Strip, make_examples
from vpcore.runs import Run
from vpcore.scoring import Result, stored_results
from vpcore.scoring.results import as_table, number

COMPARED = ("dataset", "split", "context", "horizon", "stride", "seed", "precision")
LARGEST_LOSSLESS = 150_000
"""Bytes. A sheet of pictures that is larger as a PNG becomes a JPEG."""


def write_report(runs: Sequence[Run], path: Path, *, animate: bool = False) -> None:
    """Write the page of one run, or of several side by side; with `animate`, each run's GIF too."""
    short = [run.path.resolve().name for run in runs]
    names = short if len(set(short)) == len(runs) else [str(run.path) for run in runs]
    views, results = [], {}
    for name, run in zip(names, runs, strict=True):
        if stored := stored_results(run):
            results[name] = stored[0]
        examples, absence = _examples(run, results.get(name))
        if animate and examples:
            write_animation(examples, run.path / "forecast.gif")
        views.append(
            {
                "name": name,
                "summary": run.summary,
                "diagram": diagram.lay_out(run.summary),
                "spec": run.spec.toml(),
                "result": results.get(name),
                "examples": examples,
                "absence": absence,
            }
        )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vpcore.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "table": as_table, "sheet": _sheet, "uri": _uri}
    logs = {name: run.log.rows() for name, run in zip(names, runs, strict=True)}
    page = environment.get_template("page.html").render(
        runs=views,
        results=results,
        box=(diagram.WIDTH, diagram.HEIGHT),
        mismatches=list(_mismatches(results)),
        side_by_side=_side_by_side(results),
        progress=list(charts.progress_charts(logs)),
        losses=list(charts.loss_charts(logs)),
        horizons=list(charts.horizon_charts(results)),
        latents=list(charts.latent_charts(results)),
    )
    write_text(path, page)


def _examples(run: Run, result: Result | None) -> tuple[list[Example], str]:
    """A run whose data is gone, or that has no weights yet, still gets the rest of its page."""
    try:
        return make_examples(run, result["protocol"]["split"] if result else "val"), ""
    except UserError as error:
        say(f"The report has no pictures of {run.path}: {error}")
        return [], str(error)


def _mismatches(results: Mapping[str, Result]) -> Iterator[str]:
    facts = {
        name: {key: result["protocol"][key] for key in COMPARED}
        | {"clips": result["clips"], "samples": result["samples"]}
        | {f"shape of {head}": shape for head, shape in result["protocol"]["shapes"].items()}
        | {
            f"copy-last {metric} of {head} (so the clips or the convention)": number(entry["mean"])
            for head, metrics in result["baselines"]["copy_last"].items()
            for metric, entry in list(metrics.items())[:1]
        }
        for name, result in results.items()
    }
    for key in dict.fromkeys(key for own in facts.values() for key in own):
        values = {name: own[key] for name, own in facts.items() if key in own}
        if len(set(values.values())) > 1:
            yield f"{key}: " + ", ".join(f"{value} in {name}" for name, value in values.items())


def _side_by_side(results: Mapping[str, Result]) -> dict[tuple[str, str], dict[str, Any]]:
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for name, result in results.items():
        for head, metrics in result["scores"].items():
            for metric, entry in metrics.items():
                rows.setdefault((head, metric), {})[name] = entry
    return rows


def _sheet(strip: Strip) -> str:
    """All pictures of a strip in one image: a row for each column of the player, time across."""
    sheet = tiled([[*strip.context, *images] for images in strip.columns.values()])
    sheet.save(file := io.BytesIO(), "PNG")
    if file.tell() <= LARGEST_LOSSLESS or sheet.width > 65_000:
        return _uri(file.getvalue(), "png")
    sheet.save(file := io.BytesIO(), "JPEG", quality=88)
    return _uri(file.getvalue(), "jpeg")


def _uri(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"

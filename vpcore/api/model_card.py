"""A page that says what a run's model is, what it was trained on, and how it scores."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vpcore.errors import printable
from vpcore.runs import Run
from vpcore.scoring import stored_results
from vpcore.scoring.tables import as_table
from vpcore.signals import Signal

FRONT_MATTER = "---\nlibrary_name: vpcore\ntags: [forecasting]\n---"


def model_card(run: Run, file: str) -> str:
    """Markdown, with the front matter that model hubs read. `file` is the pack's name."""
    options, summary = run.spec.data.options, run.summary
    plugins = "".join(
        f" --plugin {shlex.quote(name)}"
        for name, code in run.code.items()
        if code["kind"] == "file"
    )
    stride = f", each {options.stride} frames of the data apart" if options.stride > 1 else ""
    parts = [
        FRONT_MATTER,
        f"# {_text(Path(file).stem)}",
        f"A model of {summary['parameters']:,} parameters that forecasts {summary['horizon']} "
        f"steps from {summary['context']}{stride}. It was trained for {run.step:,} steps with the "
        f"seed {run.spec.train.seed}. `spec.toml` has every setting.",
        "    " + printable(f"vpcore predict {shlex.quote(file)} CLIP -o forecast.npz{plugins}"),
        _table(
            ["Node", "Component", "Parameters"],
            (
                [f"{node['kind']}.{node['name']}", node["use"], f"{node['parameters']:,}"]
                for node in summary["nodes"]
            ),
        ),
        "## Data",
        f"Read as {_text(run.spec.data.use)}. Clips: "
        + ", ".join(f"{count:,} {split}" for split, count in summary["clips"].items())
        + ".",
        _table(
            ["Stream", "Role", "One step", "Values", "Time step"],
            ([name, *_describe(signal)] for name, signal in run.streams.items()),
        ),
        "## Scores",
        *_scores(run),
        "## Versions",
        _table(
            ["Code", "Version"],
            [*run.versions.items(), *((name, code["version"]) for name, code in run.code.items())],
        ),
    ]
    return "\n\n".join(parts) + "\n"


def _describe(signal: Signal) -> list[str]:
    from vpcore.media.lead_times import duration

    ranges = [(f"{v.name}: ", v.range, v.units) for v in signal.variables]
    if not ranges and signal.range:
        ranges = [("", signal.range, signal.units)]
    values = "; ".join(
        f"{name}{low:.4g} to {high:.4g} {units}".strip() for name, (low, high), units in ranges
    )
    values = values or ("pictures" if signal.is_picture else ", ".join(signal.names))
    return [signal.role, str(signal), values, duration(1, signal.fps) if signal.fps else "unknown"]


def _scores(run: Run) -> Iterator[str]:
    """The latest result on the run's own data; on the test split, if that has been scored."""
    for result in stored_results(run):
        protocol = result["protocol"]
        if all(key.startswith(("eval.", "metric.")) for key in protocol["overridden"]):
            split = "test" if protocol["split"] == "test" else "validation"
            yield (
                f"On {result['clips']:,} {split} clips, {protocol['horizon']} steps ahead, with "
                f"the weights of step {protocol['step']:,}. ± is the 95% interval."
            )
            yield _table(*as_table(result))
            yield from map(_text, result["findings"])
            return
    yield "It has not been scored."


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(_text, header), ["---"] * len(header), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word has no meaning there."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|\b_|_\b", r"\\\g<0>", printable(" ".join(text.split())))

"""Results as stored files, as CSV, and as rows for tables."""

import csv
import hashlib
import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from vpcore.atomic import write_text
from vpcore.errors import UserError
from vpcore.progress import say
from vpcore.runs import Run
from vpcore.spec import Spec

Result = dict[str, Any]


def sources(result: Result) -> dict[str, Any]:
    """The scores of everything in a result, by what made the forecast."""
    posterior = result.get("posterior")
    seen = {"posterior (saw the future)": posterior["scores"]} if posterior else {}
    return {"model": result["scores"], **seen, **result["baselines"]}


def as_csv(result: Result) -> str:
    """One row for each source, head and metric."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = ["mean", "ci95", "best", "clips"]
    steps = [f"step_{step + 1}" for step in range(result["protocol"]["horizon"])]
    writer.writerow(["source", "head", "metric", *columns, *steps])
    for source, heads in sources(result).items():
        for head, metrics in heads.items():
            for name, entry in metrics.items():
                writer.writerow([source, head, name, *map(entry.get, columns), *entry["per_step"]])
    return text.getvalue()


class Table(NamedTuple):
    """Text cells, for the terminal and for the report."""

    header: list[str]
    rows: list[list[str]]


def number(value: float | None) -> str:
    """A score as people read it."""
    if value is None:
        return "-"
    return f"{value:.2f}" if abs(value) >= 10 else f"{value:#.4g}"


def as_table(result: Result) -> Table:
    """One row for each head and metric, with the baselines beside the model."""
    others = {name: scores for name, scores in sources(result).items() if name != "model"}
    best = result["samples"] > 1 and result["protocol"]["stochastic"]

    def rows() -> Iterator[list[str]]:
        for head, metrics in result["scores"].items():
            for name, entry in metrics.items():
                spread = "" if entry["ci95"] is None else f" ± {entry['ci95']:.2g}"
                theirs = [scores[head].get(name, {}) for scores in others.values()]
                yield [
                    *(head, name, number(entry["mean"]) + spread),
                    *[number(entry.get("best"))] * best,
                    *(number(their.get("mean")) for their in theirs),
                    str(entry["clips"]),
                ]

    names = [f"best of {result['samples']}"] * best + [name.replace("_", "-") for name in others]
    return Table(["head", "metric", "one sample", *names, "clips"], list(rows()))


def store(run: Run, spec: Spec, result: Result) -> None:
    """Write JSON and CSV. A result with overrides gets a name of its own, and replaces no other."""
    name = result["protocol"]["split"]
    if result["protocol"]["overridden"]:
        name += "-" + hashlib.sha256(spec.toml().encode()).hexdigest()[:8]
    try:
        write_text(
            run.path / "scores" / f"{name}.json", json.dumps(result, indent=1, allow_nan=False)
        )
        write_text(run.path / "scores" / f"{name}.csv", as_csv(result))
    except UserError as error:
        say(f"The scores are not stored: {error}")


def stored_results(run: Run) -> list[Result]:
    """A run's results: latest weights first, test before validation, plain before overridden."""
    results = []
    for path in sorted(run.path.glob("scores/[!.]*.json"), key=lambda p: -p.stat().st_mtime):
        try:
            results.append(json.loads(path.read_text(encoding="utf-8")))
        except ValueError as error:
            raise UserError(f"{path} is damaged ({error}). Delete it and score again.") from None

    def rank(result: Result) -> tuple[Any, ...]:
        protocol = result["protocol"]
        other_model = any(
            not key.startswith(("eval.", "metric.")) for key in protocol["overridden"]
        )
        return other_model, -protocol["step"], protocol["split"], bool(protocol["overridden"])

    return sorted(results, key=rank)

"""Results in a run's `scores` folder."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vpcore.atomic import write_text
from vpcore.components import Metric
from vpcore.errors import UserError
from vpcore.progress import say
from vpcore.runs import Run
from vpcore.scoring.assembly import describe_metric, first_paragraph, seconds
from vpcore.scoring.comparisons import compare_with_baselines
from vpcore.scoring.findings import summary
from vpcore.scoring.results import FORMAT, Result, read_json
from vpcore.scoring.tables import as_csv, is_ensemble
from vpcore.signals import Signal
from vpcore.spec import Spec


def _per_clip_file(path: Path) -> Path:
    return path.parent / "clips" / path.name


def store(run: Run, spec: Spec, result: Result) -> None:
    """Write JSON and CSV. A result with overrides or edited code gets a name of its own."""
    protocol = result["protocol"]
    name = protocol["split"]
    if protocol["overridden"] or protocol["code"]:
        code = json.dumps(protocol["code"], sort_keys=True) if protocol["code"] else ""
        name += "-" + hashlib.sha256((spec.toml() + code).encode()).hexdigest()[:8]
    path = run.path / "scores" / f"{name}.json"
    try:
        # Delete the old per-clip scores first, so that an interrupted write cannot pair them
        # with the new result.
        with suppress(OSError):
            _per_clip_file(path).unlink()
        write_text(path, json.dumps(result, indent=1, allow_nan=False))
        write_text(path.with_suffix(".csv"), as_csv(result))
        write_text(_per_clip_file(path), json.dumps(result.per_clip, separators=(",", ":")))
    except UserError as error:
        say(f"The scores are not stored: {error}")


def stored_results(run: Run) -> list[Result]:
    """A run's results: latest weights first, test before validation, plain before overridden."""
    results = []
    for path in sorted(run.path.glob("scores/[!.]*.json"), key=lambda p: -p.stat().st_mtime):
        result = Result(read_json(path))
        result.per_clip_file = _per_clip_file(path)
        try:
            if "format" not in result:
                _upgrade(result, run)
            _sort_key(result)  # a damaged result fails here, where its path is known
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Delete it and score again.") from None
        results.append(result)
    return sorted(results, key=_sort_key)


def _sort_key(result: Result) -> tuple[bool, int, bool, str, bool]:
    protocol = result["protocol"]
    other_model = any(not key.startswith(("eval.", "metric.")) for key in protocol["overridden"])
    changed = bool(protocol["overridden"])
    return other_model, -protocol["step"], bool(protocol["code"]), protocol["split"], changed


def _upgrade(result: Result, run: Run) -> None:
    """Bring a result of vpcore 0.1 to the present shape. Its intervals stay those over clips."""
    protocol = result["protocol"]
    result.per_clip_file = None
    for curves in result["latents"].values():
        curves["times"] = [time * protocol["stride"] for time in curves["times"]]
    result["times"] = {
        head: [time * protocol["stride"] for time in times]
        for head, times in result["times"].items()
    }
    signals = {head: _head_signal(run, head, protocol["shapes"][head]) for head in result["scores"]}
    result.update(
        format=FORMAT,
        blocks=result["clips"],
        baseline_about={name: _about(run, name) for name in result["baselines"]},
        seconds={head: seconds(times, signals[head]) for head, times in result["times"].items()},
        metrics={
            head: {name: _describe(run, name, signals[head]) for name in own}
            for head, own in result["scores"].items()
        },
    )
    protocol.update(
        overrides=dict.fromkeys(protocol["overridden"]),
        train_seed=run.spec.train.seed,
        code={},
        fingerprints={},
    )
    for entry in _single_samples(result):
        if "best" in entry:
            entry.update(ensemble_mean=entry["mean"], ensemble_mean_per_step=entry["per_step"])
    result["comparisons"] = compare_with_baselines(result)
    result["summary"] = summary(result)


def _single_samples(result: Result) -> Iterator[dict[str, Any]]:
    """The entries that were scored from one sample, which is then its own ensemble mean."""
    sources = list(result["baselines"].values())
    if not is_ensemble(result):
        sources.append(result["scores"])
    return (entry for heads in sources for own in heads.values() for entry in own.values())


def _head_signal(run: Run, head: str, shape: str) -> Signal:
    """What a head gives, as far as its units and rate go. `shape` starts with its kind."""
    node = run.spec.nodes.get(head)
    target = getattr(node.wiring, "target", "") if node else ""
    stream = run.streams.get(target, Signal(shape=()))
    return stream if shape.startswith(stream.kind) else Signal(shape=(), fps=stream.fps)


def _about(run: Run, baseline: str) -> str:
    try:
        return first_paragraph(run.spec.plugins.load("baseline", baseline))
    except UserError:
        return ""


def _describe(run: Run, name: str, signal: Signal) -> dict[str, Any]:
    choice = run.spec.metrics.get(name)
    try:
        cls = choice.cls if choice else run.spec.plugins.load("metric", name)
    except UserError:
        return describe_metric(Metric, signal) | {"higher_is_better": None, "about": ""}  # type: ignore[type-abstract]
    return describe_metric(cls, signal)

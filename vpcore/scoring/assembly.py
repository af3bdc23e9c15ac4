"""Put a result together, for a run's forecasts and for anyone else's alike."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from vpcore.components import EnsembleMetric, Metric, Task
from vpcore.errors import UserError, some
from vpcore.scoring.baselines import Baselines
from vpcore.scoring.comparisons import compare_with_baselines
from vpcore.scoring.diagnostics import diagnoses
from vpcore.scoring.entries import Entries
from vpcore.scoring.findings import findings, summary
from vpcore.scoring.results import FORMAT, Result
from vpcore.scoring.scorer import MODEL, POSTERIOR, Key, Scorer
from vpcore.signals import Signal


def steps_at(task: Task, milliseconds: Sequence[int]) -> dict[int, int]:
    """For each of these times at which a head has a step, the step's index."""
    fps = task.signal.fps
    if not milliseconds:
        return {}
    if not fps:
        raise UserError("the data has no frame rate. Set data.fps, or remove this key.")
    steps = {round(1000 * time / fps): index for index, time in enumerate(task.times)}
    return {ms: steps[ms] for ms in milliseconds if ms in steps}


def describe_metric(cls: type[Metric], signal: Signal) -> dict[str, Any]:
    """Which way is good, and the units."""

    def units(own: str) -> str:
        if "{}" not in cls.unit:
            return cls.unit
        if not own:
            return ""
        if cls.unit == "{}" or own.isalpha():
            return cls.unit.format(own)
        return cls.unit.format(f"({own})")  # a power must cover the whole of "mm/h"

    variables = {variable.name: variable.units for variable in signal.variables}
    shared = set(variables.values()) or {"px" if signal.kind == "points" else signal.units}
    return {
        "higher_is_better": cls.higher_is_better if cls.ranked else None,
        "ideal": cls.ideal,
        "units": units(shared.pop() if len(shared) == 1 else ""),
        "variables": {name: units(own) for name, own in variables.items()},
        "about": first_paragraph(cls),
    }


def first_paragraph(cls: type) -> str:
    """The first paragraph of a class's docstring, on one line."""
    return " ".join((cls.__doc__ or "").strip().partition("\n\n")[0].split())


def assemble(
    scorer: Scorer,
    tasks: Mapping[str, Task],
    baselines: Baselines,
    *,
    samples: int,
    milliseconds: Sequence[int],
    protocol: Mapping[str, Any],
    notes: Sequence[str],
    latents: Mapping[str, Any] | None = None,
) -> Result:
    """The result of a scorer that has been pooled."""
    at_ms = {head: steps_at(task, milliseconds) for head, task in tasks.items()}
    entries = Entries(scorer, {head: len(task.times) for head, task in tasks.items()}, at_ms)
    scores: dict[str, dict[str, Any]] = {MODEL: {head: {} for head in tasks}}
    per_clip: dict[str, dict[str, Any]] = {}
    for source in (MODEL, POSTERIOR, *baselines.classes):
        for head, metrics in scorer.metrics.items():
            for name in metrics:
                if found := entries.of(Key(source, head, name)):
                    for table, value in zip((scores, per_clip), found, strict=True):
                        table.setdefault(source, {own: {} for own in tasks})[head][name] = value
    scored = [name for name in baselines.classes if name in scores]
    if unmet := [ms for ms in milliseconds if not any(ms in own for own in at_ms.values())]:
        notes = [*notes, f"No step lies at {some(unmet)} ms, which eval.milliseconds lists."]
    result = Result(
        format=FORMAT,
        clips=len(scorer.clips),
        blocks=entries.block_count,
        samples=samples,
        scores=scores[MODEL],
        baselines={name: scores[name] for name in scored},
        baseline_about={name: first_paragraph(baselines.classes[name]) for name in scored},
        metrics={
            head: {name: describe_metric(type(m), tasks[head].signal) for name, m in own.items()}
            for head, own in scorer.metrics.items()
        },
        times={head: list(task.times) for head, task in tasks.items()},
        seconds={head: seconds(task.times, task.signal) for head, task in tasks.items()},
        latents=dict(latents or {}),
        protocol={**protocol, **_identity(scorer)},
        notes=[*notes, *_sample_notes(scorer, samples, stochastic=protocol["stochastic"])],
    )
    if POSTERIOR in scores:
        result["posterior"] = {"saw_the_future": True, "scores": scores[POSTERIOR]}
    clips = [
        {"index": clip.position, "name": clip.name, "block": block}
        for clip, block in zip(scorer.clips, entries.block_names, strict=True)
    ]
    result.per_clip = {"clips": clips, "scores": per_clip}
    result["comparisons"] = compare_with_baselines(result)
    result["summary"] = summary(result)
    result["findings"] = [
        line
        for head, sums in scorer.diagnostics.items()
        for line in diagnoses(head, scorer.signals[head], sums)
    ]
    result["findings"] += findings(result)
    return result


def seconds(times: Sequence[int], signal: Signal) -> list[float] | None:
    """Frames ahead as seconds, if the rate is known."""
    return [time / signal.fps for time in times] if signal.fps else None


def _identity(scorer: Scorer) -> dict[str, Any]:
    """The part of the protocol that says what was compared with what, and how."""
    digests = {
        head: b",".join(clip.digests.get(head, b"") for clip in scorer.clips)
        for head in scorer.signals
    }

    def convention(head: str, metric: Metric) -> str:
        by_area = scorer.signals[head].latitudes and metric.weighs_by_area
        return metric.convention + (" Cells are weighted by their area." if by_area else "")

    return {
        "shapes": {head: str(signal) for head, signal in scorer.signals.items()},
        "fingerprints": {head: hashlib.sha256(x).hexdigest()[:16] for head, x in digests.items()},
        "conventions": {
            head: {name: convention(head, metric) for name, metric in own.items()}
            for head, own in scorer.metrics.items()
        },
    }


def _sample_notes(scorer: Scorer, samples: int, *, stochastic: bool) -> list[str]:
    if samples > 1 and not stochastic:
        return [f"The model is deterministic, so its {samples} samples are all the same."]
    ensemble_metrics = {
        name: None
        for own in scorer.metrics.values()
        for name, metric in own.items()
        if isinstance(metric, EnsembleMetric)
    }
    if samples == 1 and stochastic and ensemble_metrics:
        return [
            f"One sample shows nothing of the model's spread to {some(ensemble_metrics)}. "
            "Set eval.samples to 2 or more."
        ]
    return []

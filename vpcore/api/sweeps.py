"""Train and score a grid of runs."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vpcore.api.arguments import (
    SpecLike,
    named_overrides,
    read_spec,
    spec_name,
    warn_of_changed_code,
)
from vpcore.api.data_objects import data_path
from vpcore.api.jobs import evaluate
from vpcore.api.plugin_objects import PluginList, load_plugins
from vpcore.api.training import train
from vpcore.api.workers import run_in_processes, visible_gpus
from vpcore.discovery import Plugins
from vpcore.errors import UserError, at, some
from vpcore.progress import say
from vpcore.runs import Run, build_run
from vpcore.runs.layout import SPEC
from vpcore.spec import Overrides, Spec
from vpcore.spec.document import assignments

MAX_RUNS = 10_000
MAX_KEY_LENGTH, MAX_VALUE_LENGTH = 64, 24
SEED = "train.seed"

Setting = list[tuple[str, Any]]


def sweep(
    spec: SpecLike | Sequence[SpecLike],
    output: str | Path,
    *,
    vary: Overrides = (),
    seeds: int = 1,
    jobs: int | None = None,
    data: Any = None,
    overrides: Overrides = (),
    plugins: PluginList = (),
) -> list[Run]:
    """Train and test one run for each spec, each combination of values and each seed.

    Called again, it skips the runs that are done and goes on with the others. A run that fails
    stops no other; the error is raised at the end.

    Args:
        spec: What the runs share, or several files or presets to compare.
        output: The folder, of which each run is a subfolder.
        vary: For each key its values, as `{"train.lr": [1e-3, 3e-3]}`.
        seeds: How many training seeds, counted up from the spec's.
        jobs: How many runs train at a time; by default one for each GPU.
        data: As for `train`.
        overrides: For all runs.
        plugins: As for `train`.
    """
    folder, found = Path(output), load_plugins(plugins)
    if Run.is_at(folder) or folder.is_file():
        raise UserError(f"{folder} is a run or a file. Name a folder for the sweep's runs.")
    if data is not None:
        data = data_path(data, found)
    shared = named_overrides(overrides, found)
    # Every spec is checked before the first folder is written, and all are built before one trains.
    specs: dict[str, Spec] = {}
    sources = _labelled(spec)
    settings = _settings(vary, seeds, len(sources), found)
    for (label, source), setting in itertools.product(sources.items(), settings):
        with at(_name(label, setting) or "the spec"):
            first = read_spec(source, [*shared, *setting], found, data)
        for seed in range(first.train.seed, first.train.seed + seeds):
            name = _name(label, list((dict(setting) | {SEED: seed}).items()))
            if name in specs:
                raise UserError(f"--vary: two combinations would both be {name}. Remove one.")
            specs[name] = first.overridden({SEED: seed})
    runs = []
    for name, checked in specs.items():
        with at(name):
            runs.append(build_run(checked, name, folder / name, extend=True))
        warn_of_changed_code(runs[-1])
    waiting = [run for run in runs if not _is_done(run)]
    say(f"{len(runs):,} runs in {folder}, of which {len(runs) - len(waiting):,} are done.")
    if failures := _work(waiting, jobs, found):
        raise UserError(
            f"{len(failures):,} of {len(runs):,} runs failed. `vpcore report` shows the others.\n"
            + "\n".join(f"{name}: {problem}" for name, problem in failures.items())
        )
    return [Run.open(run) for run in runs]


def _labelled(spec: SpecLike | Sequence[SpecLike]) -> dict[str, SpecLike]:
    """Each spec by the start of its runs' names, which for a lone one is empty."""
    given = [spec] if isinstance(spec, str) or not isinstance(spec, Sequence) else list(spec)
    if len(given) == 1:
        return {"": given[0]}
    labelled = {_slug(spec_name(source), MAX_KEY_LENGTH): source for source in given}
    if not given or len(labelled) < len(given):
        raise UserError("a sweep needs a spec, or several whose names differ. Rename the files.")
    return labelled


def _settings(vary: Overrides, seeds: int, specs: int, plugins: Plugins) -> Iterator[Setting]:
    with at("--vary"):
        pairs = named_overrides(assignments(vary), plugins)
    if seeds < 1:
        raise UserError(f"--seeds {seeds}: give 1 or more")
    grid: dict[str, list[Any]] = {}
    count = seeds * specs
    for key, values in pairs:
        if not isinstance(values, list) or not values:
            raise UserError(
                f"--vary {key}: expected a list of values, got {values!r}. Write "
                """'train.lr=[1e-3, 3e-3]', with text in quotes: 'train.optimizer=["adam"]'."""
            )
        if key in grid or (key == SEED and seeds > 1):
            raise UserError(f"--vary {key}: this key is varied twice. Give all its values once.")
        if repeated := [value for index, value in enumerate(values) if value in values[:index]]:
            raise UserError(f"--vary {key}: {some(repeated)} is there twice. Remove one.")
        grid[key] = values
        count *= len(values)
    if count > MAX_RUNS:
        raise UserError(f"this sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    for values in itertools.product(*grid.values()):
        yield list(zip(grid, values, strict=True))


def _name(label: str, setting: Setting) -> str:
    """Such as `lr=0.001,seed=0`. It is the same whatever other values the grid has."""
    endings = [key.rpartition(".")[2] for key, _ in setting]
    parts = [label] if label else []
    for key, value in sorted(setting, key=lambda pair: (pair[0] == SEED, pair[0])):
        ending = key.rpartition(".")[2]
        shown = ending if endings.count(ending) == 1 and ending != "use" else key
        parts.append(f"{_slug(shown, MAX_KEY_LENGTH)}={_slug(value, MAX_VALUE_LENGTH)}")
    return ",".join(parts)


def _slug(value: Any, length: int) -> str:
    """A value as part of a file name on any system. What loses anything ends in a hash."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e6:
        value = int(value)
    if isinstance(value, list) and value and all(type(item) is int for item in value):
        sizes = "x".join(map(str, value))
        if len(sizes) <= length:
            return sizes
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    slug = re.sub(r"[^a-z0-9._+-]+", "-", text.lower())[-length:]
    if slug == text:
        return slug
    return f"{slug.strip('.-')}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:6]}"


def _is_done(run: Run) -> bool:
    """Whether the budget is spent, and the test split scored since, with the present spec."""
    scores = run.path / "scores" / "test.json"
    if not (run.finished and scores.exists()):
        return False
    inputs = [run.path / SPEC, run.weights("last")]
    return all(scores.stat().st_mtime >= x.stat().st_mtime for x in inputs if x.exists())


def _work(runs: Sequence[Run], jobs: int | None, plugins: Plugins) -> dict[str, str]:
    """Train and score. Returns the error of each run that failed."""
    gpus = visible_gpus(runs)
    if jobs is None:
        jobs = 1 if plugins.objects else max(1, len(gpus))
    if jobs < 1:
        raise UserError(f"--jobs {jobs}: give 1 or more")
    if jobs > 1 and plugins.objects:
        raise UserError(
            f"jobs={jobs}: other processes cannot be given {some(plugins.objects)}. "
            "Put it in a plugin file, or set jobs=1."
        )
    if min(jobs, len(runs)) > 1:
        return run_in_processes(runs, jobs, gpus)
    failures = {}
    for number, run in enumerate(runs, 1):
        say(f"Run {number:,} of {len(runs):,}: {run.path}")
        try:
            evaluate(train(run))
        except UserError as error:
            say(f"{run.path} failed: {error}")
            failures[run.path.name] = str(error)
    return failures

"""Train and score several runs at a time, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import attrs
import torch

from vpcore.progress import say
from vpcore.runs import Run
from vpcore.training import Stopped
from vpcore.training.guards import caught_signals

POLL_SECONDS = 0.1
_WORKER = """
import sys
from vpcore.cli import main
for command in ("train", "eval"):
    if status := main([command, *sys.argv[1:]], "vpcore", standalone_mode=False):
        sys.exit(status)
"""


@attrs.frozen
class _Job:
    run: Run
    process: subprocess.Popen[bytes]
    output: Path


def visible_gpus(runs: Sequence[Run]) -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them. There is none for runs that choose another device."""
    if any(run.spec.train.device not in ("auto", "cuda") for run in runs):
        return []
    count, names = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return names.split(",")[:count] if names else [str(index) for index in range(count)]


def run_in_processes(runs: Sequence[Run], jobs: int, gpus: Sequence[str]) -> dict[str, str]:
    """Returns the error of each run that failed. On a signal, all runs save and stop."""
    waiting = deque(runs)
    failures: dict[str, str] = {}
    active: dict[int, _Job] = {}
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // jobs))}
    with tempfile.TemporaryDirectory() as folder, caught_signals() as caught:
        try:
            while (waiting or active) and not caught:
                for slot in range(jobs):
                    if slot in active and active[slot].process.poll() is not None:
                        failures |= _finish(active.pop(slot))
                    if slot not in active and waiting:
                        gpu = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}
                        output = Path(folder, str(slot))
                        active[slot] = _start(waiting.popleft(), threads | gpu, output)
                time.sleep(POLL_SECONDS)
        finally:
            for job in active.values():
                job.process.terminate()
            for job in active.values():
                job.process.wait()
    if caught:
        say("Stopped. The same command goes on.")
        raise Stopped(max(caught))
    return failures


def _start(run: Run, environment: dict[str, str], output: Path) -> _Job:
    say(f"Started {run.path}")
    plugins = [f"--plugin={file}" for file in run.spec.plugins.files]
    with output.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER, str(run.path.resolve()), *plugins],
            stdout=subprocess.DEVNULL,
            stderr=file,
            env=os.environ | environment,
        )
    return _Job(run, process, output)


def _finish(job: _Job) -> dict[str, str]:
    if job.process.returncode == 0:
        say(f"Finished {job.run.path}")
        return {}
    lines = job.output.read_text(errors="backslashreplace").splitlines() or [""]
    problem = f"{lines[-1].removeprefix('Error: ')} (exit status {job.process.returncode})"
    say(f"{job.run.path} failed: {problem}")
    return {job.run.path.name: problem}

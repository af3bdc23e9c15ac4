import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch


def seconds(function):
    start = time.perf_counter()
    function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def command(*words, folder=None):
    """The seconds that `vpcore WORDS` takes."""
    line = [sys.executable, "-m", "vpcore", *words]
    return seconds(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))


def alternating(*functions, rounds=3, warm=2):
    """The median time of each function, taking turns, after rounds that warm up."""
    times = [[seconds(function) for function in functions] for _ in range(warm + rounds)]
    return [statistics.median(column) for column in zip(*times[warm:], strict=True)]


def apart(function, *arguments):
    """A function's result from a new process, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (
            f"{x:,.0f}"
            if isinstance(x, float) and x >= 100
            else f"{x:.3g}"
            if isinstance(x, float)
            else str(x)
            for x in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)

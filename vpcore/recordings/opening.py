"""Opening a data set's files."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import TypeVar

from vpcore.components import DataOptions
from vpcore.errors import UserError
from vpcore.media.cancelling import cancelled
from vpcore.progress import progress

T = TypeVar("T")
U = TypeVar("U")

MAX_PROBLEMS = 20


def data_path(options: DataOptions, what: str) -> Path:
    """`data.path`, which must be set and exist."""
    if options.path is None:
        raise UserError(f"there is no data.path. Point it at {what}: --set data.path=...")
    if not options.path.exists():
        raise UserError(f"data.path is {options.path}, which does not exist. Point it at {what}.")
    return options.path


def for_each(title: str, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """Work on all cores, with a progress bar. If files are unusable, name them all."""
    results, problems = [], []
    stop = Event()
    pool = ThreadPoolExecutor(
        min(8, os.cpu_count() or 1), initializer=cancelled.set, initargs=(stop,)
    )
    try:
        with progress(title) as update:
            futures = [pool.submit(work, item) for item in items]
            for done, future in enumerate(futures, 1):
                try:
                    results.append(future.result())
                except UserError as error:
                    problems.append(str(error))
                update(done / len(futures))
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    if len(problems) > MAX_PROBLEMS:
        problems[MAX_PROBLEMS:] = [f"... and {len(problems) - MAX_PROBLEMS} more"]
    if problems:
        raise UserError("\n".join(problems))
    return results

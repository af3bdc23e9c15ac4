"""What reaches the terminal: results on standard output, and the rest on standard error."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import click
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from vpcore.errors import printable

SECONDS_BETWEEN_LINES = 30


def is_main_process() -> bool:
    """False in the further processes of `torchrun`, which print nothing."""
    return os.environ.get("RANK", "0") == "0"


console = Console(stderr=True, markup=False, highlight=False, quiet=not is_main_process())


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    console.print(printable(message), soft_wrap=True, emoji=False)


def echo(text: object = "", end: str = "\n") -> None:
    """Print a result, on standard output."""
    click.echo(printable(str(text)) + end, nl=False)


@contextmanager
def progress(title: str, start: float = 0.0) -> Iterator[Callable[..., None]]:
    """Yields `update(fraction, note="")`. A terminal gets a bar; a log file an occasional line."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    note_column = TextColumn("{task.fields[note]}", markup=False)
    bar = Progress(
        *columns,
        TimeRemainingColumn(),
        note_column,
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    began = printed = time.monotonic()

    def update(fraction: float, note: str = "") -> None:
        nonlocal printed
        bar.update(task, completed=fraction, note=printable(note))
        now = time.monotonic()
        if bar.disable and now - printed > SECONDS_BETWEEN_LINES and fraction > start:
            printed, left = now, (now - began) * (1 - fraction) / (fraction - start)
            remaining = timedelta(seconds=round(max(left, 0)))
            say(f"{title}: {fraction:.0%}, {remaining} left  {note}".rstrip())

    task = bar.add_task(printable(title), total=1.0, completed=start, note="")  # type: ignore[arg-type]
    if bar.disable:
        yield update
    else:
        with bar:
            yield update

"""Stopping long reads on other threads, which Ctrl-C does not reach."""

from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event
from typing import TypeVar

T = TypeVar("T")

cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)
"""On a worker thread, the event that tells it to stop."""


def cancellable(items: Iterable[T]) -> Iterator[T]:
    """The same items, until this thread's work is cancelled."""
    event = cancelled.get()
    for item in items:
        if event and event.is_set():
            raise CancelledError
        yield item

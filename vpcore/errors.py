"""The one exception for expected failures, and helpers that word it."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# C0 and C1 controls, overrides of the text's direction, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(Exception):
    """A mistake that the user can mend. The message gives the place, the value and the remedy."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put `place` in front of any `UserError` raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from error.__cause__


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not among `known`."""
    choices = sorted(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There is none to choose from."


def some(names: Iterable[object], limit: int = 8) -> str:
    """A list for a message, cut short when it is long."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def printable(text: str) -> str:
    """Text that is safe for a terminal: control characters, but for line ends, are spelt out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)

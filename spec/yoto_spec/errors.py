"""The one tree of domain errors. A message says what was wrong, where, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple, Self


class YotoError(Exception):
    """Anything that yoto-serve raises on purpose. Its message is written for the user."""


class BadCell(NamedTuple):
    """One value of a request's inputs that cannot be used."""

    input: str
    #: Counted from 0 within the request.
    row: int
    reason: str


class InvalidInput(YotoError):
    """The job, file or request cannot be right as it stands."""

    #: The value at fault, if the error is about a single one.
    cell: BadCell | None = None

    @classmethod
    def at(cls, input: str, row: int, reason: str) -> Self:
        error = cls(f"inputs.{input}[{row}]: {reason}")
        error.cell = BadCell(input, row, reason)
        return error


class TooLarge(InvalidInput):
    """The input is past a configured limit."""


class NotFound(YotoError):
    """Nothing has that name."""


class Conflict(YotoError):
    """The request is well formed, but what it touches is in use or in the wrong state."""


class Unauthenticated(YotoError):
    """The caller sent no known token."""


class Forbidden(YotoError):
    """The caller's token or origin does not allow the call."""


class Overloaded(YotoError):
    """A bounded queue is full; the call can be retried."""


class Unavailable(YotoError):
    """A part of the service cannot be reached; the call can be retried."""


class Unreadable(YotoError):
    """Stored data is damaged, or comes from a newer release."""


class NewerFormat(Unreadable):
    """Stored data is intact, but was written by a newer release."""


class TrainingFailed(YotoError):
    """The run cannot give a model, and would fail the same way again."""


def quote(value: object, width: int = 60) -> str:
    """Format a user's value for a message: escaped, and cut short."""
    text = repr(value[: width + 1] if isinstance(value, str | bytes | list) else value)
    return text if len(text) <= width else text[: width - 1] + "…"


def suggest(wrong: str, known: Iterable[str], shown: int = 20) -> str:
    """The fix for an unknown name: the closest known one, or else the choices."""
    names = list(islice(known, 2000))
    if close := get_close_matches(wrong[:100], names, n=1):
        return f"did you mean {close[0]!r}?"
    if not names:
        return "there are none yet"
    return "choose from " + ", ".join(names[:shown]) + (", …" if len(names) > shown else "")

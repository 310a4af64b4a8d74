"""The bound on what may be waiting for each model."""

from collections.abc import Iterator
from contextlib import contextmanager

from yoto_spec.errors import Overloaded, quote


class Queues:
    """Each reference has a bound of its own, so that a model which falls behind costs the others nothing."""

    def __init__(self, most_calls: int, most_bytes: int) -> None:
        self._most_calls = most_calls
        self._most_bytes = most_bytes
        self._waiting: dict[str, tuple[int, int]] = {}

    @contextmanager
    def place(self, ref: str, size: int) -> Iterator[None]:
        calls, total = self._waiting.get(ref, (0, 0))
        if calls >= self._most_calls or (calls and total + size > self._most_bytes):
            raise Overloaded(
                f"model {quote(ref)} has {calls:,} calls of {total:,} bytes waiting, and takes no more; "
                "try again shortly, or add a replica"
            )
        self._waiting[ref] = calls + 1, total + size
        try:
            yield
        finally:
            calls, total = self._waiting.pop(ref)
            if calls > 1:
                self._waiting[ref] = calls - 1, total - size

"""Waiting for Redis or the file store to come back."""

import time
from collections.abc import Callable
from typing import TypeVar

import structlog

from yoto_spec.errors import Unavailable

T = TypeVar("T")

log = structlog.get_logger()


def _log_wait(cause: str) -> None:
    log.warning(f"The job is waiting because {cause}")


def patiently(
    action: Callable[[], T], stopping: Callable[[], bool], tell: Callable[[str], None] = _log_wait
) -> T:
    """Repeat an action while it raises `Unavailable`. Once `stopping()` is true, that error is raised."""
    told = False
    while True:
        try:
            return action()
        except Unavailable as error:
            if stopping():
                raise
            if not told:
                tell(str(error))
                told = True
        time.sleep(0.2)

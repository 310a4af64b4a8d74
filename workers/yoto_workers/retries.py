"""Waiting for Redis or the file store to come back."""

import time
from collections.abc import Callable
from typing import TypeVar

import structlog

from yoto_spec.errors import Unavailable

T = TypeVar("T")

log = structlog.get_logger()


def patiently(
    action: Callable[[], T], stopping: Callable[[], bool], tell: Callable[[str], None] | None = None
) -> T:
    """Repeat an action while it is `Unavailable`. Only a process that is stopping gets that error."""
    told = False
    while True:
        try:
            return action()
        except Unavailable as error:
            if stopping():
                raise
            if not told:
                (tell or log.warning)(f"The job is waiting because {error}")
                told = True
        time.sleep(0.2)

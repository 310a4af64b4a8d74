"""The lock that one `yoto up` holds on its home folder, which also tells other commands its address."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from yoto_spec.errors import Conflict

_LOCK = "up.lock"


@contextmanager
def claim(home: Path) -> Iterator[IO[str]]:
    """Hold a home. Whoever does writes the API's address to the file."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / _LOCK).open("a") as lock:
        if not _take(lock, fcntl.LOCK_EX):
            raise Conflict(f"`yoto up` is already running on {home}; stop it, or choose another --home")
        lock.truncate(0)
        yield lock


def served_at(home: Path) -> str | None:
    """The address of the API that is running on a home, if one is."""
    try:
        with (home / _LOCK).open() as lock:
            return None if _take(lock, fcntl.LOCK_SH) else lock.read() or None
    except FileNotFoundError:
        return None


def _take(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

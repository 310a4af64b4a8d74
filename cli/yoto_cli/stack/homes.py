"""A home folder's permissions, and the lock file in which `yoto up` tells other commands its address."""

import fcntl
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from yoto_spec.errors import Conflict

_LOCK = "up.lock"


def make_private(home: Path) -> None:
    """Close a home to other users. One that is open to its group alone was shared on purpose, and stays."""
    with suppress(OSError):  # it does not exist yet, or another user owns it
        mode = home.stat().st_mode
        is_like_tmp = mode & stat.S_ISVTX
        if mode & stat.S_IRWXO and not is_like_tmp:
            home.chmod(stat.S_IRWXU)


@contextmanager
def claim(home: Path) -> Iterator[IO[str]]:
    """Lock a home for one `yoto up`, which then writes the API's address to the file."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (home / _LOCK).open("a") as lock:
        if not _take(lock, fcntl.LOCK_EX):
            raise Conflict(f"`yoto up` is already running on {home}; stop it, or choose another --home")
        lock.truncate(0)
        yield lock


def served_at(home: Path) -> str | None:
    """Give the address of the API that is running on a home, if one is."""
    try:
        with (home / _LOCK).open() as lock:
            is_running = not _take(lock, fcntl.LOCK_SH)
            return (lock.read() or None) if is_running else None
    except FileNotFoundError:
        return None


def _take(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

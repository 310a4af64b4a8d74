"""The private Redis of one home folder: its socket, its files and the command that runs it."""

import asyncio
import fcntl
import mmap
import os
import shutil
import socket
import stat
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import structlog
from platformdirs import user_cache_path

from yoto_spec.config.limits import MIB
from yoto_spec.errors import Conflict, Unavailable

log = structlog.get_logger()

_VALKEY = "valkey-server ==9.1.0"
_INSTALL_SECONDS = 300
_RESERVE_BYTES = 8 * MIB


def url(home: Path) -> str:
    return f"unix://{socket_path(home)}"


def command(home: Path) -> list[str]:
    """Prepare the server's files for a start, and give its command line. The first call may install it."""
    path, folder = socket_path(home), home / "redis"
    with socket.socket(socket.AF_UNIX) as probe:
        # A second server would take over the socket, and both would write to one file.
        if probe.connect_ex(str(path)) == 0:
            raise Conflict(f"{home} is in use by a running Redis; stop that stack, or choose another --home")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _trim_logs(folder)
    keep_reserve(home)
    options = {
        "port": 0,
        "unixsocket": path,
        "unixsocketperm": 700,
        "dir": folder,
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "maxmemory-policy": "noeviction",
        "loglevel": "warning",
    }
    return [str(server()), *(part for name, value in options.items() for part in (f"--{name}", str(value)))]


def keep_reserve(home: Path) -> None:
    """Hold some disk space while there is plenty, and release it when the disk is full.

    Redis exits when it cannot write, and without Redis no job could be deleted to make room.
    """
    reserve = home / "redis" / "reserve"
    free = shutil.disk_usage(reserve.parent).free
    if free < MIB:
        reserve.unlink(missing_ok=True)
    elif free > 2 * _RESERVE_BYTES and not reserve.exists():
        with suppress(OSError):
            reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # a file system might compress zeros


def _trim_logs(folder: Path) -> None:
    """Cut off the NUL bytes that a power cut can leave at the end of an append-only file.

    Redis refuses to load them, but does drop a last command that is cut short. It was never acknowledged.
    """
    for path in folder.rglob("*.aof"):
        size = end = path.stat().st_size
        if size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                while end and data[end - 1] == 0:
                    end -= 1
        if end < size:
            log.warning("removed NUL bytes from the end of Redis's log", path=str(path), bytes=size - end)
            os.truncate(path, end)


def server() -> Path:
    """Find a server on PATH, or else install conda-forge's Valkey, once, into the user's cache."""
    if found := shutil.which("valkey-server") or shutil.which("redis-server"):
        return Path(found)
    cache = user_cache_path("yoto", ensure_exists=True)
    prefix = cache / "valkey"
    binary, finished = prefix / "bin" / "valkey-server", prefix / "finished"
    with (cache / "valkey.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and binary.exists()):
            log.info("installing valkey-server from conda-forge", into=str(prefix))
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(prefix))
            finished.touch()
    return binary


async def _install(prefix: Path) -> None:
    try:
        from rattler import VirtualPackage, install, solve  # the images leave it out

        async with asyncio.timeout(_INSTALL_SECONDS):
            packages = await solve(["conda-forge"], [_VALKEY], virtual_packages=VirtualPackage.detect())
            await install(packages, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no narrower base
        cause = f"not done after {_INSTALL_SECONDS} s" if isinstance(error, TimeoutError) else error
        raise Unavailable(
            f"could not install valkey-server from conda-forge ({cause}); "
            "put valkey-server or redis-server on PATH, or set YOTO_REDIS_URL"
        ) from error


def socket_path(home: Path) -> Path:
    """Give the socket's path. It must fit in about 100 bytes, so it is not under the home or TMPDIR."""
    folder = Path(f"/tmp/yoto-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Conflict(f"{folder} is open to other users; remove it, or set YOTO_REDIS_URL")
    return folder / f"{sha256(bytes(home.resolve())).hexdigest()[:16]}.sock"

"""The private Redis of one home folder: where it listens, and the command that runs it."""

import asyncio
import fcntl
import os
import shutil
import socket
import stat
from hashlib import sha256
from pathlib import Path

import structlog
from platformdirs import user_cache_path

from yoto_spec.errors import Conflict, Unavailable

log = structlog.get_logger()


def url(home: Path) -> str:
    return f"unix://{_socket(home)}"


def command(home: Path) -> list[str]:
    """The command line of the server, which stays in the foreground. The first call may install it."""
    path, folder = _socket(home), home / "redis"
    with socket.socket(socket.AF_UNIX) as probe:
        # A second server would take over the socket, and both would write to one file.
        if probe.connect_ex(str(path)) == 0:
            raise Conflict(f"{home} is in use by a running Redis; stop that stack, or choose another --home")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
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


def server() -> Path:
    """A server on PATH, or else conda-forge's Valkey, installed once into the user's cache."""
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
    from rattler import VirtualPackage, install, solve

    try:
        packages = await solve(["conda-forge"], ["valkey-server"], virtual_packages=VirtualPackage.detect())
        await install(packages, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no narrower base
        raise Unavailable(
            f"could not install valkey-server from conda-forge ({error}); "
            "put valkey-server or redis-server on PATH, or set YOTO_REDIS_URL"
        ) from error


def _socket(home: Path) -> Path:
    """Not under the home folder or TMPDIR, because a socket's whole path must fit in about 100 bytes."""
    folder = Path(f"/tmp/yoto-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Conflict(f"{folder} is open to other users; remove it, or set YOTO_REDIS_URL")
    return folder / f"{sha256(bytes(home.resolve())).hexdigest()[:16]}.sock"

"""A real `yoto up` for tests, and the `yoto` command.

`shared_stack()` is one stack for the whole test run. Tests that use it give their models names of their own.
"""

import atexit
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

import psutil

from tests.support.bundles import shop_columns, write_csv
from tests.support.waiting import wait_for
from yoto_client import Client
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.settings import StoreSettings

YOTO = [sys.executable, "-m", "yoto_cli"]


def environment(**variables):
    """Ours without its `YOTO_*` settings, so that a test reaches nothing but what it started."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("YOTO_")}
    return inherited | {"OMP_NUM_THREADS": "1"} | variables


def yoto(*arguments, cwd=None, **variables):
    command = [*YOTO, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment(**variables), capture_output=True, text=True, timeout=180
    )


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def publish(home, model, *bundles):
    """Add versions to a home's store, as jobs would."""
    models = ModelStore(Files.open(StoreSettings(home=home, store_url=None)))
    for bundle in bundles:
        models.publish(models.stage(model, bundle, f"job-{uuid4().hex}"))
    return model


class Up:
    """`with Up(home) as up:` gives `up.url`, `up.grpc` and `up.client`."""

    def __init__(self, home, wrapper=(), **variables):
        self.home = home
        home.mkdir(parents=True, exist_ok=True)
        self.log = home / "up.log"
        command = [*wrapper, *YOTO, "up", "--home", str(home), "--http-port", "0", "--grpc-port", "0"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment(**variables), stdout=log, stderr=log)

    def __enter__(self):
        try:
            self.url, self.grpc = wait_for(self._addresses).groups()
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        self.client = Client(self.url)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop()

    def _addresses(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"  HTTP  (\S+)\n  gRPC  (\S+)\n", self.log.read_text())

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def part(self, name):
        """The process of `api`, `worker`, `serve` or `redis`."""
        marks = ("valkey", "redis-server") if name == "redis" else (f"yoto_cli {name}",)
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):  # it may end at any moment, and a zombie has no command
                if any(mark in " ".join(child.cmdline()) for mark in marks):
                    return child
        return None

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(90)


@cache
def shared_stack():
    """It has the dataset `shop` of `tests.support.bundles`."""
    folder = Path(tempfile.mkdtemp(prefix="yoto-stack-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    up = Up(folder / "home", YOTO_MAX_UPLOAD_BYTES=str(4 * 2**20)).__enter__()
    atexit.register(up.__exit__)
    up.client.upload(write_csv(folder / "shop.csv", shop_columns()))
    return up

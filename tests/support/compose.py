"""The services of `docker-compose.yml`, run without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support.serving import free_ports
from tests.support.stack import environment
from tests.support.waiting import wait_for
from yoto_store.jobs import local_redis

ROOT = Path(__file__).parents[2]
PORTS = ("6379", "8000", "8001", "50051")


class Services:
    """Each service's own command, environment and health check, moved to loopback, free ports and folders.

    They run as plain processes, with the `yoto` command that is in `programs`.
    """

    def __init__(self, folder, programs):
        self.all = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        self.folder = folder
        folder.mkdir(exist_ok=True)
        ports = dict(zip(PORTS, map(str, free_ports(len(PORTS))), strict=True))
        self.addresses = {"0.0.0.0": "127.0.0.1", "//redis": "//127.0.0.1", **ports}
        self.api, self.inference = (f"http://127.0.0.1:{ports[usual]}" for usual in ("8000", "8001"))
        self.grpc = f"127.0.0.1:{ports['50051']}"
        self._path = os.pathsep.join(map(str, [programs, local_redis.server().parent, os.environ["PATH"]]))
        if not shutil.which("valkey-server", path=self._path):
            pytest.skip("the Redis here is not Valkey, which the compose file runs")

    def start(self, name, command=None):
        service = self.all[name]
        given = service.get("environment", {})
        variables = {key: replaced(value, self.addresses) for key, value in given.items() if value}
        arguments = [replaced(each, self.addresses) for each in command or service["command"]]
        if name == "redis" and command is None:
            arguments += ["--bind", "127.0.0.1"]
        with (self.folder / f"{'probes' if command else name}.log").open("a") as log:
            return self.launch(name, arguments, variables, log)

    def launch(self, name, arguments, variables, log):
        folders = {}
        for volume, mount, *_ in (each.split(":") for each in self.all[name]["volumes"]):
            (self.folder / volume).mkdir(exist_ok=True)
            folders[mount] = str(self.folder / volume)

        def here(text):
            moved = replaced(text, folders)
            assert not moved.startswith("/") or moved.startswith(str(self.folder)), f"{text} is on no volume"
            return moved

        variables = environment(PATH=self._path, **{key: here(value) for key, value in variables.items()})
        return subprocess.Popen(list(map(here, arguments)), env=variables, cwd=self.folder, stderr=log)

    def terminate(self, process):
        process.terminate()

    def is_healthy(self, name):
        return self.start(name, self.all[name]["healthcheck"]["test"][1:]).wait() == 0

    @contextmanager
    def running(self, *names):
        processes = {}
        with ExitStack() as stack:
            for name in names:
                processes[name] = process = self.start(name)
                stack.callback(process.wait, 60)
                stack.callback(self.terminate, process)
            for name, process in processes.items():
                wait_for(
                    lambda name=name, process=process: process.poll() is not None or self.is_healthy(name)
                )
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()
            yield
        assert [process.returncode for process in processes.values()] == [0] * len(names)

    def token(self, scope):
        return (self.folder / "secrets" / scope).read_text()

    def log(self, name):
        return [json.loads(line) for line in (self.folder / f"{name}.log").read_text().splitlines()]


def replaced(text, replacements):
    return re.sub("|".join(map(re.escape, replacements)), lambda found: replacements[found[0]], text)

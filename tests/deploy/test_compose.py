"""The compose files, as far as they can be tried without a Docker engine."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.bundles import DEMAND, SHOP_INPUTS, shop_columns, write_csv
from tests.support.stack import environment
from tests.support.waiting import wait_for
from yoto_client import Client, InferenceClient
from yoto_spec.errors import Forbidden, Unauthenticated
from yoto_store import local_redis

ROOT = Path(__file__).parents[2]
PORTS = ("6379", "8000", "8001", "50051")


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")
@pytest.mark.parametrize("overrides", [[], ["gpu", "prometheus"]])
def test_compose_accepts_the_files_and_publishes_on_loopback_only(overrides):
    files = ["docker-compose.yml", *(f"docker-compose.{name}.yml" for name in overrides)]
    command = ["docker-compose", *(f"--file={file}" for file in files), "config", "--format", "json"]
    services = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)[
        "services"
    ]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["redis"]
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["tokens"]
    assert ("nvidia" in json.dumps(services)) == ("gpu" in overrides)


def installed_wheel(folder):
    """The wheel, built from no more than `.dockerignore` lets through, and unpacked."""
    (context := folder / "context").mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        for path in ROOT.glob(name):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, context / path.name)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=context, check=True)
    with zipfile.ZipFile(next(context.glob("dist/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


class Services:
    """Each service's own command, environment and health check, moved to loopback, free ports and folders."""

    def __init__(self, folder):
        self.all = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        self.folder = folder
        with ExitStack() as held:
            free = {usual: held.enter_context(socket.create_server(("127.0.0.1", 0))) for usual in PORTS}
            self.ports = {usual: str(each.getsockname()[1]) for usual, each in free.items()}
        programs = [Path(sys.executable).parent, local_redis.server().parent, os.environ["PATH"]]
        self.paths = {"PATH": os.pathsep.join(map(str, programs)), "PYTHONPATH": str(installed_wheel(folder))}

    def start(self, name, command=None, **options):
        service = self.all[name]
        places = {"0.0.0.0": "127.0.0.1", "//redis": "//127.0.0.1", **self.ports}
        for volume, mount, *_ in (each.split(":") for each in service["volumes"]):
            (self.folder / volume).mkdir(exist_ok=True)
            places[mount] = str(self.folder / volume)

        def here(text):
            moved = re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)
            assert not moved.startswith("/") or moved.startswith(str(self.folder)), f"{text} is on no volume"
            return moved

        variables = {key: here(value) for key, value in service.get("environment", {}).items()}
        confined = ["--bind", "127.0.0.1"] if name == "redis" and command is None else []
        arguments = [*map(here, command or service["command"]), *confined]
        return subprocess.Popen(
            arguments, env=environment(**self.paths, **variables), cwd=self.folder, **options
        )

    def is_healthy(self, name):
        return self.start(name, self.all[name]["healthcheck"]["test"][1:]).wait() == 0


def test_the_services_run_a_whole_job_as_separate_processes(tmp_path):
    pytest.importorskip("hatchling")
    services = Services(tmp_path)
    if not shutil.which("valkey-server", path=services.paths["PATH"]):
        pytest.skip("the Redis here is not Valkey, which the compose file runs")
    assert services.start("tokens").wait() == 0
    manage, predict = ((tmp_path / "secrets" / scope).read_text() for scope in ("manage", "predict"))
    assert services.start("tokens").wait() == 0
    assert (tmp_path / "secrets" / "manage").read_text() == manage != predict
    assert (tmp_path / "secrets" / "manage").stat().st_mode & 0o077 == 0

    with ExitStack() as running:
        processes = []
        for name in ("redis", "api", "worker", "inference"):
            assert not services.is_healthy(name)
            processes.append(process := services.start(name))
            running.callback(process.wait, 60)
            running.callback(process.send_signal, signal.SIGTERM)
            wait_for(lambda name=name: services.is_healthy(name))

        api, inference = (f"http://127.0.0.1:{services.ports[usual]}" for usual in ("8000", "8001"))
        for token, refusal in [("a-wrong-token", Unauthenticated), (predict, Forbidden)]:
            with Client(api, token=token) as client, pytest.raises(refusal):
                list(client.jobs())
        with Client(api, token=manage) as client:
            client.upload(write_csv(tmp_path / "shop.csv", shop_columns(200)))
            client.wait(client.submit({"model": "m", "dataset": "shop", "task": DEMAND, "steps": 20}).id)
        with InferenceClient(f"127.0.0.1:{services.ports['50051']}", token=predict) as client:
            assert client.predict("m", SHOP_INPUTS).version == 1

        headers = {"Authorization": f"Bearer {predict}"}
        scraped = "".join(
            httpx.get(f"{url}/metrics", headers=headers, trust_env=False).text for url in (api, inference)
        )
        for metric in set(re.findall(r"yoto_\w+", (ROOT / "deploy" / "alerts.yml").read_text())):
            assert f"\n{metric}" in scraped
    assert [process.returncode for process in processes] == [0, 0, 0, 0]

"""The compose files, as far as they can be tried without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.bundles import DEMAND, SHOP_INPUTS, shop_columns, write_csv
from tests.support.serving import free_ports
from tests.support.stack import environment
from tests.support.waiting import wait_for
from yoto_client import Client, InferenceClient
from yoto_spec.errors import Forbidden, Unauthenticated
from yoto_store.jobs import local_redis

ROOT = Path(__file__).parents[2]
PORTS = ("6379", "8000", "8001", "50051")

needs_compose = pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")


def configured(*overrides, **variables):
    files = ["docker-compose.yml", *(f"docker-compose.{name}.yml" for name in overrides)]
    command = ["docker-compose", *(f"--file={file}" for file in files), "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment(**variables)))["services"]


@needs_compose
@pytest.mark.parametrize("overrides", [[], ["gpu", "prometheus"]])
def test_compose_accepts_the_files_and_publishes_on_loopback_only(overrides):
    services = configured(*overrides)
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in services["redis"]
    assert [name for name, each in services.items() if "healthcheck" not in each] == ["tokens"]
    assert ("nvidia" in json.dumps(services)) == ("gpu" in overrides)


@needs_compose
def test_the_gpu_override_reaches_inference_and_gives_only_workers_the_compile_cache():
    services = configured("gpu", "prometheus", YOTO_DEVICE="cuda")
    (cache,) = re.findall(r"TORCHINDUCTOR_CACHE_DIR=(\S+)", (ROOT / "Dockerfile").read_text())
    mounts = [(name, mount) for name, each in services.items() for mount in each["volumes"]]
    assert [(name, mount["target"]) for name, mount in mounts if mount["source"] == "kernels"] == [
        ("worker", cache)
    ]
    assert services["inference"]["environment"]["YOTO_DEVICE"] == "cuda"
    for name in ("worker", "inference"):
        assert services[name]["build"]["args"] == {"FLAVOR": "cuda"}
        assert "nvidia" in json.dumps(services[name]["deploy"])


class Services:
    """Each service's own command, environment and health check, moved to loopback, free ports and folders."""

    def __init__(self, folder, installed):
        self.all = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        self.folder = folder
        self.ports = dict(zip(PORTS, map(str, free_ports(len(PORTS))), strict=True))
        self.api, self.inference = (f"http://127.0.0.1:{self.ports[usual]}" for usual in ("8000", "8001"))
        self.grpc = f"127.0.0.1:{self.ports['50051']}"
        self._path = os.pathsep.join(
            map(str, [installed.bin, local_redis.server().parent, os.environ["PATH"]])
        )
        if not shutil.which("valkey-server", path=self._path):
            pytest.skip("the Redis here is not Valkey, which the compose file runs")

    def start(self, name, command=None):
        service = self.all[name]
        places = {"0.0.0.0": "127.0.0.1", "//redis": "//127.0.0.1", **self.ports}
        for volume, mount, *_ in (each.split(":") for each in service["volumes"]):
            (self.folder / volume).mkdir(parents=True, exist_ok=True)
            places[mount] = str(self.folder / volume)

        def here(text):
            moved = re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)
            assert not moved.startswith("/") or moved.startswith(str(self.folder)), f"{text} is on no volume"
            return moved

        variables = {key: here(value) for key, value in service.get("environment", {}).items() if value}
        confined = ["--bind", "127.0.0.1"] if name == "redis" and command is None else []
        arguments = [*map(here, command or service["command"]), *confined]
        with (self.folder / f"{'probes' if command else name}.log").open("a") as log:
            return subprocess.Popen(
                arguments, env=environment(PATH=self._path, **variables), cwd=self.folder, stderr=log
            )

    def is_healthy(self, name):
        return self.start(name, self.all[name]["healthcheck"]["test"][1:]).wait() == 0

    @contextmanager
    def running(self, *names):
        processes = []
        with ExitStack() as stack:
            for name in names:
                processes.append(process := self.start(name))
                stack.callback(process.wait, 60)
                stack.callback(process.terminate)
            for name in names:
                wait_for(lambda name=name: self.is_healthy(name))
            yield
        assert [process.returncode for process in processes] == [0] * len(names)

    def token(self, scope):
        return (self.folder / "secrets" / scope).read_text()

    def log(self, name):
        return [json.loads(line) for line in (self.folder / f"{name}.log").read_text().splitlines()]


def test_the_services_run_a_whole_job_and_their_volumes_restore_elsewhere(tmp_path, from_wheel):
    services = Services(tmp_path / "first", from_wheel)
    assert services.start("tokens").wait() == 0
    manage, predict = services.token("manage"), services.token("predict")
    assert services.start("tokens").wait() == 0
    assert services.token("manage") == manage != predict
    assert (services.folder / "secrets" / "manage").stat().st_mode & 0o077 == 0

    assert not services.is_healthy("redis")
    with services.running("redis"):
        assert not any(map(services.is_healthy, ["api", "worker", "inference"]))
        with services.running("api", "worker", "inference"):
            for token, refusal in [("a-wrong-token", Unauthenticated), (predict, Forbidden)]:
                with Client(services.api, token=token) as client, pytest.raises(refusal):
                    list(client.jobs())
            with Client(services.api, token=manage) as client:
                client.upload(write_csv(tmp_path / "shop.csv", shop_columns(200)))
                job = client.submit({"model": "m", "dataset": "shop", "task": DEMAND, "steps": 20})
                job = client.wait(job.id)
            with InferenceClient(services.grpc, token=predict) as client:
                answer = client.predict("m", SHOP_INPUTS)

            with httpx.Client(headers={"Authorization": f"Bearer {predict}"}, trust_env=False) as http:
                scraped = "".join(
                    http.get(f"{url}/metrics").text for url in (services.api, services.inference)
                )
                refused = http.get(f"{services.api}/v1/jobs").headers["x-request-id"]
                assert "static/main.js" in http.get(services.api).text
                assert http.get(f"{services.api}/static/main.js").is_success

    for page in ("deploy/alerts.yml", "docs/operations.md"):
        for metric in re.findall(r"\byoto_\w+\b(?!:)", (ROOT / page).read_text()):  # volumes end in a colon
            assert f"\n{metric}" in scraped
    assert [line["status"] for line in services.log("api") if line.get("request_id") == refused] == [403]
    assert [line["job"] for line in services.log("worker") if line["event"] == "attempt ended"] == [job.id]
    (submission,) = (line for line in services.log("api") if line["event"] == "job submitted")
    assert (submission["job"], "request_id" in submission) == (job.id, True)

    restored = Services(shutil.copytree(services.folder, tmp_path / "restored"), from_wheel)
    shutil.rmtree(services.folder)
    with restored.running("redis", "api"), Client(restored.api, token=manage) as client:
        assert list(client.jobs()) == [job]
        assert client.sample("shop")
        for name, values in client.predict("m", SHOP_INPUTS).outputs.items():
            assert values == pytest.approx(answer.outputs[name])

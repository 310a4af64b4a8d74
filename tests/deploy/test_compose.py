"""The compose files, and their services as plain processes."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support.bundles import DEMAND, SHOP_INPUTS, shop_columns, write_csv
from tests.support.compose import Services
from tests.support.stack import environment
from yoto_client import Client, InferenceClient
from yoto_spec.errors import Forbidden, Unauthenticated

ROOT = Path(__file__).parents[2]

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
        assert services[name]["build"]["args"]["FLAVOR"] == "cuda"
        assert "nvidia" in json.dumps(services[name]["deploy"])


@needs_compose
@pytest.mark.parametrize("overrides", [[], ["gpu"], ["prometheus"]])
def test_your_own_task_is_built_in_whichever_files_are_named(overrides):
    plain, own = configured(*overrides), configured(*overrides, YOTO_TASK="examples/restoration")
    for name in ("api", "worker", "inference"):
        assert not plain[name]["build"]["args"]["INSTALL_TASK"]
        assert own[name]["build"]["args"]["INSTALL_TASK"]
        assert own[name]["build"]["additional_contexts"] == {"task": str(ROOT / "examples/restoration")}


def test_the_services_run_a_whole_job_and_their_volumes_restore_elsewhere(tmp_path, from_wheel):
    services = Services(tmp_path / "first", from_wheel.bin)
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
            assert f"\n{metric}" in scraped or f"\n# TYPE {metric} " in scraped
    assert [line["status"] for line in services.log("api") if line.get("request_id") == refused] == [403]
    assert [line["job"] for line in services.log("worker") if line["event"] == "attempt ended"] == [job.id]
    (submission,) = (line for line in services.log("api") if line["event"] == "job submitted")
    assert (submission["job"], "request_id" in submission) == (job.id, True)

    restored = Services(shutil.copytree(services.folder, tmp_path / "restored"), from_wheel.bin)
    shutil.rmtree(services.folder)
    with restored.running("redis", "api"), Client(restored.api, token=manage) as client:
        assert list(client.jobs()) == [job]
        assert client.sample("shop")
        for name, values in client.predict("m", SHOP_INPUTS).outputs.items():
            assert values == pytest.approx(answer.outputs[name])

"""`yoto serve` as a process: starting, sharing ports, and stopping."""

import os
import queue
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from prometheus_client.parser import text_string_to_metric_families

from tests.support.bundles import demand_bundle
from tests.support.serving import ROW, Hold, Server, free_ports, models_at, publish, replica
from tests.support.waiting import wait_for
from yoto.v1 import inference_pb2
from yoto_client import InferenceClient, Request
from yoto_service.grpc.server import grpc_server
from yoto_service.http.server import http_server
from yoto_service.oip import messages
from yoto_spec.errors import Unauthenticated, Unavailable

ROOT = Path(__file__).parents[2]


def test_a_replica_needs_no_torch_or_redis_logs_no_token_and_ends_on_sigterm(tmp_path):
    publish(models_at(tmp_path), "m", demand_bundle())
    settings = {"predict_tokens": "right-secret", "log_level": "debug", "drain_seconds": 600}
    absent = "import sys; sys.modules.update(dict.fromkeys(['torch', 'pyarrow', 'onnx', 'redis', 'rq']))"
    with (
        replica(tmp_path, absent, **settings) as process,
        InferenceClient(process.address, token="right-secret") as client,
    ):
        requests = queue.SimpleQueue()
        requests.put(Request("m", ROW))
        idle = client.stream(iter(requests.get, None))
        assert next(idle).version == 1
        with (
            InferenceClient(process.address, token="wrong-secret") as stranger,
            pytest.raises(Unauthenticated),
        ):
            stranger.predict("m", ROW)
        headers = {"authorization": "Bearer wrong-secret", "x-request-id": "mine-1"}
        assert httpx.get(f"{process.url}/v1/models/m", headers=headers, trust_env=False).status_code == 401
        check = [sys.executable, "-c", f"{absent}; from yoto_cli.main import main; main()", "health", "serve"]
        subprocess.run(check, env=os.environ | {"YOTO_HTTP_PORT": process.url.rpartition(":")[2]}, check=True)

        process.terminate()
        with pytest.raises(Unavailable, match="shutting down"):
            next(idle)
        requests.put(None)
        assert process.wait(60) == 0
    log = (tmp_path / "serve.log").read_text()
    assert "mine-1" in log
    assert "secret" not in log
    assert "Traceback" not in log


def test_stopping_finishes_the_calls_in_progress(tmp_path, monkeypatch):
    hold = Hold(monkeypatch, demand_bundle())
    with Server(tmp_path, {"m": demand_bundle()}) as server, ThreadPoolExecutor(3) as pool:
        unary = pool.submit(server.client.predict, "m", ROW)
        streamed = pool.submit(next, server.client.stream([Request("m", ROW)]))
        rest = pool.submit(server.http.post, "/v1/models/m/predict", json={"inputs": ROW})
        wait_for(lambda: server.waiting("m") == 3)
        server.stop()

        def has_stopped_listening(address):
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) != 0

        wait_for(lambda: all(map(has_stopped_listening, (server.address, server.http_address))))
        hold.release()
        assert unary.result().version == streamed.result().version == rest.result().json()["version"] == 1


def test_a_client_comes_to_use_a_replica_that_was_added(tmp_path):
    """A name with two addresses, at the second of which a replica starts later."""
    ports = free_ports(2)
    publish(models_at(tmp_path), "m", demand_bundle())
    with (
        Server(tmp_path, grpc_port=ports[0]) as first,
        InferenceClient(f"ipv4:127.0.0.1:{ports[0]},127.0.0.1:{ports[1]}") as client,
    ):
        client.predict("m", ROW)
        with replica(tmp_path, grpc_port=ports[1]) as second:

            def reaches_the_second():
                client.predict("m", ROW)
                return "yoto_requests_total{" in httpx.get(f"{second.url}/metrics", trust_env=False).text

            wait_for(reaches_the_second)
            before = first.metric("yoto_requests_total")
            for _ in range(10):
                client.predict("m", ROW)
            assert first.metric("yoto_requests_total") - before == 5


def test_without_its_http_port_a_replica_listens_on_one(tmp_path):
    with replica(tmp_path, serve_http=False) as process:
        sockets = psutil.Process(process.pid).net_connections()
        assert [each.laddr.port for each in sockets if each.status == "LISTEN"] == [process.ports[1]]


def test_a_port_in_use_is_not_shared(served):
    async def start(server):
        async with server:
            pass

    ports = {"grpc_port": served.address, "http_port": served.http_address}
    settings = served.settings.model_copy(
        update={name: int(at.rpartition(":")[2]) for name, at in ports.items()}
    )
    with pytest.raises(Unavailable, match=f"{served.address}: Address already in use.*--grpc-port"):
        served.run(start(grpc_server(settings, served.service)))
    with pytest.raises(Unavailable, match="--http-port"):
        served.run(start(http_server(settings, None)))


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_processes_share_the_ports_and_end_with_their_parent(tmp_path, ending):
    publish(models_at(tmp_path), "m", demand_bundle())
    with replica(tmp_path, processes=2) as process:
        wait_for(lambda: (tmp_path / "serve.log").read_text().count("serving ") == 4)
        with ExitStack() as stack:
            for _ in range(32):
                assert stack.enter_context(InferenceClient(process.address)).predict("m", ROW).version == 1
        # One scrape has both processes, and each of them had some of the clients.
        families = text_string_to_metric_families(httpx.get(f"{process.url}/metrics", trust_env=False).text)
        (calls,) = [family.samples for family in families if family.name == "yoto_requests"]
        assert len({sample.labels["process"] for sample in calls}) == 2
        assert sum(sample.value for sample in calls) == 32
        children = psutil.Process(process.pid).children()
        getattr(process, ending)()
        assert process.wait(60) == (0 if ending == "terminate" else -9)

        def has_ended(child):
            try:
                return child.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        wait_for(lambda: all(map(has_ended, children)))


def test_the_generated_files_match_their_sources(tmp_path):
    def compiled(folder, source):
        command = [
            "-m",
            "grpc_tools.protoc",
            f"-I{folder}",
            f"--descriptor_set_out={tmp_path / 'set'}",
            source,
        ]
        subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
        (file,) = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
        return file

    def essentials(file):
        return re.sub(r" *json_name: .*\n", "", str(file))

    stubs = FileDescriptorProto.FromString(inference_pb2.DESCRIPTOR.serialized_pb)
    assert essentials(compiled("proto", "proto/yoto/v1/inference.proto")) == essentials(stubs)
    assert compiled("service", "service/yoto_service/oip/protocol.proto") == messages.FILE

"""`yoto serve` as a process: starting, sharing ports, and stopping."""

import queue
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from tests.support.bundles import demand_bundle
from tests.support.serving import ROW, Hold, Server, models_at, publish, replica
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
    with (
        replica(tmp_path, **settings) as process,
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
        if sys.platform == "linux":
            libraries = " ".join(each.path for each in psutil.Process(process.pid).memory_maps())
            assert "onnxruntime" in libraries
            assert "libtorch" not in libraries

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


def test_a_port_in_use_is_not_shared(served):
    async def start(server):
        async with server:
            pass

    ports = {"grpc_port": served.address, "http_port": served.http_address}
    settings = served.settings.model_copy(
        update={name: int(at.rpartition(":")[2]) for name, at in ports.items()}
    )
    with pytest.raises(Unavailable, match=f"{served.address}: Address already in use.*--grpc-port"):
        served.run(start(grpc_server(settings, served.core)))
    with pytest.raises(Unavailable, match="--http-port"):
        served.run(start(http_server(settings, None)))


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_processes_share_the_ports_and_end_with_their_parent(tmp_path, ending):
    publish(models_at(tmp_path), "m", demand_bundle())
    with replica(tmp_path, processes=2) as process:
        wait_for(lambda: (tmp_path / "serve.log").read_text().count("serving ") == 4)
        with InferenceClient(process.address) as client:
            assert client.predict("m", ROW).version == 1
        assert 'process="' in httpx.get(f"{process.url}/metrics", trust_env=False).text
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

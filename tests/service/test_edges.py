"""What strangers, silent connections and bursts may cost a real `yoto serve`."""

import json
import os
import queue
import resource
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import httpx
import psutil
import pytest

from tests.support.bundles import demand_bundle
from tests.support.serving import ROW, models_at, publish, replica
from tests.support.waiting import wait_for
from yoto.v1 import inference_pb2 as pb
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import InferenceClient, Request
from yoto_client.requests import predict_message
from yoto_service.base.peers import peer_uid
from yoto_spec.config.limits import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read Linux's accounts of a process")

TOKEN = "predict-secret"
BEARER = {"authorization": f"Bearer {TOKEN}"}
NOBODY = 65534
# The limit on descriptors is that of many systems, and the server cannot raise it.
PRELUDE = """
import resource
from yoto_service.base import listening
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
listening.GREETING_SECONDS = 2
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with a token, and with 250 MiB to spare."""
    home = tmp_path_factory.mktemp("home")
    publish(models_at(home), "m", demand_bundle())
    with replica(home, PRELUDE, predict_tokens=TOKEN, connection_seconds=3) as process:
        assert answers_over_http(process)
        cap = psutil.Process(process.pid).memory_info().data + 250 * MIB
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
        yield process
    assert "Traceback" not in (home / "serve.log").read_text()


def answers_over_http(server):
    url = f"{server.url}/v1/models/m/predict"
    return httpx.post(url, json={"inputs": ROW}, headers=BEARER, trust_env=False, timeout=60).is_success


@contextmanager
def costs_little(server):
    """Within the block, memory grows by under 100 MB and a caller with the token keeps getting answers."""
    process, done = psutil.Process(server.pid), threading.Event()

    def call_until_done():
        most = 0
        while not done.wait(0.02):
            assert client.predict("m", ROW).version == 1
            most = max(most, process.memory_info().rss)
        return most

    with InferenceClient(server.address, token=TOKEN) as client, ThreadPoolExecutor(1) as pool:
        client.predict("m", ROW)
        before = process.memory_info().rss
        most = pool.submit(call_until_done)
        try:
            yield
        finally:
            done.set()
        assert max(most.result(), process.memory_info().rss) - before < 100e6


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def read_until_closed(connection):
    received = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(65536):
            received += chunk
    return received


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"GET /", b"a"),
        (b"GET /healthz HTTP/1.1\r\nx: ", b"a"),
        (b"GET /healthz HTTP/1.1\r\n", b"x: y\r\n"),
        (b"POST /v1/jobs HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\nx: ", b"a"),
        (b"", b"GET /docs HTTP/1.1\r\n\r\n"),
    ],
    ids=["path", "one header", "many headers", "trailers", "pipelined"],
)
def test_endless_headers_are_cut_off(server, start, piece):
    def send_500_megabytes():
        connection.sendall(start)
        for _ in range(500):
            connection.sendall(piece * (MIB // len(piece)))

    with costs_little(server), connect(server.ports[0]) as connection, pytest.raises(ConnectionError):
        send_500_megabytes()


def test_headers_past_the_limit_are_told_so_and_those_within_it_are_served(server):
    def get(headers):
        return httpx.get(f"{server.url}/healthz", headers=headers, trust_env=False)

    assert get({"cookie": "a" * 30_000}).status_code == 200
    for headers in ({"cookie": "a" * 33_000}, {f"x-{number}": "y" for number in range(101)}):
        assert get(headers).json()["status"] == 431


def test_the_body_of_a_refused_request_is_not_read_for_long(server):
    with costs_little(server), connect(server.ports[0]) as connection:
        connection.sendall(b"POST /v1/datasets HTTP/1.1\r\ncontent-length: 1000000000\r\n\r\nthe start")
        assert read_until_closed(connection).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("yoto.v1.Inference/Predict", "UNAUTHENTICATED"),
        ("yoto.v1.Inference/PredictStream", "UNAUTHENTICATED"),
        ("inference.GRPCInferenceService/ServerLive", "OK"),
        ("grpc.health.v1.Health/Check", "OK"),
        ("no.Such/Method", "UNIMPLEMENTED"),
    ],
)
def test_large_grpc_calls_without_a_token_are_not_buffered(server, method, code):
    message = bytes(120 * MIB)
    with costs_little(server), grpc.insecure_channel(server.address) as channel:
        calls = [channel.unary_unary(f"/{method}").future(message) for _ in range(2)]
        calls += [channel.unary_unary(f"/{method}").future(message[:MIB]) for _ in range(150)]
        assert {call.code().name for call in calls} == {code}


def test_silent_connections_time_out_and_leave_room_for_others(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with ExitStack() as stack:
        silent = [stack.enter_context(connect(port)) for port in server.ports for _ in range(1030)]
        assert answers_over_http(server)
        for connection in silent:
            read_until_closed(connection)
        with InferenceClient(server.address, token=TOKEN) as client:
            assert client.predict("m", ROW).version == 1


def test_a_burst_of_unary_calls_is_answered(server):
    with grpc.insecure_channel(server.address) as channel:
        predict, message = InferenceStub(channel).Predict, predict_message(Request("m", ROW))
        grpc.channel_ready_future(channel).result(60)
        # While the server is stopped the calls pile up, so that it meets them all at once.
        process = psutil.Process(server.pid)
        process.suspend()
        try:
            calls = [predict.future(message, metadata=list(BEARER.items())) for _ in range(2000)]
        finally:
            process.resume()
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_an_idle_stream_outlasts_its_pings_and_the_age_of_its_connection(server):
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    numbered = pb.NumberedRequest(request=predict_message(Request("m", ROW)))
    requests = queue.SimpleQueue()
    with grpc.insecure_channel(server.address, options) as channel:
        states = []
        stream = InferenceStub(channel).PredictStream(iter(requests.get, None), metadata=list(BEARER.items()))
        requests.put(pb.PredictStreamRequest(requests=[numbered]))
        assert next(stream).replies[0].response.version == 1
        # The channel goes idle when the server asks it to connect again, some thirty pings later.
        channel.subscribe(states.append)
        wait_for(lambda: grpc.ChannelConnectivity.IDLE in states)
        channel.unsubscribe(states.append)
        requests.put(pb.PredictStreamRequest(requests=[numbered]))
        requests.put(None)
        assert [message.replies[0].response.version for message in stream] == [1]


def test_a_socket_has_an_owner_only_while_it_is_open():
    with socket.create_server(("127.0.0.1", 0)) as listener, connect(listener.getsockname()[1]) as client:
        ends = client.getsockname(), client.getpeername()
        assert peer_uid(*ends) == os.geteuid()
        assert peer_uid(listener.getsockname(), ("127.0.0.1", 1)) is None
        client.close()
        assert peer_uid(*ends) is None


CALLER = """
import json, os, sys
import httpx
from yoto_client import InferenceClient, Request

url, address, row, stranger = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), int(sys.argv[4])
http = httpx.Client(base_url=url, trust_env=False, headers={"connection": "close"})

def outcome(call):
    try:
        return call().version
    except Exception as error:
        return type(error).__name__

def outcomes():
    with InferenceClient(address) as client:
        calls = [lambda: client.predict("m", row), lambda: next(client.stream([Request("m", row)]))]
        return [
            *map(outcome, calls),
            http.post("/v1/models/m/predict", json={"inputs": row}).status_code,
            *(http.get(path).status_code for path in ("/v1/datasets", "/metrics", "/readyz")),
        ]

owners = outcomes()
os.setuid(stranger)
print(json.dumps([owners, outcomes()]))
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a caller as another user")
def test_without_tokens_another_user_of_the_machine_is_refused(tmp_path):
    publish(models_at(tmp_path), "m", demand_bundle())
    with replica(tmp_path) as process:
        arguments = [process.url, process.address, json.dumps(ROW), str(NOBODY)]
        owners, strangers = json.loads(subprocess.check_output([sys.executable, "-c", CALLER, *arguments]))
    assert owners == [1, 1, 200, 404, 200, 200]
    assert strangers == ["Forbidden", "Forbidden", 403, 403, 403, 200]

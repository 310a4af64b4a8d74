"""Real inference servers on loopback: in a thread of the test's process, or in a process of their own."""

import asyncio
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import httpx
import numpy as np
import uvloop

from tests.support.waiting import wait_for
from yoto_client import InferenceClient
from yoto_engine.inference.predictor import Predictor
from yoto_service.base.listening import serve_until
from yoto_service.base.settings import ServiceSettings
from yoto_service.grpc.server import grpc_server
from yoto_service.http.base import base_app
from yoto_service.http.server import http_server
from yoto_service.inference.service import InferenceService
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore

ROW = {"price": [2.5], "stock": [10], "region": ["north"]}
FAIR = {"maximize": "accuracy", "subject_to": {"parity_gap": {"max": 0.3}}}


def models_at(home):
    return ModelStore(Files.open(ServiceSettings(home=home)))


def publish(models, name, bundle):
    return models.publish(models.stage(name, bundle, uuid4().hex))


def assert_same(outputs, expected):
    """Equal to within 1e-5 of each output's scale."""
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        if isinstance(values, list):
            assert list(outputs[name]) == values
        else:
            scale = 1 if values.dtype == np.uint8 else 1e-5 * np.abs(values).max()
            np.testing.assert_allclose(np.asarray(outputs[name], float), values, rtol=0, atol=scale)


class Server:
    """Both ports of one service, with clients that send `token`. `models` writes as another host would."""

    def __init__(self, home, bundles=None, store=None, token="", **settings):
        settings = {"http_port": 0, "grpc_port": 0, "drain_seconds": 30} | settings
        self.settings = ServiceSettings(home=home, **settings)
        self._token = token
        self.files = Files.open(self.settings)
        self.models = ModelStore(self.files)
        for name, bundle in (bundles or {}).items():
            publish(self.models, name, bundle)
        self.service = InferenceService(self.settings, store)

    def run(self, coroutine):
        """gRPC's asyncio side wants one loop in a process, so asynchronous clients run on the server's."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def metric(self, series):
        """The sum of the series that start like this."""
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    def waiting(self, ref):
        """How many calls are in the queue for a reference."""
        return self.service._queues._waiting.get(ref, (0,))[0]

    def stop(self):
        """Begin to drain, as SIGTERM does."""
        with suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._stop.set)

    def __enter__(self):
        started = Future()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._serve(started)))
        self._thread.start()
        grpc_port, http_port = started.result(60)
        self.address, self.http_address = f"127.0.0.1:{grpc_port}", f"127.0.0.1:{http_port}"
        headers = {"authorization": f"Bearer {self._token}"} if self._token else {}
        self._clients = ExitStack()
        self.client = self._clients.enter_context(InferenceClient(self.address, token=self._token))
        self.http = self._clients.enter_context(
            httpx.Client(
                base_url=f"http://{self.http_address}",
                timeout=60,
                trust_env=False,
                verify=False,
                headers=headers,
            )
        )
        return self

    def __exit__(self, *_):
        self._clients.close()
        self.stop()
        self._thread.join()

    async def _serve(self, started):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            app = base_app(self.settings, self.service)
            servers = grpc_server(self.settings, self.service), http_server(self.settings, app)
            await serve_until(self._stop, servers, started.set_result)
        except Exception as error:
            started.set_exception(error)


class Hold:
    """Makes one bundle's batches slow: each waits until `release`. Notes the rows of the batches that ran."""

    def __init__(self, monkeypatch, bundle):
        self.batches = []
        self.entered = threading.Event()
        self._released = threading.Event()
        self.release = self._released.set
        run = Predictor.run

        def held(predictor, calls):
            if predictor.manifest.files == bundle.manifest.files:
                self.batches.append(sum(call.rows for call in calls))
                self.entered.set()
                assert self._released.wait(60)
            return run(predictor, calls)

        monkeypatch.setattr(Predictor, "run", held)


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


@contextmanager
def replica(home, prelude="", **settings):
    """`yoto serve` in a process of its own, with its `address`, `url` and `ports`. Its log is in `home`.

    `prelude` is Python code that the process runs first.
    """
    grpc_port, http_port = free_ports(2)
    settings = {"home": home, "grpc_port": grpc_port, "http_port": http_port} | settings
    http_port, grpc_port = settings["http_port"], settings["grpc_port"]
    variables = {f"YOTO_{name.upper()}": str(value) for name, value in settings.items()}
    program = f"{prelude}\nfrom yoto_service.serve import ServiceSettings, serve; serve(ServiceSettings())"
    with (home / "serve.log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-c", program], env=os.environ | variables, stderr=log)
    process.address, process.url = f"127.0.0.1:{grpc_port}", f"http://127.0.0.1:{http_port}"
    process.ports = http_port, grpc_port

    def is_up():
        assert process.poll() is None, (home / "serve.log").read_text()
        with suppress(ConnectionError):
            for port in process.ports if settings.get("serve_http", True) else [grpc_port]:
                socket.create_connection(("127.0.0.1", port)).close()
            return True
        return False

    try:
        wait_for(is_up)
        yield process
    finally:
        process.terminate()
        process.wait()

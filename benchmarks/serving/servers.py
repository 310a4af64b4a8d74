"""Starting, pausing and watching the servers."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.environments import ROOT, python_of
from benchmarks.serving.workloads import MODEL, PRESET, Workload
from tests.support.serving import free_ports, models_at, publish
from tests.support.waiting import wait_for

#: For each program, the path that answers once its model is loaded.
_READY = {
    "yoto": f"/v2/models/{MODEL}/ready",
    "mlserver": f"/v2/models/{MODEL}/ready",
    "mosec": "/",
    "litserve": "/health",
}


@dataclass(frozen=True)
class Server:
    program: str
    model: str
    #: Ours are `YOTO_` variables. A peer's are read by its module in `peers`.
    settings: Mapping[str, Any]
    cores: int = 1


@contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """This thread stays on these cores within the block, and a process that it starts stays for good."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


class Running:
    """A server with all its processes. It is paused outside `awake`, because some poll when they are idle."""

    def __init__(self, server: Server, work: Workload, folder: Path) -> None:
        self.server = server
        self.http, self.grpc = free_ports(2)
        token = server.settings.get("predict_tokens")
        self.headers = {"authorization": f"Bearer {token}"} if token else {}
        self._log = folder / "log"
        command, variables = (self._ours if server.program == "yoto" else self._peer)(work, folder)
        variables |= {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        variables |= {"PYTHONPATH": str(ROOT), "TMPDIR": str(folder)}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("YOTO_")}
        with on_cores(sorted(os.sched_getaffinity(0))[: server.cores]), self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, env=inherited | variables, cwd=folder, stdout=log, stderr=log, process_group=0
            )

    @contextmanager
    def awake(self) -> Iterator[None]:
        os.killpg(self._process.pid, signal.SIGCONT)
        wait_for(self._is_ready)
        yield
        os.killpg(self._process.pid, signal.SIGSTOP)

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def processes(self) -> list[psutil.Process]:
        first = psutil.Process(self._process.pid)
        return [first, *first.children(recursive=True)]

    def _is_ready(self) -> bool:
        assert self._process.poll() is None, self._log.read_text()
        with suppress(ConnectionError, httpx.TransportError):
            if self.server.program == "echo":
                socket.create_connection(("127.0.0.1", self.grpc)).close()
                return True
            url = f"http://127.0.0.1:{self.http}{_READY[self.server.program]}"
            return httpx.get(url, headers=self.headers, trust_env=False, verify=False).is_success
        return False

    def _ours(self, work: Workload, folder: Path) -> tuple[list[Any], dict[str, str]]:
        publish(models := models_at(folder), MODEL, work.bundle)
        models.set_preset(MODEL, PRESET, weights={work.term: work.weights[0]})
        settings = {"home": folder, "http_port": self.http, "grpc_port": self.grpc, "device": "cpu"}
        variables = {
            f"YOTO_{name.upper()}": str(each) for name, each in {**settings, **self.server.settings}.items()
        }
        return [Path(sys.executable).with_name("yoto"), "serve"], variables

    def _peer(self, work: Workload, folder: Path) -> tuple[list[Any], dict[str, str]]:
        (bundle := folder / "bundle.pickle").write_bytes(pickle.dumps(work.bundle))
        settings = {"bundle": str(bundle), "http": self.http, "grpc": self.grpc, **self.server.settings}
        program = self.server.program
        python, module = (
            (sys.executable, "echo") if program == "echo" else (python_of(program), f"on_{program}")
        )
        return [python, "-m", f"benchmarks.serving.peers.{module}"], {"PEER": json.dumps(settings)}

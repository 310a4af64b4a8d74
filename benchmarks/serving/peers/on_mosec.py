"""mosec, with bodies passed to the model as they come."""

import json
import os
import sys
from typing import Any

import mosec

from benchmarks.serving.peers.model import load

SETTINGS = json.loads(os.environ["PEER"])


class Worker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = load(SETTINGS["bundle"], SETTINGS["runtime"])

    def deserialize(self, data: bytes) -> bytes:
        return data

    def serialize(self, data: bytes) -> bytes:
        return data

    def forward(self, data: Any) -> Any:
        return self.model.on_bytes(data) if self.max_batch_size > 1 else self.model.on_bytes([data])[0]


if __name__ == "__main__":
    sys.argv += ["--address", "127.0.0.1", "--port", str(SETTINGS["http"]), "--log-level", "error"]
    sys.argv += ["--timeout", "30000"]
    server = mosec.Server()
    server.append_worker(
        Worker, num=SETTINGS["workers"], max_batch_size=SETTINGS["batch"], max_wait_time=SETTINGS["wait_ms"]
    )
    server.run()

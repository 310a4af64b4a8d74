"""LitServe, without its access log."""

import gc
import json
import os
from typing import Any

import litserve

from benchmarks.serving.peers.model import load

SETTINGS = json.loads(os.environ["PEER"])


class Api(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.model = load(SETTINGS["bundle"], SETTINGS["runtime"])

    def predict(self, x: Any) -> Any:
        return self.model.on_json(x) if self.max_batch_size > 1 else self.model.on_json([x])[0]


if __name__ == "__main__":
    api = Api(max_batch_size=SETTINGS["batch"], batch_timeout=SETTINGS["wait_ms"] / 1000)
    server = litserve.LitServer(
        api, accelerator="cpu", workers_per_device=SETTINGS["workers"], fast_queue=SETTINGS["fast_queue"]
    )
    gc.freeze()  # for the HTTP process, which is forked from this one
    server.run(
        "127.0.0.1", SETTINGS["http"], num_api_servers=1, log_level="error", generate_client_file=False
    )

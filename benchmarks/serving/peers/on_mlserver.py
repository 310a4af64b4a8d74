"""MLServer, without its metrics, access log or compression.

It spends its time on each tensor and each element, so a request is one BYTES element that holds everything.
"""

import json
import os

import orjson
import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.serving.peers.model import load

SETTINGS = json.loads(os.environ["PEER"])


class Runtime(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self.model = load(SETTINGS["bundle"], SETTINGS["runtime"])
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        bodies = list(payload.inputs[0].data)
        if isinstance(bodies[0], str):  # by REST
            answers = self.model.on_json(list(map(orjson.loads, bodies)))
            replies: list[str] | list[bytes] = [orjson.dumps(answer).decode() for answer in answers]
        else:
            replies = self.model.on_bytes(bodies)
        output = ResponseOutput(name="reply", datatype="BYTES", shape=[len(replies), 1], data=replies)
        return InferenceResponse(model_name=self.name, outputs=[output])


async def serve() -> None:
    settings = Settings(
        host="127.0.0.1",
        http_port=SETTINGS["http"],
        grpc_port=SETTINGS["grpc"],
        parallel_workers=SETTINGS["workers"],
        debug=False,
        metrics_endpoint=None,
        gzip_enabled=False,
    )
    model = ModelSettings(
        name="model",
        implementation="benchmarks.serving.peers.on_mlserver.Runtime",
        max_batch_size=SETTINGS["batch"],
        max_batch_time=SETTINGS["wait_ms"] / 1000,
    )
    await MLServer(settings).start([model])


if __name__ == "__main__":
    uvloop.run(serve())

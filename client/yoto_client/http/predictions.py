"""The HTTP calls that predict.

numpy and protobuf are imported on first use, so that other commands do not wait for them.
"""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, PrivateAttr

from yoto_client.frames import is_frame
from yoto_client.http.session import PATIENT, Session, route
from yoto_client.results import AsFrame, Prediction, Progress, output_columns, sweep_columns, warn_about
from yoto_spec.api import inference
from yoto_spec.errors import InvalidInput, YotoError
from yoto_spec.job.weights import Given
from yoto_spec.model.goals import Goal

if TYPE_CHECKING:
    from yoto_client.bulk import Message

_JSON = {"Content-Type": "application/json"}
_PROTOBUF = {"Content-Type": "application/x-protobuf"}


class PredictReply(inference.PredictReply, AsFrame):
    _index: Any = PrivateAttr(None)

    def _table(self) -> tuple[dict[str, Any], Any]:
        return output_columns(self.outputs, self.classes), self._index


class SweepReply(inference.SweepReply, AsFrame):
    _index: Any = PrivateAttr(None)

    def _table(self) -> tuple[dict[str, Any], Any]:
        return sweep_columns(self.points, self.classes), self._index


class PredictionCalls(Session):
    def predict(
        self,
        ref: str,
        inputs: object,
        *,
        weights: Given | None = None,
        goal: Goal | Mapping[str, object] | None = None,
        preset: str | None = None,
        operation: str | None = None,
        progress: Progress | None = None,
    ) -> PredictReply:
        """Outputs at the λ that `weights`, a `goal` or a `preset` chooses.

        `inputs` is `{name: values}`, a list of rows, one row, or a data frame. A long frame goes in chunks,
        and `progress(done, total)` is called after each. Files go in as bytes, and come back as base64.
        """
        if is_frame(inputs):
            from yoto_client import bulk
            from yoto_spec.api.requests import Request

            request = Request(ref, inputs, weights=weights, goal=goal, preset=preset, operation=operation)
            result = bulk.run(bulk.predict_frame(request, progress), self.send_message)
            reply = PredictReply.model_construct(**_common(result), **_point(result))
            reply._index = result.index
            return reply
        body = _json(inputs, weights=weights, goal=goal, preset=preset, operation=operation)
        path = route("models", ref, "predict")
        reply = self._ask(PredictReply, "POST", path, content=body, headers=_JSON, timeout=PATIENT)
        warn_about(reply.notes)
        return reply

    def sweep(
        self,
        ref: str,
        inputs: object,
        *,
        weights: Sequence[Mapping[str, float]] | None = None,
        term: str | None = None,
        steps: int | None = None,
        operation: str | None = None,
        progress: Progress | None = None,
    ) -> SweepReply:
        """The same inputs at each of `weights`, or at `steps` points along the range of one `term`."""
        if is_frame(inputs):
            from yoto_client import bulk
            from yoto_spec.api.requests import Request

            request = Request(ref, inputs, operation=operation)
            results = bulk.run(bulk.sweep_frame(request, weights, term, steps, progress), self.send_message)
            points = [inference.PointResult.model_construct(**_point(result)) for result in results]
            reply = SweepReply.model_construct(**_common(results[0]), points=points)
            reply._index = results[0].index
            return reply
        body = _json(inputs, weights=weights, term=term, steps=steps, operation=operation)
        path = route("models", ref, "sweep")
        reply = self._ask(SweepReply, "POST", path, content=body, headers=_JSON, timeout=PATIENT)
        warn_about(reply.notes)
        return reply

    def send_message(self, message: "Message") -> Any:
        """Send one of the gRPC API's requests over HTTP. In bulk, raw columns are quicker than JSON."""
        from google.protobuf.message import DecodeError

        from yoto.v1 import inference_pb2 as pb

        if isinstance(message, pb.GetModelRequest):
            return self._ask(inference.ModelInfo, "GET", route("models", message.model))
        is_sweep = isinstance(message, pb.SweepRequest)
        path = route("models", message.model, "sweep" if is_sweep else "predict")
        reply = self._send(
            "POST", path, content=message.SerializeToString(), headers=_PROTOBUF, timeout=PATIENT
        )
        try:
            return (pb.SweepResponse if is_sweep else pb.PredictResponse).FromString(reply)
        except DecodeError:
            raise YotoError(f"{self.url} does not answer as yoto-serve does; check the address") from None


def _json(inputs: object, **fields: object) -> str:
    from yoto_client.inputs import columns_of, plain_value

    def plain(value: Any) -> object:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", exclude_unset=True)
        if isinstance(value, bytes):
            return b64encode(value).decode()
        try:
            return plain_value(value)
        except TypeError as error:
            if hasattr(value, "tolist"):  # a series or a tensor
                return value.tolist()
            raise InvalidInput(str(error)) from None

    return json.dumps({"inputs": columns_of(inputs), **fields}, default=plain, separators=(",", ":"))


def _common(result: Prediction) -> dict[str, Any]:
    return {field: getattr(result, field) for field in inference.Reply.model_fields}


def _point(result: Prediction) -> dict[str, Any]:
    """A prediction's weights and outputs as a JSON reply has them."""
    return {
        "weights": result.weights,
        "outputs": {name: _listed(each) for name, each in result.outputs.items()},
    }


def _listed(values: Any) -> Any:
    if not isinstance(values, list):
        return values.tolist()
    if isinstance(values[0], bytes):
        return [b64encode(file).decode() for file in values]
    return values if isinstance(values[0], str) else [row.tolist() for row in values]

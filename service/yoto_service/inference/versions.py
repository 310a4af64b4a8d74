"""A version in memory."""

import asyncio
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from yoto_engine.formats.calls import Call, Outputs
from yoto_engine.formats.ports import Inputs, Values, is_column
from yoto_engine.inference.predictor import Predictor
from yoto_service.base.metrics import Usage
from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.batching import Batcher
from yoto_service.inference.executor import AdaptiveExecutor
from yoto_spec.config.limits import MIB
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, Unavailable, Unreadable, YotoError, quote
from yoto_spec.job.weights import Given
from yoto_spec.model.manifest import Manifest
from yoto_store.blob.models import ModelStore


@dataclass(slots=True)
class Query:
    ref: str
    inputs: Inputs
    #: How many bytes it took to send, which measures its place in the queue and the work of reading it.
    size: int
    operation: str | None = None
    #: Text came as UTF-8 bytes, which only the model can tell from an image file.
    has_raw_text: bool = False


def footprint(manifest: Manifest) -> int:
    """The parameters, the runtime's rearranged copy of them, and its own structures."""
    return 2 * manifest.size.bytes + 2 * MIB


def load_predictor(models: ModelStore, model: str, number: int, settings: ServiceSettings) -> Predictor:
    if (needed := footprint(models.manifest(model, number))) > settings.max_loaded_bytes:
        raise Unavailable(
            f"model {model}@{number} needs about {needed:,} bytes, past this server's budget for all models; "
            "raise YOTO_MAX_LOADED_BYTES"
        )
    bundle = models.load(model, number)
    try:
        return Predictor(bundle, device=settings.device, threads=settings.threads, limits=settings.limits)
    except YotoError:
        raise
    except Exception as error:
        raise Unreadable(
            f"model {model}@{number} does not load here ({type(error).__name__}); train it again"
        ) from error


class LoadedVersion:
    """Nothing closes it: calls in progress hold it, and its memory and threads go with the last of them."""

    def __init__(self, model: str, number: int, predictor: Predictor, most_rows: int) -> None:
        self.model = model
        self.number = number
        self._predictor = predictor
        self.manifest = manifest = predictor.manifest
        self.content_hash = manifest.content_hash
        self.usage = Usage(model, number, manifest.space, footprint(manifest))
        self.last_called = perf_counter()
        self.goal_lane = AdaptiveExecutor("goal")
        self._input_lane = AdaptiveExecutor("inputs")
        self._batchers = {
            name: Batcher(predictor.run, most_rows, self.usage.batch_rows, operation.any_size)
            for name, operation in manifest.operations.items()
        }
        ports = [port for operation in manifest.operations.values() for port in operation.inputs]
        self._pictures = {port.name for port in ports if port.type == "image"}
        self._columns = {label_key(port.name) for port in ports if is_column(port)}

    async def prepare(self, query: Query, given: Given, defaults: dict[str, float] | None) -> Call:
        """Check a request, and convert it for the network."""
        work = partial(self._prepare, query, given, defaults)
        if self._pictures and not self._are_pixels(query.inputs):
            # The size of an image file says little about the time that it takes to decode.
            return await self._input_lane.in_thread("files", work)
        if self._input_lane.is_quick(scale := query.size.bit_length()):
            return self._input_lane.here(scale, work)
        return await self._input_lane.in_thread(scale, work)

    def submit(self, call: Call) -> asyncio.Future[Outputs]:
        return self._batchers[call.operation].submit(call)

    def _prepare(self, query: Query, given: Given, defaults: dict[str, float] | None) -> Call:
        inputs = query.inputs
        if query.has_raw_text and isinstance(inputs, dict):
            inputs = {name: self._decoded(name, values) for name, values in inputs.items()}
        return self._predictor.prepare(inputs, given, query.operation, defaults)

    def _decoded(self, name: str, values: Values) -> Values:
        if not isinstance(values, list) or label_key(name) not in self._columns:
            return values
        try:
            return [value.decode() if isinstance(value, bytes) else value for value in values]
        except UnicodeDecodeError as error:
            raise InvalidInput(
                f"inputs.{name}: {quote(error.object)} is not UTF-8; encode text as that"
            ) from None

    def _are_pixels(self, inputs: Inputs) -> bool:
        return isinstance(inputs, dict) and all(
            type(inputs.get(name)) is np.ndarray for name in self._pictures
        )

"""A version in memory."""

import asyncio
from functools import partial
from time import perf_counter

import numpy as np

from yoto_engine.ports import Inputs
from yoto_engine.predictor import Call, Outputs, Predictor
from yoto_service.metrics import Usage
from yoto_service.serving.batching import Batcher
from yoto_service.serving.lanes import Lane
from yoto_service.settings import ServiceSettings
from yoto_spec.errors import Unavailable, Unreadable, YotoError
from yoto_spec.limits import MIB
from yoto_spec.models import Manifest
from yoto_spec.weights import Given
from yoto_store.models import ModelStore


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
        self.usage = Usage(model, number, manifest.space, footprint(manifest))
        self.last_called = perf_counter()
        self.goal_lane = Lane("goal")
        self._input_lane = Lane("inputs")
        self._batchers = {
            name: Batcher(predictor.run, most_rows, self.usage.batch_rows) for name in manifest.operations
        }
        ports = (port for operation in manifest.operations.values() for port in operation.inputs)
        self._pictures = {port.name for port in ports if port.type == "image"}

    async def prepare(
        self,
        inputs: Inputs,
        size: int,
        operation: str | None,
        given: Given,
        defaults: dict[str, float] | None,
    ) -> Call:
        """Check and convert a request that took `size` bytes to send."""
        work = partial(self._predictor.prepare, inputs, given, operation, defaults)
        if self._pictures and not self._are_pixels(inputs):
            # The size of an image file says little about the time that it takes to decode.
            return await self._input_lane.in_thread("files", work)
        if self._input_lane.is_quick(scale := size.bit_length()):
            return self._input_lane.here(scale, work)
        return await self._input_lane.in_thread(scale, work)

    def submit(self, call: Call) -> asyncio.Future[Outputs]:
        return self._batchers[call.operation].submit(call)

    def _are_pixels(self, inputs: Inputs) -> bool:
        return isinstance(inputs, dict) and all(
            isinstance(inputs.get(name), np.ndarray) for name in self._pictures
        )

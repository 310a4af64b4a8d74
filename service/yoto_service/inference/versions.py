"""A version in memory, with the queues of its operations."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

from yoto_engine.inference.predictor import Predictor
from yoto_service.base.metrics import Usage
from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.answers import Answer, Choice
from yoto_service.inference.batching import Batcher, QueuedCall
from yoto_service.inference.drift import DriftMonitor
from yoto_service.inference.executor import LARGE_BYTES, AdaptiveExecutor
from yoto_service.inference.prediction_log import PredictionLog
from yoto_service.inference.runner import OperationRunner
from yoto_service.inference.sweeps import SweepPoint
from yoto_spec.api.requests import Request, merge_key
from yoto_spec.config.limits import MIB
from yoto_spec.errors import Unavailable, Unreadable, YotoError
from yoto_spec.model.manifest import Manifest
from yoto_store.blob.models import ModelStore

T = TypeVar("T")


def footprint(manifest: Manifest) -> int:
    """A version's memory: its parameters, the runtime's rearranged copy, and the runtime's own structures."""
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
            f"model {model}@{number} does not load here ({type(error).__name__}); "
            "the server's log has the cause"
        ) from error


class LoadedVersion:
    """A version that can answer calls.

    It is never closed. Calls in progress hold it, and its memory and threads are freed with the last of them.
    """

    def __init__(
        self, model: str, number: int, checksum: str, predictor: Predictor, most_rows: int, log: PredictionLog
    ) -> None:
        self.model = model
        self.number = number
        #: Of its manifest. After the store is restored from a backup, a number may stand for other files.
        self.checksum = checksum
        self.manifest = manifest = predictor.manifest
        self.content_hash = manifest.content_hash
        self.compressed_inputs = manifest.compressed_inputs
        self.last_called = perf_counter()
        self.goal_executor = AdaptiveExecutor("goal")
        self._sweep_executor = AdaptiveExecutor("sweep")
        self._most_rows = most_rows

        drift = DriftMonitor(manifest, manifest.baseline) if manifest.baseline else None
        self.usage = Usage(
            model, number, manifest.space, footprint(manifest), drift.scores if drift else None
        )
        self._operations: dict[str | None, OperationRunner] = {
            name: OperationRunner(model, number, name, predictor, drift, log) for name in manifest.operations
        }
        self._default = self._operations[next(iter(manifest.operations))]
        # Large calls have a queue and a thread of their own, so that small ones do not wait behind them.
        self._batchers = {
            (operation, is_large): Batcher(
                operation.answer,
                partial(_record, self.usage),
                operation.is_predictable,
                most_rows if operation.shares_batches else 0,
            )
            for operation in self._operations.values()
            for is_large in (False, True)
        }

    def submit(
        self, request: Request, size: int, choice: Choice, render: Callable[[Answer], T], arrived: float
    ) -> asyncio.Future[T]:
        """Queue a request of `size` bytes. The future gives what `render` makes of its answer."""
        self.last_called = arrived
        key, rows = merge_key(request)
        is_large = size > LARGE_BYTES or rows > self._most_rows
        batcher = self._batchers[self._operation(request), is_large]
        reply: asyncio.Future[T] = asyncio.Future()
        batcher.submit(QueuedCall(request, choice, key, rows, size, render, reply, arrived))
        return reply

    async def sweep(
        self, request: Request, size: int, points: Sequence[SweepPoint], render: Callable[[list[Answer]], T]
    ) -> T:
        """What `render` makes of the answers to the same inputs at each λ."""
        self.last_called = perf_counter()
        operation = self._operation(request)
        scale = request.operation, size.bit_length(), len(points).bit_length()
        is_quick = self._sweep_executor.is_quick(scale) and operation.has_predictable_inputs(request)

        def work() -> T:
            return render(operation.sweep(request, points))

        if is_quick:
            return self._sweep_executor.here(scale, work)
        return await self._sweep_executor.in_thread(scale, work)

    def _operation(self, request: Request) -> OperationRunner:
        """An unknown operation goes to the default one's queue, and the predictor refuses it with a hint."""
        return self._operations.get(request.operation, self._default)


def _record(usage: Usage, answered: Sequence[tuple[QueuedCall, Answer]]) -> None:
    now = perf_counter()
    rows = 0
    for call, answer in answered:
        usage.record(call.choice.label, answer.weights, now - call.arrived)
        rows += answer.rows.stop - answer.rows.start
    if rows:
        usage.batch_rows.observe(rows)

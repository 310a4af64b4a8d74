"""From a batch of requests to their answers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from yoto_engine.formats.calls import Call, Outputs
from yoto_engine.formats.ports import Inputs, Values, port_type
from yoto_engine.inference.predictor import Predictor
from yoto_service.inference.answers import Answer, Source
from yoto_service.inference.batching import QueuedCall
from yoto_service.inference.drift import DriftMonitor
from yoto_service.inference.prediction_log import LoggedCall, PredictionLog
from yoto_service.inference.sweeps import SweepPoint
from yoto_spec.api.requests import Counts, Request, counts_by_request, merge, weights_of_rows
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.weights import Given


@dataclass(slots=True)
class RawTextRequest(Request):
    """A request whose text came as UTF-8 bytes, which only the model's ports can tell from files."""


class _Group(NamedTuple):
    """Calls that were merged, their inputs end to end, and the model's form of those."""

    members: list[QueuedCall]
    inputs: Inputs
    call: Call


class OperationRunner:
    """Answers requests to one operation of a version. Its methods may run in any thread."""

    def __init__(
        self,
        model: str,
        number: int,
        name: str,
        predictor: Predictor,
        drift: DriftMonitor | None,
        log: PredictionLog,
    ) -> None:
        self._predictor = predictor
        self._drift = drift if drift and drift.operation == name else None
        self._log = log
        self._operation = operation = predictor.manifest.operations[name]
        classes = {
            port.name: list(map(str, port.labels))
            for port in operation.outputs
            if port.labels and port.type == "tensor"
        }
        self._source = Source(model, number, classes)
        self.shares_batches = predictor.shares_batches(name)
        self._any_size = operation.any_size
        self._merges = self.shares_batches and not self._any_size
        self._files = [port.name for port in operation.inputs if port_type(port).is_file]
        self._texts = {label_key(port.name) for port in operation.inputs if port_type(port).takes_text}

    def answer(self, batch: Sequence[QueuedCall]) -> list[Answer]:
        """Answer a batch with one run of the network, or raise the error of any call in it."""
        groups = [self._merge(members) for members in self._group(batch)]
        answers: dict[QueuedCall, Answer] = {}
        for group, outputs in zip(groups, self._run([group.call for group in groups]), strict=True):
            self._observe(group, outputs)
            sizes = [member.rows for member in group.members]
            answers.update(zip(group.members, self._split(group.call, outputs, sizes), strict=True))
        return [answers[queued] for queued in batch]

    def sweep(self, request: Request, points: Sequence[SweepPoint]) -> list[Answer]:
        """Answer the same inputs, which are read once, at each λ."""
        first = self._prepare(request, *points[0])
        self._predictor.check_sweep(first, len(points))
        calls = [first, *(self._predictor.at(first, *point) for point in points[1:])]
        return list(map(self._whole_answer, calls, self._run(calls)))

    def is_predictable(self, batch: Sequence[QueuedCall]) -> bool:
        if not self._files:
            return not self._any_size
        return all(self.has_predictable_inputs(queued.request) for queued in batch)

    def has_predictable_inputs(self, request: Request) -> bool:
        """Whether the size of a request tells how long it takes. That of a compressed image does not."""
        inputs = request.inputs if isinstance(request.inputs, dict) else {}
        return not self._any_size and all(type(inputs.get(name)) is np.ndarray for name in self._files)

    def _group(self, batch: Sequence[QueuedCall]) -> Iterable[list[QueuedCall]]:
        """Sort calls into those that can be merged."""
        groups: defaultdict[Hashable, list[QueuedCall]] = defaultdict(list)
        for queued in batch:
            can_merge = self._merges and queued.merge_key is not None
            groups[(queued.merge_key, queued.choice) if can_merge else queued].append(queued)
        return groups.values()

    def _merge(self, members: list[QueuedCall]) -> _Group:
        """Read requests as one, column by column."""
        request = merge([member.request for member in members], [member.rows for member in members])
        call = self._prepare(request, request.weights or {}, members[0].choice.defaults)
        return _Group(members, request.inputs, call)

    def _observe(self, group: _Group, outputs: Outputs) -> None:
        """Count rows for drift, and log them if the model asks for it."""
        if self._drift:
            self._drift.observe(group.call, outputs)
        choice = group.members[0].choice
        if choice.logging:
            logged = LoggedCall(
                self._source.model,
                self._source.version,
                self._operation,
                choice.logging.id_column,
                choice.label,
                group.inputs,
                group.call,
                outputs,
            )
            self._log.add(logged, sum(member.size for member in group.members))

    def _prepare(self, request: Request, weights: Given, defaults: dict[str, float] | None) -> Call:
        inputs = request.inputs
        if isinstance(request, RawTextRequest):
            inputs = {name: self._decoded(name, values) for name, values in inputs.items()}
        return self._predictor.prepare(inputs, weights, request.operation, defaults)

    def _decoded(self, name: str, values: Values) -> Values:
        if not isinstance(values, list) or label_key(name) not in self._texts:
            return values
        try:
            return [value.decode() if isinstance(value, bytes) else value for value in values]
        except UnicodeDecodeError as error:
            raise InvalidInput(
                f"inputs.{name}: {quote(error.object)} is not UTF-8; encode text as that"
            ) from None

    def _run(self, calls: Sequence[Call]) -> list[Outputs]:
        results = []
        for result in self._predictor.run(calls):
            if isinstance(result, Exception):
                raise result
            results.append(result)
        return results

    def _whole_answer(self, call: Call, outputs: Outputs) -> Answer:
        locate = partial(self._predictor.locate, call)
        return Answer(self._source, call.weights, outputs, _counts(call), slice(0, call.rows), locate)

    def _split(self, call: Call, outputs: Outputs, sizes: Sequence[int]) -> list[Answer]:
        """Share a call's outputs out among the requests that were merged into it."""
        if len(sizes) == 1:
            return [self._whole_answer(call, outputs)]
        locate = partial(self._predictor.locate, call)
        positions = locate() if any(_counts(call).values()) else {}
        answers = []
        start = 0
        for size, counts in zip(sizes, counts_by_request(positions, sizes), strict=True):
            rows = slice(start, start + size)
            own = {name: values[rows] for name, values in outputs.items()}
            answers.append(
                Answer(self._source, weights_of_rows(call.weights, rows), own, counts, rows, locate)
            )
            start += size
        return answers


def _counts(call: Call) -> Counts:
    return {"blanks": call.blanks, "unseen": call.unseen, "outside": call.outside}

"""Logs the predictions of the models that ask for it, without ever delaying a reply.

A call only puts references to its arrays into a bounded buffer. A thread turns them into Parquet files. When
the buffer is full or the store fails, rows are dropped and counted.
"""

import atexit
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import structlog
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from yoto_engine.formats.calls import Call, Outputs
from yoto_engine.formats.ports import COLUMNS, Inputs, is_column, port_type
from yoto_engine.formats.ports.column import plain_cells
from yoto_spec.datasets import label_key
from yoto_spec.model.manifest import Operation, Port
from yoto_spec.model.monitoring import row_id
from yoto_store.blob.predictions import PredictionStore

if TYPE_CHECKING:
    import pyarrow as pa

log = structlog.get_logger()

FLUSH_SECONDS = 5.0
MOST_BUFFERED_BYTES = 64 * 2**20
#: Python's objects take about this many times the bytes of a request, and this many more for each call.
_GROWTH, _OVERHEAD = 4, 1024
_MICROSECONDS_PER_DAY = 86_400e6


class LoggedCall(NamedTuple):
    """An answered call, which may be several merged requests."""

    model: str
    version: int
    operation: Operation
    id_column: str
    #: How λ was chosen, such as `preset:safe`.
    choice: str
    inputs: Inputs
    call: Call
    outputs: Outputs


class PredictionLog(Collector):
    """One process's writer. It starts its thread with the first row, and any thread may add rows."""

    def __init__(self, store: PredictionStore) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._buffer: list[tuple[float, LoggedCall]] = []
        self._bytes = 0
        self._half_full = threading.Event()
        self._thread: threading.Thread | None = None
        #: Rows by model and by `written`, `dropped` or `no_id`.
        self._rows: Counter[tuple[str, str]] = Counter()
        self._last_failure = ""

    def add(self, logged: LoggedCall, size: int) -> None:
        """Buffer a call whose requests took `size` bytes to send."""
        with self._lock:
            if self._bytes > MOST_BUFFERED_BYTES:
                self._rows[logged.model, "dropped"] += logged.call.rows
                return
            self._buffer.append((time.time(), logged))
            self._bytes += _GROWTH * size + _OVERHEAD
            if self._bytes > MOST_BUFFERED_BYTES / 2:
                self._half_full.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_flushing, name="log", daemon=True)
                self._thread.start()
                atexit.register(self.flush)

    def flush(self) -> None:
        """Write what is buffered now. If an earlier write hangs, this gives up after a while."""
        if not self._writing.acquire(timeout=FLUSH_SECONDS):
            return
        try:
            with self._lock:
                buffer, self._buffer, self._bytes = self._buffer, [], 0
            groups = defaultdict(list)
            for moment, logged in buffer:
                groups[logged.model, logged.version, id(logged.operation), logged.id_column].append(
                    (moment, logged)
                )
            for group in groups.values():
                self._write(*zip(*group, strict=True))
        finally:
            self._writing.release()

    def collect(self) -> Iterator[Metric]:
        rows = CounterMetricFamily(
            "yoto_logged_rows",
            "Rows for the prediction log, by what became of them.",
            labels=["model", "result"],
        )
        with self._lock:
            for labels, count in self._rows.items():
                rows.add_metric(labels, count)
        yield rows

    def _keep_flushing(self) -> None:
        while True:
            self._half_full.wait(FLUSH_SECONDS)
            self._half_full.clear()
            self.flush()

    def _write(self, moments: Sequence[float], calls: Sequence[LoggedCall]) -> None:
        model, rows = calls[0].model, sum(each.call.rows for each in calls)
        try:
            table = _table(moments, calls)
            table = table.filter(table["id"].is_valid())
            if len(table):
                self._store.add(model, "predictions", table)
            counts = {"written": len(table), "no_id": rows - len(table)}
            self._last_failure = ""
        except Exception as error:  # whatever it is, it must not end the thread
            counts = {"dropped": rows}
            cause = (
                "logging needs pyarrow, which the full image has"
                if type(error) is ModuleNotFoundError
                else str(error)
            )
            if cause != self._last_failure:
                self._last_failure = cause
                log.warning("dropping rows of the prediction log", model=model, cause=cause)
        with self._lock:
            self._rows.update({(model, result): count for result, count in counts.items()})


def is_loggable(operation: Operation) -> bool:
    """Whether all of an operation's inputs are columns of a table: numbers, dates, categories or text."""
    return all(port_type(port).takes_text for port in operation.inputs)


def logged_type(port: Port) -> "pa.DataType":
    """The type of an input's column in the log."""
    import pyarrow as pa

    return {"number": pa.float64(), "date": pa.timestamp("us")}.get(port.type, pa.string())


def _table(moments: Sequence[float], calls: Sequence[LoggedCall]) -> "pa.Table":
    """A row for each prediction. The calls are all to one operation of one version."""
    import pyarrow as pa

    first, rows = calls[0], [each.call.rows for each in calls]
    columns = {
        "id": pa.array(map(row_id, _sent(calls, first.id_column)), pa.string()),
        "time": pa.array(
            np.repeat(np.multiply(moments, 1e6), rows).astype(np.int64), pa.timestamp("us", "UTC")
        ),
        "version": np.full(sum(rows), first.version),
        "choice": pa.array([each.choice for each in calls]).take(np.repeat(np.arange(len(calls)), rows)),
    }
    for term in first.call.weights:
        weights = (each.call.weights[term] for each in calls)
        by_row = (
            each if type(each) is list else [each] * count for each, count in zip(weights, rows, strict=True)
        )
        columns[f"weights.{term}"] = pa.array(list(chain.from_iterable(by_row)), pa.float64())

    # Numbers and dates are logged as the model read them, and the rest as it was sent.
    names = [port.name for port in first.operation.inputs if is_column(port)]
    matrix = np.concatenate([each.call.arrays[COLUMNS] for each in calls]) if names else np.empty((0, 0))
    for port in first.operation.inputs:
        if port.type == "number":
            values = pa.array(matrix[:, names.index(port.name)], from_pandas=True)
        elif port.type == "date":
            microseconds = (matrix[:, names.index(port.name)] * _MICROSECONDS_PER_DAY).round()
            values = (
                pa.array(microseconds, from_pandas=True).cast(pa.int64(), safe=False).cast(logged_type(port))
            )
        elif port_type(port).takes_text:
            values = as_text(_sent(calls, port.name))
        else:
            continue
        columns[f"inputs.{port.name}"] = values

    for port in first.operation.outputs:
        parts: list[Any] = [each.outputs[port.name] for each in calls]
        if port.type == "category":
            columns[f"outputs.{port.name}"] = as_text(list(chain.from_iterable(map(plain_cells, parts))))
        elif port.type == "number":
            columns[f"outputs.{port.name}"] = np.concatenate(parts)
        elif port.labels:  # probabilities
            flat = np.concatenate(parts).reshape(-1)
            columns[f"outputs.{port.name}"] = pa.FixedSizeListArray.from_arrays(flat, len(port.labels))
    return pa.table(columns)


def as_text(values: Sequence[object]) -> "pa.Array":
    """Values of any type as a column of text. None and NaN are blanks."""
    import pyarrow as pa

    try:
        return pa.array(values, pa.string())
    except (pa.ArrowException, UnicodeError):
        return pa.array([_text(value) for value in values], pa.string())


def _text(value: object) -> str | None:
    if value is None or value != value:
        return None
    raw = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return raw.decode(errors="replace")


def _sent(calls: Sequence[LoggedCall], name: str) -> list[object]:
    """A column of the calls' inputs as it was sent. It is blank for a call that has no such column."""
    column: list[object] = []
    for each in calls:
        if isinstance(each.inputs, dict):
            values: Any = _lookup(each.inputs, name)
            is_sequence = type(values) is list or (isinstance(values, np.ndarray) and values.ndim > 0)
            is_whole = is_sequence and len(values) == each.call.rows
            column.extend(plain_cells(values) if is_whole else [None] * each.call.rows)
        else:
            column.extend(_lookup(row, name) for row in each.inputs)
    return column


def _lookup(given: Any, name: str) -> object:
    """The value under a name, however its key is spelt."""
    if name in given:
        return given[name]
    key = label_key(name)
    return next((value for spelt, value in given.items() if label_key(spelt) == key), None)

"""Outcomes, and joining them to the logged predictions that they belong to."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import sqrt

import numpy as np
import pyarrow as pa

from yoto_engine.formats.ports import UNSEEN, port_type
from yoto_engine.formats.ports.column import ColumnPort
from yoto_service.inference.prediction_log import as_text, logged_type
from yoto_spec.datasets import Label, label_key
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.manifest import Operation
from yoto_spec.model.monitoring import OutcomeCounts, row_id

Columns = Mapping[str, Sequence[Label | None]]

#: Only about this many of the newest outcomes are joined.
_MOST_OUTCOMES = 1_000_000
#: An outcome belongs to a prediction made before it was posted, by clocks that may differ this much.
_CLOCK_SKEW = timedelta(minutes=1)
#: A decision is neglected if its rows get outcomes at under this share of the others' rate.
_FAIR_SHARE = 2 / 3


def outcome_table(columns: Columns, id_column: str, operation: Operation) -> pa.Table:
    """Check posted outcomes, and give them as they are stored: `id`, `posted` and `outcomes.<column>`."""
    given = {label_key(name): values for name, values in columns.items()}
    if label_key(id_column) not in given:
        raise InvalidInput(f"outcomes.{id_column} is missing; give each row the id that its prediction had")
    ids = [row_id(value) for value in given.pop(label_key(id_column))]
    if None in ids:
        raise InvalidInput(f"outcomes.{id_column}[{ids.index(None)}]: give text or a whole number")
    if any(len(values) != len(ids) for values in given.values()):
        raise InvalidInput("outcomes: the columns differ in length; give one value per row in each")
    targets = {
        label_key(kind.name): kind
        for kind in map(port_type, operation.outputs)
        if isinstance(kind, ColumnPort)
    }
    if not targets.keys() & given.keys():
        raise InvalidInput(f"outcomes: no column is a target of the model; add {' or '.join(targets)}")
    stored = {
        f"outcomes.{name}": as_text(_read_target(targets[name], values) if name in targets else values)
        for name, values in given.items()
    }
    posted = pa.array([datetime.now(UTC)] * len(ids), pa.timestamp("us", "UTC"))
    return pa.table({"id": pa.array(ids, pa.string()), "posted": posted, **stored})


def _read_target(kind: ColumnPort, values: Sequence[Label | None]) -> Sequence[object]:
    """A target's values as the model spells them. A bad one that was kept would spoil later measurements."""
    try:
        numbers = np.asarray(kind.read_column(list(values)), float)
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("inputs.", "outcomes.", 1)) from None
    labels = kind.port.labels
    if labels is None:
        if len(huge := np.flatnonzero(np.abs(numbers) > np.finfo(np.float32).max)):
            raise InvalidInput(
                f"outcomes.{kind.name}[{huge[0]}]: it is too large to measure with; correct it"
            )
        return list(numbers.tolist())
    if UNSEEN in numbers:
        row = int(np.argmax(numbers == UNSEEN))
        raise InvalidInput(
            f"outcomes.{kind.name}[{row}]: {quote(values[row])} is not a class of the model; "
            f"{suggest(str(values[row]), map(str, labels))}"
        )
    return [None if np.isnan(index) else labels[int(index)] for index in numbers]


@dataclass(frozen=True)
class Window:
    """The newest predictions that have an outcome."""

    #: Their inputs and outcomes, under the columns' own names.
    table: pa.Table
    #: When the newest outcome was posted.
    outcomes_until: datetime | None = None
    #: What became of the outcomes that were posted since the last window.
    counts: OutcomeCounts = field(default_factory=OutcomeCounts)
    #: A decision whose rows get outcomes much less often than the others, such as `churn = no`.
    neglected: str | None = None


def join(
    predictions: Iterable[pa.Table],
    outcomes: Iterable[pa.Table],
    operation: Operation,
    size: int,
    since: datetime | None,
) -> Window:
    """Join tables that come newest first, and keep `size` rows that have the inputs of `operation`.

    Only the outcomes that were posted after `since` are counted.
    """
    posted = _in_order_of_posting(outcomes)
    if posted is None:
        return Window(pa.table({}))
    ids, times = posted["id"].to_pylist(), posted["posted"].to_pylist()
    first_new = 0 if since is None else bisect_right(times, since)
    new_ids = set(ids[first_new:]).difference(ids[:first_new])
    waiting = {key: row for row, key in enumerate(ids)}  # the last outcome for each id

    parts: list[pa.Table] = []
    decisions, found = _Decisions(operation), 0
    for table in predictions:
        # Once the window is full, reading on only tells late outcomes from unknown ones.
        if not waiting or (found >= size and waiting.keys().isdisjoint(new_ids)):
            break
        rows, outcome_rows = _take_waiting(table, waiting, times)
        if found >= size or not _has_inputs(table, operation):
            continue
        if rows or parts:
            decisions.add(table, rows)
        if rows:
            columns = ["id", "time", *(f"inputs.{port.name}" for port in operation.inputs)]
            parts.append(table.select(columns).take(rows).append_column("outcome", [outcome_rows]))
            found += len(rows)

    table, joined = pa.table({}), 0
    if parts:
        kept = pa.concat_tables(parts).sort_by("time")[-size:]
        table, joined = _with_outcomes(kept, posted), len(new_ids.intersection(kept["id"].to_pylist()))
    unknown = len(new_ids & waiting.keys())
    counts = OutcomeCounts(
        joined=joined,
        late=len(new_ids) - joined - unknown,
        repeated=len(ids) - first_new - len(new_ids),
        unknown=unknown,
    )
    return Window(table, times[-1], counts, decisions.neglected())


def _in_order_of_posting(outcomes: Iterable[pa.Table]) -> pa.Table | None:
    tables, rows = [], 0
    for table in outcomes:
        tables.append(table)
        rows += len(table)
        if rows >= _MOST_OUTCOMES:
            break
    return pa.concat_tables(tables[::-1], promote_options="default").sort_by("posted") if rows else None


def _take_waiting(
    table: pa.Table, waiting: dict[str, int], times: Sequence[datetime]
) -> tuple[list[int], list[int]]:
    """The rows of a table of predictions that have a waiting outcome, and those outcomes' rows.

    Those outcomes are removed from `waiting`, so each goes to the newest prediction with its id.
    """
    ids = table["id"].to_pylist()
    candidates = [row for row in reversed(range(len(ids))) if ids[row] in waiting]
    made = table["time"].take(pa.array(candidates, pa.int64())).to_pylist()
    rows, outcome_rows = [], []
    for row, time in zip(candidates, made, strict=True):
        if ids[row] in waiting and time <= times[waiting[ids[row]]] + _CLOCK_SKEW:
            rows.append(row)
            outcome_rows.append(waiting.pop(ids[row]))
    return rows[::-1], outcome_rows[::-1]


def _has_inputs(table: pa.Table, operation: Operation) -> bool:
    """Whether the version that logged a table took all the inputs of another, with the same types."""
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    return all(types.get(f"inputs.{port.name}") == logged_type(port) for port in operation.inputs)


def _with_outcomes(kept: pa.Table, posted: pa.Table) -> pa.Table:
    """The inputs and the outcomes side by side. An input that was also posted keeps its logged value."""
    inputs, results = _columns(kept, "inputs."), _columns(posted.take(kept["outcome"]), "outcomes.")
    taken = set(map(label_key, inputs))
    return pa.table(inputs | {name: values for name, values in results.items() if name not in taken})


def _columns(table: pa.Table, prefix: str) -> dict[str, pa.ChunkedArray]:
    return {name.removeprefix(prefix): table[name] for name in table.column_names if name.startswith(prefix)}


class _Decisions:
    """Counts how often each predicted class was logged, and how often it got an outcome."""

    def __init__(self, operation: Operation) -> None:
        self._outputs = [port.name for port in operation.outputs if port.type == "category"]
        self._logged: dict[str, Counter[str]] = defaultdict(Counter)
        self._joined: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, table: pa.Table, joined_rows: Sequence[int]) -> None:
        for output in self._outputs:
            if f"outputs.{output}" in table.column_names:
                values = table[f"outputs.{output}"].to_pylist()
                self._logged[output].update(values)
                self._joined[output].update(values[row] for row in joined_rows)

    def neglected(self) -> str | None:
        for output, logged in self._logged.items():
            joined = self._joined[output]
            for value, count in logged.items():
                others = logged.total() - count
                expected = count * (joined.total() - joined[value]) / max(others, 1)
                # The second bound keeps chance from accusing a rare decision.
                if joined[value] < min(_FAIR_SHARE * expected, expected - 2 * sqrt(expected)):
                    return f"{output} = {value}"
        return None

"""The first pass over a source: each column is surveyed, and its text is kept on disk for the second."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import Chunk, ReadContext
from yoto_engine.ingest.readers.dispatch import read_source
from yoto_engine.ingest.typing.column_plans import ColumnPlan
from yoto_engine.ingest.typing.column_stats import ColumnStats
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote

_TOTALS = {"total", "totals", "grand total", "sum", "gesamt", "summe"}


class Spool:
    """A source that has been read once: its surveys, and its chunks on disk."""

    def __init__(self, source: Path, filename: str, reading: ReadContext) -> None:
        self.rows = 0
        self.surveys: dict[str, ColumnStats] = {}
        self._path = reading.scratch / "spool"
        self._chunks = 0
        names: dict[str, None] = {}
        with (
            pa.OSFile(str(self._path), "w") as file,
            closing(read_source(source, filename, reading)) as chunks,
        ):
            for chunk in chunks:
                columns = {name: _encode(array) for name, array in chunk.columns.items()}
                for name, column in columns.items():
                    if pa.types.is_dictionary(column.type):
                        if name not in self.surveys:
                            self.surveys[name] = ColumnStats(reading.options)
                        self.surveys[name].add(column, chunk.rows)
                batch = pa.record_batch({"": chunk.rows, **columns})
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    writer.write_batch(batch)
                names |= dict.fromkeys(columns)
                self.rows += len(chunk.rows)
                self._chunks += 1
                reading.limits.check("max_unpacked_bytes", 4 * self.rows * len(names), "the unpacked size")
        if not self.rows or not names:
            raise InvalidInput(
                "the file has no rows of data; it needs a row of column names and rows below it"
            )
        for name in reading.unnamed & self.surveys.keys():
            if not self.surveys[name].filled:
                del self.surveys[name], names[name]
        self.names = list(names)
        if not reading.image_shapes:
            _refuse_totals(chunk)

    def read(self, plans: dict[str, ColumnPlan]) -> Iterator[dict[str, pa.Array]]:
        """Each chunk's columns as dictionaries of typed values, but pictures as they are."""
        with pa.OSFile(str(self._path)) as file:
            for _ in range(self._chunks):
                [batch] = pa.ipc.open_stream(file)
                found = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = {
                    n: found[n] if n in found else _encode(pa.repeat("", len(batch))) for n in self.names
                }
                yield {
                    n: _convert(array, plans[n], self.surveys[n].filled == self.rows) if n in plans else array
                    for n, array in columns.items()
                }


def _encode(array: pa.Array) -> pa.Array:
    """Text as a dictionary, so that each rule runs once for each distinct value."""
    if not pa.types.is_string(array.type):
        return array
    encoded = array.dictionary_encode()
    return pa.DictionaryArray.from_arrays(encoded.indices, vectors.trim(encoded.dictionary), safe=False)


def _convert(array: pa.DictionaryArray, plan: ColumnPlan, is_full: bool) -> pa.DictionaryArray:
    values, column = array.dictionary, plan.column
    if not is_full and (blank := vectors.blanks(values, plan.blanks)).any():
        values = pc.if_else(blank, None, values)
    if column.type == "number":
        values = pa.array(vectors.numbers(values, column.decimal), from_pandas=True)
    elif column.type == "date":
        values = pa.array(vectors.dates(values, column.date_order), from_pandas=True)
    return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)


def _refuse_totals(last: Chunk) -> None:
    for array in last.columns.values():
        if text := array[-1].as_py().strip():
            if label_key(text).rstrip(":") in _TOTALS and pc.sum(pc.equal(array, array[-1])).as_py() == 1:
                raise InvalidInput(f"row {last.rows[-1]} ({quote(text)}) sums up the other rows; delete it")
            return

"""The first pass over a source: each column's statistics are gathered, and its text is kept on disk."""

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import Chunk, ReadContext
from yoto_engine.ingest.footers import without_footer
from yoto_engine.ingest.typing.column_plans import ColumnPlan
from yoto_engine.ingest.typing.column_stats import ColumnStats
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput


class Spool:
    """A source that has been read once: the statistics of its columns, and its chunks on disk."""

    def __init__(
        self,
        chunks: Generator[Chunk, None, None],
        context: ReadContext,
        *,
        may_have_footer: bool = True,
    ) -> None:
        self.rows = 0
        self.stats: dict[str, ColumnStats] = {}
        self._context = context
        self._path = context.scratch.new_file()
        self._chunks = 0
        self._names: dict[str, None] = {}
        self._affixes = {label_key(name): each for name, each in context.options.strip.items()}
        self._types = dict.fromkeys(self._affixes, "number")
        self._types |= {label_key(name): kind for name, kind in context.options.types.items()}
        with pa.OSFile(str(self._path), "w") as file, closing(chunks):
            for chunk in without_footer(chunks, self.stats, context) if may_have_footer else chunks:
                batch = self._add(chunk)
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    writer.write_batch(batch)
        for name in context.unnamed & self.stats.keys():
            if not self.stats[name].filled:
                del self.stats[name], self._names[name]
        self.names = list(self._names)
        if not self.rows or not self.names:
            raise InvalidInput(
                "the file has no rows of data; it needs a row of column names and rows below it"
            )

    def read(self, plans: Mapping[str, ColumnPlan]) -> Iterator[dict[str, pa.Array]]:
        """The second pass: each chunk's columns as dictionaries of typed values, but pictures as they are."""
        with pa.OSFile(str(self._path)) as file:
            for _ in range(self._chunks):
                [batch] = pa.ipc.open_stream(file)
                found = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = {}
                for name in self.names:
                    array = found[name] if name in found else _encode(pa.repeat("", len(batch)), [])
                    if name in plans:
                        array = _convert(array, plans[name], self.stats[name].filled == self.rows)
                    columns[name] = array
                yield columns

    def _add(self, chunk: Chunk) -> pa.RecordBatch:
        columns = dict(chunk.columns)
        for name, array in chunk.columns.items():
            if pa.types.is_string(array.type):
                if name not in self.stats:
                    self.stats[name] = ColumnStats(self._context.options, self._types.get(label_key(name)))
                columns[name] = _encode(array, self._affixes.get(label_key(name), []))
                self.stats[name].add(columns[name], chunk.rows)
        self._names |= dict.fromkeys(columns)
        self.rows += len(chunk.rows)
        self._chunks += 1
        self._context.limits.check(
            "max_unpacked_bytes", 4 * self.rows * len(self._names), "the unpacked size"
        )
        return pa.record_batch({"": chunk.rows, **columns})


def _encode(array: pa.Array, affixes: list[str]) -> pa.DictionaryArray:
    """Trimmed text as a dictionary, so that each rule runs once for each distinct value."""
    encoded = array.dictionary_encode()
    texts = vectors.trim(encoded.dictionary)
    if affixes:
        affix = "|".join(map(re.escape, sorted(affixes, key=len, reverse=True)))
        number = r"[^\pL]*?\d[^\pL]*?"
        texts = pc.replace_substring_regex(texts, rf"^(?:{affix})?\s*({number})\s*(?:{affix})?$", r"\1")
    return pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)


def _convert(array: pa.DictionaryArray, plan: ColumnPlan, is_full: bool) -> pa.DictionaryArray:
    values, column = array.dictionary, plan.column
    if not is_full and (blank := vectors.blanks(values, plan.blanks)).any():
        values = pc.if_else(blank, None, values)
    if column.type == "number":
        values = pa.array(vectors.numbers(values, column.decimal), from_pandas=True)
    elif column.type == "date":
        values = pa.array(vectors.dates(values, column.date_order), from_pandas=True)
    return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)

"""Formats that name and type their own cells: JSON Lines and Parquet. Their values are spelt out as text, so
that every format is typed by the same rules."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from yoto_engine.formats.cells import PADDING
from yoto_engine.ingest.chunks import CELL_BYTES, CHUNK_BYTES, Chunk, ReadContext, Row, chunk_bytes, gather
from yoto_engine.ingest.readers.csv import lines
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote

# Whole numbers stay text, so that no id is too long; and NaN, which Python writes, is a blank.
_parse_json = json.JSONDecoder(parse_int=str, parse_constant=str).decode


def read_json_lines(path: Path, reading: ReadContext) -> Iterator[Chunk]:
    names: list[str] = []
    places: dict[str, int] = {}

    def place(key: str) -> int:
        if (same := label_key(key)) not in places:
            places[same] = len(names)
            names.append(key.strip() or "column")
            reading.limits.check("max_columns", len(names), "the number of columns")
        return places[same]

    def rows(text: Iterator[str]) -> Iterator[Row]:
        keys: list[str] = []
        order: list[int] = []
        for number, line in enumerate(text, 1):
            if not line.strip(PADDING):
                continue
            record = _record(line, number)
            if list(record) != keys:
                keys, order = list(record), [place(key) for key in record]
                if len(set(order)) < len(order):
                    raise InvalidInput(
                        f"row {number} has two keys that differ only by case or padding; rename one"
                    )
            row = [""] * len(names)
            for at, value in zip(order, record.values(), strict=True):
                if isinstance(value, dict | list):
                    raise InvalidInput(
                        f"column {quote(names[at])}, row {number}: a list or object is not a cell; "
                        f"give each value a key of its own"
                    )
                row[at] = reading.spell(value)
            yield number, row

    with closing(lines(path, reading)) as text:
        yield from gather(rows(text), names)


def _record(line: str, number: int) -> dict[str, object]:
    try:
        record = _parse_json(line.strip(PADDING))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InvalidInput(f"row {number} is not a JSON object; JSON Lines has one whole object on each line")
    return record


def read_parquet(path: Path, reading: ReadContext) -> Iterator[Chunk]:
    with pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    names = reading.name_columns(schema.names)
    packed = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
    size = max(packed, 8 * metadata.num_rows * len(names))
    reading.limits.check("max_unpacked_bytes", size, "the unpacked size of the file")
    plain = [at for at, field in enumerate(schema) if _is_plain(field.type)]
    for at in sorted(set(range(len(names))) - set(plain)):
        reading.notes.append(
            f"left out column {quote(names[at])}, which holds {quote(str(schema.types[at]))}"
        )
    in_memory = size + CELL_BYTES * metadata.num_rows * len(names)
    step = max(1, chunk_bytes(len(names)) * metadata.num_rows // max(1, in_memory))
    done = unpacked = 0
    # Strings stay in their dictionaries until their size is known: one long value may fill every row.
    with pq.ParquetFile(
        path, read_dictionary=range(metadata.num_columns), pre_buffer=False, buffer_size=2**16
    ) as file:
        for batch in file.iter_batches(step, use_threads=False):
            size = sum(_text_bytes(batch.column(at)) for at in plain)
            reading.limits.check(
                "max_unpacked_bytes", unpacked := unpacked + size, "the unpacked size of the file"
            )
            for part in np.array_split(np.arange(len(batch)), min(len(batch), 1 + size // CHUNK_BYTES)):
                columns = {
                    names[at]: _spell(batch.column(at).slice(part[0], len(part)), reading) for at in plain
                }
                yield Chunk(part + done + 1, columns)
            done += len(batch)


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType))


def _text_bytes(array: pa.Array) -> int:
    if not pa.types.is_dictionary(array.type):
        return 0
    return int(pc.sum(pc.binary_length(array.dictionary.cast(pa.string())).take(array.indices)).as_py() or 0)


def _spell(array: pa.Array, reading: ReadContext) -> pa.Array:
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("us"), safe=False)  # UTC, if it has a zone
    texts = array.cast(pa.string()).fill_null("")
    texts.validate(full=True)
    if reading.options.decimal == "," and (
        pa.types.is_floating(array.type) or pa.types.is_decimal(array.type)
    ):
        return pc.replace_substring(texts, ".", ",")
    return texts

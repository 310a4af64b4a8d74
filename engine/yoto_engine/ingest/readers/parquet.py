"""Parquet. Values are spelt out as text, so that every format is typed by the same rules."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from yoto_engine.ingest.chunks import CELL_BYTES, CHUNK_BYTES, Chunk, ReadContext, chunk_bytes
from yoto_spec.datasets import label_key
from yoto_spec.errors import quote

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_parquet(path: Path, context: ReadContext) -> Iterator[Chunk]:
    with pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    names = context.name_columns(schema.names)
    context.categorical.update(names[at] for at in _categorical(metadata))
    packed = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
    size = max(packed, 8 * metadata.num_rows * len(names))
    context.limits.check("max_unpacked_bytes", size, "the unpacked size of the file")
    # Spelling out lists is slow, and few jobs want them, so they are kept only if `types` names them.
    asked = set(map(label_key, context.options.types))
    lists = {at for at, field in enumerate(schema) if pa.types.is_nested(field.type)}
    plain = [
        at
        for at, field in enumerate(schema)
        if _is_plain(field.type) or (at in lists and label_key(names[at]) in asked)
    ]
    for at in sorted(set(range(len(names))) - set(plain)):
        fix = "; give it the type text in `types` to keep it as JSON" if at in lists else ""
        context.notes.append(
            f"left out column {quote(names[at])}, which holds {quote(str(schema.types[at]))}{fix}"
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
            unpacked += size
            context.limits.check("max_unpacked_bytes", unpacked, "the unpacked size of the file")
            for part in np.array_split(np.arange(len(batch)), min(len(batch), 1 + size // CHUNK_BYTES)):
                columns = {
                    names[at]: _spell(batch.column(at).slice(part[0], len(part)), context) for at in plain
                }
                yield Chunk(part + done + 1, columns)
            done += len(batch)


def _categorical(metadata: pq.FileMetaData) -> list[int]:
    """The places of the columns that were written as categorical. Arrow restores that only for text."""
    if not (written := (metadata.metadata or {}).get(b"ARROW:schema")):
        return []
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
    if schema.names != metadata.schema.to_arrow_schema().names:  # left over from an earlier file
        return []
    return [at for at, field in enumerate(schema) if pa.types.is_dictionary(field.type)]


def _is_plain(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return not (pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType))


def _text_bytes(array: pa.Array) -> int:
    if not pa.types.is_dictionary(array.type):
        return 0
    return int(pc.sum(pc.binary_length(array.dictionary.cast(pa.string())).take(array.indices)).as_py() or 0)


def _spell(array: pa.Array, context: ReadContext) -> pa.Array:
    if pa.types.is_nested(array.type):
        encode = json.JSONEncoder(separators=(",", ":"), default=str).encode
        return pa.array(["" if cell is None else encode(cell) for cell in array.to_pylist()], pa.string())
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("us"), safe=False)  # UTC, if it has a zone
    elif pa.types.is_duration(array.type):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        array = pc.divide(ticks, _TICKS_PER_SECOND[array.type.unit])
    texts = array.cast(pa.string()).fill_null("")
    if pa.types.is_time(array.type):
        texts = pc.replace_substring_regex(texts, r"\.0+$", "")
    texts.validate(full=True)
    has_fraction = pa.types.is_floating(array.type) or pa.types.is_decimal(array.type)
    if has_fraction and context.options.decimal == ",":
        return pc.replace_substring(texts, ".", ",")
    return texts

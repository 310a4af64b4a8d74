"""Changing how a stored table is read when the uploaded file is not at hand.

Text is stored as written, so it can become any type. Numbers and dates have lost their spelling, so only
whole numbers can become something else. Any other change needs the file.
"""

from collections.abc import Generator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yoto_engine.formats import cells
from yoto_engine.ingest.chunks import Chunk, ReadContext
from yoto_engine.ingest.pipeline import add_profile, open_writer, write_table
from yoto_engine.ingest.scratch import Scratch
from yoto_engine.ingest.spool import Spool
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Column, ColumnType, Profile, ReadOptions
from yoto_spec.errors import InvalidInput, quote

_COLUMN_OPTIONS = {"types", "strip", "decimal", "date_order", "missing"}


def retype(source: Path, profile: Profile, target: Path, *, changes: ReadOptions, limits: Limits) -> Profile:
    """Write the table at `source` to `target`, with the columns that `changes` concerns read again."""
    types = {profile.column(name, "types").name: kind for name, kind in changes.types.items()}
    stripped = {profile.column(name, "strip").name for name in changes.strip}
    again = [
        column.name
        for column in profile.columns
        if column.unsettled or column.name in stripped or types.get(column.name, column.type) != column.type
    ]
    _check_options(profile, changes, again)
    for name in again:
        _check_column(profile.column(name, "types"), types.get(name))
    # Giving a column its own type only makes it an ordinary column.
    columns = {
        column.name: column.model_copy(update={"identifier": False}) if column.name in types else column
        for column in profile.columns
    }
    notes = [note for note in profile.notes if not any(f"column {quote(name)}" in note for name in again)]
    with Scratch() as scratch, pq.ParquetFile(source) as stored:
        changed = None
        if again:
            # Whatever was stored as a label stays one, even `NA`.
            options = {"types": {n: types[n] for n in again if n in types}, "not_missing": list(cells.BLANKS)}
            context = ReadContext(
                changes.model_copy(update=options), limits, scratch, decimal_point="doubtful"
            )
            spool = Spool(_as_text(stored, again), context, may_have_footer=False)
            path = scratch.new_file()
            found = write_table(spool, path, context)
            columns |= {column.name: column for column in found.columns}
            notes += found.notes
            changed = scratch.enter_context(pq.ParquetFile(path))
        _splice(stored, changed, list(columns.values()), target)
    return Profile(rows=profile.rows, columns=list(columns.values()), notes=notes)


def _check_options(profile: Profile, changes: ReadOptions, again: list[str]) -> None:
    allowed = _COLUMN_OPTIONS if again else _COLUMN_OPTIONS - {"missing"}
    if others := sorted(set(changes.model_dump(exclude_defaults=True)) - allowed):
        raise _needs_file(f"`{others[0]}` cannot change")
    for column in profile.columns:
        if column.type == "number" and changes.decimal not in (None, column.decimal) and not again:
            raise _needs_file(f"the decimal mark of {quote(column.name)} cannot change")
        if column.type == "date" and changes.date_order not in (None, column.date_order) and not again:
            raise _needs_file(f"the order of the dates in {quote(column.name)} cannot change")


def _check_column(column: Column, wanted: ColumnType | None) -> None:
    if column.type in ("date", "image") or wanted == "image" or column.odd_cells:
        raise _needs_file(f"{quote(column.name)} cannot become a {wanted or 'number'} column")


def _needs_file(what: str) -> InvalidInput:
    return InvalidInput(f"{what}, because this dataset's file was not kept; upload it again with the options")


def _as_text(stored: pq.ParquetFile, names: list[str]) -> Generator[Chunk, None, None]:
    """Some columns as text, with one chunk for each row group."""
    places = [stored.schema_arrow.names.index(name) for name in names]
    done = 0
    for group in range(stored.num_row_groups):
        table = stored.reader.read_row_group(group, places)
        columns = {name: _spell(table[name].combine_chunks(), name) for name in names}
        yield Chunk(np.arange(len(table)) + done + 1, columns)
        done += len(table)


def _spell(array: pa.Array, name: str) -> pa.Array:
    if pa.types.is_floating(array.type):
        try:
            array = array.cast(pa.int64())
        except pa.ArrowInvalid:  # 1.10 and 1.1 are one number, but would be two labels
            raise _needs_file(f"the fractions in {quote(name)} cannot be spelt as they were") from None
    return array.cast(pa.string()).fill_null("")


def _splice(
    stored: pq.ParquetFile, changed: pq.ParquetFile | None, columns: list[Column], target: Path
) -> None:
    """Write the stored table with some columns replaced. Both files have the same row groups."""
    files = [stored] if changed is None else [stored, changed]
    schema = pa.schema({field.name: field.type for file in files for field in file.schema_arrow})
    with open_writer(target, schema, (column.name for column in columns if column.type != "image")) as writer:
        for group in range(stored.num_row_groups):
            tables = [file.read_row_group(group) for file in files]
            arrays = {name: table[name] for table in tables for name in table.column_names}
            writer.write_table(pa.table(arrays, schema))
        add_profile(writer, stored.metadata.num_rows, columns)

"""Any table or set of pictures, into one typed Parquet file and its profile.

The first pass gathers statistics of each column and spools its text to disk. The second converts the spool by
what the whole file showed, so a surprise in the last row counts as much as one in the first.

In the Parquet file, numbers and dates (days since 1970) are float64, categories and text are strings as
written, and blanks are null. Pictures are their encoded files, or fixed-size pixels if they came as an array.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yoto_engine.ingest.chunks import ReadContext
from yoto_engine.ingest.readers.dispatch import read_source
from yoto_engine.ingest.scratch import Scratch
from yoto_engine.ingest.spool import Spool
from yoto_engine.ingest.typing.column_plans import ColumnPlan, plan_columns
from yoto_engine.ingest.typing.column_types import given_types, refine
from yoto_engine.ingest.typing.distinct import DistinctCounter
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Column, Profile, ReadOptions

#: The hashes that all columns together may keep to count their distinct values.
HASHES = 2**22


def ingest(source: Path, target: Path, *, filename: str, options: ReadOptions, limits: Limits) -> Profile:
    """Read the file or folder at `source`, which the user calls `filename`, and write `target`."""
    with Scratch() as scratch:
        context = ReadContext(options, limits, scratch)
        return write_table(Spool(read_source(source, filename, context), context), target, context)


def write_table(spool: Spool, path: Path, context: ReadContext) -> Profile:
    """The second pass: decide each column's type, and write the converted chunks."""
    plans = plan_columns(spool.stats, given_types(spool.names, context), context, {})
    counters = {name: DistinctCounter(min(2**16, HASHES // len(plans))) for name in plans}
    with ExitStack() as stack:
        writer = None
        for columns in spool.read(plans):
            for name, counter in counters.items():
                values, codes = columns[name].dictionary, columns[name].indices
                counter.add(values, np.bincount(codes.to_numpy(), minlength=len(values)))
                columns[name] = values.take(codes)
            batch = pa.record_batch(columns)
            if writer is None:
                writer = stack.enter_context(open_writer(path, batch.schema, plans))
            writer.write_batch(batch)
        described = [
            _describe(plans[name], spool, counters[name], context)
            if name in plans
            else Column(name=name, type="image", distinct=spool.rows, image_shape=context.image_shapes[name])
            for name in spool.names
        ]
        add_profile(writer, spool.rows, described)
    return Profile(rows=spool.rows, columns=described, notes=context.notes)


def open_writer(path: Path, schema: pa.Schema, not_pictures: Iterable[str]) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema,
        compression="snappy",
        use_dictionary=list(not_pictures),
        dictionary_pagesize_limit=2**16,
        write_statistics=False,
    )


def add_profile(writer: pq.ParquetWriter, rows: int, columns: list[Column]) -> None:
    """Put the types into the file, so that two readings have the same bytes only if they agree."""
    writer.add_key_value_metadata({"yoto": Profile(rows=rows, columns=columns).model_dump_json()})


def _describe(plan: ColumnPlan, spool: Spool, counter: DistinctCounter, context: ReadContext) -> Column:
    column = plan.column.model_copy(
        update={"missing": spool.rows - counter.filled, "distinct": counter.distinct}
    )
    kind, identifier = column.type, False
    if not plan.is_final and column.name in context.nested and kind in ("category", "text"):
        kind, identifier = "text", True  # only a task that names it can use it
    elif not plan.is_final:
        kind, identifier = refine(column, spool.stats[column.name], counter.filled, context.has_header)
    counts = counter.counts if kind in ("number", "category") else None
    return column.model_copy(update={"type": kind, "identifier": identifier, "counts": counts})

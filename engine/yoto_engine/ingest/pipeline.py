"""Any table or set of pictures, into one typed Parquet file and its profile.

The first pass surveys each column and spools its text to disk. The second converts the spool by what the
whole file showed, so a surprise in the last row counts as much as one in the first.

In the Parquet file, numbers and dates (days since 1970) are float64, categories and text are strings as
written, and blanks are null. Pictures are their encoded files, or fixed-size pixels if they came as an array.
"""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from yoto_engine.ingest.chunks import ReadContext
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
    with TemporaryDirectory(dir=target.parent) as scratch:
        reading = ReadContext(options, limits, Path(scratch))
        spool = Spool(source, filename, reading)
        plans = plan_columns(spool.surveys, given_types(spool.names, reading), reading, {})
        profile = _write(spool, plans, reading.scratch / "table", reading)
        (reading.scratch / "table").replace(target)
    return profile


def _write(spool: Spool, plans: dict[str, ColumnPlan], path: Path, reading: ReadContext) -> Profile:
    tallies = {name: DistinctCounter(min(2**16, HASHES // len(plans))) for name in plans}
    with ExitStack() as stack:
        writer = None
        for columns in spool.read(plans):
            for name, tally in tallies.items():
                values, codes = columns[name].dictionary, columns[name].indices
                tally.add(values, np.bincount(codes.to_numpy(), minlength=len(values)))
                columns[name] = values.take(codes)
            batch = pa.record_batch(columns)
            writer = writer or stack.enter_context(_writer(path, batch.schema, plans))
            writer.write_batch(batch)
        described = [
            _describe(plans[name], spool, tallies[name])
            if name in plans
            else Column(name=name, type="image", distinct=spool.rows, image_shape=reading.image_shapes[name])
            for name in spool.names
        ]
        assert writer
        # With the types inside, two readings of one file have the same bytes only if they agree.
        writer.add_key_value_metadata({"yoto": Profile(rows=spool.rows, columns=described).model_dump_json()})
    return Profile(rows=spool.rows, columns=described, notes=reading.notes)


def _writer(path: Path, schema: pa.Schema, plans: dict[str, ColumnPlan]) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path,
        schema,
        compression="snappy",
        use_dictionary=list(plans),
        dictionary_pagesize_limit=2**16,
        write_statistics=False,
    )


def _describe(plan: ColumnPlan, spool: Spool, tally: DistinctCounter) -> Column:
    kind, identifier = plan.column.type, False
    if not plan.given:
        kind, identifier = refine(plan.column, spool.surveys[plan.column.name], tally.filled, tally.distinct)
    counted = {
        "type": kind,
        "identifier": identifier,
        "missing": spool.rows - tally.filled,
        "distinct": tally.distinct,
        "counts": tally.counts if kind in ("number", "category") else None,
    }
    return plan.column.model_copy(update=counted)

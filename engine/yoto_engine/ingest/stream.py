"""A file of any size as chunks of a model's inputs, for scoring in bounded memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yoto_engine.formats.images import Shape, encode_png
from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import ReadContext
from yoto_engine.ingest.readers.dispatch import read_source
from yoto_engine.ingest.scratch import Scratch
from yoto_engine.ingest.spool import Spool
from yoto_engine.ingest.typing.column_plans import ColumnPlan, plan_columns
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Column, ColumnType, ReadOptions, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port


class Stream(NamedTuple):
    """A file that has been checked, and is ready to be scored."""

    rows: int
    #: The file's columns in order, under the model's names where it knows them.
    columns: list[str]
    notes: list[str]
    #: Each column's values as a request carries them, with nulls for blanks.
    chunks: Iterator[dict[str, pa.Array]]


@contextmanager
def open_stream(
    source: Path,
    ports: Sequence[Port],
    *,
    options: ReadOptions,
    limits: Limits,
    size: int = 8192,
    filename: str = "",
) -> Iterator[Stream]:
    """Read `source` in chunks of at most `size` rows. Any fault in it is raised before the first chunk.

    The columns that `ports` name are read as their types: numbers as float64, dates as ISO text. All others
    stay text, to be copied to the output. Pictures are files, and come with their names in a `file` column.
    """
    with Scratch() as scratch:
        context = ReadContext(options, limits, scratch, name_pictures=True)
        spool = Spool(read_source(source, filename or source.name, context), context)
        in_file = {label_key(name): name for name in spool.names}
        pictures = [port.name for port in ports if port.type == "image"]
        if len(pictures) == 1 and list(context.image_shapes) == ["image"]:
            in_file[label_key(pictures[0])] = "image"  # loose pictures have no other name
        if missing := [port.name for port in ports if label_key(port.name) not in in_file]:
            raise InvalidInput(f"the file lacks the model's input column(s) {quote(missing, 300)}; add them")
        known = {in_file[label_key(port.name)]: port for port in ports}
        usual = {
            name: Column(name=name, type=port.type, decimal=port.decimal, date_order=port.date_order)
            for name, port in known.items()
            if port.type == "number" or port.type == "date"
        }
        types: dict[str, ColumnType] = {n: usual[n].type if n in usual else "text" for n in spool.stats}
        plans = plan_columns(spool.stats, types, context, usual)
        _check_inputs([plans[name].column for name in usual if name in plans])
        # Whether `NA` is a label or a blank is for the model to say, by the labels that it was trained on.
        plans |= {
            n: ColumnPlan(plan.column, True, frozenset({""})) for n, plan in plans.items() if n not in usual
        }
        names = {name: known[name].name if name in known else name for name in spool.names}

        def chunks() -> Iterator[dict[str, pa.Array]]:
            for columns in spool.read(plans):
                for start in range(0, len(columns[spool.names[0]]), size):
                    yield {
                        names[name]: _values(
                            array[start : start + size], types.get(name), context.image_shapes.get(name)
                        )
                        for name, array in columns.items()
                    }

        yield Stream(spool.rows, list(names.values()), context.notes, chunks())


def _check_inputs(columns: list[Column]) -> None:
    """Refuse what a request would be refused for, naming all such columns at once."""
    problems = []
    for column in columns:
        if column.unsettled:
            problems.append(f"column {quote(column.name)}: {column.unsettled}")
        elif column.odd_cells:
            problems.append(
                f"column {quote(column.name)} has cells that are not {column.type}s: {column.odd_cells}; "
                "correct them, or list them in `missing` if they mean a blank"
            )
    if problems:
        raise InvalidInput("; ".join(problems))


def _values(array: pa.Array, kind: ColumnType | None, shape: Shape | None) -> pa.Array:
    if pa.types.is_fixed_size_binary(array.type):
        pixels = np.frombuffer(b"".join(array.to_pylist()), np.uint8).reshape(-1, *shape or ())
        return pa.array(map(encode_png, pixels), pa.binary())
    if pa.types.is_dictionary(array.type):
        array = array.dictionary.take(array.indices)
    return vectors.write_dates(array) if kind == "date" else array

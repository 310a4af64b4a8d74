"""The form that every reader yields: chunks, each a few megabytes of text cells or pictures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.formats.images import Shape
from yoto_engine.ingest.scratch import Scratch
from yoto_spec.config.limits import MIB, Limits
from yoto_spec.datasets import ColumnType, ReadOptions, claim_name, label_key
from yoto_spec.errors import quote

CHUNK_BYTES = 8 * MIB
#: Chunks of pictures are small, because getting one picture back reads its whole chunk.
PICTURE_CHUNK_BYTES = MIB
#: What a cell costs as a Python object, beside its text.
CELL_BYTES = 16


def chunk_bytes(columns: int) -> int:
    """The size of a chunk. It is larger for a wide table, because each column of a chunk has a fixed cost."""
    return min(max(columns * 2**13, CHUNK_BYTES), 2 * CHUNK_BYTES)


class Chunk(NamedTuple):
    """Some consecutive rows of a table."""

    #: The number that the user's own program shows beside each row.
    rows: NDArray[np.int64]
    #: Strings without nulls, or binary for pictures. A column that is left out is blank.
    columns: dict[str, pa.Array]

    def select(self, rows: slice | NDArray[np.bool_]) -> "Chunk":
        columns = {
            name: array[rows] if isinstance(rows, slice) else array.filter(rows)
            for name, array in self.columns.items()
        }
        return Chunk(self.rows[rows], columns)


@dataclass
class ReadContext:
    """The state of reading one file: what was asked for, and what the readers learn on the way."""

    options: ReadOptions
    limits: Limits
    scratch: Scratch
    #: Whether pictures come with a `file` column of their names.
    name_pictures: bool = False
    notes: list[str] = field(default_factory=list)
    #: How sure the format makes it that the point in `1.000` is a decimal point.
    decimal_point: Literal["certain", "usual", "doubtful"] = "certain"
    #: Types that the format itself settles.
    types: dict[str, ColumnType] = field(default_factory=dict)
    #: Columns that the file declares categorical, which are labels even if they look like numbers.
    categorical: set[str] = field(default_factory=set)
    #: Columns that had no name, which are dropped if they turn out empty.
    unnamed: set[str] = field(default_factory=set)
    #: Columns whose lists or objects are kept as JSON text.
    nested: set[str] = field(default_factory=set)
    #: False if the names of the columns were generated.
    has_header: bool = True
    #: The typical shape of each column of pictures.
    image_shapes: dict[str, Shape] = field(default_factory=dict)

    def name_columns(self, written: list[str]) -> list[str]:
        """Give each column a name that differs from the others by more than letter case."""
        self.limits.check("max_columns", len(written), "the number of columns")
        written = [" ".join(name.split()) for name in written]
        reserved = {label_key(name) for name in written}
        names: dict[str, str] = {}
        for place, given in enumerate(written, 1):
            name = given
            if not given or label_key(given) in names:
                name = claim_name(f"{given or 'column'}_{place}", reserved)
                if given:
                    self.notes.append(
                        f"column {place} repeats the name {quote(given)} and is now {quote(name)}"
                    )
                else:
                    self.unnamed.add(name)
            names[label_key(name)] = name
        return list(names.values())

    def spell(self, value: object) -> str:
        """A typed cell as the text that reads back as the same value."""
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if isinstance(value, float):
            text = repr(value).removesuffix(".0")
            if text[-4:-3] == "." and text[-3:].isdecimal():  # three decimals could pass for thousands
                text += "0"
            return text.replace(".", self.options.decimal or ".")
        if isinstance(value, bool):
            return str(value).lower()
        return "" if value is None else str(value)


Row = tuple[int, list[str]]


def gather(rows: Iterable[Row], names: list[str]) -> Iterator[Chunk]:
    """Numbered rows as chunks. A row may be shorter than `names`, which may grow meanwhile."""
    held: list[Row] = []
    size = 0
    for row in rows:
        held.append(row)
        size += len("".join(row[1])) + CELL_BYTES * len(names)
        if size > chunk_bytes(len(names)):
            yield _chunk(held, names)
            held, size = [], 0
    if held:
        yield _chunk(held, names)


def _chunk(rows: list[Row], names: list[str]) -> Chunk:
    columns = zip(*(cells + [""] * (len(names) - len(cells)) for _, cells in rows), strict=True)
    arrays = (pa.array(column, pa.string()) for column in columns)
    return Chunk(np.array([number for number, _ in rows]), dict(zip(names, arrays, strict=True)))

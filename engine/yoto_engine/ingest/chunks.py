"""What every format is read into: a run of chunks, each a few megabytes of text cells or pictures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.formats.images import Shape
from yoto_spec.config.limits import MIB, Limits
from yoto_spec.datasets import ColumnType, ReadOptions, claim_name, label_key
from yoto_spec.errors import quote

CHUNK_BYTES = 8 * MIB
#: Chunks of pictures are small, because getting one picture back reads its whole chunk.
PICTURE_CHUNK_BYTES = MIB
#: What a cell costs as a Python object, beside its text.
CELL_BYTES = 16


def chunk_bytes(columns: int) -> int:
    """Each column of a chunk has a fixed cost, so a wide table comes in larger chunks."""
    return min(max(columns * 2**13, CHUNK_BYTES), 2 * CHUNK_BYTES)


class Chunk(NamedTuple):
    #: The number that the user's own program shows beside each row.
    rows: NDArray[np.int64]
    #: Strings without nulls, or binary for pictures. A column that is left out is blank.
    columns: dict[str, pa.Array]


@dataclass
class ReadContext:
    """One reading of one file: what was asked for, and what the readers learn on the way."""

    options: ReadOptions
    limits: Limits
    #: A folder for temporary files.
    scratch: Path
    #: Whether pictures come with a `file` column of their names.
    name_pictures: bool = False
    notes: list[str] = field(default_factory=list)
    #: How far the format says that `1.000` is one: a sheet's text and a file with semicolons do not.
    decimal_point: Literal["certain", "usual", "doubtful"] = "certain"
    #: Types that the format itself settles.
    types: dict[str, ColumnType] = field(default_factory=dict)
    #: Columns that had no name, which are dropped if they turn out empty.
    unnamed: set[str] = field(default_factory=set)
    #: The typical shape of each column of pictures.
    image_shapes: dict[str, Shape] = field(default_factory=dict)

    def name_columns(self, written: list[str]) -> list[str]:
        """Names that are present and differ by more than letter case."""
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
        if isinstance(value, float):
            text = repr(value).removesuffix(".0")
            if text[-4:-3] == ".":  # three decimals could pass for thousands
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

"""Finding the table in a grid of cells, as a text file or a sheet holds it: its header, and its real rows."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from yoto_engine.formats import cells
from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import Chunk, ReadContext, Row
from yoto_spec.errors import InvalidInput, quote

#: How many rows are looked at to find the header.
SAMPLE_ROWS = 60


class Header(NamedTuple):
    #: The number of the header's row; 0 if the file has none.
    row: int
    written: list[str]
    names: list[str]


def find_header(sample: list[Row], reading: ReadContext) -> Header:
    """The header among the first rows."""
    options = reading.options
    reading.limits.check(
        "max_columns", max((len(row) for _, row in sample), default=0), "the number of columns"
    )
    rows = {number: [cell.strip(cells.PADDING) for cell in row] for number, row in sample}
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InvalidInput("the file is empty; it needs a row of column names and rows of data")
    if options.header_row and options.header_row not in rows:
        raise InvalidInput(f"header_row: row {options.header_row} is empty; give the row of the column names")
    at = options.header_row or (0 if options.columns else _guess(rows))
    if above := [row for number, row in rows.items() if number < at]:
        first = quote(next(filter(None, above[0])))
        reading.notes.append(
            f"skipped {len(above)} row(s) above the header in row {at}, starting with {first}"
        )
    written = options.columns or rows[at]
    return Header(at, rows.get(at, written), reading.name_columns(written))


def _guess(rows: dict[int, list[str]]) -> int:
    """The first row over half as full as the table, unless a fuller row of words comes before the data."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    full = sorted(filled.values())[len(filled) * 9 // 10]
    at = next(number for number in rows if 2 * filled[number] > full)
    for number, row in rows.items():
        if number >= at and filled[number] + (not row[0]) >= full:
            if not any(map(cells.is_value, row)) and any(map(cells.is_value, rows.get(number + 1, []))):
                at = number if filled[number] > filled[at] else at
            break
    if full == 2 and any(map(cells.is_value, rows[at])):  # one column, beside an index that has no name
        at = max((number for number, row in rows.items() if number < at and not row[0]), default=at)
    if example := _data_in(rows[at], [row for number, row in rows.items() if number > at]):
        raise InvalidInput(
            f"row {at} looks like data ({quote(example)}), not column names; if the file has no header, "
            f"give the names in `columns`, and otherwise the header's row in `header_row`"
        )
    return at


def _data_in(header: list[str], body: list[list[str]]) -> str | None:
    """A cell which shows that a supposed header is a row like the others."""
    values = [cell for cell in header if cells.is_value(cell)]
    counting = len(values) > 2 and all(  # 0, 1, 2 or 2022, 2023, 2024 are names
        a.isdecimal() and b.isdecimal() and float(b) == float(a) + 1 for a, b in pairwise(values)
    )
    if values and not counting:
        return values[0]
    others = [row for row in body if row != header]
    again = [
        cell for at, cell in enumerate(header) if cell and any(row[at : at + 1] == [cell] for row in others)
    ]
    return again[0] if 2 * len(again) > len(header) else None


def real_rows(chunks: Iterable[Chunk], header: Header, reading: ReadContext) -> Iterator[Chunk]:
    """The chunks without empty rows and copies of the header, as joining files leaves them."""
    copies = 0
    for chunk in chunks:
        repeated = _rows_like(chunk, header.written)
        copies += len(repeated)
        keep = np.ones(len(chunk.rows), bool)
        keep[repeated] = keep[_rows_like(chunk, [])] = False
        if keep.all():
            yield chunk
        elif keep.any():
            yield Chunk(chunk.rows[keep], {name: array.filter(keep) for name, array in chunk.columns.items()})
    if copies:
        reading.notes.append(f"skipped {copies} row(s) that repeat the header")


def _rows_like(chunk: Chunk, row: list[str]) -> list[int]:
    found = np.arange(len(chunk.rows))
    for at, array in enumerate(chunk.columns.values()):
        candidates = vectors.trim(array.take(found) if at else array)
        found = found[vectors.mask(pc.equal(candidates, row[at] if at < len(row) else ""))]
        if not len(found):
            break
    return list(found)

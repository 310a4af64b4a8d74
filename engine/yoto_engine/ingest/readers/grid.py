"""Finding the table in a grid of cells, as a text file or a sheet holds it: its header, and its real rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from yoto_engine.formats import cells
from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import Chunk, ReadContext, Row
from yoto_engine.ingest.readers.headers import continues_header, is_data, merge_names
from yoto_spec.errors import InvalidInput, quote

#: How many rows are looked at to find the header.
SAMPLE_ROWS = 60
_MOST_HEADER_ROWS = 3

#: The trimmed cells of the rows that are not empty, by row number.
_Rows = dict[int, list[str]]


class Header(NamedTuple):
    #: The number of the last row above the data; 0 if the data starts at once.
    row: int
    #: The header's rows as they stand in the file.
    written: list[list[str]]
    names: list[str]


def find_header(sample: list[Row], context: ReadContext) -> Header:
    """Find the header among the first rows, or generate names if there is none."""
    options = context.options
    widest = max((len(row) for _, row in sample), default=0)
    context.limits.check("max_columns", widest, "the number of columns")
    rows = {number: [cell.strip(cells.PADDING) for cell in row] for number, row in sample}
    rows = {number: row for number, row in rows.items() if any(row)}
    if not rows:
        raise InvalidInput("the file is empty; it needs a row of column names and rows of data")
    if options.header_row and options.header_row not in rows:
        raise InvalidInput(f"header_row: row {options.header_row} is empty; give the row of the column names")
    if options.columns and not options.header_row:
        return Header(0, [options.columns], context.name_columns(options.columns))

    at = options.header_row or _first_table_row(rows)
    if not options.header_row and is_data(rows[at], _below(rows, at)):
        return _without_header(rows, at, context)
    _note_titles(rows, at, context)
    if not options.header_row and any(map(cells.is_value, rows[at])):
        context.notes.append(
            f"row {at} is taken as the header although it has numbers or dates; if it is data, set `columns`"
        )
    return _with_header(rows, at, context)


def _first_table_row(rows: _Rows) -> int:
    """The first row over half as full as the table, unless a fuller row of words comes before the data."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    full = sorted(filled.values())[len(filled) * 9 // 10]
    at = next(number for number in rows if 2 * filled[number] > full)
    for number, row in rows.items():
        width = filled[number] if row[0] else filled[number] + 1  # an index has no name
        if number >= at and width >= full:
            is_above_data = not _has_values(row) and _has_values(rows.get(number + 1, []))
            if is_above_data and filled[number] > filled[at]:
                at = number
            break
    # A header over one column and an index that has no name is only half full.
    if full == 2 and (_has_values(rows[at]) or len(rows[at]) == 2):
        at = max((number for number, row in rows.items() if number < at and not row[0]), default=at)
    upper = rows.get(at - 1, [])
    return at - 1 if _is_upper_header(upper, rows[at], _below(rows, at)) else at


def _is_upper_header(upper: list[str], lower: list[str], body: list[list[str]]) -> bool:
    """Whether a row has names that the fuller row below it lacks, as a survey's questions do."""
    if len(upper) != len(lower) or sum(map(bool, upper)) < 2 or _has_values(upper):
        return False
    fills_gaps = any(name and not cell for name, cell in zip(upper, lower, strict=True))
    return fills_gaps and continues_header(upper, lower, body, set())


def _with_header(rows: _Rows, at: int, context: ReadContext) -> Header:
    """The header that starts in row `at`, with the rows of further names or units below it."""
    names, written = rows[at], [rows[at]]
    missing = {word.lower() for word in context.options.missing}
    for number in [number for number in rows if number > at][: _MOST_HEADER_ROWS - 1]:
        row = rows[number]
        if len(row) != len(names) or not continues_header(names, row, _below(rows, number), missing):
            break
        merged = names if context.options.header_row else merge_names(names, row)
        if merged == names:
            context.notes.append(f"skipped row {number} as part of the header: {quote(row, 100)}")
        else:
            context.notes.append(
                f"the header goes on in row {number}, so the names are {quote(merged, 100)}; "
                "set `header_row` to take them from one row"
            )
        at, names = number, merged
        written.append(row)
    return Header(at, written, context.name_columns(context.options.columns or names))


def _without_header(rows: _Rows, at: int, context: ReadContext) -> Header:
    width = len(rows[at])
    while len(rows.get(at - 1, [])) == width and _has_values(rows[at - 1]):  # data with many blanks
        at -= 1
    _note_titles(rows, at, context)
    context.has_header = False
    context.notes.append(
        f"row {at} looks like data, so the columns are named column_1 to column_{width}; "
        "give names in `columns`, or set `header_row` if it is the header"
    )
    return Header(at - 1, [], context.name_columns([""] * width))


def _note_titles(rows: _Rows, at: int, context: ReadContext) -> None:
    if above := [row for number, row in rows.items() if number < at]:
        first = quote(next(filter(None, above[0])))
        context.notes.append(
            f"skipped {len(above)} row(s) above the table in row {at}, starting with {first}"
        )


def _below(rows: _Rows, at: int) -> list[list[str]]:
    """The rows after one, without copies of it."""
    return [row for number, row in rows.items() if number > at and row != rows[at]]


def _has_values(row: list[str]) -> bool:
    return any(map(cells.is_value, row))


def real_rows(chunks: Iterable[Chunk], header: Header, context: ReadContext) -> Iterator[Chunk]:
    """The chunks without empty rows, and without the copies of the header that joining files leaves."""
    copies = 0
    # A row of data may well equal a header of numbers, such as pandas's `0,1,2`.
    written = [row for row in header.written if not all(map(cells.is_value, row))]
    for chunk in chunks:
        repeated = [at for row in written for at in _rows_like(chunk, row)]
        copies += len(repeated)
        keep = np.ones(len(chunk.rows), bool)
        keep[repeated + _rows_like(chunk, [])] = False
        if keep.all():
            yield chunk
        elif keep.any():
            yield chunk.select(keep)
    if copies:
        context.notes.append(f"skipped {copies} row(s) that repeat the header")


def _rows_like(chunk: Chunk, row: list[str]) -> list[int]:
    """The positions of the rows that equal `row`, taken as padded with empty cells."""
    found = np.arange(len(chunk.rows))
    for at, array in enumerate(chunk.columns.values()):
        candidates = vectors.trim(array.take(found) if at else array)
        found = found[vectors.mask(pc.equal(candidates, row[at] if at < len(row) else ""))]
        if not len(found):
            break
    return list(found)

"""Rows at the ends of a table that are not data: totals, and remarks such as a source."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.formats import cells
from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import Chunk, ReadContext, Row
from yoto_engine.ingest.typing.column_stats import ColumnStats, Fit
from yoto_spec.errors import quote

LONGEST_FOOTER = 20

_TOTAL = re.compile(
    r"(?i)(?:(?:grand )?totals?|totale|totaal|sum|summe|(?:ins)?gesamt|итого|всего|合計|合计)[ :.]*"
)
#: Labels that mark a summary only if its numbers agree.
_SUMMARY = re.compile(r"(?i)(?:.*\b(?:sub)?totals?\b.*|all\b.*|overall|average|avg|mean)[ :.]*")
_REMARK = re.compile(
    r"(?i)(?:(?:data )?sources?|notes?|footnotes?|quelle) ?:|[*†©] ?\w|copyright\b|\(?\d+ rows?\b"
)


def without_footer(
    chunks: Iterable[Chunk], stats: Mapping[str, ColumnStats], context: ReadContext
) -> Iterator[Chunk]:
    """The chunks without totals and closing remarks. The caller must add each to `stats` as it comes."""
    held: Chunk | None = None
    rows = 0
    for number, chunk in enumerate(chunks):
        if number == 0 and _starts_with_total(chunk, context):
            _note_summary(chunk, 0, context)
            chunk = chunk.select(slice(1, None))
        if held is not None:
            rows += len(held.rows)
            yield held
        end = _start_of_footer(chunk)
        held = chunk.select(slice(end, None)) if end < len(chunk.rows) else None
        if end:
            rows += end
            yield chunk if held is None else chunk.select(slice(end))
    if held is not None:
        keep = _find_data(held, stats, rows, context) if rows else np.ones(len(held.rows), bool)
        if keep.any():
            yield held.select(keep)


def is_remark(row: list[str]) -> bool:
    """Whether a row reads like a remark: it says so, or is a sentence in its first cell."""
    first, *others = (cell.strip(cells.PADDING) for cell in row)
    return bool(_REMARK.match(first)) or (
        len(first.split()) >= 3 and not any(others) and not cells.is_value(first)
    )


def note_remarks(rows: list[Row], context: ReadContext) -> None:
    number, row = rows[0]
    context.notes.append(
        f"skipped {len(rows)} row(s) of remarks from row {number} on, starting with {quote(row[0])}"
    )


def _note_summary(chunk: Chunk, at: int, context: ReadContext) -> None:
    label = _label(_cells(chunk, at))
    named = f" ({quote(label)})" if label else ""
    context.notes.append(f"skipped row {chunk.rows[at]}{named}, which sums up the other rows")


def _is_text(chunk: Chunk) -> bool:
    return bool(chunk.columns) and all(pa.types.is_string(array.type) for array in chunk.columns.values())


def _starts_with_total(chunk: Chunk, context: ReadContext) -> bool:
    """Whether the table's first row is a total, judged against the rest of the first chunk."""
    if len(chunk.rows) < 3 or not _is_text(chunk) or not _TOTAL.fullmatch(_label(_cells(chunk, 0))):
        return False
    rest = chunk.select(slice(1, None))
    columns = [ColumnStats(context.options) for _ in rest.columns]
    for column, array in zip(columns, rest.columns.values(), strict=True):
        column.add(vectors.trim(array).dictionary_encode(), rest.rows)
    return _is_summary(_cells(chunk, 0), columns, len(rest.rows))


def _start_of_footer(chunk: Chunk) -> int:
    """The position from which a chunk's rows could be a footer, going by their text alone."""
    end = len(chunk.rows)
    while (
        _is_text(chunk) and end > max(0, len(chunk.rows) - LONGEST_FOOTER) and _may_be_footer(chunk, end - 1)
    ):
        end -= 1
    return end


def _may_be_footer(chunk: Chunk, at: int) -> bool:
    row = _cells(chunk, at)
    if label := _label(row):
        is_alone = len(row) > 1 and not any(row[1:])
        return bool(is_alone or _TOTAL.fullmatch(label) or _SUMMARY.fullmatch(label) or _REMARK.match(label))
    # A total without a label has only numbers, and a gap where the row above has a word.
    return at > 0 and any(
        not cell and _label([above]) for cell, above in zip(row, _cells(chunk, at - 1), strict=True)
    )


def _find_data(
    footer: Chunk, stats: Mapping[str, ColumnStats], rows: int, context: ReadContext
) -> NDArray[np.bool_]:
    """Which of the last rows are data after all. `stats` describe the `rows` rows above them."""
    columns = [stats.get(name) or ColumnStats(context.options) for name in footer.columns]
    keep = np.ones(len(footer.rows), bool)
    for at, number in enumerate(footer.rows.tolist()):
        row = _cells(footer, at)
        if _is_summary(row, columns, rows):
            _note_summary(footer, at, context)
            keep[at] = False
        elif _starts_remarks(row, columns):
            note_remarks(
                [(footer.rows[each], _cells(footer, each)) for each in range(at, len(keep))], context
            )
            keep[at:] = False
            break
        elif _TOTAL.fullmatch(_label(row)):
            context.notes.append(
                f"kept row {number} ({quote(_label(row))}), which does not sum up the others"
            )
    return keep


def _is_summary(row: list[str], columns: list[ColumnStats], rows: int) -> bool:
    """Whether a row holds the totals or the averages of the `rows` other rows, which `columns` describe."""
    label = _label(row)
    numbers = [
        (_number(cell, column.number), column.number) for cell, column in zip(row, columns, strict=True)
    ]
    numbers = [(value, fit) for value, fit in numbers if not math.isnan(value) and fit.good > 1]
    # A total must differ from the largest value, or a column of zeros and one number would prove it.
    sums = [math.isclose(value, fit.total, rel_tol=0.005) and fit.total != fit.high for value, fit in numbers]
    has_gaps = any(not cell and column.filled == rows for cell, column in zip(row, columns, strict=True))
    if not label:
        return has_gaps and bool(sums) and all(sums)
    if label in columns[row.index(label)].sample:  # other rows have this label too
        return False
    if _TOTAL.fullmatch(label):
        return any(sums) or has_gaps or any(value > fit.high + (fit.high - fit.low) for value, fit in numbers)
    means = [math.isclose(value, fit.total / fit.good, rel_tol=0.005) for value, fit in numbers]
    return bool(_SUMMARY.fullmatch(label) and numbers) and all(map(max, sums, means))


def _starts_remarks(row: list[str], columns: list[ColumnStats]) -> bool:
    """Whether a row is a remark, and unlike the cells above it."""
    above = columns[0].sample
    if len(row) < 2 or not is_remark(row) or any(map(_REMARK.match, above)):
        return False
    return bool(_REMARK.match(row[0])) or all(len(row[0].split()) > len(text.split()) + 1 for text in above)


def _cells(chunk: Chunk, at: int) -> list[str]:
    return [array[at].as_py().strip(cells.PADDING) for array in chunk.columns.values()]


def _label(row: list[str]) -> str:
    """A row's first cell that is a word."""
    return next((cell for cell in row if not cells.is_value(cell) and not cells.is_mark(cell)), "")


def _number(text: str, fit: Fit) -> float:
    with suppress(ValueError):
        return cells.read_number(text, fit.spellings[0])
    return math.nan

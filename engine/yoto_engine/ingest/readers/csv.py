"""CSV and other delimited text.

Arrow reads for as long as the file is regular. From the first block that is not, Python's reader takes over:
it is slower, but it forgives more and knows the number of each row.
"""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from yoto_engine.formats.cells import PADDING
from yoto_engine.ingest import vectors
from yoto_engine.ingest.chunks import CHUNK_BYTES, Chunk, ReadContext, Row, chunk_bytes, gather
from yoto_engine.ingest.footers import LONGEST_FOOTER, is_remark, note_remarks
from yoto_engine.ingest.readers.grid import SAMPLE_ROWS, Header, find_header, real_rows
from yoto_engine.ingest.readers.headers import is_data
from yoto_spec.errors import InvalidInput, quote

SEPARATORS = "\t;,|"
LONGEST_LINE = CHUNK_BYTES


def read_delimited(path: Path, context: ReadContext) -> Iterator[Chunk]:
    separator = context.options.separator or _find_separator(path, context)
    if separator in '"\r\n\0' or not separator.isascii():
        raise InvalidInput(f"separator: {quote(separator)} cannot separate cells; use one like ',' or ';'")
    context.decimal_point = "doubtful" if separator == ";" else "usual"
    with closing(_rows(path, context, separator)) as rows:
        at = context.options.header_row or 0
        sample = _sample(row for row in rows if row[0] >= at)
    # With commas, the extra cell could as well come from a decimal comma.
    if separator != "," and not context.options.columns and _has_row_names(sample):
        number, names = sample[0]
        sample[0] = number, ["", *names]
        context.notes.append("the header is one cell short, so the first column is taken as the index")
    header = find_header(sample, context)
    yield from real_rows(_body(path, context, separator, header), header, context)


def lines(path: Path, context: ReadContext) -> Generator[str, None, None]:
    """The lines of a text file, with their ends."""
    encoding = context.options.encoding or "utf-8"
    try:
        with path.open(encoding=encoding, newline="") as file:
            if file.read(1) != "\ufeff":
                file.seek(0)
            while line := file.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise InvalidInput(
                        f"the file has a line of over {LONGEST_LINE:,} characters; is it a table?"
                    )
                yield line
    except LookupError:
        raise InvalidInput(f"encoding: {quote(encoding)} is unknown; use one like cp1252 or utf-16") from None
    except UnicodeError:
        raise InvalidInput(
            f"the file is not {encoding.upper()} text; "
            f"save it as UTF-8, or set `encoding` (such as cp1252 or utf-16)"
        ) from None


def _sample(rows: Iterable[Row]) -> list[Row]:
    sample, size = [], 0
    for row in islice((row for row in rows if any(row[1])), SAMPLE_ROWS):
        sample.append(row)
        size += sum(map(len, row[1])) + len(row[1])
        if size > CHUNK_BYTES:
            break
    return sample


def _has_row_names(sample: list[Row]) -> bool:
    """Whether each row starts with a name of its own that the header has no cell for, as R writes them."""
    body = [row for _, row in sample[1:]]
    return (
        {len(row) - 1 for row in body} == {len(row) for _, row in sample[:1]}
        and len({row[0] for row in body}) == len(body) > 1
        and any(row[-1].strip(PADDING) for row in body)
        and is_data(body[0][1:], [row[1:] for row in body[1:]])  # and not a header below a title
    )


def _find_separator(path: Path, context: ReadContext) -> str:
    """The separator that splits the most lines into the same number of cells."""
    with closing(lines(path, context)) as text:
        sample = [line for _, [line] in _sample((0, [line.strip("\r\n")]) for line in text)]
    if sample and sample[0].count("\0") > len(sample[0]) // 4:
        raise InvalidInput(
            "the file is not UTF-8 text; save it as UTF-8, or set `encoding` (such as utf-16-le)"
        )
    if sample and (declared := re.fullmatch(r'"?sep=(.)"?', sample[0].strip(" "))):
        return declared[1]
    if sample[1:] and all(re.match(r'"[^"]*" [-"\w]', line) for line in sample):
        return " "  # as R's `write.table` does by default

    def score(separator: str) -> int:
        with suppress(csv.Error):
            widths = [len(row) for row in csv.reader(sample, delimiter=separator, skipinitialspace=True)]
            return max(Counter(width for width in widths if width > 1).values(), default=0)
        return 0

    best = max(SEPARATORS, key=score)
    if (
        best == ","
        and sample
        and "," not in sample[0]
        and all(re.fullmatch(r"[-\d.,]+", s) for s in sample[1:])
    ):
        return ";"  # one column of decimal commas
    if score(best):
        return best
    if score(" ") == len(sample) > 1 and all(re.search(r" -?[\d.]+( |$)", line) for line in sample[1:]):
        raise InvalidInput(
            "the cells seem to be separated by spaces; set `separator` to ' ', or to ',' if not"
        )
    return ","


def _rows(path: Path, context: ReadContext, separator: str) -> Generator[Row, None, None]:
    record: list[str] = []

    def parse(text: Iterable[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)

    def remembered(text: Iterable[str]) -> Iterator[str]:
        for line in text:
            record.append(line)
            yield line

    number = 1
    with closing(lines(path, context)) as text:
        try:
            for row in parse(remembered(text), strict=False):
                if len(record) > 1:  # a stray quote would swallow the rows after it
                    next(parse(record, strict=True))
                yield number, row
                number += 1
                record.clear()
        except csv.Error:
            raise InvalidInput(
                f"row {number} opens a quote that is not closed, or has a cell of over "
                f"{csv.field_size_limit():,} characters; correct that row"
            ) from None


def _body(path: Path, context: ReadContext, separator: str, header: Header) -> Iterator[Chunk]:
    done = header.row
    try:
        for table in _regular_tables(path, context, separator, header):
            arrays = table.columns
            for array in arrays:
                data = vectors.text_bytes(array)
                if b"\n" in data or b"\r" in data or (b'"' in data and b' "' in data):
                    raise _Irregular
            yield Chunk(np.arange(len(table)) + done + 1, dict(zip(header.names, arrays, strict=True)))
            done += len(table)
    except _Irregular:
        with closing(_rows(path, context, separator)) as rows:
            yield from gather(_as_wide_as(header, islice(rows, done, None), context), header.names)


class _Irregular(Exception):
    """Arrow cannot be trusted with the rest of the file."""


def _regular_tables(
    path: Path, context: ReadContext, separator: str, header: Header
) -> Iterator[pa.RecordBatch]:
    if separator == " ":
        raise _Irregular
    names = [str(at) for at in range(len(header.names))]
    with closing(lines(path, context)) as text:
        head = list(islice(text, header.row))
    if any(line.count('"') % 2 for line in head):  # Arrow skips lines, not rows
        raise _Irregular
    read = pyarrow.csv.ReadOptions(
        use_threads=False,
        skip_rows=header.row,
        column_names=names,
        encoding=context.options.encoding or "utf8",
    )
    parse = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False)
    convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    held: list[pa.RecordBatch] = []
    size = 0
    try:
        with pa.OSFile(str(path)) as file, pyarrow.csv.open_csv(file, read, parse, convert) as batches:
            for batch in batches:
                held.append(batch)
                size += batch.get_total_buffer_size()
                if size > chunk_bytes(len(names)):
                    yield pa.concat_batches(held)
                    held, size = [], 0
    except (pa.ArrowInvalid, UnicodeError):
        raise _Irregular from None
    if held:
        yield pa.concat_batches(held)


def _as_wide_as(header: Header, rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    """The rows, which must have a cell for each named column. Only remarks below the table need not."""
    width = len(header.names)
    named = max((at for at, name in enumerate(header.names, 1) if name not in context.unnamed), default=0)
    misfits: list[Row] = []
    for number, row in rows:
        if len(row) != width and "".join(row[width:] if len(row) >= named else row).strip(PADDING):
            misfits.append((number, row))
        elif not misfits:
            yield number, row[:width]
        elif "".join(row).strip(PADDING):
            break
        if len(misfits) > LONGEST_FOOTER:
            break
    else:
        if not misfits:
            return
        if is_remark(misfits[0][1]):
            note_remarks(misfits, context)
            return
    number, row = misfits[0]
    if context.options.columns:
        expected = "`columns` names"
    else:
        expected = f"the header in row {header.row} has" if context.has_header else "the first row has"
    fix = "correct that row, or set `separator` or `header_row`"
    if header.written and number == header.row + 1 and len(row) == width + 1 and not context.options.columns:
        fix += ". If each row starts with its name, add a name for that column to the header"
    raise InvalidInput(
        f"row {number} has {len(row)} cell(s) where {expected} {named}, starting with {quote(row[0])}; {fix}"
    )

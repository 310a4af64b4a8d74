"""One sheet of an xlsx workbook."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from yoto_engine.data.chunks import CHUNK_BYTES, Chunk, Reading, gather
from yoto_engine.data.grid import SAMPLE_ROWS, find_header, real_rows
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, TooLarge, quote, suggest

_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]+)(\d{1,12})["'][^<>]*(?<!/)>""")


def read_workbook(path: Path, reading: Reading) -> Iterator[Chunk]:
    _check_area(path, reading)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, reading)
    except CalamineError as error:
        raise InvalidInput(f"the workbook is damaged ({quote(str(error))}); save it again") from None
    top = reading.options.header_row or 0
    rows = (
        (number, [reading.spell(getattr(cell, "value", cell)) for cell in row])  # an error cell has a `value`
        for number, row in enumerate(sheet.iter_rows(preserve_errors=True) if sheet.height else [], 1)
        if number >= top and row.count("") < len(row)
    )
    sample = list(islice(rows, SAMPLE_ROWS))
    reading.decimal_point = "doubtful"
    header = find_header(sample, reading)
    if len(header.names) != sheet.width:
        raise InvalidInput(
            f"columns: there are {len(header.names)} names for {sheet.width} columns; give one each"
        )
    body = (row for row in chain(sample, rows) if row[0] > header.row)
    yield from real_rows(gather(body, header.names), header, reading)


def _choose_sheet(workbook: CalamineWorkbook, reading: Reading) -> CalamineSheet:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if (asked := reading.options.sheet) is not None:
        for sheet in sheets:
            if label_key(sheet.name) == label_key(asked):
                return workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
        raise InvalidInput(f"sheet: there is no {quote(asked)}; {suggest(asked, workbook.sheet_names)}")
    visible = (
        workbook.get_sheet_by_name(s.name, load_merged_cells=False)
        for s in sheets
        if s.visible == SheetVisibleEnum.Visible
    )
    filled = [sheet for sheet in visible if sheet.height]
    tables = [
        sheet for sheet in filled if min(sheet.height, sheet.width) > 1
    ] or filled  # the rest are remarks
    if len(tables) > 1:
        raise InvalidInput(
            f"several sheets hold data; set `sheet` to one of {quote(workbook.sheet_names, 300)}"
        )
    if not filled:
        raise InvalidInput("the workbook is empty; it needs a row of column names and rows of data")
    if len(filled) > 1:
        reading.notes.append(f"read sheet {quote(tables[0].name)}, the only one with a table")
    return tables[0]


def _check_area(path: Path, reading: Reading) -> None:
    """Calamine lays a sheet out in full, so one far cell in a tiny file could take all the memory there is."""
    area = filled = 0
    with ZipFile(path) as archive:
        for member in archive.infolist():
            width = height = 0
            with archive.open(member) as file:
                tail = b""
                while block := file.read(CHUNK_BYTES):
                    found = _CELL.findall(tail + block)
                    filled += len(found)
                    width = max([width, *map(_column_number, {letters for letters, _ in found})])
                    height = max([height, *map(int, {digits for _, digits in found})])
                    tail = block[-256:]
            reading.limits.check("max_columns", width, "the number of columns")
            area += width * height
            reading.limits.check("max_unpacked_bytes", 32 * area, "the unpacked size of the sheets")
            if area > max(2_000_000, 50 * filled):
                raise TooLarge(
                    f"a sheet spreads its few cells over {height:,} rows and {width:,} columns; "
                    f"delete the cells that lie far from the table"
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[:6].upper()[::-1]))

"""One sheet of an xlsx workbook."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast
from xml.parsers import expat
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from yoto_engine.ingest.chunks import CHUNK_BYTES, Chunk, ReadContext, gather
from yoto_engine.ingest.readers.grid import SAMPLE_ROWS, find_header, real_rows
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, TooLarge, quote, suggest


def read_workbook(path: Path, context: ReadContext) -> Iterator[Chunk]:
    _check_size(path, context.limits)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _choose_sheet(workbook, context)
    except CalamineError as error:
        raise InvalidInput(f"the workbook is damaged ({quote(str(error))}); save it again") from None
    if not sheet.height:
        raise InvalidInput(f"sheet {quote(sheet.name)} is empty; it needs column names and rows of data")
    top = context.options.header_row or 0
    grid = cast("Iterator[list[object]]", sheet.iter_rows(preserve_errors=True))
    rows = (
        (number, [context.spell(getattr(cell, "value", cell)) for cell in row])  # an error cell has a `value`
        for number, row in enumerate(grid, 1)
        if number >= top and row.count("") < len(row)
    )
    sample = list(islice(rows, SAMPLE_ROWS))
    context.decimal_point = "doubtful"
    header = find_header(sample, context)
    if len(header.names) != sheet.width:
        raise InvalidInput(
            f"columns: there are {len(header.names)} names for {sheet.width} columns; give one each"
        )
    body = (row for row in chain(sample, rows) if row[0] > header.row)
    yield from real_rows(gather(body, header.names), header, context)


def _choose_sheet(workbook: CalamineWorkbook, context: ReadContext) -> CalamineSheet:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if (asked := context.options.sheet) is not None:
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
    # Beside a table, a sheet of one row or one column is a remark.
    tables = [sheet for sheet in filled if min(sheet.height, sheet.width) > 1] or filled
    if len(tables) > 1:
        raise InvalidInput(
            f"several sheets hold data; set `sheet` to one of {quote(workbook.sheet_names, 300)}"
        )
    if not filled:
        raise InvalidInput("the workbook is empty; it needs a row of column names and rows of data")
    if len(filled) > 1:
        context.notes.append(f"read sheet {quote(tables[0].name)}, the only one with a table")
    return tables[0]


class _Extent:
    """The size of one part of a workbook, measured from its XML."""

    def __init__(self) -> None:
        self.values = self.width = self.height = 0
        #: The cells that point to a shared string, and the most bytes that one such string takes.
        self.shared = self.longest = 0
        self._row = self._column = self._string_start = 0
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._element

    def scan(self, file: IO[bytes]) -> None:
        try:
            self._parser.ParseFile(file)
        except (expat.ExpatError, ValueError, LookupError):
            file.seek(0)  # pictures and the like are no XML, and no sheets
            if any(b"sheetData" in block for block in iter(partial(file.read, CHUNK_BYTES), b"")):
                raise InvalidInput("a sheet of the workbook is damaged; save it again") from None
        if self._string_start:
            self.longest = max(self.longest, self._parser.CurrentByteIndex - self._string_start)

    def _element(self, name: str, attributes: dict[str, str]) -> None:
        match name.rpartition(":")[2]:
            case "c":
                self._column += 1
                if attributes.get("t") == "s":
                    self.shared += 1
                if place := attributes.get("r"):
                    letters = place.rstrip("0123456789")
                    self._column, self._row = _column_number(letters), int(place[len(letters) :])
            case "v" | "is":
                self.values += 1
                self.width, self.height = max(self.width, self._column), max(self.height, self._row)
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 1)), 0
            case "si":
                at = self._parser.CurrentByteIndex
                if self._string_start:
                    self.longest = max(self.longest, at - self._string_start)
                self._string_start = at


def _check_size(path: Path, limits: Limits) -> None:
    """Refuse a workbook that would not fit in memory, where Calamine lays out even the empty cells."""
    parts = []
    with ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                parts.append(_Extent())
                parts[-1].scan(file)
    limits.check("max_columns", max(part.width for part in parts), "the number of columns")
    area = sum(part.width * part.height for part in parts)
    text = sum(part.shared for part in parts) * max(part.longest for part in parts)
    limits.check("max_unpacked_bytes", 32 * area + text, "the size that the sheets may unpack to")
    if area > max(2_000_000, 50 * sum(part.values for part in parts)):
        raise TooLarge(f"the sheets spread few values over {area:,} cells; delete those far from the table")


@lru_cache(maxsize=2**14)
def _column_number(letters: str) -> int:
    return sum((ord(letter) - ord("@")) * 26**place for place, letter in enumerate(letters[:8].upper()[::-1]))

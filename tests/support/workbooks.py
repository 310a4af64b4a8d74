"""Small zip files and xlsx workbooks, as bytes."""

import io
import zipfile
from datetime import date, datetime, time, timedelta
from xml.sax.saxutils import escape

_DAY_ZERO, _DAY = datetime(1899, 12, 30), timedelta(days=1)
# The built-in number formats: general, date, date and time, time of day, duration.
_FORMATS = [0, 14, 22, 21, 46]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def xlsx(**sheets):
    """A workbook from sheets of `{"A1": value}` or of rows. A tuple holds the serial number of a date."""
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    related = "".join(
        f'<Relationship Id="{name}" Type="{office}/worksheet" Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    styles = "".join(f'<xf numFmtId="{each}"/>' for each in _FORMATS)
    root = f'<Relationship Id="r" Type="{office}/officeDocument" Target="xl/workbook.xml"/>'
    return zipped(
        {
            "_rels/.rels": f"<Relationships>{root}</Relationships>",
            "xl/workbook.xml": f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>',
            "xl/_rels/workbook.xml.rels": f"<Relationships>{related}</Relationships>",
            "xl/styles.xml": f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>",
            **{f"xl/worksheets/{name}.xml": _sheet(cells) for name, cells in sheets.items()},
        }
    )


def _sheet(cells):
    if isinstance(cells, list):
        cells = {f"{chr(65 + x)}{y}": v for y, row in enumerate(cells, 1) for x, v in enumerate(row)}
    body = "".join(f"<row>{_cell(at, value)}</row>" for at, value in cells.items() if value is not None)
    return f"<worksheet><sheetData>{body}</sheetData></worksheet>"


def _cell(at, value):
    match value:
        case str() if value.startswith("#"):
            attributes = 't="e"'
        case str():
            return f'<c r="{at}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        case bool():
            attributes, value = 't="b"', int(value)
        case (serial,):
            attributes, value = 's="1"', serial
        case datetime():
            attributes, value = 's="2"', (value - _DAY_ZERO) / _DAY
        case date():
            attributes, value = 's="1"', (value - _DAY_ZERO.date()).days
        case time():
            attributes, value = 's="3"', (datetime.combine(_DAY_ZERO, value) - _DAY_ZERO) / _DAY
        case timedelta():
            attributes, value = 's="4"', value / _DAY
        case _:
            attributes = ""
    return f'<c r="{at}" {attributes}><v>{value}</v></c>'

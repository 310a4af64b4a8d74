import io
import zipfile
from itertools import count
from xml.sax.saxutils import escape

import pytest

from yoto_engine.dataset.table import Table
from yoto_engine.ingest.pipeline import ingest
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions


@pytest.fixture
def read(tmp_path):
    """Ingests text, bytes or a path."""
    serial = count()

    def read(content, limits=None, filename="upload", **options):
        source, target = content, tmp_path / f"{next(serial)}.parquet"
        if isinstance(content, str | bytes):
            source = tmp_path / "upload"
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        limits = Limits(**limits or {})
        return Table(
            target, ingest(source, target, filename=filename, options=ReadOptions(**options), limits=limits)
        )

    return read


@pytest.fixture
def values(read):
    """Everything that a file is read as."""

    def values(content, **options):
        table = read(content, **options)
        return table.cells([column.name for column in table.profile.columns], range(table.rows))

    return values


@pytest.fixture
def zipped():
    def zipped(files):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return zipped


@pytest.fixture
def xlsx(zipped):
    """A workbook from sheets of `{"A1": value}` or of rows. A tuple holds the serial number of a date."""

    def cell(at, value):
        if isinstance(value, tuple):
            return f'<c r="{at}" s="1"><v>{value[0]}</v></c>'
        if isinstance(value, str) and value.startswith("#"):
            return f'<c r="{at}" t="e"><v>{value}</v></c>'
        if isinstance(value, str):
            return f'<c r="{at}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{at}"><v>{value}</v></c>'

    def sheet(cells):
        if isinstance(cells, list):
            cells = {f"{chr(65 + x)}{y}": v for y, row in enumerate(cells, 1) for x, v in enumerate(row)}
        body = "".join(f"<row>{cell(at, value)}</row>" for at, value in cells.items() if value is not None)
        return f"<worksheet><sheetData>{body}</sheetData></worksheet>"

    def xlsx(**sheets):
        office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        related = "".join(
            f'<Relationship Id="{name}" Type="{office}/worksheet" Target="worksheets/{name}.xml"/>'
            for name in sheets
        )
        styles = '<xf numFmtId="0"/><xf numFmtId="14"/>'
        root = f'<Relationship Id="r" Type="{office}/officeDocument" Target="xl/workbook.xml"/>'
        return zipped(
            {
                "_rels/.rels": f"<Relationships>{root}</Relationships>",
                "xl/workbook.xml": f'<workbook xmlns:r="{office}"><sheets>{listed}</sheets></workbook>',
                "xl/_rels/workbook.xml.rels": f"<Relationships>{related}</Relationships>",
                "xl/styles.xml": f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>",
                **{f"xl/worksheets/{name}.xml": sheet(cells) for name, cells in sheets.items()},
            }
        )

    return xlsx

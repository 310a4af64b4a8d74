from itertools import count

import pytest

from tests.support import workbooks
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
    return workbooks.zipped


@pytest.fixture
def xlsx():
    return workbooks.xlsx

"""Settling datasets whose file is not in the store."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support.workbooks import zipped
from yoto_engine.dataset.table import Table
from yoto_engine.formats.images import encode_png
from yoto_service.management.intake import Intake
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput
from yoto_store.blob.files import LocalFiles
from yoto_store.job_inputs import JobInputs

FORMAT_1 = Path(__file__).parents[1] / "store" / "samples" / "format-1" / "store"


def cells(files, dataset, *columns):
    with JobInputs(files) as inputs:
        return Table(*inputs.table(dataset.id)).cells(list(columns), [0, 1])


def test_a_dataset_in_format_1_takes_the_changes_that_lose_nothing(tmp_path):
    files = LocalFiles(shutil.copytree(FORMAT_1, tmp_path / "store"))
    intake = Intake(files, Limits())
    old = intake.find("prices", "dataset")
    new = intake.settle("prices", ReadOptions(types={"town": "text"}))
    assert [column.type for column in intake.find("prices", "dataset").columns] == ["number", "text"]
    assert intake.find(old.id, "dataset") == old
    assert cells(files, new, "price", "town") == cells(files, old, "price", "town")
    with pytest.raises(InvalidInput, match="upload it again"):
        intake.settle("prices", ReadOptions(types={"price": "category"}))


def test_a_column_beside_pictures_is_settled(tmp_path):
    picture = encode_png(np.zeros((4, 4), np.uint8))
    table = "file,taken\na.png,01/02/2024\nb.png,03/04/2024\n"
    (path := tmp_path / "a.zip").write_bytes(zipped({"a.png": picture, "b.png": picture, "t.csv": table}))
    intake = Intake(files := LocalFiles(tmp_path / "store"), Limits())
    assert not intake.add(path, "photos.zip", ReadOptions()).has_file
    settled = intake.settle("photos", ReadOptions(date_order="dmy"))
    assert cells(files, settled, "image", "taken") == {
        "image": [picture] * 2,
        "taken": ["2024-02-01", "2024-04-03"],
    }
    assert settled.notes == []

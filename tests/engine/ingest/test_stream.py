import io

import numpy as np
import pyarrow as pa
import pytest

from yoto_engine.formats.images import encode_png
from yoto_engine.ingest.stream import open_stream
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Port

PORTS = [
    Port(name="amount", type="number", decimal=","),
    Port(name="day", type="date", date_order="dmy"),
    Port(name="code", type="category", labels=["007", "NA"]),
]


@pytest.fixture
def stream(tmp_path):
    def stream(content, ports=PORTS):
        (tmp_path / "file").write_bytes(content)
        with open_stream(tmp_path / "file", ports, options=ReadOptions(), limits=Limits(), size=2) as opened:
            return opened.rows, [pa.table(chunk).to_pydict() for chunk in opened.chunks]

    return stream


def test_columns_are_read_as_the_model_knows_them(stream):
    rows, chunks = stream(b"Code;y;DAY;amount\n007;1;01/02/2024;1.234\nNA;2;;5\n;oops;03/04/2024;?\n")
    expected = [
        {"code": ["007", "NA"], "y": ["1", "2"], "day": ["2024-02-01", None], "amount": [1234, 5]},
        {"code": [None], "y": ["oops"], "day": ["2024-04-03"], "amount": [None]},
    ]
    assert rows == 3
    assert chunks == expected


def test_a_file_that_shows_its_own_spelling_is_believed(stream):
    _, [chunk] = stream(b"code,day,amount\nx,01/02/2024,1.234\nx,01/31/2024,0.5\n")
    assert (chunk["day"], chunk["amount"]) == (["2024-01-02", "2024-01-31"], [1.234, 0.5])


def test_faults_name_the_column(stream):
    with pytest.raises(InvalidInput, match=r"lacks .*'amount', 'day'"):
        stream(b"code\nx\n")
    with pytest.raises(InvalidInput, match="'amount', row 2: 'much' is not a number"):
        stream(b"code,day,amount\nx,,much\n")
    with pytest.raises(InvalidInput, match=r"'>5' in row 2 is a bound.*'day' has .*'soon' in row 3"):
        stream(b"code,day,amount\nx,2024-01-31,>5\nx,soon,7\n")


def test_marks_and_booleans_are_read_as_in_a_request(stream):
    _, [chunk] = stream(b"code,day,amount\nx,-,True\nx,2024-01-31,#DIV/0!\n")
    assert (chunk["day"], chunk["amount"]) == ([None, "2024-01-31"], [1, None])


def test_pictures(stream, zipped):
    ports, pixels = [Port(name="image", type="image")], np.arange(24, dtype=np.uint8).reshape(2, 3, 4, 1)
    picture = encode_png(pixels[0])
    assert stream(zipped({"a.png": picture}), ports) == (1, [{"image": [picture], "file": ["a.png"]}])
    np.savez(buffer := io.BytesIO(), pixels)
    assert stream(buffer.getvalue(), ports) == (2, [{"image": list(map(encode_png, pixels))}])

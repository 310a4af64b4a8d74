import gzip
import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from yoto_engine.formats.images import encode_png
from yoto_spec.errors import InvalidInput, TooLarge

TEXT = b'day,amount,city\n2024-01-31,1.5,"Bonn, DE"\n01 Feb 2024,NA,Oslo\n2024-03-05,7,Oslo\n'
PICTURE = encode_png(np.zeros((40, 40), np.uint8))


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def parquet(**columns):
    return written(lambda file: pq.write_table(pa.table(columns), file))


def test_what_unpacks_past_the_limit_is_refused(read, zipped, xlsx, tmp_path):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int32), ["x" * 10_000])
    for bomb in [
        gzip.compress(b"a\n" + b"1\n" * 10**6),
        zipped({"a.png": bytes(2 * 10**6)}),
        written(lambda file: np.savez_compressed(file, x=np.zeros((2000, 32, 32), np.uint8))),
        xlsx(S=[["a"], ["x" * 2 * 10**6]]),
        parquet(a=np.zeros(10**6)),
        parquet(a=repeated),
    ]:
        assert len(bomb) < 50_000
        with pytest.raises(TooLarge, match="YOTO_MAX_UNPACKED_BYTES"):
            read(bomb, limits={"max_unpacked_bytes": 10**6})
    assert [path.name for path in tmp_path.iterdir()] == ["upload"]


def test_a_large_bomb_is_refused_long_before_the_limit(read):
    with pytest.raises(TooLarge, match="likely unpacked size"):
        read(gzip.compress(bytes(2**24)) * 200, limits={"max_unpacked_bytes": 2**30})


def test_a_far_cell_does_not_lay_out_a_vast_sheet(read, xlsx):
    with pytest.raises(TooLarge, match="far from the table"):
        read(xlsx(S={"A1": "a", "A2": 1, "ZZ1000000": 1}))


def test_a_shared_string_counts_in_every_cell(read, zipped):
    cells = '<row><c t="s"><v>0</v></c></row>' * 1000
    parts = {
        "xl/workbook.xml": "<workbook/>",
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 10_000}</t></si></sst>",
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{cells}</sheetData></worksheet>",
    }
    with pytest.raises(TooLarge, match="YOTO_MAX_UNPACKED_BYTES"):
        read(zipped(parts), limits={"max_unpacked_bytes": 10**6})


def test_a_header_that_claims_billions_of_pixels(read):
    size = b"\xff" * 4
    gif = b"GIF89a" + size + bytes(3) + b"," + bytes(4) + size + b"\0\2\0;"
    with pytest.raises(TooLarge, match="YOTO_MAX_PIXELS"):
        read(gif, filename="a.gif")


def test_too_many_columns(read, xlsx):
    for wide in [
        "a,b,c\n1,2,3\n",
        '{"a": 1, "b": 2}\n{"c": 3}',
        xlsx(S=[[*"abc"]]),
        parquet(a=[1], b=[2], c=[3]),
    ]:
        with pytest.raises(TooLarge, match="YOTO_MAX_COLUMNS"):
            read(wide, limits={"max_columns": 2})


def test_too_many_pixels(read, zipped):
    for large in [zipped({"a.png": PICTURE}), written(lambda file: np.savez(file, np.zeros((1, 40, 40))))]:
        with pytest.raises(TooLarge, match="YOTO_MAX_PIXELS"):
            read(large, limits={"max_pixels": 1599})
        assert read(large, limits={"max_pixels": 1600}).rows == 1


@pytest.mark.parametrize("rounds", [150, pytest.param(6000, marks=pytest.mark.soak)])
def test_a_mangled_file_is_read_or_refused(values, zipped, xlsx, rounds):
    rng = random.Random(rounds)
    samples = [
        TEXT,
        TEXT.replace(b",", b";"),
        gzip.compress(TEXT, mtime=0),
        b'{"a": 1.5, "b": "x"}\n{"a": null, "c": "2024-01-31"}\n',
        parquet(a=[1.5, None], b=["x", "y"]),
        xlsx(S=[["a", "b"], [1.5, (45000,)], [2, (45001,)]]),
        zipped({"x/a.png": PICTURE, "t.csv": "file,y\na.png,1\n"}),
        written(lambda file: np.savez(file, x=np.zeros((2, 3, 3), np.uint8), y=np.arange(2))),
    ]
    pieces = [
        b"",
        b'"',
        b",",
        b";",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b" ",
        b"-",
        b".",
        b"9",
        b"999999",
        b"NA",
        b"{",
    ]

    def mangle(data):
        data = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 5])] = rng.choice([*pieces, rng.randbytes(1)])
        return bytes(data)

    readable = 0
    for _ in range(rounds):
        data = rng.choice(samples)
        if data.startswith(b"PK") and rng.random() < 0.7:  # past the checksums, to the parsers behind them
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                files = {name: archive.read(name) for name in archive.namelist()}
            name = rng.choice(list(files))
            data = zipped(files | {name: mangle(files[name])})
        else:
            data = mangle(data)
        with suppress(InvalidInput):
            readable += bool(values(data, limits={"max_unpacked_bytes": 10**8}))
    assert 0 < readable < rounds

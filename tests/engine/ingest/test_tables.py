"""One small table, saved in many ways."""

import gzip
import io
import json
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from yoto_engine.ingest.readers import csv
from yoto_spec.errors import InvalidInput

CLEAN = """\
day,amount,city
2024-01-31,1234.5,Köln
2024-02-03,-7.125,New York
2024-03-28,,Köln
2024-11-02,22000,Köln
"""
EXPECTED = {
    "day": ["2024-01-31", "2024-02-03", "2024-03-28", "2024-11-02"],
    "amount": [1234.5, -7.125, None, 22000],
    "city": ["Köln", "New York", "Köln", "Köln"],
}
ROWS = list(zip(*EXPECTED.values(), strict=True))
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def with_days(spelling):
    text = CLEAN
    for day in EXPECTED["day"]:
        text = text.replace(day, date.fromisoformat(day).strftime(spelling))
    return text


def parquet(columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234", "1.234").replace("22000", "22.000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("22000", '"22,000"'),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "bom": "\ufeff" + CLEAN,
    "end-of-file mark": CLEAN + "\x1a",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "padded": CLEAN.replace(",", " , "),
    "quotes after spaces": CLEAN.replace(",New York", ', "New York"'),
    "empty rows": "\n" + CLEAN.replace("Köln\n", "Köln\n\n,,\n  \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each row": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "title": "Sales, by day\n\n" + SEMICOLONS,
    "title of two lines": '"Sales\nby day",,\n' + CLEAN,
    "export details": "Exported,2024-12-01\nBy,Accounts\n\n" + CLEAN,
    "group names": "When,What,\n" + CLEAN,
    "generic names above": "X1,X2,Y\n" + CLEAN,
    "other names above": "When,How much,Where\n" + CLEAN,
    "units": CLEAN.replace("city\n", "city\n,EUR,\n"),
    "units in brackets": CLEAN.replace("city\n", "city\n(day),(tokens),-\n"),
    "total": CLEAN + 'Total,"23,227.375",\n',
    "total without a label": CLEAN + ",23227.375,\n",
    "average": CLEAN + "Average,7742.5,\n",
    "source": CLEAN + "\nSource: Accounts, 2024\nProvisional\n",
    "padded remark": CLEAN + "Total,23227.375,\nFigures for November are provisional,,\n",
    "repeated header": CLEAN.replace("2024-03", "day,amount,city\n2024-03"),
    **{
        f"missing as {word}": CLEAN.replace(",,", f",{word},")
        for word in ["NA", "?", "null", "NaN", "None", "-", "#REF!"]
    },
    **{
        spelling: with_days(spelling)
        for spelling in ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d"]
    },
    "json lines": "".join(json.dumps(dict(zip(EXPECTED, row, strict=True))) + "\n" for row in ROWS),
    "parquet": parquet(EXPECTED | {"day": [datetime.fromisoformat(day) for day in EXPECTED["day"]]}),
    "parquet with a list": parquet(EXPECTED | {"tags": [[1], [], [2], None]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_file(values, form):
    assert values(FORMS[form]) == EXPECTED


def test_a_zipped_table(values, zipped):
    assert values(zipped({"sales.csv": CLEAN, "__MACOSX/._sales.csv": "\0"})) == EXPECTED


def test_a_workbook(values, xlsx):
    rows = [[None, ((date.fromisoformat(d) - date(1899, 12, 30)).days,), a or "#N/A", c] for d, a, c in ROWS]
    sheet = [[], [None, "Sales"], [], [None, *EXPECTED], *rows]
    assert values(xlsx(Notes=[["Read me"]], Sales=sheet, Empty=[])) == EXPECTED
    assert values(xlsx(Sales=sheet), decimal=",") == EXPECTED
    both = xlsx(Old=[["a", "b"], [1, 2]], Sales=sheet)
    with pytest.raises(InvalidInput, match=r"`sheet`.*Old.*Sales"):
        values(both)
    assert values(both, sheet="sales") == EXPECTED


def test_typed_numbers_are_never_thousands(values, xlsx):
    expected = {"a": [1.234, 5.678], "b": [1.5, 2.5]}
    assert values(xlsx(S=[["a", "b"], [1.234, "1,5"], [5.678, "2,5"]])) == expected
    assert values(parquet({"a": [1.234, 5.678], "b": ["1,5", "2,5"]})) == expected
    assert values(parquet({"a": [1.234, 5.678], "b": ["1,5", "2,5"]}), decimal=",") == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        ("d e\n1 2\n3 4\n", "`separator`", {"separator": " "}, 1),
        ("d\nKöln\n".encode("cp1252"), "not UTF-8.*`encoding`", {"encoding": "cp1252"}, "Köln"),
        ("d\nKöln\n".encode("utf-16"), "not UTF-8.*`encoding`", {"encoding": "utf-16"}, "Köln"),
        ("d\nBonn\n".encode("utf-16-le"), "not UTF-8.*`encoding`", {"encoding": "utf-16-le"}, "Bonn"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(values, content, message, options, expected):
    with pytest.raises(InvalidInput, match=message):
        values(content)
    assert values(content, **options)["d"][0] == expected


def test_one_column_settles_another(values):
    found = values("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n")
    assert found == {"a": [1234], "b": [0.5], "c": ["2024-02-01"], "d": ["2024-01-31"]}
    assert values("a,b\n1.234,x\n") == {"a": [1.234], "b": ["x"]}
    assert values("a\n1,5\n2,25\n") == {"a": [1.5, 2.25]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("\ufeff\n \n", "the file is empty"),
        ("a,b\n", "no rows of data"),
        ("a,b\n1,2\n3\n4,5\n", "row 3 has 1 cell"),
        ("a,b\n1,2\n3,4,5\n4,5\n", "row 3 has 3 cell"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3 opens a quote"),
        ('a,b\n1,"5 inch\n2,y\n3,"6 inch\n', "row 2 opens a quote"),
        ("a,b,c\n1,2,x\n3,4,y\n5,6", "row 4 has 2 cell"),
        ("a,b\n1,2\nNote: see below\n4,5\n", "row 3 has 1 cell"),
        ('# export\n{"a": 1, "b": 2}\n', "row 1 is not a JSON object"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged or cut short"),
        (FORMS["parquet"][:-9], "damaged or cut short"),
    ],
)
def test_a_fault_is_named(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)


def test_a_sheet_is_quoted_by_its_own_row_numbers(read, xlsx):
    table = read(xlsx(S=[[], [], ["a", "b"], [1, 2], [], [3, 4], [5, "oops"]]))
    assert table.column("b").odd_cells.first == {7: "oops"}


def test_the_end_of_a_long_file_counts_as_much_as_its_start(read, monkeypatch):
    monkeypatch.setattr(csv, "CHUNK_BYTES", 100_000)
    start = "n,word\n" + "".join(f"{n % 977},{'abcdefghijklmnopqrst' * 5}\n" for n in range(25_000))
    table = read(start + '0.5,"two\nlines"\n')
    assert table.numbers("n").tolist() == [*(n % 977 for n in range(25_000)), 0.5]
    assert read(start + "oops,x\n").column("n").odd_cells.first == {25002: "oops"}
    with pytest.raises(InvalidInput, match="row 25002 has 1 cell"):
        read(start + "1\n")


def test_json_keys_may_come_and_go(values):
    lines = '{"a": 1}\n{"b": true, "A": "NA"}\n{"c": 12345678901234567890123}\n'
    expected = {"a": [1, None, None], "b": [None, "true", None], "c": [None, None, "12345678901234567890123"]}
    assert values(lines) == expected


def test_lists_are_kept_as_json_text(read, values):
    lines = '{"a": 1, "ids": [3, 17]}\n{"a": 2, "ids": [5]}\n'
    expected = {"a": [1, 2], "ids": ["[3,17]", "[5]"]}
    assert values(lines) == expected
    assert read(lines).column("ids").identifier
    assert values(parquet({"a": [1, 2], "ids": [[3, 17], [5]]}), types={"ids": "text"}) == expected


def test_any_name_is_only_a_name(values):
    found = values('a.b,a,A,,*,"x""; DROP TABLE t; --"\n1,2,3,4,5,6\n')
    assert found == {"a.b": [1], "a": [2], "A_3": [3], "column_4": [4], "*": [5], 'x"; DROP TABLE t; --': [6]}


def test_the_same_file_gives_the_same_bytes(read):
    assert read(CLEAN).path.read_bytes() == read(CLEAN).path.read_bytes()
    assert read(CLEAN).path.read_bytes() != read(CLEAN, types={"city": "text"}).path.read_bytes()

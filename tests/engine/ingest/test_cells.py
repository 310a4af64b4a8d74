import math
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yoto_engine.formats import cells
from yoto_engine.ingest import vectors
from yoto_engine.ingest.hashes import hashes
from yoto_spec.datasets import label_key

JANUARY_31 = (date(2024, 1, 31) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("decimal", "expected", "spellings"),
    [
        (
            ".",
            1234.5,
            [1234.5, np.float32(1234.5), Decimal("1234.5"), " 1234.5 ", "+1,234.50", "1.2345E3", "$1,234.5"],
        ),
        (",", 1234.5, [1234.5, "1234,5", "1.234,5", "1\u00a0234,50 €", "1'234,5"]),
        (".", -7, [np.int8(-7), "-7", "−7", "(7)", "7-", "-$7", "$-7.", "$(7.00)", "-700%"]),
        (".", 1234567, ["1,234,567", "12,34,567"]),
        (".", 1, [True, np.True_, "TRUE"]),
        (".", -12.5, ["－１２．５", "–12.5"]),
        (".", 0, ["false", "$ -"]),
        (".", 90.5, [timedelta(seconds=90.5), np.timedelta64(90500, "ms"), "0 days 00:01:30.500000"]),
        (".", -1, ["-1 days +23:59:59", "-1 day, 23:59:59"]),
    ],
)
def test_spellings_of_a_number(decimal, expected, spellings):
    assert [cells.read_number(value, decimal) for value in spellings] == [expected] * len(spellings)


@pytest.mark.parametrize(
    "value",
    [
        "1,5",
        "1_000",
        "0x10",
        "about 40",
        ">100",
        "12 kg",
        "10²",
        "1.2.3",
        "inf",
        "1e999",
        math.inf,
        10**400,
        [1],
        b"1",
    ],
)
def test_what_is_not_a_number(value):
    with pytest.raises(ValueError, match=r"; (give|write)"):
        cells.read_number(value, ".")


@pytest.mark.parametrize(
    "value", [None, math.nan, "", " ", "NA", "n/a", "?", "NULL", "None", "#N/A", "#DIV/0!", "-", "**", "—"]
)
def test_blanks(value):
    assert math.isnan(cells.read_number(value, "."))
    assert math.isnan(cells.read_date(value, None))


def test_spellings_of_a_date():
    days = [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24",
        "31.01.2024",
        "31-Jan-24",
        "January 31st, 2024",
    ]
    days += ["Wed, 31 Jan 2024", "20240131", date(2024, 1, 31), np.datetime64("2024-01-31")]
    assert {cells.read_date(day, None) for day in days} == {JANUARY_31}
    months = ["2024-01", "01/2024", "Jan 2024", "Jan-2024", "Jan-24"]
    assert {cells.read_date(month, None) for month in months} == {JANUARY_31 - 30}
    times = ["2024-01-31T18:00:00Z", "2024-01-31 19:30+01:30", "1/31/2024 6:00 PM", datetime(2024, 1, 31, 18)]
    assert {cells.read_date(time, None) for time in times} == {JANUARY_31 + 0.75}


def test_a_date_follows_the_order_it_was_trained_with():
    assert cells.read_date("01/02/2024", "dmy") == JANUARY_31 + 1
    assert cells.read_date("01/02/2024", "mdy") == JANUARY_31 - 29
    for text, order in [("01/02/2024", None), ("31/01/2024", "mdy"), ("2024-02-30", None), ("soon", None)]:
        with pytest.raises(ValueError, match="write it like 2024-01-31"):
            cells.read_date(text, order)


@given(st.datetimes(datetime(1800, 1, 1), datetime(2200, 1, 1)))
def test_a_written_date_reads_back(moment):
    moment = moment.replace(microsecond=moment.microsecond // 1000 * 1000)
    days = cells.read_date(moment.isoformat(), None)
    assert days == pytest.approx(moment.replace(tzinfo=UTC).timestamp() / 86400, abs=1e-9)
    assert datetime.fromisoformat(cells.write_date(days)) == moment


@given(st.lists(st.floats(-1e6, 4e6) | st.integers(-(10**6), 4 * 10**6).map(float)))
def test_columns_and_requests_write_dates_alike(days):
    written = vectors.write_dates(pa.array([*days, None], pa.float64()))
    assert written.to_pylist() == [*map(cells.write_date, days), None]


@given(st.datetimes(datetime(1000, 1, 1)))
def test_the_quick_way_to_read_a_date_gives_the_same_bits(moment):
    text = moment.isoformat(timespec="seconds")
    assert cells.read_date(text) == cells.read_date(f"{text}Z")


@given(st.lists(st.none() | st.dates(date(1000, 1, 1), date(2999, 1, 1)).map(str), max_size=3), st.data())
def test_a_column_of_iso_dates_is_read_like_each_of_them(texts, data):
    texts.append(data.draw(st.from_regex(r"\A[12][0-9]{3}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[056]0:[056]0\Z")))
    expected = [alone(cells.read_date, text, None) for text in texts]
    if math.isnan(expected[-1]):
        assert cells.read_iso_dates(texts) is None
    else:
        np.testing.assert_array_equal(cells.read_iso_dates(texts), expected)


def alone(read, text, spelling):
    try:
        return read(text, spelling)
    except ValueError:
        return math.nan


def assert_same(read_all, read_one, texts, spelling):
    """As one column, and as columns of one cell, which Arrow converts without help more often."""
    texts = [text.strip(cells.PADDING) for text in texts]
    expected = [alone(read_one, text, spelling) for text in texts]
    np.testing.assert_array_equal(read_all(pa.array(texts, pa.string()), spelling), expected)
    np.testing.assert_array_equal([read_all(pa.array([text]), spelling)[0] for text in texts], expected)


RARE = st.sampled_from(["True", "false", "1 day, 0:00:01", "2 days 00:00:00", "$ -", "#REF!"])
NUMBERS = (
    st.text("0123456789.,-+eE %$()−–_infa１．", max_size=8)
    | RARE
    | st.floats().map(repr)
    | st.integers().map(str)
)
FORMATS = [
    "%Y-%m-%d",
    "%Y-%m-%dT%H:%M:%S.%f",
    "%Y-%m-%d %H:%M-05:30",
    "%d/%m/%y",
    "%m/%d/%Y %I:%M %p",
    "%d %B %Y",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%y %-H:%M",
    "%b-%y",
]
DATES = st.builds(datetime.strftime, st.datetimes(), st.sampled_from(FORMATS)) | st.from_regex(
    r"\A[012][09][0-9]{2}-[01][0-9]-[0-3][0-9]"
    r"([T ][0-2][0-9]:[056]0(:[056]0(\.[0-9]{1,9})?)?(Z|\+[0-2]3:?[06]0)?)?\Z"
)


@given(st.lists(NUMBERS, max_size=20), st.sampled_from(".,"))
def test_columns_and_requests_read_numbers_alike(texts, decimal):
    assert_same(vectors.numbers, cells.read_number, texts, decimal)


@given(st.lists(DATES, max_size=10), st.sampled_from(["dmy", "mdy", None]))
def test_columns_and_requests_read_dates_alike(texts, order):
    assert_same(vectors.dates, cells.read_date, texts, order)


@given(st.lists(st.text("nNaA/?# \t\u00a0", max_size=5)))
def test_columns_and_requests_find_the_same_blanks(texts):
    found = vectors.blanks(vectors.trim(pa.array(texts, pa.string())))
    assert found.tolist() == [cells.is_blank(text) for text in texts]


@given(st.lists(st.text("aZß .:-07\t\x1f٣", max_size=5), min_size=1))
def test_columns_and_requests_give_labels_the_same_keys(texts):
    assert vectors.label_keys(pa.array(texts)).to_pylist() == list(map(label_key, texts))


@given(st.lists(st.text("ab\0", max_size=20).map(str.encode), min_size=1))
def test_only_equal_values_have_equal_hashes(values):
    together = hashes(pa.array([b"cut off", *values])[1:]).tolist()
    assert together == [hashes(pa.array([value]))[0] for value in values]
    assert len(set(together)) == len(set(values))


def test_which_labels_are_the_same():
    for same in [(" Male", "MALE", "male."), (7, 7.0, "7", "7.00"), ("Ko\u0308ln", "KÖLN"), (True, "TRUE")]:
        assert len(set(map(label_key, same))) == 1
    assert len(set(map(label_key, ["007", "7", "70", "7.5", "7.50", "7.0.0", ".", ""]))) == 8


def test_serving_does_not_load_arrow():
    code = "import sys, yoto_engine.formats.encoder; assert 'pyarrow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)

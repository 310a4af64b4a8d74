import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from yoto_engine.ingest.typing.distinct import DistinctCounter
from yoto_spec.errors import InvalidInput

RANDOM = np.random.default_rng(0)
WORDS = ["the", "box", "came", "late", "but", "it", "works", "well"]


def csv(**columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize(
    ("name", "cells", "kind", "identifier"),
    [
        ("n", range(1, 41), "number", True),
        ("n", RANDOM.permutation(40), "number", True),
        ("customerId", range(7000, 7400, 10), "number", True),
        ("Unnamed: 0", range(3, 200, 5), "number", True),
        ("index", [*range(3, 200, 5)] * 2, "number", True),
        ("index", [1, 2, 3] * 10, "number", False),
        ("year", range(1980, 2020), "number", False),
        ("paid", np.sort(RANDOM.choice(10**6, 40, replace=False)), "number", False),
        ("mass", np.linspace(0, 39, 40) ** 1.1, "number", False),
        ("ref", [f"A-{n}" for n in range(40)], "text", True),
        ("post", [" ".join(RANDOM.choice(WORDS, 9)) for _ in range(40)], "text", False),
        ("paid", ["True", "False", "1", "0"] * 10, "category", False),
        ("zip", ["01234", "-", "99999"] * 10, "category", False),
        ("ref", [f"A-{n // 2}" for n in range(1000)], "category", False),
        ("shop_id", [n // 3 * 7 for n in range(1000)], "category", False),
        ("review", [" ".join(RANDOM.choice(WORDS, 6)) for _ in range(30)] + ["fine"] * 10, "text", False),
        ("answer", ["I do not agree at all", "I agree with most of it"] * 20, "category", False),
        ("children", ["0", "1", "2", "3+"] * 10, "category", False),
        ("term", ["36 months", "60 months"] * 20, "category", False),
        ("order_date", [20240131, 20240201] * 20, "date", False),
        ("unused", ["NA"] * 40, "text", False),
    ],
)
def test_what_a_column_is(read, name, cells, kind, identifier):
    [column] = read(csv(**{name: cells})).profile.columns
    assert (column.type, column.identifier) == (kind, identifier)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_index_of_a_filtered_data_frame_is_an_identifier(read, suffix):
    frame = pd.DataFrame({"sold": RANDOM.normal(size=100)}).query("sold > 0")
    content = frame.to_csv() if suffix == "csv" else frame.to_parquet()
    columns = read(content, filename=f"data.{suffix}").profile.columns
    assert [column.name for column in columns if not column.identifier] == ["sold"]


@pytest.mark.parametrize("first", [316.1, None])
def test_a_series_with_an_unnamed_index_of_dates_keeps_its_header(read, first):
    series = pd.Series([first, 317.3, 317.6], pd.date_range("1958-03-29", periods=3), name="co2")
    profile = read(series.to_csv()).profile
    assert [(column.name, column.type) for column in profile.columns] == [
        ("column_1", "date"),
        ("co2", "number"),
    ]
    assert profile.rows == 3


def test_codes_keep_every_digit(read):
    table = read(csv(a=["007", "7", "007"], b=[2**53, 2**53 + 1, 2**53], c=[123456789, 123456788, 1]))
    assert table.labels("a")[1] == ["7", "007"]
    assert table.labels("b")[1] == [str(2**53), str(2**53 + 1)]
    assert table.labels("c")[1] == [1, 123456788, 123456789]


@pytest.mark.parametrize(
    ("cells", "number", "options", "missing"),
    [
        (["male", "NA", "female"], "", {}, 1),
        (["M", "NA", "F"], "", {}, 1),
        (["DE", "NA", "FR"], "NA", {}, 0),
        (["Mild", "None", "Severe"], "", {}, 0),
        (["Mild", "None", "Severe"], "None", {}, 1),
        (["?", "null", "alternative"], "", {}, 2),
        (["?", "null", "alternative"], "", {"not_missing": ["NULL"]}, 1),
    ],
)
def test_when_a_word_for_missing_is_a_value(read, cells, number, options, missing):
    table = read(csv(word=cells, n=[1.5, number, 2]), **options)
    assert [column.missing for column in table.profile.columns] == [missing, 1]
    assert (table.labels("word")[0] == -1).sum() == missing


@pytest.mark.parametrize("word", ["-", "Unknown"])
def test_other_words_for_a_blank_are_named_by_an_option(read, values, word):
    text = csv(
        n=[1.5, word, 2, 3], day=[word, "2024-01-31", "2024-02-01", "2024-02-02"], job=["cook", word] * 2
    )
    assert not any(column.odd_cells for column in read(text, missing=["-", "unknown"]).profile.columns)
    found = values(text, missing=["-", "unknown"])
    assert (found["n"], found["day"][:2], found["job"][1]) == ([1.5, None, 2, 3], [None, "2024-01-31"], word)
    with pytest.raises(InvalidInput, match="'-999' would be taken for a value"):
        read(text, missing=["-999"])


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["Jan-2010", "Feb-2010"], {}, ["2010-01-01", "2010-02-01"]),
        (["Dec-99", "Jan-10"], {}, ["1999-12-01", "2010-01-01"]),
        (["Jan-10", "Feb-10"], {"types": {"when": "date"}}, ["2010-01-01", "2010-02-01"]),
        (["10-Jan", "11-Jan"], {"types": {"when": "category"}}, ["10-Jan", "11-Jan"]),
        (["10-Jan", "15-19"], {}, ["10-Jan", "15-19"]),
    ],
)
def test_dates_that_a_spreadsheet_shortened(values, cells, options, expected):
    assert values(csv(when=cells), **options) == {"when": expected}


def test_spellings_of_a_label_are_one_category_in_any_row_order(read):
    cells = ["male", " Male", "Male ", "FEMALE", "?", "female", "female"]
    for order in (1, -1):
        table = read(csv(sex=cells[::order], y=[0.0, 1, 1, 0, -0.0, 1.0, 1][::order]))
        codes, labels = table.labels("sex")
        assert (codes.tolist()[::order], labels) == ([1, 1, 1, 0, -1, 0, 0], ["female", "Male"])
        sex, y = table.profile.columns
        assert (sex.counts, sex.distinct, sex.missing) == ({"Male": 3, "female": 3}, 2, 1)
        assert y.counts == {"0": 3, "1": 4}


def test_the_profile_records_the_spellings(read):
    a, b = read("a;b\n1,5;01/31/2024\n").profile.columns
    assert (a.decimal, b.date_order) == (",", "mdy")


def test_types_override_the_guess(read):
    table = read(csv(id=range(20), zip=["01", "02"] * 10), types={"id": "number", "zip": "number"})
    assert [column.identifier for column in table.profile.columns] == [False, False]
    assert table.numbers("zip")[:2].tolist() == [1, 2]
    for types, message in [({"zap": "text"}, "did you mean 'zip'"), ({"zip": "date"}, "'zip', row 2")]:
        with pytest.raises(InvalidInput, match=message):
            read("zip\n01\n", types=types)


def test_many_distinct_values_are_estimated():
    counter = DistinctCounter(kept=4096)
    for start in range(0, 100_000, 10_000):
        counter.add(pa.array(np.arange(start, start + 20_000.0)), np.ones(20_000, np.int64))
    assert counter.distinct == pytest.approx(110_000, rel=0.05)
    assert counter.counts is None


def test_the_public_tables(read, shared_data):
    def profile(name, **options):
        found = read(shared_data / "tables" / name, **options).profile
        return found.rows, {column.name: column for column in found.columns}

    rows, adult = profile("adult.csv")
    assert (rows, adult["workclass"].missing, adult["fnlwgt"].type) == (32561, 1836, "number")
    rows, unnamed = profile("adult.test")
    assert (rows, unnamed["column_1"].type, unnamed["column_1"].identifier) == (16281, "number", False)
    rows, test = profile("adult.test", columns=list(adult))
    assert (rows, [c.type for c in test.values()]) == (16281, [c.type for c in adult.values()])
    rows, bank = profile("bank.csv")
    assert (rows, bank["y"].counts) == (4521, {"no": 4000, "yes": 521})
    rows, housing = profile("housing.csv")
    assert (rows, housing["total_bedrooms"].missing) == (20640, 207)
    rows, penguins = profile("penguins.csv")
    assert (rows, penguins["sex"].missing, penguins["body_mass_g"].type) == (344, 11, "number")
    rows, titanic = profile("titanic.csv")
    assert (rows, [name for name in titanic if titanic[name].identifier]) == (891, ["PassengerId", "Name"])


def test_the_energy_table_is_the_same_as_text_and_as_a_workbook(read, shared_data):
    text, sheet = (read(shared_data / "tables" / f"ENB2012_data.{suffix}") for suffix in ("csv", "xlsx"))
    for table in (text, sheet):
        assert (table.rows, [column.type for column in table.profile.columns]) == (768, ["number"] * 10)
    for column in text.profile.columns:  # the text was saved with two decimals
        np.testing.assert_allclose(text.numbers(column.name), sheet.numbers(column.name), atol=0.00501)

"""Tables as they are published: with odd cells, totals, and headers of other shapes."""

import numpy as np
import pytest

from yoto_engine.dataset.table import Table
from yoto_engine.ingest.retype import retype
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions, check_readable
from yoto_spec.errors import InvalidInput

RANDOM = np.random.default_rng(0)
PRICES = RANDOM.uniform(5, 90, 60).round(2).tolist()
UNITS = RANDOM.integers(1, 41, 60).tolist()
REGIONS = RANDOM.choice(["north", "south"], 60).tolist()
BODY = [f"{price},{units},{region}" for price, units, region in zip(PRICES, UNITS, REGIONS, strict=True)]


def column(cells, others=()):
    """A file whose column `x` has `cells`, with the first replaced by `others`."""
    cells = [*cells[:3], *others, *cells[3 + len(others) :]]
    return "x,n\n" + "".join(f'"{cell}",{number % 7}\n' for number, cell in enumerate(cells))


def test_marks_and_errors_are_blanks(read):
    table = read(column(PRICES, ["-", "**", "#DIV/0!", "..", "#WERT!", "１２．５"]))
    assert (table.column("x").type, table.column("x").odd_cells) == ("number", None)
    np.testing.assert_array_equal(table.numbers("x")[2:9], [PRICES[2], *[np.nan] * 5, 12.5])


@pytest.mark.parametrize("word", ["about 40", "Unknown", "inf", "2,5"])
def test_a_few_words_are_blanks_that_a_note_quotes(read, word):
    profile = read(column(PRICES, [word])).profile
    x = profile.columns[0]
    assert (x.type, x.missing, x.odd_cells.first) == ("number", 1, {5: word})
    assert f"'{word}' in row 5" in profile.notes[0]
    check_readable([x])
    with pytest.raises(InvalidInput, match=f"'x' has cells that are not numbers .'{word}' in row 5"):
        check_readable([], targets=[x])


@pytest.mark.parametrize(
    ("cells", "others", "kind"),
    [
        (UNITS, ["11a", "16a", "11b"] * 3, "category"),
        (UNITS, ["11a"], "number"),
        (UNITS, ["11a", "11a", "16b"], "category"),
        (UNITS, ["few", "many"] * 10, "category"),
        (UNITS, ["unknown"] * 20, "number"),
        (UNITS, ["-"] * 50, "number"),
        ([0, 1, 2] * 20, ["3+"] * 15, "category"),
        ([f"2024-03-{day:02}" for day in range(1, 29)], ["soon", "-"], "date"),
    ],
)
def test_how_many_words_make_a_category(read, cells, others, kind):
    assert read(column(cells, others)).column("x").type == kind


@pytest.mark.parametrize(
    ("cells", "others", "reason", "settled"),
    [
        (["01/02/2024", "03/04/2024"] * 3, [], "'01/02/2024' in row 2 can be read in two ways", "2024-04-03"),
        (["1,234", "12"] * 3, ["5,678"], "'1,234' in row 2 can be read in two ways", 5678),
        (PRICES, [">100", "<5"], "'>100' in row 5 is a bound", 100),
        (PRICES, ["<0.5"] * 30, "'<0.5' in row 5 is a bound", 0.5),
        (PRICES, ["10-20"], "'10-20' in row 5 is a bound", "10-20"),
        (PRICES, ["12 kg"], "'12 kg' in row 5 is a number with a unit", 12),
        (UNITS, ["5k"], "'5k' in row 5 is a number with a unit", "5k"),
        ([f"{price} m2" for price in PRICES], ["7.5 m2"], "is a number with a unit", 7.5),
        ([f"{price} kg" for price in PRICES], ["7 lb"], "is a number with a unit", "7 lb"),
        ([f"${price}" for price in PRICES] * 2 + ["€5"], ["$3"], "mixes the currencies $ and €", 3),
        (["1.5", "2,5"] * 3, [], "are spelt in different ways", "2,5"),
        (["31/01/2024", "01/31/2024"] * 2, [], "are spelt in different ways", "01/31/2024"),
        (["Jan-10", "Feb-10"] * 2, [], "'Jan-10' in row 2 may end in a year or in a day", "2010-02-01"),
        (["1999-01-09", "Jan-10"] * 2, [], "'Jan-10' in row 3 may end in a year", "2010-01-01"),
        (["10-Jan", "11-Jan"] * 2, [], "'10-Jan' in row 2 is a date without a year", "11-Jan"),
    ],
)
def test_what_is_ambiguous_is_kept_as_written_until_it_is_settled(
    read, values, tmp_path, cells, others, reason, settled
):
    content = column(cells, others)
    table = read(content)
    x = table.column("x")
    assert (x.type, x.missing, x.identifier) == ("text", 0, False)
    assert reason in x.unsettled.reason
    assert table.cells(["x"], [3])["x"] == [others[0] if others else cells[3]]
    for choice in x.unsettled.choices:
        assert read(content, **choice.options).column("x").unsettled is None
    options = x.unsettled.choices[0].options
    assert values(content, **options)["x"][3] == settled

    without_file = retype(
        table.path, table.profile, tmp_path / "again", changes=ReadOptions(**options), limits=Limits()
    )
    assert without_file.columns == read(content, **options).profile.columns
    assert Table(tmp_path / "again", without_file).cells(["x", "n"], [3]) == {"x": [settled], "n": [3]}


def test_all_unsettled_columns_are_named_at_once(read):
    profile = read("a,b,c\n01/02/2024,>5,x\n03/04/2024,7,y\n05/06/2024,8,y\n").profile
    with pytest.raises(
        InvalidInput, match=r"'a' is unsettled.*`date_order=dmy`.*'b' is unsettled.*`strip.b=>`"
    ):
        check_readable(profile.columns)
    check_readable(profile.columns[2:])


def test_settling_one_column_does_not_break_another(values):
    content = "a,b,c\n31/01/2024,01/31/2024,01/02/2024\n"
    assert values(content, date_order="dmy") == {
        "a": ["2024-01-31"],
        "b": ["2024-01-31"],
        "c": ["2024-02-01"],
    }


def test_one_slip_does_not_overrule_an_option(read):
    table = read(column([f"1.{number:03}" for number in range(60)], ["2.5"]), decimal=",")
    assert "'2.5' in row 5 does not agree" in table.column("x").unsettled.reason


@pytest.mark.parametrize(
    ("changes", "outcome"),
    [
        ({"types": {"whole": "category"}}, {"whole": ["7", "12"]}),
        ({"types": {"code": "number"}}, {"code": [1, 2]}),
        ({"types": {"price": "category"}}, "the fractions in 'price'"),
        ({"types": {"day": "category"}}, "'day' cannot become"),
        ({"decimal": ","}, "the decimal mark of 'whole'"),
        ({"header_row": 2}, "`header_row` cannot change"),
    ],
)
def test_without_the_file_only_changes_that_lose_nothing_are_made(read, tmp_path, changes, outcome):
    table = read("whole,price,code,day\n7,1.10,01,2024-01-31\n12,1.1,02,2024-02-01\n")

    def change():
        target = tmp_path / "again"
        return Table(
            target, retype(table.path, table.profile, target, changes=ReadOptions(**changes), limits=Limits())
        )

    if isinstance(outcome, str):
        with pytest.raises(InvalidInput, match=f"{outcome}.*upload it again"):
            change()
    else:
        assert change().cells([*outcome, "price"], [0, 1]) == outcome | {"price": [1.1, 1.1]}


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ([], ["column_1", "column_2", "column_3"]),
        (["X1,X2,Y", "price,units,region"], ["price", "units", "region"]),
        (["price,units,region", "USD,pieces,"], ["price", "units", "region"]),
        (["price,units,region", "float,int,text"], ["price", "units", "region"]),
        (["Sale,,Shop", "price,units,"], ["Sale price", "Sale units", "Shop"]),
        (["Price,Which?,", ",Units,Region"], ["Price", "Which? Units", "Which? Region"]),
        (["price,units,region", f"{sum(PRICES):.1f},{sum(UNITS)},Total"], ["price", "units", "region"]),
        (["2019,2021,region"], ["2019", "2021", "region"]),
    ],
)
def test_headers_of_other_shapes(read, top, names):
    table = read("\n".join(top + BODY))
    assert table.cells(names, range(table.rows)) == dict(zip(names, [PRICES, UNITS, REGIONS], strict=True))
    assert table.profile.notes
    assert not any(column.identifier for column in table.profile.columns)


@pytest.mark.parametrize(
    ("content", "first_name", "rows"),
    [
        ("a,x\nb,y\na,y\nb,x\n", "column_1", 4),
        ("Ann,31,1.7\nBob,45,1.8\nEve,28,1.6\n", "column_1", 3),
        ("state,1990,2000\nOhio,5,7\nIowa,3,4\n", "state", 2),
        ("state,1/22/20,1/23/20\nOhio,5,7\nIowa,3,4\n", "state", 2),
        (",item\nV1,Do you sing?\nV2,Do you dance?\n", "column_1", 2),
        ("0,1\n0.5,0.7\n0.3,0.4\n", "0", 2),
        ("name,10,20,30\nAnn,5,7,1\nBob,3,4,9\n", "name", 2),
        ("name,age\nAnn,absent\nBob,45\nEve,28\nJo,31\n", "name", 4),
        ("name,a,b\nAnn,unknown,>5\nBob,45,1\nEve,28,2\nJo,31,3\n", "name", 4),
    ],
)
def test_a_header_is_told_from_data(read, content, first_name, rows):
    profile = read(content).profile
    assert (profile.columns[0].name, profile.rows) == (first_name, rows)


@pytest.mark.parametrize(
    ("last", "rows"),
    [
        (f"Total,{sum(PRICES):.1f},{sum(UNITS)},", 60),
        (f"All shops,{sum(PRICES):.1f},{sum(UNITS)},", 60),
        (f",{sum(PRICES):.1f},{sum(UNITS)},Total", 60),
        (f",{sum(PRICES):.1f},{sum(UNITS)},", 60),
        ("TOTAL:,45,20,", 60),
        ("Total,45,20,north", 61),  # a shop of that name
        ("All Saints,45,20,", 61),
        ("s9,,,", 61),
        (",45,20,", 61),
    ],
)
def test_a_last_row_is_skipped_only_if_it_sums_up_the_others(read, last, rows):
    lines = ["shop,price,units,region", *(f"s{at % 9},{line}" for at, line in enumerate(BODY)), last]
    profile = read("\n".join(lines)).profile
    assert profile.rows == rows
    assert any("skipped row 62" in note for note in profile.notes) == (rows == 60)

"""Cells and rows that look like something else: a blank, a fraction, a header."""

import io

import pandas as pd
import polars as pl
import pytest

from yoto_client.frame_files import write_frame
from yoto_client.inputs import columns_of
from yoto_spec.errors import InvalidInput


def uploaded(frame):
    write_frame(frame, file := io.BytesIO())
    return file.getvalue()


def test_percentages_among_bare_numbers_are_unsettled(read, values):
    assert "'1' in row 2" in read("rate\n1\n2%\n3%\n").profile.columns[0].unsettled.reason
    assert values("rate\n1\n2%\n3%\n", types={"rate": "number"}) == {"rate": [1, 0.02, 0.03]}
    assert values("rate\n0\n2%\n3%\n") == {"rate": [0, 0.02, 0.03]}


def test_a_row_that_equals_a_header_of_numbers_is_data(values):
    assert values("0,1,2\n4,4,1\n0,1,2\n3,0,0\n") == {"0": [4, 0, 3], "1": [4, 1, 0], "2": [1, 2, 0]}


def test_sodium_is_kept_and_a_name_that_is_taken_for_a_blank_is_noted(read, values):
    text = "ion,name\n" + "K,Ann\nNa,Nan\nCl,Bob\n" * 3
    assert values(text) == {"ion": ["K", "Na", "Cl"] * 3, "name": ["Ann", None, "Bob"] * 3}
    assert any("'Nan' in column 'name' is taken as a blank" in note for note in read(text).profile.notes)


@pytest.mark.parametrize("separator", " \t;")
def test_row_names_from_r_are_the_index(read, values, separator):
    text = '"a"|"b"\n' + "".join(f'"{row + 1}"|{row}.5|"x {row % 2}"\n' for row in range(12))
    text = text.replace("|", separator)
    assert [column.identifier for column in read(text).profile.columns] == [True, False, False]
    assert values(text)["a"] == [row + 0.5 for row in range(12)]
    assert values(text)["b"] == ["x 0", "x 1"] * 6


def test_an_extra_comma_in_each_row_is_refused_with_both_remedies(read):
    with pytest.raises(InvalidInput, match=r"correct that row.*add a name for that column"):
        read("id,price\n1,2,50\n2,3,75\n3,1,20\n")


def test_a_title_that_is_one_cell_short_is_no_header(values):
    assert values("Prices\nitem\tprice\ntea\t2\njam\t3\n") == {"item": ["tea", "jam"], "price": [2, 3]}


def test_numbers_that_are_declared_categorical_are_a_category(read):
    frame = pd.DataFrame({"ward": pd.Categorical([3, 1, None, 3]), "beds": [3, 1, None, 3]})
    ward, beds = read(uploaded(frame)).profile.columns
    assert (ward.type, ward.counts, ward.missing, beds.type) == ("category", {"3": 2, "1": 1}, 1, "number")
    assert read(uploaded(frame), types={"ward": "number"}).profile.columns[0].type == "number"


def test_integers_of_128_bits_are_uploaded_and_sent(values):
    columns = {"small": [1, None, 3], "long": [2**100, 5, 5]}
    frame = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int128))
    assert values(uploaded(frame)) == {"small": [1, None, 3], "long": [str(2**100), "5", "5"]}
    assert columns_of(frame) == columns

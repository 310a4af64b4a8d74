import csv
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from yoto_cli.output import terminal
from yoto_cli.output.terminal import plain, show_table
from yoto_cli.parsing.documents import load_yaml
from yoto_cli.parsing.flags import read_options, read_weight_grid
from yoto_service.management.scoring.csv_text import csv_lines
from yoto_spec.errors import InvalidInput


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-3", 0.001), ("1_000", 1000), (".5", 0.5), ("true", True), ("~", None)]
    + [(text, text) for text in ("yes", "NO", "on", "007", "12:30", "2024-01-31", "0x1f")],
)
def test_yaml_values_mean_what_they_say(text, value):
    found = load_yaml(f"key: {text}", "job")["key"]
    assert (found, type(found)) == (value, type(value))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.booleans() | st.none()))
def test_json_is_read_as_json(values):
    assert load_yaml(json.dumps(values), "job") == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a: 1\na: 2", "job, line 2: 'a' is given twice"),
        (b"a: [1", "job, line 1"),
        (b"a: \xff", "save it as UTF-8"),
    ],
)
def test_broken_yaml_is_located(text, message):
    with pytest.raises(InvalidInput, match=message):
        load_yaml(text, "job")


def test_flags_give_weights_and_read_options():
    assert read_weight_grid(["a=1,2", "b=3"]) == [{"a": 1, "b": 3}, {"a": 2, "b": 3}]
    options = read_options(["decimal=,", r"separator=\t", "types.zip=category", "columns=zip,n"])
    assert options.model_dump(exclude_defaults=True) == {
        "decimal": ",",
        "separator": "\t",
        "types": {"zip": "category"},
        "columns": ["zip", "n"],
    }


@given(st.text())
def test_no_control_character_reaches_the_terminal(text):
    assert plain(text).isprintable()


def test_formulas_are_disarmed_and_numbers_are_not():
    line = csv_lines(
        [pa.array([each]) for each in ["=1+1", " @x", "-2+3", "-1.5", "+7", -2e-9, "a=b", "-1,5"]]
    )
    assert line == "'=1+1,' @x,'-2+3,-1.5,+7,-2e-9,a=b,\"'-1,5\"\n"


@pytest.mark.parametrize("separator", ",;\t")
def test_no_separator_lays_a_formula_bare(separator):
    line = csv_lines([pa.array([text]) for text in ("a", "x;=1+1;", "x\t@y", 'x; "+1', "x\n-1+1", "x,=1")])
    cells = [cell for row in csv.reader(io.StringIO(line), delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@"))]


@given(
    st.lists(
        st.tuples(st.text('aé ,"\n\r').map("x".__add__), st.none() | st.floats(allow_nan=False)), min_size=1
    )
)
def test_a_written_csv_reads_back(rows):
    texts, numbers = zip(*rows, strict=True)
    file = io.StringIO(csv_lines([pa.array(texts), pa.array(numbers, pa.float64())]), newline="")
    assert [(text, float(number) if number else None) for text, number in csv.reader(file)] == rows


def test_a_wide_table_is_printed_in_parts_that_fit(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "results", Console(force_terminal=True, color_system=None, width=20))
    show_table([{"λ": 1, "accuracy": 0.5, "recall": 0.25, "precision": 0.75}], leading=1)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines == [["λ", "accuracy", "recall"], ["1", "0.5", "0.25"], [], ["λ", "precision"], ["1", "0.75"]]


def test_options_that_are_lists_are_split_at_commas():
    options = read_options(["missing=-,unknown", "not_missing=NA", "decimal=,"])
    assert (options.missing, options.not_missing, options.decimal) == (["-", "unknown"], ["NA"], ",")

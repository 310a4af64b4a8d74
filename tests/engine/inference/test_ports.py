"""How each port type reads values, and that a request and a dataset give the same arrays."""

from datetime import timedelta
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.bundles import table_of
from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.batches import BatchedFunction
from yoto_engine.formats.encoder import Encoder
from yoto_engine.formats.ports import port_type
from yoto_engine.formats.ports.base import ragged
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Operation, Port

NOTE = Port(name="note", type="text", buckets=1000, max_tokens=6)


def encoder(*ports, **settings):
    return Encoder(Operation(inputs=list(ports), outputs=[], **settings), {}, Limits())


def column(values, **port):
    return encoder(Port(name="x", **port)).encode({"x": values}).arrays["columns"][:, 0]


@pytest.mark.parametrize("labels", [[False, True], ["FALSE", "TRUE"], [0, 1]])
@pytest.mark.parametrize(
    "values", [[1, 0], [True, False], ["1", "0"], [1.0, 0.0], [" true", "False"], np.array([1, 0], np.uint8)]
)
def test_booleans_and_their_digits_are_the_same_labels(labels, values):
    assert column(values, type="category", labels=labels).tolist() == [1, 0]


def test_a_digit_is_no_boolean_among_other_labels():
    assert column([1, True], type="category", labels=["true", "maybe"]).tolist() == [-1, 0]


@pytest.mark.parametrize(
    "values",
    [
        np.array([90_000, "NaT"], "m8[ms]"),
        np.array([90 * 10**9, "NaT"], "m8[ns]"),
        [timedelta(seconds=90), None],
    ],
)
def test_a_duration_is_its_seconds(values):
    np.testing.assert_array_equal(column(values, type="number"), [90, np.nan])


def test_many_dates_are_read_as_a_few_are():
    dates = ["2024-02-29", "1969-12-31T12:00:00", None]
    np.testing.assert_array_equal(column(dates * 20, type="date"), [19_782, -0.5, np.nan] * 20)


@pytest.mark.parametrize("repeats", [1, 500])
def test_blanks_unseen_labels_and_numbers_outside_the_bounds_are_counted_and_located(repeats):
    reader = encoder(
        Port(name="price", type="number", bounds=(0, 10)),
        Port(name="count", type="number"),
        Port(name="shop", type="category", labels=["a"]),
    )
    inputs = {"price": [-1, 10, None, 700], "count": [-1, 1e9, 0, 0], "shop": ["a", "b", "a", ""]}
    found = reader.encode({name: values * repeats for name, values in inputs.items()})
    assert (found.outside, found.unseen) == ({"price": 2 * repeats}, {"shop": repeats})
    assert found.blanks == {"price": repeats, "shop": repeats}
    rows = reader.locate(found.arrays["columns"][:4])
    assert {
        what: {name: each.tolist() for name, each in by_name.items()} for what, by_name in rows.items()
    } == {
        "blanks": {"price": [2], "shop": [3]},
        "unseen": {"shop": [1]},
        "outside": {"price": [0, 3]},
    }


def test_text_is_hashed_by_words_and_pairs_alike_in_a_dataset_and_a_request():
    texts = ["Late, AGAIN and again", "", "遅い", "ok"]
    grams = [["late", ",", "late ,", "again", ", again", "and"], [], ["遅", "い", "遅 い"], ["ok"]]
    expected = [[crc32(gram.encode()) % 1000 for gram in row] + [-1] * (6 - len(row)) for row in grams]
    table = table_of({"note": texts, "n": range(4)}, types={"note": "text"})
    assert Rows.all(table).read(NOTE).tolist() == expected
    assert port_type(NOTE).stack(encoder(NOTE).encode({"note": texts}).arrays["note"]).tolist() == expected


@pytest.mark.parametrize(("dtype", "value"), [("int64", 1.5), ("uint8", 256), ("bool", 2), ("int64", "7")])
def test_a_tensor_is_never_cast_to_other_values(dtype, value):
    with pytest.raises(InvalidInput, match=r"inputs.x: give each row"):
        encoder(Port(name="x", type="tensor", shape=(1,), dtype=dtype)).encode({"x": [[value]]})


def test_padding_does_not_hide_a_mask_of_another_length():
    ports = (Port(name=name, type="tensor", shape=(0,)) for name in ("x", "mask"))
    with pytest.raises(InvalidInput, match=r"inputs.mask\[1\]: its length is 1; make it 2"):
        encoder(*ports, padded=True).encode({"x": [[1], [1, 2]], "mask": [[1], [1]]})


@given(st.lists(st.integers(1, 30), min_size=1, max_size=40), st.booleans(), st.integers(1, 3000))
def test_rows_of_any_length_get_their_own_answers_in_passes_of_bounded_size(lengths, padded, most):
    sequence, total = Port(name="x", type="tensor", shape=(0,)), Port(name="sum", type="number")

    def network(arrays):
        x = arrays["x"]
        assert len(x) == 1 or x.size <= most
        assert padded or x.all()
        return [x.cumsum(1) * arrays["weights"], x.sum(1)]

    function = BatchedFunction(
        network, Operation(inputs=[sequence], outputs=[sequence, total], padded=padded), most
    )
    rows = [np.arange(1.0, length + 1) for length in lengths]
    running, totals = function({"x": ragged(rows), "weights": np.arange(len(rows))[:, None]})
    assert [each.tolist() for each in running] == [
        (at * row.cumsum()).tolist() for at, row in enumerate(rows)
    ]
    assert totals.tolist() == [row.sum() for row in rows]

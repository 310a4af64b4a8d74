"""JSON that is parsed in pieces, against the standard library's parser."""

import json
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from yoto_service.base import json_pieces
from yoto_service.base.json_text import load_json
from yoto_spec.errors import InvalidInput

TEXT = st.text('[]{}"\\,:aé', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers(-9, 99) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=20,
)
TOKENS = st.sampled_from(["[", "[", "]", "]", "{", "}", ",", ",", '"a":', '"b":', "1", '"x,"', " "])


def in_pieces(text, size):
    with patch.object(json_pieces, "PIECE_BYTES", size):
        return json_pieces.load_in_pieces(text.encode())


@settings(max_examples=200)
@given(VALUES, st.integers(0, 12), st.sampled_from([None, 1]))
def test_any_cut_gives_the_same_value(value, size, indent):
    assert json.dumps(in_pieces(json.dumps(value, indent=indent, ensure_ascii=False), size)) == json.dumps(
        value
    )


@settings(max_examples=300)
@given(VALUES, st.integers(0, 200), st.integers(0, 1), TOKENS, st.integers(0, 12))
def test_a_changed_text_is_refused_or_read_as_it_would_be_whole(value, at, dropped, token, size):
    text = json.dumps(value)
    at %= len(text) + 1
    text = text[:at] + token + text[at + dropped :]
    refused = object()
    parsed = refused
    with suppress(ValueError):
        parsed = in_pieces(text, size)
    assert parsed is refused or parsed == json.loads(text)


@pytest.mark.parametrize(
    "text", ["[1,]", "[,1]", "[1,,2]", "1,2", "[1],[2]", "[1,2", '{"a":[1,2}', '["a,b', "1,"]
)
def test_a_fault_at_a_cut_is_refused(text):
    with pytest.raises(ValueError):  # noqa: PT011
        in_pieces(text, 0)


def test_a_long_text_with_a_repeated_key_or_a_fault_is_parsed_whole():
    column = json.dumps([0.5] * 100_000)
    text = f'{{"a": [1], "b": [2], "a": {column}}}'
    assert load_json(text.encode(), "it") == json.loads(text)
    with pytest.raises(InvalidInput, match=f"line 1 column {len(column) + 1}"):
        load_json(column.encode() + b"]", "it")

"""Properties of the tensor formats, and of the nesting check."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import Coded, add_tensor, read_tensor
from yoto_service.base.json_limits import JsonLimitChecker, check_json
from yoto_service.oip import tensors
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge

DTYPES = (
    arrays.boolean_dtypes()
    | arrays.integer_dtypes()
    | arrays.unsigned_integer_dtypes()
    | arrays.floating_dtypes()
)
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_side=0, max_dims=4, max_side=3))
SHAPES = st.lists(st.integers(-2, 4) | st.integers(-(2**63), 2**63 - 1), max_size=70)
JSON = st.recursive(
    st.none() | st.text('[]{}"\\a'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('[]"\\'), inner),
    max_leaves=10,
)


def sent(values):
    message = pb.PredictRequest()
    add_tensor(message.inputs, "x", values)
    return pb.PredictRequest.FromString(message.SerializeToString()).inputs[0]


@given(ARRAYS)
def test_an_array_of_any_type_order_and_layout_arrives_as_it_was(array):
    tensor = sent(array.T)
    assert tensor.data == np.ascontiguousarray(array.T, array.dtype.newbyteorder("<")).tobytes()
    np.testing.assert_array_equal(
        read_tensor(tensor, "inputs"), array.T.astype(array.dtype.name), strict=True
    )


@given(st.lists(st.text(), min_size=1) | st.lists(st.binary(), min_size=1))
def test_strings_and_files_arrive_as_they_were(values):
    assert read_tensor(sent(values), "inputs") == values


@given(st.lists(arrays.arrays(np.int64, arrays.array_shapes(min_dims=2, max_dims=2, min_side=0)), min_size=1))
def test_rows_of_any_sizes_arrive_as_they_were(rows):
    for got, row in zip(read_tensor(sent(rows), "inputs"), rows, strict=True):
        np.testing.assert_array_equal(got, row, strict=True)


def test_a_coded_column_arrives_as_its_strings():
    def read(strings, codes):
        return read_tensor(sent(Coded(strings, np.array(codes))), "inputs").tolist()

    assert read(["a", "b"], [1, -1, 0, 1]) == ["b", None, "a", "b"]
    assert read([], [-1, -1]) == [None, None]
    for strings, codes in [
        (["a"], [1]),
        (["a"], [-2]),
        (["a"], [0.0]),
        (["a"], []),
        (["a" * 10**6], [0] * 251),
    ]:
        with pytest.raises(InvalidInput, match=r"inputs\.x"):
            read(strings, codes)


@given(SHAPES, st.integers(0, 14), st.binary(max_size=16), st.lists(st.floats(), max_size=4))
def test_any_tensor_is_read_to_its_shape_or_refused(shape, dtype, data, numbers):
    with suppress(InvalidInput):
        values = read_tensor(
            pb.Tensor(name="x", shape=shape, dtype=dtype, data=data, numbers=numbers), "inputs"
        )
        assert not shape or list(values.shape) == shape


@given(ARRAYS.map(lambda array: array.astype(array.dtype.name)))
def test_the_protocols_numbers_are_named_as_triton_names_them(array):
    datatype = np_to_triton_dtype(array.dtype)
    assert tensors.datatype_of(array) == datatype
    for read in (
        tensors.from_raw("x", datatype, array.shape, tensors.to_raw(array), 10),
        tensors.from_list("x", datatype, array.shape, array.tolist()),
    ):
        np.testing.assert_array_equal(read, array)


@given(st.lists(st.binary(), min_size=1, max_size=10))
def test_the_protocols_bytes_are_framed_as_triton_frames_them(values):
    raw = serialize_byte_tensor(np.array(values, object)).item()
    assert tensors.to_raw(values) == raw
    assert tensors.from_raw("x", "BYTES", [len(values)], raw, 10) == values


@given(
    st.sampled_from(["BYTES", "BF16", "FP32", "BOOL", "?"]),
    SHAPES,
    st.binary(max_size=16),
    st.lists(JSON, max_size=3),
)
def test_any_protocol_tensor_is_read_or_refused(datatype, shape, data, values):
    with suppress(InvalidInput):
        assert shape[:1] in ([], [len(tensors.from_raw("x", datatype, shape, data, 10))])
    with suppress(InvalidInput):
        assert shape[:1] in ([], [len(tensors.from_list("x", datatype, shape, values))])


def feed(value, piece, **limits):
    text, checker = json.dumps(value).encode(), JsonLimitChecker(Limits(**limits))
    if piece >= len(text):
        check_json(text, Limits(**limits))
        return
    for start in range(0, len(text), piece):
        checker.feed(text[start : start + piece])


def members(value):
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else None


@given(JSON, st.sampled_from([1, 3, 10**6]))
def test_nesting_is_measured_exactly_whatever_the_strings_hold(value, piece):
    def depth(value):
        return 0 if (inside := members(value)) is None else 1 + max(map(depth, inside), default=0)

    feed([value], piece, max_nesting=depth([value]))
    with pytest.raises(TooLarge):
        feed([value], piece, max_nesting=depth(value))


@settings(max_examples=25)
@given(st.lists(st.text('\\",[]{}a', max_size=5), min_size=3, max_size=9), st.sampled_from([3, 7, 20, 10**6]))
def test_rows_are_counted_exactly_in_either_form_however_the_text_is_cut(cells, piece):
    wide = [cells * 2]  # a row's own tensor is not a list of rows
    for inputs in ({"a": cells, "b": cells[1:], "c": wide}, [{"a": cell, "c": wide} for cell in cells]):
        feed({"inputs": inputs}, piece, max_rows=len(cells), max_columns=1)
        with pytest.raises(TooLarge, match="YOTO_MAX_ROWS"):
            feed({"inputs": inputs}, piece, max_rows=len(cells) - 1, max_columns=1)

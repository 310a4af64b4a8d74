"""Codes with leading zeros, which pandas and spreadsheets turn into numbers."""

import numpy as np
import onnxruntime
import pytest

from tests.support.bundles import train
from tests.support.runs import supervised
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.ports import UNSEEN, Vocabulary
from yoto_engine.inference.predictor import Predictor


def test_a_number_is_the_one_label_of_its_value():
    index = Vocabulary(["00123", "10001", "01", "001", "07", "7", "000"]).index
    assert [index(value) for value in (123, 123.0, "123", np.int32(123), "0123")] == [0] * 5
    assert [index(value) for value in ("010001", 1, "01", 7, "07", 0, 124)] == [1, UNSEEN, 2, 5, 4, 6, UNSEEN]


def test_serving_and_an_exported_file_agree_on_codes_without_their_zeros(read):
    table = read("zip,cost\n" + "00123,1\n02134,5\n10001,9\n" * 30)
    bundle = train(table, supervised("cost", "squared_error"), steps=20)
    predictor = Predictor(bundle)
    expected = predictor.predict({"zip": ["00123", "02134", "10001", "99"]})["cost"]
    assert len(set(expected)) == 4
    numbers = [123, 2134, 10001, 99]
    for sent in (numbers, np.array(numbers), np.array(numbers, float), list(map(str, numbers))):
        assert predictor.predict({"zip": sent})["cost"] == pytest.approx(expected)

    session = onnxruntime.InferenceSession(export_onnx(bundle, None, {}))
    [found] = session.run(["cost"], {"zip": np.array(list(map(str, numbers)), object)})
    assert found == pytest.approx(expected, abs=1e-4)
    for spelling in ("0123", "123.0"):
        with pytest.raises(Exception, match="unusual spelling"):
            session.run(None, {"zip": np.array([spelling], object)})

"""Text, integer tensors and rows of differing sizes, over the Open Inference Protocol and our own."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

from tests.support.saved import TEXTS, tagger
from tests.support.serving import Server
from yoto_engine import load
from yoto_engine.inference.predictor import Predictor
from yoto_service.oip.calls import request_of
from yoto_spec.errors import InvalidInput


@pytest.fixture(scope="module")
def bundle():
    return load(tagger()[1]).bundle


@pytest.fixture(scope="module")
def server(tmp_path_factory, bundle):
    with Server(tmp_path_factory.mktemp("home"), {"tagger": bundle}) as server:
        yield server


@pytest.mark.parametrize("api", [tritonclient.grpc, tritonclient.http], ids=["grpc", "http"])
def test_text_goes_in_and_rows_of_differing_sizes_come_out(server, bundle, api):
    expected = Predictor(bundle).predict({"text": TEXTS})
    texts = np.array([text.encode() for text in TEXTS], object)
    tensor = api.InferInput("text", [len(texts)], np_to_triton_dtype(texts.dtype)).set_data_from_numpy(texts)
    client = api.InferenceServerClient(server.address if api is tritonclient.grpc else server.http_address)
    with client:
        reply = client.infer("tagger", [tensor])
    for name in ("tags", "best"):
        assert reply.as_numpy(f"{name}.shapes").tolist() == [list(row.shape) for row in expected[name]]
        flat = np.concatenate([row.ravel() for row in expected[name]])
        np.testing.assert_allclose(reply.as_numpy(name), flat, atol=1e-6, strict=True)


def test_the_metadata_has_types_and_free_sizes(server):
    metadata = server.http.get("/v2/models/tagger").json()
    assert metadata["inputs"] == [{"name": "text", "datatype": "BYTES", "shape": [-1]}]
    assert {"name": "best", "datatype": "INT64", "shape": [-1, -1]} in metadata["outputs"]
    assert server.client.model("tagger").operations["predict"].inputs[0].max_tokens == 12


def test_an_input_is_split_by_its_shapes():
    def rows(shapes):
        return request_of("m", [("ids", np.arange(5)), ("ids.shapes", np.array(shapes))], {}).inputs

    assert {name: [row.tolist() for row in each] for name, each in rows([[2], [3]]).items()} == {
        "ids": [[0, 1], [2, 3, 4]]
    }
    for shapes in ([[2], [2]], [[-1], [6]], [[2.0], [3.0]], np.zeros((0, 1), int)):
        with pytest.raises(InvalidInput, match=r"inputs\.ids"):
            rows(shapes)

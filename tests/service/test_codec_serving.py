import asyncio
from base64 import b64decode, b64encode

import pytest

from tests.support.codec import codec_bundle, photo
from tests.support.serving import Server, publish
from yoto_client import AsyncInferenceClient
from yoto_engine.formats.images import encode_png
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge

PICTURE = encode_png(photo(64, 96))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Version 2 is live, under a default preset that fits neither version."""
    home, limits = tmp_path_factory.mktemp("home"), Limits(max_pixels=100_000)
    with Server(home, {"codec": codec_bundle(), "other": codec_bundle(1)}, limits=limits) as server:
        server.models.set_alias("codec", "live", publish(server.models, "codec", codec_bundle(1)))
        server.models.set_preset("codec", "default", weights={"distortion": 99})
        yield server


def compressed(server, ref, distortion=0.02, **targets):
    inputs = {"image": [PICTURE]} | {name: [value] for name, value in targets.items()}
    reply = server.client.predict(ref, inputs, weights={"distortion": distortion})
    return reply.outputs["data"][0], reply.weights


def test_a_file_is_decompressed_by_the_version_and_at_the_weights_that_made_it(server):
    for version in (1, 2):
        data, weights = compressed(server, f"codec@{version}", 0.005 * version)
        reply = server.client.predict("codec", {"data": [data]}, operation="decompress")
        assert (reply.version, reply.weights) == (version, weights)

        body = {"inputs": [{"data": b64encode(data).decode()}], "operation": "decompress"}
        rest = server.http.post(
            "/v1/models/codec@1/predict", json=body | {"weights": {"distortion": 0.1}}
        ).json()
        assert (rest["version"], rest["weights"]) == (version, weights)
        assert b64decode(rest["outputs"]["image"][0]) == reply.outputs["image"][0]


def test_a_size_is_met_and_the_reply_names_the_weights_that_met_it(server):
    most = len(compressed(server, "codec")[0]) * 2 // 3
    data, weights = compressed(server, "codec", max_bytes=most)
    assert 0.9 * most < len(data) <= most
    assert compressed(server, "codec", weights["distortion"])[0] == data
    ports = server.client.model("codec").operations["compress"].inputs
    assert [port.name for port in ports if port.optional] == ["max_bytes", "min_psnr"]


def test_files_that_no_one_version_can_read_are_refused(server):
    old, new = (compressed(server, f"codec@{version}")[0] for version in (1, 2))
    for ref, files, problem in [
        ("other", [old], "no version of other has the content hash"),
        ("codec", [old, new], "different versions"),
        ("other", [new[:-1]], r"data\[0\]: the file is damaged"),
        ("codec", [old, old[:-1]], r"data\[1\]: the file is damaged"),
        ("other", [PICTURE], "not a compressed picture"),
        ("other", [7], "not a file"),
    ]:
        with pytest.raises(InvalidInput, match=problem):
            server.client.predict(ref, {"data": files}, operation="decompress")
    with pytest.raises(InvalidInput, match="to send data, set operation to decompress"):
        server.client.predict("other", {"data": [new]})


def test_merged_calls_each_get_their_own_version_and_weights(server):
    made = [compressed(server, f"codec@{version}", weight) for version in (1, 2) for weight in (0.01, 0.1)]
    files, distortions = [data for data, _ in made], [weights["distortion"] for _, weights in made]

    async def ask():
        async with AsyncInferenceClient(server.address, token="") as client:
            calls = (files[:2], files[:1], files[2:3], files[3:])
            return await asyncio.gather(
                *(client.predict("codec", {"data": each}, operation="decompress") for each in calls)
            )

    assert [(reply.version, reply.weights["distortion"]) for reply in server.run(ask())] == [
        (1, distortions[:2]),
        (1, distortions[0]),
        (2, distortions[2]),
        (2, distortions[3]),
    ]


def test_compression_is_swept_within_the_pixel_limit_and_decompression_is_not(server):
    files = [each.outputs["data"][0] for each in server.client.sweep("other", {"image": [PICTURE]}, steps=3)]
    assert len(files[0]) < len(files[1]) < len(files[2])
    with pytest.raises(TooLarge, match="times the number of λ"):
        server.client.sweep("other", {"image": [PICTURE]}, steps=20)
    with pytest.raises(InvalidInput, match="takes its λ from the data"):
        server.client.sweep("other", {"data": files[:1]}, operation="decompress")


def test_the_open_inference_protocol_carries_the_files(server):
    def infer(path, name, data, **parameters):
        tensor = {"name": name, "datatype": "BYTES", "shape": [1], "data": [data]}
        reply = server.http.post(
            f"/v2/models/{path}/infer", json={"inputs": [tensor], "parameters": parameters}
        )
        return reply.raise_for_status().json()

    assert [each["name"] for each in server.http.get("/v2/models/codec").json()["inputs"]] == ["image"]
    made = infer("codec/versions/1", "image", b64encode(PICTURE).decode(), **{"weights.distortion": 0.01})
    back = infer("codec", "data", made["outputs"][0]["data"][0], operation="decompress")
    assert (back["model_version"], back["parameters"]) == ("1", made["parameters"])
    assert b64decode(back["outputs"][0]["data"][0]).startswith(b"\x89PNG")

"""Each size limit, tried on a real API that has too little memory to build what it is sent."""

import gzip
import json
import resource
import struct
import subprocess
import sys
import zlib
from base64 import b64encode
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.bundles import DEMAND, demand_bundle, shop_columns, vae_bundle, write_csv
from tests.support.serving import ROW, free_ports
from tests.support.stack import YOTO, environment, publish
from tests.support.waiting import wait_for
from yoto_spec.config.limits import MIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a running process's memory")

HEADROOM = 250 * MIB


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    home, (port,) = tmp_path_factory.mktemp("home"), free_ports(1)
    publish(home, "demand", demand_bundle())
    publish(home, "vae", vae_bundle())
    settings = {"HOME": home, "HTTP_PORT": port, "MAX_UPLOAD_BYTES": 16 * MIB, "MAX_UNPACKED_BYTES": 32 * MIB}
    variables = environment(**{f"YOTO_{name}": str(value) for name, value in settings.items()})
    with (
        subprocess.Popen([*YOTO, "api"], env=variables, stderr=subprocess.DEVNULL) as api,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):

        def is_up():
            with suppress(httpx.ConnectError):
                return client.get("/v2/models/vae/ready").is_success and predicts(client)

        try:
            wait_for(is_up)
            shop = write_csv(home / "shop.csv", shop_columns(100)).read_bytes()
            client.post("/v1/datasets", files={"file": ("shop.csv", shop)}).raise_for_status()
            cap = psutil.Process(api.pid).memory_info().data + HEADROOM
            resource.prlimit(api.pid, resource.RLIMIT_DATA, (cap, cap))
            yield client
        finally:
            api.terminate()


def predicts(http):
    return http.post("/v1/models/demand/predict", json={"inputs": ROW}).is_success


def assert_refused(http, reply, limit):
    assert (reply.status_code, f"YOTO_{limit}" in reply.text) == (413, True), reply.text
    assert predicts(http)


def huge_png(side=30_000):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(MIB))) + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("path", "start", "item", "limit"),
    [
        ("/v1/models/demand/predict", b'{"inputs":[', b"{},", "MAX_ROWS"),
        ("/v1/models/demand/sweep", b'{"inputs":{"price":[', b"0.5,", "MAX_ROWS"),
        ("/v1/models/demand/predict", b'{"inputs":{"price":[[', b"[],", "MAX_ROWS"),
        ("/v1/models/demand/predict", b'{"inputs":', b"[", "MAX_NESTING"),
        ("/v2/models/demand/infer", b'{"inputs":[', b"{},", "MAX_ROWS"),
        ("/v1/jobs", b'{"task":{"hidden":[', b"{},", "MAX_ROWS"),
    ],
)
def test_json_that_would_swell_is_refused_unparsed(http, path, start, item, limit):
    assert_refused(http, http.post(path, content=start + item * (48 * MIB // len(item))), limit)


@pytest.mark.parametrize("path", ["/v1/datasets", "/v1/parameters"])
def test_an_upload_of_no_declared_length_is_cut_off(http, path):
    start = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    reply = http.post(path, content=iter([start, *[bytes(MIB)] * 300]), headers=headers)
    assert_refused(http, reply, "MAX_UPLOAD_BYTES")


def test_a_file_that_unpacks_too_far_is_refused(http):
    bomb = gzip.compress(b"1,2\n" * MIB) * 250
    assert_refused(http, http.post("/v1/datasets", files={"file": ("a.csv.gz", bomb)}), "MAX_UNPACKED_BYTES")


def test_a_picture_with_too_many_pixels_is_refused_by_its_header(http):
    assert_refused(http, http.post("/v1/datasets", files={"file": ("a.png", huge_png())}), "MAX_PIXELS")
    body = json.dumps({"inputs": {"image": [b64encode(huge_png()).decode()]}})
    assert_refused(http, http.post("/v1/models/vae/predict", content=body), "MAX_PIXELS")


def test_a_network_that_is_too_large_is_refused_unbuilt(http):
    job = {"model": "m", "dataset": "shop", "task": DEMAND | {"hidden": [65_536] * 3}}
    assert_refused(http, http.post("/v1/jobs", json=job), "MAX_PARAMETERS")

import io
import socket
from base64 import b64decode

import httpx
import numpy as np
import pytest
from PIL import Image

from tests.support.bundles import SHOP_INPUTS, demand_bundle
from tests.support.stack import publish, shared_stack
from yoto_client import Client
from yoto_spec.errors import InvalidInput, NotFound, TooLarge, Unavailable, YotoError


@pytest.fixture(scope="module")
def model():
    return publish(shared_stack().home, "client", demand_bundle())


def test_a_listing_follows_its_cursors(model):
    client = shared_stack().client
    for number in range(105):
        client.set_preset(model, f"p{number:03}", weights={"under": 1 + number / 100})
    assert [preset.name for preset in client.presets(model)] == [f"p{number:03}" for number in range(105)]


def test_refusals_are_raised_as_the_server_raised_them(model, tmp_path):
    client = shared_stack().client
    with pytest.raises(NotFound, match="did you mean 'client'"):
        client.model("cliend")
    with pytest.raises(InvalidInput, match=r"weights\.under is nan"):
        client.predict(model, SHOP_INPUTS, weights={"under": float("nan")})
    with pytest.raises(InvalidInput, match=r"inputs\.price\[0\]"):
        client.predict(model, SHOP_INPUTS | {"price": np.array([np.inf, 1, 2])})
    (big := tmp_path / "big.csv").write_bytes(b"1,2\n" * 2**22)
    with pytest.raises(TooLarge):
        client.upload(big)


def test_a_name_cannot_lead_to_another_route(model):
    with pytest.raises(InvalidInput, match="use 1 to 64 letters"):
        shared_stack().client.delete_preset(model, "..")


def test_a_folder_of_pictures_is_uploaded(tmp_path):
    for shade, label in [(10, "dark"), (240, "light")]:
        (folder := tmp_path / "pets" / label).mkdir(parents=True)
        Image.new("L", (8, 8), shade).save(folder / "a.png")
    client = shared_stack().client
    assert client.upload(tmp_path / "pets").name == "pets"
    rows = client.sample("pets").columns
    shades = [Image.open(io.BytesIO(b64decode(picture))).getpixel((0, 0)) for picture in rows["image"]]
    assert dict(zip(rows["label"], shades, strict=True)) == {"dark": 10, "light": 240}


def test_a_server_that_is_not_there_is_not_waited_for():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with (
            Client(f"127.0.0.1:{closed.getsockname()[1]}") as client,
            pytest.raises(Unavailable, match="yoto up"),
        ):
            client.wait("job-1")


@pytest.mark.parametrize(
    "address", ["http://me:{}@localhost:1", "me:{}@localhost:1", "ftp://me:{}@localhost"]
)
@pytest.mark.parametrize("password", ["s3cret", "s3cret@/#?:s3cret"])
def test_a_password_in_the_address_is_never_shown(address, password):
    transport = httpx.MockTransport(lambda _: httpx.Response(502))
    with pytest.raises(YotoError) as caught, Client(address.format(password), transport=transport) as client:
        client.model("any")
    assert "***@localhost" in str(caught.value)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("status", [200, 404])
def test_another_kind_of_server_is_called_that(status):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, html="<p>Hello"))
    with (
        Client("localhost:1", transport=transport) as client,
        pytest.raises(YotoError, match="check the address"),
    ):
        client.model("any")

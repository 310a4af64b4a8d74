import httpx
import pytest

from tests.support.stack import shared_stack


@pytest.fixture
def http():
    with httpx.Client(base_url=shared_stack().url, trust_env=False, timeout=60) as client:
        yield client


def upload(http, content, filename="a.csv", **fields):
    return http.post("/v1/datasets", files={"file": (filename, content)}, data=fields)


def test_an_upload_is_described_sampled_and_deleted(http):
    reply = upload(
        http, b"zip,size,kind\n01234,1.5,a\n99999,,b\n01234,3,a\n", name="few", types='{"zip": "category"}'
    )
    assert reply.status_code == 201
    dataset = reply.json()
    assert (dataset["name"], dataset["rows"]) == ("few", 3)
    assert [(each["name"], each["type"], each["missing"]) for each in dataset["columns"]] == [
        ("zip", "category", 0),
        ("size", "number", 1),
        ("kind", "category", 0),
    ]
    assert http.get(reply.headers["Location"]).json() == dataset
    assert http.get("/v1/datasets/few/rows", params={"limit": 2}).json() == {
        "rows": 2,
        "columns": {"zip": ["01234", "99999"], "size": [1.5, None], "kind": ["a", "b"]},
    }
    assert http.get("/v1/datasets/few/rows", params={"offset": 7}).json()["rows"] == 0
    assert http.delete("/v1/datasets/few").status_code == 204
    assert http.get("/v1/datasets/few").status_code == 404


@pytest.mark.parametrize(
    ("filename", "name"),
    [
        ("Sales (Zürich).CSV", "Sales-Zurich"),
        ("adult.test", "adult.test"),
        ("../../up.csv", "up"),
        ("表.csv", "dataset"),
    ],
)
def test_the_name_comes_from_the_file(http, filename, name):
    assert upload(http, b"a,b\n1,2\n3,4\n", filename).json()["name"] == name


def test_read_options_are_form_fields(http):
    reply = upload(http, b"1,5|2\n2,5|4\n", separator="|", decimal=",", columns='["x", "y"]', sheet="")
    assert http.get(f"/v1/datasets/{reply.json()['id']}/rows").json()["columns"] == {
        "x": [1.5, 2.5],
        "y": [2, 4],
    }
    reply = upload(http, b"fee,n\nNone,1\nlow,2\n,3\n", not_missing='["None"]')
    assert http.get(f"/v1/datasets/{reply.json()['id']}/rows").json()["columns"]["fee"] == [
        "None",
        "low",
        None,
    ]


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"name": "../up"}, "name is '../up'; use 1 to 64"),
        ({"seperator": ";"}, "did you mean 'separator'"),
        ({"types": "{a: number"}, "types is not valid JSON"),
        ({"types": '{"a": "float"}'}, "types.a: should be 'number'"),
    ],
)
def test_a_wrong_field_is_named(http, fields, detail):
    reply = upload(http, b"a,b\n1,2\n3,4\n", **fields)
    assert (reply.status_code, reply.headers["Content-Type"]) == (422, "application/problem+json")
    assert detail in reply.json()["detail"]


def test_an_upload_needs_a_file(http):
    assert (
        http.post("/v1/datasets", json={"file": "/a/path"})
        .json()["detail"]
        .startswith("file: this is required")
    )


def test_an_upload_of_undeclared_length_is_stopped_at_the_limit(http):
    def body():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="big.csv"\r\n\r\n'
        yield from [b"1,2\n" * 2**16] * 20

    reply = http.post(
        "/v1/datasets", content=body(), headers={"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert reply.status_code == 413
    assert "YOTO_MAX_UPLOAD_BYTES" in reply.json()["detail"]

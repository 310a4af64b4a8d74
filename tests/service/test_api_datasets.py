import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.bundles import DEMAND, demand_bundle, shop_columns, write_csv
from tests.support.stack import Up, publish, shared_stack, yoto
from tests.support.waiting import wait_for
from yoto_spec.errors import Conflict, InvalidInput, Unavailable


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
        ("Sales (Zürich).CSV", "Sales-Zürich"),
        ("adult.test", "adult.test"),
        ("../../up.csv", "up"),
        ("売上.csv", "売上"),
        ("продажи.csv", "продажи"),
    ],
)
def test_the_name_comes_from_the_file(http, filename, name):
    assert upload(http, b"a,b\n1,2\n3,4\n", filename).json()["name"] == name
    assert shared_stack().client.dataset(name).name == name


def test_names_that_lose_characters_stay_apart(http):
    files = ["+.csv", "#.csv", "x" * 70 + "1.csv", "x" * 70 + "2.csv"]
    assert len({upload(http, b"a,b\n1,2\n", filename).json()["name"] for filename in files}) == 4


def test_a_delete_by_id_removes_one_upload(http):
    first, second = (upload(http, b"a,b\n5,6\n", name=name).json()["id"] for name in ("first", "second"))
    assert http.delete(f"/v1/datasets/{second}").status_code == 204
    found = [http.get(f"/v1/datasets/{each}").status_code for each in ("first", first, "second", second)]
    assert found == [200, 200, 404, 404]


def test_a_column_is_settled_without_the_file(http):
    client = shared_stack().client
    first = upload(http, b"sent,code\n01/02/2024,1.10\n03/04/2024,1.1\n", name="letters").json()
    [_, month_first] = first["columns"][0]["unsettled"]["choices"]
    assert http.post("/v1/datasets/letters/settle", json=month_first["options"]).status_code == 201
    latest = client.settle("letters", {"types": {"code": "category"}})
    assert client.sample("letters").columns == {"sent": ["2024-01-02", "2024-03-04"], "code": ["1.10", "1.1"]}
    assert client.sample(first["id"]).columns == {"sent": ["01/02/2024", "03/04/2024"], "code": [1.1, 1.1]}
    assert [each.id for each in client.datasets() if each.name == "letters"] == [latest.id]
    reply = http.post("/v1/datasets/letters/settle", json={"types": {"cod": "text"}})
    assert (reply.status_code, client.dataset("letters")) == (422, latest)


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


def test_only_a_job_that_uses_an_unsettled_column_is_refused(tmp_path):
    up, columns = shared_stack(), shop_columns(120, seed=21)
    columns |= {"sent": ["01/02/24", "03/04/24"] * 60, "weight": [">100", *range(119)]}
    first = up.client.upload(write_csv(tmp_path / "unsettled.csv", columns))
    every_column = {key: value for key, value in DEMAND.items() if key != "inputs"}
    job = {"model": "unsettled", "dataset": "unsettled", "split": {"kind": "random"}, "steps": 10**6}
    with pytest.raises(InvalidInput, match=r"'sent' is unsettled.*'weight' is unsettled"):
        up.client.submit(job | {"task": every_column})
    pinned = up.client.cancel(up.client.submit(job | {"task": DEMAND}).id)

    reads = ["--read", "date_order=dmy", "--read", "strip.weight=>"]
    settled = json.loads(yoto("datasets", "settle", "unsettled", *reads, "--json", "--url", up.url).stdout)
    assert [column["type"] for column in settled["columns"][-2:]] == ["date", "number"]
    later = up.client.cancel(up.client.submit(job | {"task": every_column}).id)
    assert (pinned.spec.dataset, later.spec.dataset) == (first.id, settled["id"])

    up.client.delete_job(later.id)
    with pytest.raises(Conflict, match=pinned.id):
        up.client.delete_dataset("unsettled")
    up.client.delete_dataset("unsettled", force=True)


def test_the_training_rows_are_known_under_another_id(tmp_path):
    client, path = shared_stack().client, write_csv(tmp_path / "a.csv", shop_columns(300, seed=22))
    trained, copy = (client.upload(path, name) for name in ("trained-on", "its-copy"))
    job = {"model": "twice", "dataset": trained.id, "task": DEMAND, "steps": 5}
    with pytest.raises(InvalidInput, match="it holds the training rows"):
        client.submit(job | {"split": {"test": copy.id}})
    client.wait(client.submit(job | {"split": {"folds": 1}}).id)
    new_rows = client.front("twice").rows
    assert client.evaluate("twice", copy.id).front.rows == new_rows < 100
    with pytest.raises(Conflict, match="twice"):
        client.delete_dataset(trained.id)
    client.delete_dataset(trained.id, force=True)
    assert client.evaluate("twice", copy.id).front.rows == new_rows


def test_a_file_is_scored_as_the_command_scores_it(http, tmp_path):
    up = shared_stack()
    publish(up.home, "scored", demand_bundle())
    (path := tmp_path / "new.csv").write_text("note|price|stock|region\nx;=1+1;|1,5|3|north\nb|-|7|moon\n")
    wait_for(lambda: http.get("/v1/models/scored").is_success)

    def score(**fields):
        return http.post("/v1/models/scored/score", files={"file": path.read_bytes()}, data=fields)

    reply = score(weights='{"under": 5}', decimal=",")
    assert reply.text == yoto("predict", "scored", path, "-w", "under=5", "--url", up.url).stdout
    assert reply.text.splitlines()[1].startswith(""""x;'=1+1;",1.5,3,north,""")
    assert "blank values: price=1" in json.loads(reply.headers["Yoto-Notes"])
    assert "outside the trained range" in score(weights='{"under": 1e9}').json()["detail"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reopen a file without a name")
def test_an_api_that_is_killed_during_an_upload_leaves_no_copy(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    (path := tmp_path / "big.csv").write_bytes(b"secret,n\n" + b"confidential,1\n" * 3_000_000)
    with Up(tmp_path / "home", TMPDIR=str(temporary)) as up, ThreadPoolExecutor(1) as pool:
        api = up.part("api")

        def is_reading():
            links = (os.path.realpath(each) for each in Path(f"/proc/{api.pid}/fd").iterdir())
            return sum(link.startswith(str(temporary)) for link in links) >= 3  # upload, table and spool

        uploading = pool.submit(up.client.upload, path)
        wait_for(is_reading)
        api.kill()
        with pytest.raises(Unavailable):
            uploading.result()
        assert not [
            file for file in temporary.rglob("*") if file.is_file() and b"confid" in file.read_bytes()
        ]

"""What is particular to HTTP: problem documents, limits, metrics and the docs."""

import re

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel
from structlog.testing import capture_logs

from tests.support.bundles import demand_bundle
from tests.support.serving import ROW, Server
from yoto_service.http.base import base_app
from yoto_spec.errors import TooLarge

PREDICT = "/v1/models/demand/predict"


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "words"),
    [
        ("GET", "/nowhere", None, 404, "no route '/nowhere'"),
        ("GET", PREDICT, None, 405, "does not take GET"),
        ("POST", PREDICT, b"", 422, "not valid JSON"),
        ("POST", PREDICT, b'{"inputs": {"\\ud800": 1}}', 422, "not valid JSON"),
        ("POST", PREDICT, b"[]", 422, "give an object"),
        ("POST", PREDICT, b"{}", 422, "inputs: this is required"),
        ("POST", PREDICT, b'{"inputs": 1}', 422, "inputs: give an object"),
        ("POST", PREDICT, b'{"inputs": {}, "weight": 1}', 422, "did you mean 'weights'"),
        ("POST", PREDICT, b'{"inputs": {}, "goal": 1}', 422, "goal: "),
        ("POST", PREDICT, b"[" * 100_000, 413, "YOTO_MAX_NESTING"),
        ("POST", "/v2/models/demand/infer", b"[" * 100_000, 413, "YOTO_MAX_NESTING"),
        ("GET", "/v1/models/demand/front?evaluation=../x", None, 404, "no evaluation"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_every_error_is_a_problem_document(served, method, path, content, status, words):
    reply = served.http.request(method, path, content=content)
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.status_code == reply.json()["status"] == status
    assert {"type", "title"} <= reply.json().keys()
    assert words in reply.json()["detail"]


def test_requests_past_the_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("YOTO_MAX_REQUEST_BYTES", "1000")
    monkeypatch.setenv("YOTO_MAX_ROWS", "2")
    with Server(tmp_path, {"demand": demand_bundle()}) as server:
        for content in (b" " * 1001, iter([b" " * 600] * 2)):
            reply = server.http.post(PREDICT, content=content)
            assert reply.status_code == 413
            assert "YOTO_MAX_REQUEST_BYTES" in reply.json()["detail"]
        with pytest.raises(TooLarge, match="YOTO_MAX_REQUEST_BYTES"):
            server.client.predict("demand", ROW | {"note": ["x" * 1000]})
        with pytest.raises(TooLarge, match="YOTO_MAX_ROWS"):
            server.client.predict("demand", {name: values * 3 for name, values in ROW.items()})


def test_metrics_show_what_is_asked_for_under_bounded_labels(tmp_path):
    with Server(tmp_path, {"demand": demand_bundle()}) as server:
        server.models.set_preset("demand", "lean", weights={"under": 0.1})
        for choice in ({"preset": "lean"}, {"preset": "made-up"}, {"weights": {"under": 9}}):
            server.http.post(PREDICT, json={"inputs": ROW} | choice)
        server.http.post("/v1/models/made-up/predict", json={"inputs": ROW})
        text = server.http.get("/metrics").text
    assert "made-up" not in text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def by(name, label):
        return {sample.labels[label]: sample.value for sample in samples if sample.name == name}

    assert by("yoto_requests_total", "choice") == {"preset:lean": 1, "weights": 1}
    assert [by("yoto_weight_bucket", "le")[edge] for edge in ("0.1", "1.0", "10.0")] == [1, 1, 2]
    assert by("yoto_request_seconds_count", "model") == by("yoto_batch_rows_sum", "model") == {"demand": 2}
    assert by("yoto_errors_total", "error")["NotFound"] >= 2


def test_a_failure_is_logged_under_the_requests_id(served, monkeypatch):
    monkeypatch.setattr(served.service, "describe", lambda _: 1 / 0)
    with capture_logs() as logs:
        reply = served.http.get("/v1/models/demand", headers={"x-request-id": "mine-1"})
    assert (reply.status_code, reply.headers["x-request-id"]) == (500, "mine-1")
    assert "mine-1" in reply.json()["detail"]
    assert logs[0]["request_id"] == "mine-1"
    assert re.fullmatch(
        r"\w{16}", served.http.get("/healthz", headers={"x-request-id": "a b"}).headers["x-request-id"]
    )


def test_the_docs_describe_the_bodies_and_load_nothing_from_elsewhere(served):
    schema = served.http.get("/openapi.json").json()
    assert "PredictRequest" in str(schema["paths"]["/v1/models/{ref}/predict"]["post"]["requestBody"])
    assert "Goal" in str(schema["components"]["schemas"]["PredictRequest"]["properties"]["goal"])
    page = served.http.get("/docs").text
    assert "://" not in page
    assert [served.http.get(link).status_code for link in re.findall(r'(?:src|href)="(.*?)"', page)] == [
        200
    ] * 3


class Thing(BaseModel):
    size: int


@pytest.mark.parametrize(
    ("query", "content", "kind", "status", "words"),
    [
        ("", '{"size": "big"}', "json", 422, "size: should be a valid integer"),
        ("?limit=few", "{}", "json", 422, "limit: should be a valid integer"),
        ("", "", "json", 422, "body: this is required"),
        ("", "{", "json", 422, "not valid JSON"),
        ("", '{"size": 1}', "x-www-form-urlencoded", 422, "Content-Type: application/json"),
        ("", "[" * 40, "json", 413, "YOTO_MAX_NESTING"),
    ],
)
def test_added_routes_get_the_same_errors_and_limits(served, query, content, kind, status, words):
    app = base_app(served.settings, served.service)

    @app.put("/v1/things")
    def put(thing: Thing, limit: int = 1): ...

    async def call():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            headers = {"content-type": f"application/{kind}"}
            return await client.put(f"http://localhost/v1/things{query}", content=content, headers=headers)

    problem = served.run(call()).json()
    assert problem["status"] == status
    assert words in problem["detail"]

"""Tokens, origins and TLS."""

import socket
import ssl

import grpc
import httpx
import pytest
import tritonclient.grpc
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from tritonclient.utils import InferenceServerException

from tests.support.bundles import demand_bundle
from tests.support.serving import ROW, Server
from yoto_client import InferenceClient, Request
from yoto_service.base.access import Access
from yoto_service.base.listening import tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_spec.errors import Forbidden, InvalidInput, Unauthenticated, Unavailable

PREDICT, MANAGE = "predict-secret", "manage-secret"


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    tokens = {"predict_tokens": [PREDICT], "manage_tokens": [MANAGE]}
    with Server(tmp_path_factory.mktemp("home"), {"m": demand_bundle()}, **tokens) as server:
        yield server


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_an_address_beyond_loopback_needs_tokens(host):
    with pytest.raises(InvalidInput, match="YOTO_MANAGE_TOKENS"):
        Access(ServiceSettings(host=host))
    assert Access(ServiceSettings(host=host, predict_tokens=[PREDICT])).needs_token


def test_tokens_come_from_variables_and_a_file_and_are_never_shown(tmp_path, monkeypatch):
    (tmp_path / "tokens").write_text("# ours\npredict from-file-1\r\n\nmanage from-file-2\nfrom-file-3\n")
    monkeypatch.setenv("YOTO_TOKEN_FILE", str(tmp_path / "tokens"))
    monkeypatch.setenv("YOTO_PREDICT_TOKENS", "variable-1, variable-2")
    access = Access(settings := ServiceSettings())
    for token in ("from-file-2", "from-file-3"):
        access.check_token(f"bearer {token}", "manage")
    for token in ("from-file-1", "variable-1", "variable-2"):
        access.check_token(f"Bearer {token}", "predict")
        with pytest.raises(Forbidden):
            access.check_token(f"Bearer {token}", "manage")
    assert "variable-1" not in repr(settings)


def test_a_caller_is_named_by_label_or_fingerprint(tmp_path):
    (tmp_path / "tokens").write_text("manage labelled-1 release pipeline\nmanage password\n")
    access = Access(ServiceSettings(token_file=tmp_path / "tokens"))
    assert access.check_token("Bearer labelled-1", "manage") == "release pipeline"
    assert access.check_token("Bearer password", "manage") == "token:5e884898"  # by sha256sum


@pytest.mark.parametrize("text", [None, "", "s3cret", "admin s3cret-token"])
def test_an_unusable_token_file_stops_the_server(tmp_path, text):
    if text is not None:
        (tmp_path / "tokens").write_text(text)
    with pytest.raises(InvalidInput, match="token") as refused:
        Access(ServiceSettings(token_file=tmp_path / "tokens"))
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    ("call", "statuses"),
    [
        *((f"GET {path}", [200] * 4) for path in ("/healthz", "/readyz", "/v2/health/ready", "/docs")),
        *(
            (f"GET {path}", [401, 401, 200, 200])
            for path in ("/v1/models/m", "/v1/models/m/front", "/v2", "/v2/models/m/ready", "/metrics")
        ),
        ("POST /v1/models/m/predict", [401, 401, 200, 200]),
        # This server has no management routes, but the gate does not need to know them.
        ("GET /v1/jobs/1/events", [401, 401, 403, 404]),
        ("GET /v1/health/live", [401, 401, 403, 404]),
        ("POST /v1/datasets", [401, 401, 403, 404]),
        ("DELETE /v1/models/m", [401, 401, 403, 405]),
    ],
)
def test_http_wants_a_token_of_the_right_scope(guarded, call, statuses):
    callers = [{}, bearer("wrong-secret"), bearer(PREDICT), bearer(MANAGE)]
    replies = [guarded.http.request(*call.split(), headers=each, json={"inputs": ROW}) for each in callers]
    assert [reply.status_code for reply in replies] == statuses
    assert not any("secret" in reply.text for reply in replies)


def test_grpc_wants_a_token_for_all_but_health(guarded, monkeypatch):
    calls = [
        lambda client: client.predict("m", ROW),
        lambda client: client.sweep("m", ROW)[0],
        lambda client: client.resolve("m", {"minimize": "rmse"}),
        lambda client: client.model("m"),
        lambda client: next(client.stream([Request("m", ROW)])),
    ]
    monkeypatch.setenv("YOTO_TOKEN", PREDICT)
    with (
        InferenceClient(guarded.address) as known,
        InferenceClient(guarded.address, token="wrong") as unknown,
    ):
        for call in calls:
            assert call(known).version == 1
            for stranger in (guarded.client, unknown):
                with pytest.raises(Unauthenticated):
                    call(stranger)

    with tritonclient.grpc.InferenceServerClient(guarded.address) as triton:
        assert triton.is_server_live()
        assert triton.is_model_ready("m", headers=bearer(PREDICT))
        for call in (triton.is_model_ready, triton.get_model_metadata, lambda name: triton.infer(name, [])):
            with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
                call("m")

    with grpc.insecure_channel(guarded.address) as channel:
        assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        asked = [reflection_pb2.ServerReflectionRequest(list_services="")]
        assert "yoto.v1.Inference" in str(list(reflect(iter(asked), metadata=list(bearer(PREDICT).items()))))
        assert reflect(iter(asked)).code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.example:8000", "origin": "http://rebound.example:8000"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
    ],
)
def test_a_page_from_another_origin_is_refused(served, headers, status):
    assert (
        served.http.post("/v1/models/demand/predict", json={"inputs": ROW}, headers=headers).status_code
        == status
    )


def test_a_proxys_name_can_be_allowed():
    access = Access(ServiceSettings(allowed_hosts=["Models.example"]))
    access.check_browser("models.example", "https://models.example")
    access.check_browser("127.0.0.1:8000", "https://models.example")
    with pytest.raises(Forbidden):
        access.check_browser("models.example", "https://other.example")


def test_tls_covers_both_ports(tmp_path, monkeypatch):
    monkeypatch.setattr("yoto_service.http.server.GREETING_SECONDS", 2)
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    ca, cert, key = (tmp_path / name for name in ("ca.pem", "cert.pem", "key.pem"))
    for blob, path in [
        (authority.cert_pem, ca),
        (issued.cert_chain_pems[0], cert),
        (issued.private_key_pem, key),
    ]:
        blob.write_to_path(path)

    with Server(tmp_path, {"m": demand_bundle()}, tls_cert=cert, tls_key=key) as server:
        with InferenceClient(server.address, tls=ca) as client:
            assert client.predict("m", ROW).version == 1
        trust = ssl.create_default_context(cafile=ca)
        assert httpx.get(
            f"https://{server.http_address}/v1/models/m", verify=trust, trust_env=False
        ).is_success
        with pytest.raises(Unavailable):
            server.client.predict("m", ROW)
        with pytest.raises(httpx.TransportError):
            server.http.get("/healthz")
        with socket.create_connection(server.http_address.split(":"), timeout=30) as silent:
            assert silent.recv(1) == b""

    for files in (
        {"tls_cert": cert},
        {"tls_cert": ca, "tls_key": key},
        {"tls_cert": cert, "tls_key": tmp_path / "no"},
    ):
        with pytest.raises(InvalidInput, match=r"(?i)tls_key"):
            tls_files(ServiceSettings(**files))

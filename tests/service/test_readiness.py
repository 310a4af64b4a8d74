"""Every health interface tells the same truth about a replica."""

import shutil

import grpc
import pytest
import tritonclient.grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from structlog.testing import capture_logs

from tests.support.bundles import demand_bundle
from tests.support.serving import ROW, Server, models_at, publish
from yoto_cli.commands.deployment import health
from yoto_spec.errors import Unavailable


@pytest.fixture
def is_ready(monkeypatch):
    def ask(server):
        monkeypatch.setenv("YOTO_HTTP_PORT", server.http_address.rpartition(":")[2])
        answers = {server.http.get(path).is_success for path in ("/readyz", "/v2/health/ready")}
        with grpc.insecure_channel(server.address) as channel:
            for service in ("", "yoto.v1.Inference"):
                status = HealthStub(channel).Check(HealthCheckRequest(service=service)).status
                answers.add(status == HealthCheckResponse.SERVING)
        with tritonclient.grpc.InferenceServerClient(server.address) as triton:
            answers.add(triton.is_server_ready())
            assert triton.is_server_live()
        try:
            health("serve")
            answers.add(True)
        except Unavailable:
            answers.add(False)
        assert server.http.get("/healthz").is_success
        (answer,) = answers
        return answer

    return ask


def damage(home, name):
    path = home / "store" / models_at(home).state(name).versions[1].files.prefix / "predict.onnx"
    path.write_bytes(path.read_bytes()[:-9])


def test_a_replica_is_not_ready_until_its_store_is_initialised(tmp_path, is_ready):
    with Server(tmp_path) as server, grpc.insecure_channel(server.address) as channel:
        statuses = (each.status for each in HealthStub(channel).Watch(HealthCheckRequest()))
        assert not is_ready(server)
        assert next(statuses) == HealthCheckResponse.NOT_SERVING
        server.files.initialise()
        assert is_ready(server)
        assert next(statuses) == HealthCheckResponse.SERVING
        unknown = HealthStub(channel).Check.future(HealthCheckRequest(service="other"))
        assert unknown.code() == grpc.StatusCode.NOT_FOUND
        server.stop()
        assert list(statuses) == [HealthCheckResponse.NOT_SERVING]


def test_a_replica_needs_one_model_that_loads_and_keeps_it_through_an_outage(tmp_path, is_ready):
    server = Server(tmp_path, {"a": demand_bundle()})
    damage(tmp_path, "a")
    with capture_logs() as logs, server:
        assert not is_ready(server)
        (warning,) = [each for each in logs if each["event"] == "not ready"]
        assert "a@1 is damaged" in warning["cause"]
        assert "a@1" not in server.http.get("/readyz").text

        publish(server.models, "b", demand_bundle())
        assert is_ready(server)
        shutil.rmtree(tmp_path / "store")
        assert is_ready(server)
        assert server.client.predict("b", ROW).version == 1

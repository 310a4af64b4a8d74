import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.bundles import DEMAND, shop_columns, write_csv
from tests.support.stack import shared_stack
from yoto_client import InferenceClient
from yoto_spec.errors import Conflict, InvalidInput, NotFound, TrainingFailed

JOB = {"model": "jobs", "dataset": "shop", "task": DEMAND, "steps": 200}
# No worker here has a GPU, or else it takes the job and is stopped by the test.
WAITING = JOB | {"model": "waiting", "device": "cuda", "steps": 10**8}


@pytest.fixture
def up():
    return shared_stack()


@pytest.fixture
def http(up):
    with httpx.Client(base_url=up.url, trust_env=False, timeout=120) as client:
        yield client


def test_a_job_goes_in_over_http_and_is_served_over_grpc(up, http):
    reply = http.post("/v1/jobs", json=JOB)
    assert reply.status_code == 202
    location = reply.headers["Location"]
    assert reply.json()["spec"]["dataset"] == up.client.dataset("shop").id

    events = list(up.client.events(reply.json()["id"]))
    statuses = [event.data.status for event in events if event.data.type == "status"]
    assert statuses == ["queued", "running", "succeeded"]
    progress = [event.data for event in events if event.data.type == "progress"]
    assert set(progress[-1].losses) == {"under", "over"}
    job = http.get(location).json()
    assert (job["status"], job["step"], job["steps"], job["version"]) == ("succeeded", 200, 200, 1)

    unseen = shop_columns(seed=1)
    with InferenceClient(up.grpc) as client:
        for weight in (0.1, 1, 10):
            forecast = client.predict("jobs", unseen, weights={"under": weight}).outputs["demand"]
            assert np.mean(unseen["demand"] <= forecast) == pytest.approx(weight / (weight + 1), abs=0.08)

    rest = http.get(f"{location}/events", headers={"Last-Event-ID": events[-2].id})
    assert rest.headers["Content-Type"].startswith("text/event-stream")
    assert [line for line in rest.text.splitlines() if line.startswith("id:")] == [f"id: {events[-1].id}"]
    assert http.get(f"{location}/events", headers={"Last-Event-ID": events[-1].id}).status_code == 204

    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["yoto_job_outcomes_total", "succeeded"] >= 1
    assert samples["yoto_workers",] == samples["yoto_redis_up",] == 1


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ({"dataset": "shopp"}, "dataset: no dataset is called 'shopp'; did you mean 'shop'?"),
        ({"dataset": "\ud800"}, "not valid JSON"),
        ({"stepz": 3}, "did you mean 'steps'?"),
        ({"steps": -1}, "steps: should be greater than or equal to 1, not -1"),
        ({"weights": {"undr": 1}}, "weights.undr: the task has no such term"),
        ({"weights": {"under": {"low": 5, "high": 1}}}, r"weights.under: low \(5\) must be below high"),
        ({"task": DEMAND | {"inputs": ["prize"]}}, "task.inputs: the dataset has no column 'prize'"),
        ({"split": {"test": "nowhere"}}, "split.test: no dataset is called"),
        ({"split": {"test": "shop"}}, "split.test: it holds the training rows"),
    ],
)
def test_a_wrong_job_is_refused_at_submission(up, change, detail):
    with pytest.raises(InvalidInput, match=detail):
        up.client.submit(JOB | {"model": "wrong"} | change)
    assert not list(up.client.jobs(model="wrong"))


def test_a_resubmission_gives_the_same_job_after_its_dataset_has_changed(up, tmp_path):
    client, spec = up.client, WAITING | {"dataset": "moving"}
    client.upload(write_csv(tmp_path / "moving.csv", shop_columns(100)))
    first = client.submit(spec, idempotency_key="clé")
    client.upload(write_csv(tmp_path / "moving.csv", {"other": [1, 2], "columns": [3, 4]}))
    assert client.submit(spec, idempotency_key="clé").id == first.id
    with pytest.raises(Conflict, match="different job"):
        client.submit(spec | {"seed": 1}, idempotency_key="clé")
    client.cancel(first.id)


def test_a_job_holds_its_datasets_and_can_be_cancelled_resumed_and_deleted(up, tmp_path):
    client = up.client
    held_out = client.upload(write_csv(tmp_path / "held.csv", shop_columns(100, seed=2)))
    job = client.submit(WAITING | {"split": {"test": "held"}})
    assert job.spec.split.test == held_out.id
    with pytest.raises(Conflict, match=f"in use by {job.id}"):
        client.delete_dataset("held")
    with pytest.raises(Conflict, match="cancel it first"):
        client.delete_job(job.id)

    events = client.events(job.id)
    assert next(events).data.status == "queued"
    client.cancel(job.id)
    assert list(events)[-1].data.status == "cancelled"
    with pytest.raises(TrainingFailed, match="is cancelled"):
        client.wait(job.id)

    assert client.resume(job.id).status == "queued"
    client.cancel(job.id)
    assert job.id in [each.id for each in client.jobs(status="cancelled")]
    client.delete_job(job.id)
    with pytest.raises(NotFound):
        list(client.events(job.id))


def test_workers_are_listed_with_their_devices(up):
    (worker,) = up.client.workers()
    assert worker.pid == up.part("worker").pid
    assert "cpu" in worker.devices

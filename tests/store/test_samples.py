"""What each release stored must open in every later one, so the files under `samples` are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from yoto_engine.dataset.table import Table
from yoto_spec.errors import Unreadable
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import LocalFiles
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.records import job_key

SAMPLES = Path(__file__).with_name("samples") / "format-1"


@pytest.fixture
def stored(tmp_path):
    return LocalFiles(shutil.copytree(SAMPLES / "store", tmp_path / "sample"))


@pytest.fixture
def record():
    return json.loads((SAMPLES / "job.json").read_text())


def test_a_dataset_opens(stored):
    datasets = DatasetStore(stored)
    dataset = datasets.get("prices")
    assert [(column.name, column.type) for column in dataset.columns] == [
        ("price", "number"),
        ("town", "category"),
    ]
    with datasets.fetch(dataset) as path:
        assert Table(path, dataset).cells(["price", "town"], np.arange(2)) == {
            "price": [1.5, 2.5],
            "town": ["a", "b"],
        }


def test_a_model_log_and_an_evaluation_open(stored):
    models = ModelStore(stored)
    state = models.state("m")
    assert (list(state.versions), state.version("live"), len(state.history)) == ([1, 2], 1, 9)
    assert state.presets["safe"].goal.subject_to["recall"].min == 0.9
    assert state.presets["default"].weights == {"kl": 2}
    assert models.evaluation("m", 2, "june")[""].rows == 7


def test_a_job_and_its_events_open(jobs, record):
    jobs.records.redis.set(job_key(record["id"]), json.dumps(record))
    for line in (SAMPLES / "events.jsonl").read_text().splitlines():
        jobs.records.redis.xadd(job_key(record["id"], "events"), {"data": line})
    job = jobs.get(record["id"])
    assert (job.status, job.step, job.spec.optimizer.lr, job.rate_search.chosen) == ("failed", 5, 0.004, 0.1)
    assert len({event.data.type for event in jobs.events(job.id)}) == 6
    assert jobs.resume(job.id).status == "queued"


def test_a_job_from_a_newer_release_asks_for_an_upgrade(jobs, record):
    jobs.records.redis.set(job_key(record["id"]), json.dumps(record | {"format": 2}))
    with pytest.raises(Unreadable, match="upgrade yoto-serve"):
        jobs.get(record["id"])

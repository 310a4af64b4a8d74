import json

import httpx
import pytest

from tests.support.bundles import DEMAND, job
from yoto_client import Client
from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import SGDConfig
from yoto_spec.job.spec import JobSpec
from yoto_spec.schema import parse


def test_a_reply_may_have_a_later_releases_keys_and_a_users_job_may_not():
    spec = job(DEMAND, optimizer={"kind": "sgd"})
    later = spec.model_dump(mode="json")
    for part in (later, later["split"], later["optimizer"], later["task"]["objectives"]["under"]):
        part["novelty"] = 1
    reply = json.dumps({"id": "j", "model": "m", "spec": later, "created_at": "2027-01-01T00:00:00Z"})
    with Client(
        "localhost", transport=httpx.MockTransport(lambda _: httpx.Response(200, text=reply))
    ) as client:
        assert client.job("j").spec.model_dump() == spec.model_dump()
    with pytest.raises(InvalidInput, match="unknown key 'novelty'"):
        parse(JobSpec, later)


def test_a_config_made_in_python_keeps_its_kind_on_the_wire():
    assert SGDConfig(lr=0.1).model_dump(exclude_unset=True) == {"kind": "sgd", "lr": 0.1}


def test_every_dataset_of_a_job_is_named_and_replaced_by_its_field():
    spec = job({"kind": "style", "styles": {"a": "wave", "a.b": "scream"}}, split={"test": "june"})
    assert spec.datasets == {
        "dataset": "data",
        "split.test": "june",
        "task.styles.a": "wave",
        "task.styles.a.b": "scream",
    }
    louder = {field: name.upper() for field, name in spec.datasets.items()}
    assert spec.with_fields(louder).datasets == louder

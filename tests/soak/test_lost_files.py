"""Concurrent changes to a model while its files are lost and its store is restored, on real servers.

SOAK_ROUNDS and SOAK_SEED change the run.
"""

import os
import random
import shutil
from contextlib import closing, suppress

import httpx
import pytest

from tests.support.model_changes import Imitation, bundle_up_to, observed, race
from tests.support.serving import ROW, models_at, publish
from tests.support.stack import Up
from tests.support.waiting import wait_for
from yoto_client import InferenceClient
from yoto_spec.errors import InvalidInput, NotFound, Unreadable
from yoto_store.blob.files import LocalFiles
from yoto_store.housekeeping import collect_garbage
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings

pytestmark = pytest.mark.soak

ROUNDS = int(os.environ.get("SOAK_ROUNDS", "200"))
SEED = int(os.environ.get("SOAK_SEED", "0"))


def served(replica):
    """The number of the version that answers, and its kind: after a restore, a number can mean another."""
    try:
        version = replica.predict("m", ROW, weights={"under": 1}).version
        replica.predict("m", ROW, weights={"under": 10})
    except NotFound:
        return None
    except InvalidInput:
        return version, 3
    return version, 10


def sweep(home):
    """Run the workers' clean-up as if every file were a month old."""
    for path in (home / "store/models").rglob("files/**/*"):
        os.utime(path, (0, 0))
    with closing(JobStore.open(StoreSettings(home=home))) as jobs:
        collect_garbage(LocalFiles(home / "store"), jobs.records)


def test_no_wrong_version_is_served_and_nothing_is_lost(tmp_path):
    home, draws, candidates = tmp_path / "home", random.Random(SEED), [Imitation()]
    store, backup, faults = home / "store", tmp_path / "backup", []
    with Up(home) as up, InferenceClient(up.grpc) as replica:

        def is_followed():
            model = candidates[0]
            live = model.aliases.get("live")
            return served(replica) == (live and (live, model.versions[live]))

        def lose_and_return(lost):
            before, saved = observed(models_at(home)), {path: path.read_bytes() for path in lost}
            for path in lost:
                path.unlink()
            refusal = httpx.put(f"{up.url}/v1/models/m/aliases/new", json={"version": 1}, trust_env=False)
            assert "has a gap" in refusal.json()["detail"]
            with pytest.raises(Unreadable, match="has a gap"):
                publish(models_at(home), "m", bundle_up_to(3))
            sweep(home)
            with suppress(Unreadable):
                assert is_followed()
            for path, content in saved.items():
                path.write_bytes(content)
            assert observed(models_at(home)) == before

        backed_up = None
        for _ in range(ROUNDS):
            candidates = race(draws, candidates, [up.client] * 3, models_at(home))
            wait_for(is_followed)
            entries = sorted(store.glob("models/m/log/*.json"))
            faults.append(draws.choice(["entry", "tail", "log", "backup", "restore", *[None] * 7]))
            match faults[-1]:
                case "entry":
                    lose_and_return([draws.choice(entries[:-1] or entries)])
                case "tail":
                    lose_and_return(entries[-draws.randint(1, 3) :])
                case "log":
                    lose_and_return(entries)
                case "backup":
                    shutil.rmtree(backup, ignore_errors=True)
                    shutil.copytree(store, backup)
                    backed_up = candidates
                case "restore" if backed_up:
                    shutil.rmtree(store)
                    shutil.copytree(backup, store)
                    candidates = backed_up
            wait_for(is_followed)
    assert {"entry", "tail", "log", "restore"} <= set(faults)

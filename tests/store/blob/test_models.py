import json
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.records import bundle_of
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unreadable
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Bundle
from yoto_store.blob.files import LocalFiles
from yoto_store.blob.models import Guard, ModelStore


def publish(models, job, name="m"):
    return models.publish(models.stage(name, bundle_of(job.encode()), job))


@pytest.fixture
def models(files):
    """A model `m` with versions 1 to 3."""
    models = ModelStore(files)
    for job in "abc":
        publish(models, job)
    return models


def test_only_the_first_version_goes_live(models):
    state = models.state("m")
    assert (state.version("live"), state.version("latest"), state.version(2)) == (1, 3, 2)
    assert models.load("m", 2) == bundle_of(b"b")
    with pytest.raises(NotFound, match="did you mean 'live'"):
        state.version("lvie")


def test_staged_files_are_not_a_model(files):
    models = ModelStore(files)
    models.stage("m", bundle_of(), "a")
    assert models.list().items == []
    with pytest.raises(NotFound, match="has files but no log"):
        models.state("m")


def test_a_job_publishes_once_whichever_attempt_asks(models):
    assert models.publish(models.stage("m", bundle_of(b"late"), "b", attempt=2)) == 2
    assert models.load("m", 2) == bundle_of(b"b")
    models.delete_version("m", 2)
    assert publish(models, "b") == 2
    assert list(models.state("m").versions) == [1, 3]


def test_numbers_are_never_reused(models, files):
    models.delete_version("m", 3)
    assert publish(models, "d") == 4
    models.delete("m")
    assert (models.list().items, files.keys("models/m/files")) == ([], {})
    assert publish(ModelStore(files), "e") == models.state("m").version("live") == 5


def test_concurrent_publishers_get_a_number_each(folder):
    jobs = [f"job{n // 2}" for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        numbers = dict(zip(jobs, pool.map(lambda job: publish(ModelStore(folder), job), jobs), strict=True))
    assert sorted(numbers.values()) == list(range(1, 13))
    assert ModelStore(folder).state("m").published == numbers


def test_an_alias_that_is_set_during_a_deletion_saves_its_version(models, files):
    def overtaken(key, data):
        del files.create
        ModelStore(files).set_alias("m", "canary", 2)
        return files.create(key, data)

    files.create = overtaken
    with pytest.raises(Conflict, match="in use as alias canary"):
        models.delete_version("m", 2)
    assert models.load("m", 2) == bundle_of(b"b")


def test_a_replica_follows_with_two_reads(models, files, monkeypatch):
    replica = ModelStore(files)
    before = replica.state("m")
    models.set_alias("m", "live", 3)
    after = replica.state("m")
    assert (before.version(), after.version()) == (1, 3)
    reads, get = [], files.get
    monkeypatch.setattr(files, "get", lambda key: reads.append(key) or get(key))
    assert replica.state("m") is after
    assert len(reads) == 2


def test_rollbacks_walk_back_past_deleted_versions(models):
    publish(models, "d")
    for version in (2, 3, 4, 4):
        models.set_alias("m", "live", version)
    models.delete_version("m", 2)
    assert [models.rollback_alias("m", "live").version for _ in range(2)] == [3, 1]
    with pytest.raises(Conflict, match="no earlier value"):
        models.rollback_alias("m", "live")
    assert [change.version for change in models.state("m").changes("alias", "live")] == [1, 2, 3, 4, 3, 1]


def test_presets_roll_back_even_from_deletion(models):
    goal = Goal(maximize="accuracy")
    models.set_preset("m", "fair", weights={"kl": 1.0})
    models.set_preset("m", "fair", goal=goal)
    models.delete_preset("m", "fair")
    assert models.state("m").presets == {}
    assert models.rollback_preset("m", "fair").goal == goal
    back = models.rollback_preset("m", "fair")
    assert (back.weights, back.goal) == ({"kl": 1.0}, None)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([1, 2, 3, "rollback", "delete"]), max_size=12))
def test_an_alias_behaves_as_an_undo_stack(actions):
    with tempfile.TemporaryDirectory() as root:
        files = LocalFiles(Path(root))
        models, stack = ModelStore(files), []
        for job in "abc":
            publish(models, job)
        for action in actions:
            if action == "rollback" and any(stack[:-1]):
                models.rollback_alias("m", "a")
                stack.pop()
                while stack[-1] is None:
                    stack.pop()
            elif action == "delete" and any(stack[-1:]):
                models.delete_alias("m", "a")
                stack.append(None)
            elif isinstance(action, int):
                models.set_alias("m", "a", action)
                stack += [action] * (stack[-1:] != [action])
            assert models.state("m").summary().aliases.get("a") == (stack or [None])[-1]
        assert ModelStore(files).state("m") == models.state("m")


def test_bad_changes_are_refused(models):
    before = models.state("m")
    for change, error in [
        (lambda: models.set_alias("m", "latest", 1), InvalidInput),
        (lambda: models.set_alias("m", "a", 9), NotFound),
        (lambda: models.set_alias("other", "a", 1), NotFound),
        (lambda: models.set_preset("m", "../p", weights={}), InvalidInput),
        (lambda: models.rollback_preset("m", "p"), NotFound),
        (lambda: models.delete_alias("m", "live"), Conflict),
        (lambda: models.delete_version("m", 1), Conflict),
        (lambda: models.state("../m"), InvalidInput),
    ]:
        with pytest.raises(error):
            change()
    assert models.state("m") is before


def test_evaluating_again_replaces_and_shows_in_the_state(models):
    models.save_evaluation("m", 2, "june", {"": Front(points=[], rows=1)})
    before = models.state("m").versions[2].evaluations
    models.save_evaluation("m", 2, "june", {"": Front(points=[], rows=2)})
    assert models.evaluation("m", 2, "june")[""].rows == 2
    assert models.state("m").versions[2].evaluations != before
    with pytest.raises(NotFound, match="no evaluation 'june'"):
        models.evaluation("m", 1, "june")


def test_models_are_listed_by_cursor(models):
    for name in "kl":
        publish(models, "a", name)
    first = models.list(limit=2)
    assert [model.name for model in first.items + models.list(first.next).items] == ["k", "l", "m"]


@pytest.mark.parametrize("file", ["manifest.json", "parameters.safetensors"])
def test_a_damaged_or_missing_file_is_never_loaded(models, files, file):
    key = f"{models.state('m').versions[2].files.prefix}/{file}"
    for damage in (lambda: files.put(key, files.get(key) + b" "), lambda: files.delete(key)):
        damage()
        with pytest.raises(Unreadable, match=f"m@2 is damaged: {file}"):
            models.load("m", 2)


def test_a_newer_format_asks_for_an_upgrade(models, files):
    files.put("models/m/log/00000004.json", json.dumps({"format": 2}).encode())
    with pytest.raises(Unreadable, match="upgrade yoto-serve"):
        models.state("m")


def test_a_damaged_log_hides_no_other_model(models, files):
    files.put("models/broken/log/00000001.json", b"{")
    assert [model.name for model in models.list().items if not model.error] == ["m"]
    with pytest.raises(Unreadable, match=r"entry 1 of 1 .* is damaged"):
        models.state("broken")
    with pytest.raises(NotFound, match="choose from broken, m"):
        models.state("other")


def test_a_manifest_that_would_not_load_is_not_staged(folder):
    manifest = bundle_of().manifest.model_copy(
        update={"front": Front(points=[], rows=1, chances={"a": math.nan})}
    )
    with pytest.raises(Unreadable):
        ModelStore(folder).stage("m", Bundle(manifest, {}), "a")
    assert folder.keys("models") == {}


def test_a_change_is_checked_again_if_another_comes_first(models, files):
    checked = []

    def check(state, change):
        checked.append(state.version())
        ModelStore(files).set_alias("m", "live", 2)

    models.set_preset("m", "p", Guard(check=check), weights={"kl": 1.0})
    assert checked == [1, 2]


def test_a_change_replaces_only_what_it_expects(models):
    models.set_alias("m", "live", 2)
    models.set_alias("m", "live", 3, Guard(expect=2))
    assert models.rollback_alias("m", "live", Guard(by="ana", expect=3)).version == 2
    with pytest.raises(Conflict, match=r"is at version 2, but you expected version 3\. .* by ana"):
        models.rollback_alias("m", "live", Guard(expect=3))

    first = models.set_preset("m", "p", Guard(expect=0), weights={"kl": 1.0})
    with pytest.raises(Conflict, match=f"is at revision {first.revision}, but you expected none"):
        models.set_preset("m", "p", Guard(expect=0), weights={"kl": 2.0})
    # A request that is repeated finds its value in place, and changes nothing.
    before = models.state("m")
    assert models.set_preset("m", "p", Guard(expect=0), weights={"kl": 1.0}) == first
    assert models.set_alias("m", "live", 2, Guard(expect=3)).version == 2
    assert models.state("m") == before
    models.delete_preset("m", "p", Guard(expect=first.revision))


def test_history_outlives_the_model_and_no_rollback_reaches_into_it(models):
    models.set_alias("m", "live", 2)
    models.delete("m", Guard(by="ana"))
    assert [(change.subject, change.by) for change in models.history("m")[-2:]] == [
        ("alias", ""),
        ("model", "ana"),
    ]
    publish(models, "d")
    assert [change.version for change in models.state("m").changes("alias", "live")] == [4]


def test_a_job_from_before_a_deletion_does_not_make_the_model_live_again(models):
    submitted_at = datetime.now(UTC)
    models.delete("m")
    assert models.publish(models.stage("m", bundle_of(), "d"), submitted_at=submitted_at) == 4
    assert models.state("m").aliases == {}

"""Logs with lost entries, stores that are restored or unmounted, and a full disk."""

import shutil
import subprocess
import sys
from functools import partial

import pytest

from tests.support.records import bundle_of
from yoto_spec.datasets import Profile
from yoto_spec.errors import NewerFormat, NotFound, Unavailable, Unreadable
from yoto_store.blob.checkpoints import Checkpoints
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import LocalFiles
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore


def publish(models, job):
    return models.publish(models.stage("m", bundle_of(job.encode()), job))


def entry(number):
    return f"models/m/log/{number:08}.json"


@pytest.fixture
def models(folder):
    """Entries 1 to 3 publish versions 1 to 3, and entry 4 makes 3 live."""
    models = ModelStore(folder)
    for job in "abc":
        publish(models, job)
    models.set_alias("m", "live", 3)
    assert models.state("m").version() == 3
    return models


@pytest.mark.parametrize("lost", [[1], [2], [4], [3, 4], [1, 2, 3, 4]])
def test_a_gap_is_named_and_nothing_is_written_into_it(models, folder, lost):
    saved = {entry(number): folder.get(entry(number)) for number in lost}
    folder.delete(*saved)
    for store in (ModelStore(folder), models):
        for call in (lambda store: publish(store, "d"), lambda store: store.state("m")):
            with pytest.raises(Unreadable, match=rf"entry {lost[0]} of 4 .* missing.*yoto models repair m"):
                call(store)
    for key, data in saved.items():
        assert folder.create(key, data)
    assert (models.state("m").version(), publish(models, "d")) == (3, 4)


def test_a_gap_is_found_in_a_log_of_the_first_release(models, folder):
    folder.delete("heads/m", entry(2))
    with pytest.raises(Unreadable, match="entry 2 of 4"):
        ModelStore(folder).state("m")


def test_a_model_with_a_gap_is_listed_with_its_error(models, folder):
    folder.delete(entry(2))
    (listed,) = ModelStore(folder).list().items
    assert (listed.name, listed.versions) == ("m", [])
    assert "yoto models repair m" in listed.error
    models.repair("m")
    assert models.list().items[0].error is None


def test_files_without_a_log_or_a_head_point_to_repair(models, folder):
    folder.delete("heads/m", *folder.keys("models/m/log"))
    with pytest.raises(NotFound, match="yoto models repair m"):
        models.state("m")
    assert [version.job for version in models.repair("m").versions.values()] == ["a", "b", "c"]


def test_a_repair_keeps_every_version_and_uses_no_number_twice(models, folder):
    folder.delete(entry(2))
    state = models.repair("m", by="ops")
    assert {number: version.job for number, version in state.versions.items()} == {1: "a", 3: "c", 4: "b"}
    assert (state.version(), state.history[1].action, state.history[1].by) == (3, "lost", "ops")
    assert models.load("m", 4) == bundle_of(b"b")
    assert models.repair("m") == ModelStore(folder).state("m") == state


def test_a_repair_does_not_bring_back_a_deleted_version(models, folder):
    models.delete_version("m", 2)
    folder.delete(entry(5))
    assert list(models.repair("m").versions) == [1, 3]


def test_after_a_repair_no_alias_names_a_guess(models, folder):
    folder.put(entry(3), b"\0\0")
    state = models.repair("m")
    assert (list(state.versions), state.aliases) == ([1, 2, 4], {})
    assert folder.get(f"{entry(3)}.damaged") == b"\0\0"
    assert models.rollback_alias("m", "live").version == 1


def test_a_repair_recovers_a_model_that_lost_its_whole_log(models, folder):
    folder.delete_folder("models/m/log")
    state = models.repair("m")
    assert {number: version.job for number, version in state.versions.items()} == {5: "a", 6: "b", 7: "c"}


def test_a_repair_leaves_the_entries_of_a_newer_release(models, folder):
    folder.put(entry(5), newer := b'{"format": 2}')
    with pytest.raises(NewerFormat):
        models.repair("m")
    assert folder.get(entry(5)) == newer


@pytest.mark.parametrize("changes_since", [0, 2, 3])
def test_a_restore_is_followed_and_later_changes_last(models, folder, tmp_path, changes_since):
    """The restored log may be shorter than the one that was known, as long, or longer."""
    shutil.copytree(tmp_path / "store", tmp_path / "backup")
    models.set_alias("m", "live", publish(models, "lost"))
    assert models.state("m").version() == 4
    shutil.rmtree(tmp_path / "store")
    shutil.copytree(tmp_path / "backup", tmp_path / "store")
    for number in range(changes_since):
        publish(ModelStore(folder), f"new{number}")

    assert models.state("m") == ModelStore(folder).state("m")
    assert models.state("m").version() == 3
    models.set_alias("m", "live", 2)
    assert ModelStore(folder).state("m").version() == 2


def test_a_store_that_vanishes_is_an_outage(models, tmp_path):
    before = models.state("m")
    (tmp_path / "store").rename(tmp_path / "elsewhere")
    assert not models.is_initialised()
    with pytest.raises(Unavailable, match="volume is mounted"):
        models.state("m")
    (tmp_path / "elsewhere").rename(tmp_path / "store")
    assert models.is_initialised()
    assert models.state("m") is before


def test_nothing_is_written_to_a_bare_mount_point_or_listed_from_it(models, folder, tmp_path):
    (file := tmp_path / "upload").write_bytes(b"rows")
    profile, staged = Profile(rows=1, columns=[]), models.stage("new", bundle_of(b"d"), "d")
    DatasetStore(folder).add("a", file, profile)
    of_a_job = LocalFiles(tmp_path / "store")
    DatasetStore(of_a_job).get("a")
    (tmp_path / "store").rename(tmp_path / "elsewhere")
    (tmp_path / "store").mkdir()
    for files in (folder, of_a_job):
        for call in (
            partial(DatasetStore(files).add, "b", file, profile),
            partial(ParameterStore(files).add, file, 1, 1),
            partial(ModelStore(files).stage, "m", bundle_of(b"e"), "e"),
            partial(ModelStore(files).publish, staged),
            partial(ModelStore(files).repair, "m"),
            partial(Checkpoints(files, "e", 1).save, 1, b"state"),
            DatasetStore(files).list,
            ParameterStore(files).list,
            ModelStore(files).list,
        ):
            with pytest.raises(Unavailable, match="volume is mounted"):
                call()
    assert not list((tmp_path / "store").iterdir())


def test_a_restored_backup_of_the_first_release_is_followed(models, folder):
    folder.delete("yoto-store", "heads/m", entry(4))
    assert (models.state("m").version(), publish(models, "d")) == (1, 4)


def test_a_reader_creates_nothing(tmp_path):
    with pytest.raises(NotFound, match="there are none yet"):
        ModelStore(LocalFiles(tmp_path / "store")).state("m")
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o750, 0o750)])
def test_a_writer_closes_a_folder_that_anyone_could_read(tmp_path, before, after):
    tmp_path.chmod(before)
    LocalFiles(tmp_path).initialise()
    assert tmp_path.stat().st_mode & 0o777 == after


FILL_AND_DELETE = """
import contextlib, pathlib, shutil, sys
from tests.support.records import bundle_of
from yoto_store.blob.files import LocalFiles
from yoto_store.blob.models import ModelStore

disk = pathlib.Path(sys.argv[1])
models = ModelStore(LocalFiles(disk))
for job in "abc":
    models.publish(models.stage("m", bundle_of(bytes(500_000)), job))
for version in (2, 3):
    with contextlib.suppress(OSError):
        (disk / f"filler-{version}").write_bytes(bytes(4_000_000))
    assert shutil.disk_usage(disk).free == 0
    ModelStore(LocalFiles(disk)).delete_version("m", version)
    assert shutil.disk_usage(disk).free > 450_000
assert list(models.state("m").versions) == [1]
"""


def test_versions_can_be_deleted_from_a_full_disk(tmp_path, pytestconfig):
    """The disk is a small tmpfs that only this test's process can see."""
    mount = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("needs user namespaces")
    program = [sys.executable, "-c", FILL_AND_DELETE, tmp_path]
    subprocess.run([*on_small_disk, *program], cwd=pytestconfig.rootpath, check=True)

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from yoto_spec.errors import InvalidInput, Unavailable, Unreadable
from yoto_store.blob.files import Files
from yoto_store.settings import StoreSettings


def test_files_are_written_listed_and_deleted(files):
    for key in ("a/y/2", "a/x/1", "ab/1"):
        files.put(key, key.encode())
    assert files.get("a/x/1") == b"a/x/1"
    assert files.get("a/x/2") is None
    assert list(files.keys("a")) == ["a/x/1", "a/y/2"]
    assert files.folders("a") == ["x", "y"]
    assert (files.keys("nothing"), files.folders("nothing")) == ({}, [])
    files.delete_folder("a")
    files.delete("never/there")
    assert list(files.keys("")) == ["ab/1"]


def test_create_never_overwrites(files):
    assert files.create("a/1", b"first")
    assert not files.create("a/1", b"second")
    assert files.get("a/1") == b"first"


def test_one_of_many_creators_wins(folder):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: folder.create("a/1", bytes([n])), range(32)))
    assert sum(won) == 1
    assert folder.get("a/1") == bytes([won.index(True)])


def test_a_file_of_several_parts_comes_back_whole(files, tmp_path):
    (source := tmp_path / "source").write_bytes(os.urandom(6 * 2**20))
    files.put("big/file", source)
    with files.local("big/file") as path:
        assert path.read_bytes() == source.read_bytes()
    with pytest.raises(Unreadable, match="big/other is missing"), files.local("big/other"):
        pass


def test_a_file_is_synced_before_it_appears_and_its_folders_after(folder, tmp_path, monkeypatch):
    target, synced = tmp_path / "store/a/b/file", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, target.exists())))
    folder.create("a/b/file", b"x")
    folders = [(path.stat().st_ino, True) for path in target.parents[:3]]
    assert synced == [(target.stat().st_ino, False), *folders]


@pytest.mark.parametrize("key", ["../outside", "a/../../outside", "a//b"])
def test_a_key_cannot_leave_the_folder(folder, tmp_path, key):
    with pytest.raises(InvalidInput, match="not a name within"):
        folder.put(key, b"x")
    assert not (tmp_path / "outside").exists()


def test_a_home_may_have_any_name(tmp_path):
    home = tmp_path / "my files: 100% #1?"
    files = Files.open(StoreSettings(home=home))
    files.put("a/b", b"x")
    assert (home / "store/a/b").read_bytes() == files.get("a/b") == b"x"
    assert list(files.keys("a")) == ["a/b"]


def test_a_bucket_that_does_not_answer_is_unavailable_and_not_empty(bucket, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(Unavailable, match="YOTO_STORE_URL"):
            Files.open(StoreSettings(store_url=bucket)).get("a")


def test_an_unknown_kind_of_store_is_refused():
    with pytest.raises(InvalidInput, match="use s3:// or a folder"):
        Files.open(StoreSettings(store_url="tape://shelf"))

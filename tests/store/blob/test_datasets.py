from pathlib import Path

import pytest

from yoto_spec.datasets import Column, Profile, ReadOptions, content_of
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unreadable
from yoto_store.blob.datasets import DatasetStore, SourceFile
from yoto_store.job_inputs import JobInputs

SAMPLES = Path(__file__).parents[1] / "samples" / "format-1" / "store" / "datasets"


@pytest.fixture
def datasets(files):
    return DatasetStore(files)


@pytest.fixture
def add(datasets, tmp_path):
    def add(name, content, decimal="."):
        (path := tmp_path / "upload").write_bytes(content)
        return datasets.add(
            name, path, Profile(rows=1, columns=[Column(name="x", type="number", decimal=decimal)])
        )

    return add


def content(datasets, name_or_id):
    with datasets.fetch(datasets.get(name_or_id)) as path:
        return path.read_bytes()


def test_every_upload_has_its_own_id_which_also_names_its_content(datasets, add):
    a, b = add("a", b"one"), add("b", b"one")
    assert (datasets.get(a.id).name, datasets.get(b.id).name) == ("a", "b")
    assert content_of(a.id) == content_of(b.id)
    assert add("a", b"one").id == a.id  # the same upload, repeated
    later = [add("a", b"two"), add("a", b"one"), add("a", b"one", decimal=",")]
    assert len({each.id for each in [a, *later]}) == 4
    assert len({content_of(each.id) for each in [a, *later]}) == 3


def test_names_in_any_alphabet_stay_apart(datasets, add):
    names = ["продажи", "売上", "बिक्री", "Zürich", "Zurich"]
    for name in names:
        add(name, name.encode())
    assert content(datasets, "Zu\u0308rich") == "Zürich".encode()
    datasets.delete("売上")
    assert {each.name for each in datasets.list().items} == set(names) - {"売上"}


def test_a_new_upload_moves_the_name_and_leaves_what_was_pinned(datasets, add):
    first, second = add("a", b"one"), add("a", b"two")
    assert datasets.get("a") == second
    assert (content(datasets, first.id), content(datasets, "a")) == (b"one", b"two")
    add("a", b"one")
    assert content(datasets, "a") == b"one"


def test_listing_gives_each_upload_once(datasets, add):
    added = [add(name, data) for name, data in [("a", b"1"), ("a", b"2"), ("a.b", b"3"), ("b", b"4")]]
    add("b", b"4")
    first = datasets.list(limit=3)
    rest = datasets.list(first.next, limit=3)
    assert [each.id for each in first.items + rest.items] == [each.id for each in added]
    assert rest.next is None


def test_a_dataset_in_use_stays(datasets, add, files):
    pinned, _ = add("a", b"one"), add("a", b"two")

    def check(dataset):
        if dataset == pinned.id:
            raise Conflict("in use")

    with pytest.raises(Conflict):
        datasets.delete("a", check)
    assert len(datasets.list().items) == 2
    datasets.delete("a")
    assert files.keys("datasets") == {}


def test_a_delete_leaves_equal_content_and_a_job_can_use_that(datasets, add, files):
    a, b, c = (add(name, b"one") for name in "abc")
    with JobInputs(files) as inputs:
        assert inputs.table(a.id)[0] == inputs.table("b")[0]
    datasets.delete("b")
    datasets.delete(c.id)
    assert datasets.list().items == [a]
    with pytest.raises(NotFound):
        datasets.get(b.id)
    with JobInputs(files) as inputs:
        assert inputs.table(b.id)[0].read_bytes() == b"one"


def test_a_new_reading_takes_the_place_of_the_earlier_one(datasets, files, tmp_path):
    (table := tmp_path / "table").write_bytes(b"one")
    (file := tmp_path / "file").write_bytes(b"x,y")
    profile = Profile(rows=1, columns=[])
    first = datasets.add("a", table, profile, source=SourceFile(file, "a.csv"))
    table.write_bytes(b"two")
    second = datasets.add_reading(first, table, profile, ReadOptions(decimal=","))
    assert datasets.add_reading(first, table, profile, ReadOptions(decimal=",")) == second
    assert datasets.list().items == [second] == [datasets.get("a")]
    assert (content(datasets, first.id), content(datasets, "a")) == (b"one", b"two")
    with pytest.raises(Conflict, match=f"delete {second.id}"):
        datasets.delete(first.id)
    with datasets.fetch_source(second) as source:
        assert (source.path.read_bytes(), source.filename) == (b"x,y", "a.csv")
    datasets.delete(second.id)
    assert files.keys("datasets") == {}


def test_different_files_with_equal_tables_are_different_uploads(datasets, tmp_path):
    (table := tmp_path / "table").write_bytes(b"one")

    def upload(text):
        (file := tmp_path / "file").write_text(text)
        return datasets.add("a", table, Profile(rows=1, columns=[]), source=SourceFile(file, "a.csv"))

    first, second = upload("100.10"), upload("100.1")
    assert first.id != second.id == upload("100.1").id
    assert content_of(first.id) == content_of(second.id)
    with datasets.fetch_source(first) as source:
        assert source.path.read_text() == "100.10"


def test_only_the_files_of_a_writer_that_died_are_swept(datasets, files):
    killed, record_lost = (f"datasets/{name}/00000001.ds-{'0' * 24}" for name in "ab")
    for key in (f"{killed}.pending", f"{killed}.parquet", f"{killed}.source", f"{record_lost}.parquet"):
        files.put(key, b"x")
    datasets.delete_unfinished(older_than=3600)
    assert len(files.keys("datasets")) == 4
    datasets.delete_unfinished(older_than=-5)
    assert list(files.keys("datasets")) == [f"{record_lost}.parquet"]


def test_an_id_of_format_1_that_several_names_share(datasets, files):
    shared = "ds-9e4169cab0ec5ab8d06ab3b6"
    for name in ("prices", "copy"):
        for file in (SAMPLES / "prices").iterdir():
            data = file.read_bytes().replace(b'"name":"prices"', f'"name":"{name}"'.encode())
            files.put(f"datasets/{name}/{file.name}", data)
    with pytest.raises(Conflict, match="datasets copy, prices; delete one by name"):
        datasets.delete(shared)
    datasets.delete("prices", check=pytest.fail)  # the id is not lost
    assert datasets.get(shared).name == "copy"
    datasets.delete(shared)
    assert files.keys("datasets") == {}


def test_damage_is_noticed_and_uploading_again_repairs_it(datasets, add, files):
    add("a", b"one")
    files.put(next(key for key in files.keys("datasets") if key.endswith("parquet")), b"on")
    with pytest.raises(Unreadable, match="upload it again"):
        content(datasets, "a")
    add("a", b"one")
    assert content(datasets, "a") == b"one"


def test_wrong_names_get_the_fix(datasets, add):
    dataset = add("adult", b"one")
    with pytest.raises(NotFound, match="did you mean 'adult'"):
        datasets.get("adlut")
    for name in ("../a", "", dataset.id):
        with pytest.raises(InvalidInput, match="name is"):
            add(name, b"two")

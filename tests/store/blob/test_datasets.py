import pytest

from yoto_spec.datasets import Column, Profile
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unreadable
from yoto_store.blob.datasets import DatasetStore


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


def test_an_id_follows_the_content_and_how_it_was_read(add):
    assert add("a", b"one").id == add("b", b"one").id
    assert len({add("a", b"one").id, add("a", b"two").id, add("a", b"one", decimal=",").id}) == 3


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
    with pytest.raises(Conflict, match="in use by job-1"):
        datasets.delete("a", lambda dataset: ["job-1"] * (dataset == pinned.id))
    assert len(datasets.list().items) == 2
    datasets.delete("a")
    assert files.keys("datasets") == {}


def test_deleting_a_name_leaves_the_same_content_under_another(datasets, add):
    dataset, _ = add("a", b"one"), add("b", b"one")
    datasets.delete("b")
    assert content(datasets, dataset.id) == b"one"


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

import numpy as np
import pyarrow as pa
import pytest

from yoto_engine.formats.images import encode_png
from yoto_engine.ingest.stream import open_stream
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Port

A, B, C, D = map(encode_png, np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8))
FOLDERS = {"set/noisy/1.png": A, "set/noisy/2.png": B, "set/clean/1.png": C, "set/clean/2.PNG": D}
AS_PAIRS = {"noisy": "image", "clean": "image"}


def test_arrays_pair_up_each_with_its_own_shape_and_scale(read, tmp_path):
    random = np.random.default_rng(0)
    small, large = (random.integers(0, 256, (90, *shape), np.uint8) for shape in ((8, 8, 1), (64, 96, 3)))
    np.savez(tmp_path / "pairs.npz", small=small[..., 0] / 255, large=large, y=np.arange(90) % 2)
    table, rows = read(tmp_path / "pairs.npz"), [89, 0, 57]
    assert {column.name: column.image_shape for column in table.profile.columns} == {
        "large": (64, 96, 3),
        "small": (8, 8, 1),
        "label": None,
    }
    np.testing.assert_array_equal(table.images("small", rows, (8, 8, 1)), small[rows])
    np.testing.assert_array_equal(table.images("large", rows, (64, 96, 3)), large[rows])


def test_a_table_names_pictures_in_several_columns(values, zipped):
    table = "before,iso,after\nnoisy/2.png,100,clean/2.png\nnoisy/1.png,200,clean/1.png\n"
    assert values(zipped(FOLDERS | {"t.csv": table})) == {
        "before": [B, A],
        "after": [D, C],
        "iso": [100, 200],
    }


def test_stems_are_pairs_only_when_asked(values, zipped):
    files = zipped({"a.png": A, "b.png": B, "t.csv": "x,y\na,b\nb,a\n"})
    assert values(files) == {"image": [A, B], "y": ["b", "a"]}
    assert values(files, types={"x": "image", "y": "image"}) == {"x": [A, B], "y": [B, A]}


def test_two_spellings_of_the_same_pictures_are_no_pair(values, zipped):
    files = {"img/a.png": A, "img/b.png": B, "t.csv": "path,name\nimg/a.png,a.png\nimg/b.png,b.png\n"}
    assert values(zipped(files)) == {"image": [A, B], "name": ["a.png", "b.png"]}


def test_like_folders_are_classes_with_a_note_and_pairs_when_asked(read, values, zipped):
    assert values(zipped(FOLDERS))["label"] == ["clean", "clean", "noisy", "noisy"]
    assert "if they hold pairs" in read(zipped(FOLDERS)).profile.notes[0]
    assert values(zipped(FOLDERS), types=AS_PAIRS) == {"noisy": [A, B], "clean": [C, D]}


def test_pairs_stay_within_their_own_part_of_the_tree(values, zipped):
    files = {"test/noisy/1.png": A, "test/clean/1.bmp": C, "train/noisy/1.png": B, "train/clean/1.png": D}
    assert values(zipped(files), types=AS_PAIRS) == {"noisy": [A, B], "clean": [C, D]}


@pytest.mark.parametrize(
    ("more", "types", "message"),
    [
        ({"set/clean/3.png": A}, AS_PAIRS, "'set/clean/3.png' has no partner of its name in 'noisy'"),
        ({"set/clean/1.jpg": A}, AS_PAIRS, "have one partner; keep one"),
        ({}, {"noisy": "image", "clan": "image"}, "called 'clan'; did you mean 'clean'"),
        (
            {"t.csv": "a,b\n" + "noisy/1.png,clean/1.png\n" * 2 + "noisy/2.png,\n"},
            {},
            "'b', row 4: '' names no",
        ),
    ],
)
def test_broken_pairs_are_refused(read, zipped, more, types, message):
    with pytest.raises(InvalidInput, match=message):
        read(zipped(FOLDERS | more), types=types)


def test_loose_pictures_go_to_a_models_one_picture_input(tmp_path):
    (tmp_path / "a.png").write_bytes(A)
    ports = [Port(name="noisy", type="image", shape=(0, 0, 3))]
    with open_stream(tmp_path, ports, options=ReadOptions(), limits=Limits()) as stream:
        assert [pa.table(chunk).to_pydict() for chunk in stream.chunks] == [{"noisy": [A], "file": ["a.png"]}]

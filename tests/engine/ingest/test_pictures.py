import io
import struct
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image

from yoto_engine.formats.images import conform, decode, encode_png, shape_of
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 6, 8, 3), np.uint8)
A, B, C = map(encode_png, PIXELS)
LIMITS = Limits()


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("1", (2, 2), 1), "PNG", [255]),
        (Image.new("I;16", (2, 2), 100 * 257), "PNG", [100]),
        (Image.new("F", (2, 2), 0.2), "TIFF", [51]),
        (Image.new("LA", (2, 2), (0, 51)), "PNG", [204]),
        (Image.new("RGBA", (2, 2), (255, 0, 0, 51)), "PNG", [255, 204, 204]),
        (Image.new("RGB", (2, 2), (10, 20, 30)).quantize(), "GIF", [10, 20, 30]),
        (Image.new("CMYK", (2, 2), (255, 0, 0, 0)), "JPEG", [0, 255, 255]),
    ],
)
def test_every_mode_has_its_colour(image, kind, expected):
    assert decode(saved(image, kind), None, LIMITS).tolist() == [[expected] * 2] * 2


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = decode(saved(Image.fromarray(PIXELS[0]), exif=exif), None, LIMITS)
    np.testing.assert_array_equal(pixels, np.rot90(PIXELS[0], -1))


def test_another_shape_is_cropped_about_the_centre():
    np.testing.assert_array_equal(decode(A, (6, 6, 3), LIMITS), PIXELS[0, :, 1:7])
    np.testing.assert_array_equal(decode(A, (3, 3, 1), LIMITS), conform(PIXELS[0], (3, 3, 1)))
    assert conform(np.full((5, 9), 7, np.uint8), (2, 2, 3)).tolist() == [[[7] * 3] * 2] * 2


@pytest.mark.parametrize("data", [b"", A[:60], saved(Image.new("L", (2, 2)), "EPS")])
def test_only_whole_ordinary_pictures_are_opened(data):
    with pytest.raises(InvalidInput, match="damaged, or is not one of PNG"):
        decode(data, None, LIMITS)


def test_a_folder_a_zip_and_a_tar_read_alike(read, zipped, tmp_path):
    files = {"pets/dog/2.PNG": C, "pets/cat/1.png": A, "pets/dog/1.png": B}
    files |= {"pets/notes.txt": b"", "pets/cat/._1.png": b"\0", "__MACOSX/pets/x.png": b"\0"}
    for name, data in files.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_bytes(data)
    with tarfile.open(tmp_path / "set.tgz", "w:gz") as archive:
        archive.add(tmp_path / "set", ".")
    tables = [read(source) for source in (tmp_path / "set", zipped(files), tmp_path / "set.tgz")]
    for table in tables:
        assert table.cells(["image", "label"], [0, 1, 2]) == {
            "image": [A, B, C],
            "label": ["cat", "dog", "dog"],
        }
        assert table.profile.notes[0].startswith("skipped 3 other file(s)")
        np.testing.assert_array_equal(table.images("image", [2, 0, 2], (6, 8, 3)), PIXELS[[2, 0, 2]])
    assert len({table.path.read_bytes() for table in tables}) == 1


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["test/0/a.png", "train/1/a.png"], ["0", "1"]),
        (["NA/images/a.png", "None/images/a.png"], ["NA", "None"]),
        (["test/a.png", "train/a.png"], None),
    ],
)
def test_folders_are_classes_but_splits_are_not(values, zipped, names, labels):
    assert values(zipped(dict.fromkeys(names, A))).get("label") == labels


def test_mixed_sizes_keep_their_own(read, zipped):
    sizes = [(4, 9), (20, 30), (10, 10)]
    table = read(zipped({f"{n}.png": encode_png(np.zeros(size, np.uint8)) for n, size in enumerate(sizes)}))
    assert table.profile.columns[0].image_shape == (10, 10, 1)
    assert [pixels.shape[:2] for _, pixels in table.pictures("image", range(3))] == sizes


@pytest.mark.parametrize("names", [("b.png", "a.png"), ("C:\\data\\img\\B.PNG", "./img/a.png"), ("b", "a")])
def test_a_table_that_names_the_pictures(values, zipped, names):
    labels = "age,photo\n31,{}\n45,{}\n".format(*names)
    found = values(zipped({"img/a.png": A, "img/b.png": B, "img/c.png": C, "labels.csv": labels}))
    assert found == {"image": [B, A], "age": [31, 45]}


def test_faults_name_the_picture(read, zipped):
    for files, message in [
        ({"a.png": A, "cats/b.png": B[:60]}, "'cats/b.png': the image is damaged"),
        ({"a.png": A, "t.csv": "f,y\na.png,1\nb.png,2\n"}, "'f', row 3: 'b.png' names no picture"),
        ({"x/a.png": A, "y/a.png": B, "t.csv": "f,y\na.png,1\n"}, "row 2: 'a.png' names several"),
        ({"notes.txt": ""}, "found no pictures"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            read(zipped(files))


def test_members_cannot_reach_the_file_system(read, tmp_path):
    (tmp_path / "private.png").write_bytes(B)
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.png").write_bytes(A)
    (tmp_path / "set/link.png").symlink_to(tmp_path / "private.png")
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(tmp_path / "set/a.png", "../escaped.png")
        archive.add(tmp_path / "set/link.png", "link.png")
    for source in ("set", "set.tar"):
        table = read(tmp_path / source)
        assert (table.rows, table.cells(["image"], [0])) == (1, {"image": [A]})
    assert not list(tmp_path.rglob("escaped.png"))


@pytest.mark.parametrize(
    "stack",
    [PIXELS, PIXELS.transpose(0, 3, 1, 2), PIXELS / 255, PIXELS.astype("f4"), np.asfortranarray(PIXELS)],
)
def test_arrays_of_pictures(read, stack):
    table = read(npz(x=stack, y=np.array([10, 2, 10])))
    np.testing.assert_array_equal(table.images("image", np.array([2, 1]), (6, 8, 3)), PIXELS[[2, 1]])
    np.testing.assert_array_equal(decode(table.cells(["image"], [1])["image"][0], None, LIMITS), PIXELS[1])
    codes, labels = table.labels("label")
    assert (codes.tolist(), labels) == ([1, 0, 1], ["2", "10"])


def test_grey_arrays_over_many_row_groups(read):
    stack = np.random.default_rng(1).integers(0, 256, (40, 256, 256), np.uint8)
    table = read(npz(images=stack))
    rows = np.array([39, 0, 17, 16, 15])
    np.testing.assert_array_equal(table.images("image", rows, (256, 256, 1))[..., 0], stack[rows])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": PIXELS, "y": np.array([{}, {}, {}])}, "'y' is damaged or holds Python objects"),
        ({"x": PIXELS / 127.5 - 1}, "'x' runs from -"),
        ({"x": PIXELS, "y": np.arange(2)}, "'y' needs one label for each"),
        ({"x_train": PIXELS, "x_test": PIXELS}, "training and test pictures in files of their own"),
        ({"noisy": PIXELS, "clean": PIXELS[:2]}, "several that pair up row by row"),
    ],
)
def test_arrays_that_cannot_be_pictures(read, arrays, message):
    with pytest.raises(InvalidInput, match=message):
        read(npz(**arrays))


def png_by_the_standard(data):
    """A PNG over white, from its chunks alone."""
    chunks, at = {}, 8
    while at < len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        chunks[kind] = chunks.get(kind, b"") + data[at + 8 : at + 8 + size]
        at += size + 12
    width, height, depth, colour, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour]
    stream, samples = io.BytesIO(zlib.decompress(chunks[b"IDAT"])), np.zeros((height, width, channels), int)
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    for top, left, down, across in adam7 if interlaced else [(0, 0, 1, 1)]:
        part, step = samples[top::down, left::across], max(1, channels * depth // 8)
        above = bytearray(step + (part.shape[1] * channels * depth + 7) // 8)
        for row in part if part.size else []:
            method, line = stream.read(1)[0], bytearray(step) + stream.read(len(above) - step)
            for i in range(step, len(line)):
                a, b, c = line[i - step], above[i], above[i - step]
                paeth = (
                    min((a, b, c), key=lambda near, guess=a + b - c: abs(guess - near)) if method == 4 else 0
                )
                line[i] = (line[i] + (0, a, b, (a + b) // 2, paeth)[method]) % 256
            bits = np.unpackbits(np.frombuffer(line[step:], np.uint8))[: row.size * depth]
            row[:] = bits.reshape(*row.shape, depth) @ 2 ** np.arange(depth)[::-1]
            above = line
    key = chunks.get(b"tRNS", b"")
    if colour == 3:
        shades = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)[samples[..., 0]] / 255
        alpha = np.frombuffer(key.ljust(256, b"\xff"), np.uint8)[samples] / 255
    elif colour in (4, 6):
        shades, alpha = np.split(samples / (2**depth - 1), [-1], axis=2)
    else:
        shades = samples / (2**depth - 1)
        alpha = (samples != np.frombuffer(key, ">u2")).any(2, keepdims=True) if key else 1
    return 255 * (shades * alpha + 1 - alpha)


def test_pngsuite_has_the_right_pixels(shared_data):
    paths = sorted((shared_data / "images/formats/pngsuite").glob("*.png"))
    errors = {
        p.name: decode(p.read_bytes(), None, LIMITS) - png_by_the_standard(p.read_bytes()) for p in paths
    }
    assert len(errors) > 150
    assert [name for name, error in errors.items() if abs(error).max() > 2] == []


def test_the_exif_photos_come_out_upright(read, shared_data):
    table = read(shared_data / "images/formats/exif")
    assert [pixels.shape for _, pixels in table.pictures("image", range(3))] == [(1200, 1800, 3)] * 3
    first, *others = table.images("image", range(3), (60, 90, 3)).astype(float)
    for other in others:
        assert abs(other - first).mean() < 3 < abs(other[::-1, ::-1] - first).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "LA"), ("TIFF", "CMYK")])
def test_the_quick_check_agrees_with_decoding(kind, mode, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.effect_noise((75, 41), 60).convert(mode).save(file := io.BytesIO(), kind, exif=exif)
    data = file.getvalue()
    assert shape_of(data, LIMITS) == decode(data, None, LIMITS).shape
    with pytest.raises(InvalidInput, match="damaged"):
        shape_of(data[:-200], LIMITS)

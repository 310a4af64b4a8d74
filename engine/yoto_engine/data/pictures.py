"""Picture files as a table: alone, labelled by their folders, or joined to a table that names them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import pyarrow as pa

from yoto_engine.data import images
from yoto_engine.data.archives import Member, member_name
from yoto_engine.data.cells import PADDING
from yoto_engine.data.chunks import PICTURE_CHUNK_BYTES, Chunk, Reading
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def read_pictures(pictures: list[Member], reading: Reading) -> Iterator[Chunk]:
    """The pictures, with a `label` if they lie in several class folders."""
    folders = [[part for part in p.name.parent.parts if part.lower() not in _SPLITS] for p in pictures]
    distinct = sorted(set(map(tuple, folders)))
    start = _shared(distinct)
    end = _shared([parts[start:][::-1] for parts in distinct])
    columns = {}
    if len(distinct) > 1:
        columns["label"] = pa.array(["/".join(parts[start : len(parts) - end]) for parts in folders])
        reading.types["label"] = "category"
    return _with_pictures(Chunk(np.arange(len(pictures)) + 1, columns), pictures, reading)


def _shared(paths: list[tuple[str, ...]]) -> int:
    """How many parts all paths start with."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def join_pictures(pictures: list[Member], table: Chunk, reading: Reading) -> Iterator[Chunk] | None:
    """The table with its column of file names turned into `image`; None if no column names the pictures."""
    index: dict[str, list[Member]] = defaultdict(list)
    for picture in pictures:
        for name in (picture.name, picture.name.with_suffix("")):
            for depth in range(len(name.parts)):
                index["/".join(name.parts[depth:]).casefold()].append(picture)

    def find(cell: str) -> list[Member]:
        parts = member_name(cell.strip(PADDING)).parts  # the table may hold paths of another machine
        keys = ("/".join(parts[depth:]).casefold() for depth in range(len(parts))[-32:])
        return next((index[key] for key in keys if key in index), [])

    def evidence(column: str) -> tuple[int, int]:
        """Whole file names count before bare stems, which a label or a counter can match by chance."""
        found = {cell for cell in table.columns[column][:1000].to_pylist() if find(cell)}
        return sum(member_name(cell).suffix.lower() in images.SUFFIXES for cell in found), len(found)

    asked = [label_key(name) for name, kind in reading.options.types.items() if kind == "image"]
    scores = {name: evidence(name) for name in table.columns if not asked or label_key(name) in asked}
    column = max(scores, key=scores.__getitem__, default="")
    if not column or not (asked or scores[column][0] or 2 * scores[column][1] > min(len(table.rows), 1000)):
        return None
    named = []
    for row, cell in zip(table.rows, table.columns[column].to_pylist(), strict=True):
        if len(found := find(cell)) != 1:
            problem = (
                "several pictures; add its folder" if found else "no picture here; correct or delete the row"
            )
            raise InvalidInput(f"column {quote(column)}, row {row}: {quote(cell)} names {problem}")
        named.append(found[0])
    if unused := len(pictures) - len({picture.name for picture in named}):
        reading.notes.append(f"skipped {unused} picture(s) that column {quote(column)} does not name")
    others = {name: array for name, array in table.columns.items() if name != column}
    renamed = dict(zip(reading.name_columns(["image", *others])[1:], others.values(), strict=True))
    return _with_pictures(Chunk(table.rows, renamed), named, reading)


def _with_pictures(table: Chunk, pictures: list[Member], reading: Reading) -> Iterator[Chunk]:
    columns = dict(table.columns)
    if reading.name_pictures:
        columns.setdefault("file", pa.array([str(picture.name) for picture in pictures]))
    reading.limits.check("max_unpacked_bytes", sum(p.size for p in pictures), "the size of the pictures")
    shapes, held, size = [], [], 0
    for end, picture in enumerate(pictures, 1):
        try:
            data = _content(picture, reading)
            shapes.append(images.decode(data, None, reading.limits).shape)
        except InvalidInput as error:
            raise type(error)(f"{quote(str(picture.name), 200)}: {error}") from None
        held.append(data)
        if (size := size + len(data)) > PICTURE_CHUNK_BYTES or end == len(pictures):
            part = slice(end - len(held), end)
            beside = {name: array[part] for name, array in columns.items()}
            yield Chunk(table.rows[part], {"image": pa.array(held, pa.binary()), **beside})
            held, size = [], 0
    heights, widths, channels = np.sort(shapes, axis=0).T.tolist()
    reading.image_shape = heights[len(shapes) // 2], widths[len(shapes) // 2], channels[-1]


def _content(picture: Member, reading: Reading) -> bytes:
    # No format takes more than 8 bytes a pixel, beside its metadata.
    reading.limits.check(
        "max_pixels", (picture.size - PICTURE_CHUNK_BYTES) // 8, "going by its size, the pixel count"
    )
    with picture.open() as file:
        return bytes(file.read())

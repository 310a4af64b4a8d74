"""Picture files as a table: alone, labelled or paired by their folders, or named by a table."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
import pyarrow as pa

from yoto_engine.formats import images
from yoto_engine.formats.cells import PADDING
from yoto_engine.ingest.chunks import PICTURE_CHUNK_BYTES, Chunk, ReadContext
from yoto_engine.ingest.readers.archives import Member, parts_of, suffix_of
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote, suggest

SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_SAMPLED_ROWS = 1000

#: The pictures of each column, row by row.
Columns = dict[str, list[Member]]


def read_pictures(pictures: list[Member], context: ReadContext) -> Iterator[Chunk]:
    """The pictures, with a `label` if they lie in class folders; or the folders that `types` pairs up."""
    if len(asked := _asked(context)) > 1:
        paired = _pair_folders(pictures, asked, context)
        return _with_pictures(Chunk(np.arange(len(next(iter(paired.values())))) + 1, {}), paired, context)
    folders = {
        folder: tuple(part for part in folder if part.lower() not in SPLITS)
        for folder in {picture.parts[:-1] for picture in pictures}
    }
    distinct = sorted(set(folders.values()))
    start = _shared(distinct)
    end = _shared([parts[start:][::-1] for parts in distinct])
    columns = {}
    if len(distinct) > 1:
        named = {folder: "/".join(parts[start : len(parts) - end]) for folder, parts in folders.items()}
        labels = [named[picture.parts[:-1]] for picture in pictures]
        columns["label"] = pa.array(labels)
        context.types["label"] = "category"
        _note_likely_pairs(pictures, labels, context)
    return _with_pictures(Chunk(np.arange(len(pictures)) + 1, columns), {"image": pictures}, context)


def _asked(context: ReadContext) -> list[str]:
    return [name for name, kind in context.options.types.items() if kind == "image"]


def _shared(paths: list[tuple[str, ...]]) -> int:
    """How many parts all paths start with."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def _note_likely_pairs(pictures: list[Member], labels: list[str], context: ReadContext) -> None:
    """Note folders that may hold pairs. Classes with numbered files look the same, so the user decides."""
    if len(set(Counter(labels).values())) > 1:
        return
    stems = defaultdict(set)
    for picture, label in zip(pictures, labels, strict=True):
        stems[label].add(picture.name.stem)
    if len(set(map(frozenset, stems.values()))) == 1:
        context.notes.append(
            f"the folders {quote(list(stems), 100)} have the same file names and were read as classes; "
            "if they hold pairs, give each folder the type image in `types`"
        )


def _pair_folders(pictures: list[Member], folders: list[str], context: ReadContext) -> Columns:
    """Two pictures are a pair if their paths differ only in that folder and in their suffixes."""
    found: dict[str, dict[str, Member]] = {label_key(folder): {} for folder in folders}
    for picture in pictures:
        parts = picture.name.with_suffix("").parts
        at = max((at for at, part in enumerate(parts[:-1]) if label_key(part) in found), default=None)
        if at is None:
            continue
        key = "/".join(parts[:at] + parts[at + 1 :])
        first = found[label_key(parts[at])].setdefault(key, picture)
        if first is not picture:
            raise InvalidInput(
                f"{quote(str(first.name), 200)} and {quote(str(picture.name), 200)} have one partner; "
                "keep one"
            )
    keys = {key: picture for own in found.values() for key, picture in own.items()}
    for folder in folders:
        if not (own := found[label_key(folder)]):
            known = sorted({part for picture in pictures for part in picture.parts[:-1]})
            raise InvalidInput(
                f"types: no folder of pictures is called {quote(folder)}; {suggest(folder, known)}"
            )
        if alone := [str(picture.name) for key, picture in keys.items() if key not in own]:
            raise InvalidInput(
                f"{quote(alone[0], 200)} has no partner of its name in {quote(folder)}; add one, or delete it"
            )
    if unused := len(pictures) - len(keys) * len(found):
        context.notes.append(f"skipped {unused} picture(s) outside the folders {quote(folders, 100)}")
    names = context.name_columns(folders)
    return {name: [found[label_key(f)][key] for key in keys] for name, f in zip(names, folders, strict=True)}


class _Index:
    """Finds the pictures that a cell may mean: by path, file name or stem."""

    def __init__(self, pictures: list[Member]):
        self._by_ending: dict[str, list[Member]] = defaultdict(list)
        for picture in pictures:
            for name in (picture.name, picture.name.with_suffix("")):
                for depth in range(len(name.parts)):
                    self._by_ending["/".join(name.parts[depth:]).casefold()].append(picture)

    def find(self, cell: str) -> list[Member]:
        parts = parts_of(cell.strip(PADDING))  # the table may hold paths of another machine
        keys = ("/".join(parts[depth:]).casefold() for depth in range(len(parts))[-32:])
        return next((self._by_ending[key] for key in keys if key in self._by_ending), [])

    def named_by(self, table: Chunk, column: str) -> list[Member]:
        named = []
        for row, cell in zip(table.rows, table.columns[column].to_pylist(), strict=True):
            if len(found := self.find(cell)) != 1:
                problem = (
                    "several pictures; add its folder"
                    if found
                    else "no picture here; correct or delete the row"
                )
                raise InvalidInput(f"column {quote(column)}, row {row}: {quote(cell)} names {problem}")
            named.append(found[0])
        return named


def join_pictures(pictures: list[Member], table: Chunk, context: ReadContext) -> Iterator[Chunk] | None:
    """The table with its file names as pictures (`image`, if in one column); None if it has none."""
    index = _Index(pictures)
    if not (columns := _naming_columns(table, index, context)):
        return None
    named = [index.named_by(table, column) for column in columns]
    if unused := len(pictures) - len({picture.parts for column in named for picture in column}):
        which = " or ".join(map(quote, columns))
        context.notes.append(f"skipped {unused} picture(s) that column {which} does not name")
    others = {name: array for name, array in table.columns.items() if name not in columns}
    names = context.name_columns([*(columns if len(columns) > 1 else ["image"]), *others])
    renamed = dict(zip(names[len(columns) :], others.values(), strict=True))
    return _with_pictures(Chunk(table.rows, renamed), dict(zip(names, named, strict=False)), context)


def _naming_columns(table: Chunk, index: _Index, context: ReadContext) -> list[str]:
    """The columns of a table that hold the names of pictures."""
    if asked := set(map(label_key, _asked(context))):
        return [name for name in table.columns if label_key(name) in asked]
    rows = min(len(table.rows), _SAMPLED_ROWS)
    scores: dict[str, tuple[int, int]] = {}
    plain: dict[tuple[object, ...], str] = {}
    for name, array in table.columns.items():
        found = [(cell, named) for cell in array[:rows].to_pylist() if (named := index.find(cell))]
        # Whole file names count before bare stems, which a label or a counter can match by chance.
        whole = [(cell, named) for cell, named in found if suffix_of(parts_of(cell)) in images.SUFFIXES]
        scores[name] = len(dict(whole)), len(dict(found))
        sure = tuple(named[0].parts for _, named in whole if len(named) == 1)
        if 2 * len(sure) > rows:
            plain.setdefault(sure, name)  # a path and a file name of the same pictures are one column
    if len(plain) > 1:
        return list(plain.values())
    best = max(scores, key=scores.__getitem__, default="")
    return [best] if best and (scores[best][0] or 2 * scores[best][1] > rows) else []


def _with_pictures(table: Chunk, pictures: Columns, context: ReadContext) -> Iterator[Chunk]:
    columns, rows = dict(table.columns), len(table.rows)
    if context.name_pictures:
        columns.setdefault("file", pa.array("/".join(each.parts) for each in next(iter(pictures.values()))))
    total = sum(picture.size for column in pictures.values() for picture in column)
    context.limits.check("max_unpacked_bytes", total, "the size of the pictures")
    shapes, held, size = np.empty((rows, len(pictures), 3), np.int32), [], 0
    for end, row in enumerate(zip(*pictures.values(), strict=True), 1):
        files, shapes[end - 1] = zip(*(_read(picture, context) for picture in row), strict=True)
        held.append(files)
        size += sum(map(len, files))
        if size > PICTURE_CHUNK_BYTES or end == rows:
            part = slice(end - len(held), end)
            read = {
                name: pa.array([each[at] for each in held], pa.binary()) for at, name in enumerate(pictures)
            }
            yield Chunk(table.rows[part], read | {name: array[part] for name, array in columns.items()})
            held, size = [], 0
    ranked = np.sort(shapes, axis=0).transpose(1, 2, 0).tolist()
    for name, (heights, widths, channels) in zip(pictures, ranked, strict=True):
        context.image_shapes[name] = heights[rows // 2], widths[rows // 2], channels[-1]


def _read(picture: Member, context: ReadContext) -> tuple[bytes, tuple[int, ...]]:
    """A picture's file, and the shape that it decodes to."""
    try:
        # No format takes more than 8 bytes a pixel, beside its metadata.
        fewest = (picture.size - PICTURE_CHUNK_BYTES) // 8
        context.limits.check("max_pixels", fewest, "going by its size, the pixel count")
        with picture.open() as file:
            data = bytes(file.read())
        return data, images.shape_of(data, context.limits)
    except InvalidInput as error:
        raise type(error)(f"{quote(str(picture.name), 200)}: {error}") from None

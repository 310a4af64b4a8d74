"""An ingested dataset, read back a column at a time."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from yoto_engine.formats import cells, images
from yoto_engine.formats.images import Pixels, Shape
from yoto_engine.ingest import vectors
from yoto_engine.ingest.hashes import Hashes, combine, hashes
from yoto_engine.ingest.typing.distinct import merge_spellings, number_label
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Column, Label, Profile, label_key
from yoto_spec.errors import InvalidInput, quote

RowNumbers = NDArray[np.integer] | Sequence[int]


class Table:
    """A dataset's Parquet file, with its profile."""

    def __init__(self, path: Path, profile: Profile) -> None:
        self.path = path
        self.profile = profile
        self.rows = profile.rows
        self._places = {column.name: at for at, column in enumerate(profile.columns)}
        self._labels: dict[str, tuple[NDArray[np.int32], list[Label]]] = {}

    def column(self, name: str, field: str = "column") -> Column:
        place = self._places.get(name)
        return self.profile.column(name, field) if place is None else self.profile.columns[place]

    def numbers(self, column: str) -> vectors.Floats:
        """A number column, or a date column as days since 1970-01-01. NaN is a blank."""
        array = self._read(column)
        if pa.types.is_floating(array.type):
            return np.array(array.to_numpy(), np.float64)
        codes, labels = self.labels(column)
        try:
            return np.array([*map(cells.read_number, labels), math.nan])[codes]
        except ValueError as error:
            raise InvalidInput(f"column {quote(column)}: {error}") from None

    def labels(self, column: str) -> tuple[NDArray[np.int32], list[Label]]:
        """Each row's place among the column's sorted values, or −1 for a blank, and those values."""
        if column not in self._labels:
            self._labels[column] = self._read_labels(column)
            self._labels[column][0].flags.writeable = False
        codes, labels = self._labels[column]
        return codes, list(labels)

    def images(self, column: str, rows: RowNumbers, shape: Shape) -> Pixels:
        """The pictures of some rows, each scaled and cropped to `shape`."""
        pixels = np.empty((len(rows), *shape), np.uint8)
        for places, array in self._take(column, rows):
            if pa.types.is_fixed_size_binary(array.type) and shape == self.column(column).image_shape:
                data = np.frombuffer(array.buffers()[1], np.uint8, len(array) * math.prod(shape))
                pixels[places] = data.reshape(-1, *shape)
            else:
                for place, picture in zip(places, array, strict=True):
                    pixels[place] = self._decode(column, picture, shape)
        return pixels

    def pictures(self, column: str, rows: RowNumbers) -> Iterator[tuple[int, Pixels]]:
        """Some rows' pictures at their own sizes, in the file's order, each with its place in `rows`."""
        for places, array in self._take(column, rows):
            for place, picture in zip(places.tolist(), array, strict=True):
                yield place, self._decode(column, picture, None)

    def fingerprints(self, columns: Sequence[str]) -> Hashes:
        """A hash of each row's values in some columns."""
        return np.concatenate(
            [
                reduce(combine, (hashes(self._read(column, group).combine_chunks()) for column in columns))
                for group in range(self._file.num_row_groups)
            ]
        )

    def cells(self, columns: list[str], rows: RowNumbers) -> dict[str, list[Any]]:
        """Some rows as a request would carry them: None for a blank, dates as text and pictures as files."""
        found: dict[str, list[Any]] = {column: [None] * len(rows) for column in columns}
        for column, values in found.items():
            for places, array in self._take(column, rows):
                if pa.types.is_fixed_size_binary(array.type):
                    plain = [images.encode_png(self._decode(column, picture, None)) for picture in array]
                else:
                    plain = self._plain(column, array.to_pylist())
                for place, value in zip(places, plain, strict=True):
                    values[place] = value
        return found

    def _read_labels(self, column: str) -> tuple[NDArray[np.int32], list[Label]]:
        array = self._read(column)
        encoded = array.cast(pa.large_string() if array.type == pa.string() else array.type)
        encoded = encoded.combine_chunks().dictionary_encode()
        found, codes = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        if array.type == pa.string():
            counts = np.bincount(codes + 1)[1:].tolist()
            values: list[Any] = list(merge_spellings(dict(zip(found, counts, strict=True))).values())
            labels = sorted(set(values), key=_natural)
        else:
            values = self._plain(column, found)
            labels = sorted(set(values))
            if any(isinstance(label, float) for label in labels):
                labels = list(map(float, labels))
        places = {label: at for at, label in enumerate(labels)}
        return np.array([*(places[value] for value in values), -1], np.int32)[codes], labels

    def _plain(self, column: str, values: list[Any]) -> list[Any]:
        write = cells.write_date if self.column(column).type == "date" else number_label
        return [write(value) if isinstance(value, float) else value for value in values]

    def _decode(self, column: str, picture: pa.Scalar, shape: Shape | None) -> Pixels:
        if pa.types.is_fixed_size_binary(picture.type):
            pixels = np.frombuffer(bytearray(picture.as_py()), np.uint8)
            return images.conform(pixels.reshape(self.column(column).image_shape or ()), shape)
        return images.decode(picture.as_py(), shape, _ADMITTED)

    @cached_property
    def _file(self) -> pq.ParquetFile:
        """The open file. It is kept, because opening takes time for each column."""
        return pq.ParquetFile(self.path, pre_buffer=False)

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        """The first row of each row group."""
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        return np.cumsum([0, *(group.num_rows for group in groups)])

    def _read(self, column: str, group: int | None = None) -> pa.ChunkedArray:
        """Read a column by position, since Parquet takes a name with a dot for a nested column."""
        groups = range(self._file.num_row_groups) if group is None else [group]
        place = self._places[self.column(column).name]
        return self._file.reader.read_row_groups(groups, [place], use_threads=False).column(0)

    def _take(self, column: str, rows: RowNumbers) -> Iterator[tuple[NDArray[np.intp], pa.Array]]:
        """For each row group that holds some of `rows`: their places in `rows`, and their values."""
        rows = np.asarray(rows, np.int64)
        groups = np.searchsorted(self._starts, rows, side="right") - 1
        for group in np.unique(groups).tolist():
            places = np.flatnonzero(groups == group)
            yield places, self._read(column, group).take(rows[places] - self._starts[group]).combine_chunks()


#: Stored pictures passed the limits when they came in.
_ADMITTED = Limits.model_construct(max_pixels=2**31)


def _natural(label: str) -> tuple[int, str]:
    """A sort key that ignores letter case, and puts 2 before 10."""
    key = label_key(label)
    return len(key) if key.isdecimal() else 2**31, key

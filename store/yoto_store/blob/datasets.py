"""Uploaded datasets. Each upload has an id of its own, and a name stands for its newest upload.

    datasets/<name>/<n>.<id>.parquet    the table of the name's nth upload
    datasets/<name>/<n>.<id>.source     the uploaded file, if it is kept
    datasets/<name>/<n>.<id>.json       the record, written last and deleted last
    datasets/<name>/<n>.<id>.pending    present only while the other files are being written

Reading an upload again with other options adds a table and a record under `<n>.<id>.<r>.<new id>`. The
earlier readings stay for the jobs that pinned them, but are no longer listed.

In format 1 an id was a hash of the content alone, so several uploads may share one.
"""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from yoto_spec.datasets import DATASET_ID, Dataset, Profile, ReadOptions, content_of
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unreadable, YotoError, quote, suggest
from yoto_spec.names import check_dataset_name
from yoto_spec.schema import Page
from yoto_store.blob.files import Files, checksum_of
from yoto_store.paging import page

_ID = DATASET_ID.pattern
_KEY = re.compile(rf"datasets/([^/]+)/(\d+)\.({_ID})(?:\.(\d+)\.({_ID}))?\.(\w+)")
_LONGEST_FOLDER = 255


class SourceFile(NamedTuple):
    """An uploaded file on this machine, and the name that the user gave it."""

    path: Path
    filename: str


class _Upload(NamedTuple):
    name: str
    number: int
    #: The id of its first reading.
    id: str

    def key(self, suffix: str) -> str:
        return f"datasets/{_folder(self.name)}/{self.number:08}.{self.id}.{suffix}"


class _Reading(NamedTuple):
    upload: _Upload
    #: 0 for the first.
    number: int
    id: str

    @classmethod
    def parse(cls, key: str, suffix: str) -> Self | None:
        match = _KEY.fullmatch(key)
        if match is None or match[6] != suffix:
            return None
        upload = _Upload(_name(match[1]), int(match[2]), match[3])
        return cls(upload, int(match[4] or 0), match[5] or upload.id)

    def key(self, suffix: str) -> str:
        return self.upload.key(f"{self.number}.{self.id}.{suffix}" if self.number else suffix)


class _Record(Dataset):
    #: The SHA-256 of the table, and of the uploaded file.
    checksum: str
    file_checksum: str = ""
    filename: str = ""


class DatasetStore:
    def __init__(self, files: Files) -> None:
        self._files = files

    def add(
        self,
        name: str,
        parquet: Path,
        profile: Profile,
        options: ReadOptions | None = None,
        source: SourceFile | None = None,
    ) -> Dataset:
        """Store a table as the newest upload of a name. Repeating that upload only writes its files again."""
        name = check_dataset_name(name, "name")
        if DATASET_ID.fullmatch(name):
            raise InvalidInput(f"name is {quote(name)}, which reads as a dataset's id; choose another")
        if len(_folder(name)) > _LONGEST_FOLDER:
            raise InvalidInput(f"name is {quote(name)}; choose a shorter one")
        record = _describe(name, parquet, profile, options or ReadOptions())
        if source is not None:
            kept = {"has_file": True, "filename": source.filename, "file_checksum": checksum_of(source.path)}
            record = record.model_copy(update=kept)
        earlier = self._readings(name)
        if earlier and _is_repeat(record, earlier[-1]):
            reading = earlier[-1]
        else:
            number = earlier[-1].upload.number + 1 if earlier else 1
            new_id = _own_id(record, number, 0)
            reading = _Reading(_Upload(name, number, new_id), 0, new_id)
        return self._write(reading, record, parquet, source)

    def add_reading(self, dataset: Dataset, parquet: Path, profile: Profile, options: ReadOptions) -> Dataset:
        """Store another reading of a dataset's upload, which then takes its place."""
        upload = self._find(dataset).upload
        current = self._current(upload)
        kept = {"has_file", "filename", "file_checksum", "created_at"}
        record = _describe(upload.name, parquet, profile, options)
        record = record.model_copy(update=self._require(current).model_dump(include=kept))
        if content_of(record.id) != content_of(current.id):
            number = current.number + 1
            current = _Reading(upload, number, _own_id(record, upload.number, number))
        return self._write(current, record, parquet, None)

    def get(self, name_or_id: str) -> Dataset:
        return _shown(self._require(self._matching(name_or_id)[-1]))

    def list(self, cursor: str | None = None, limit: int = 100) -> Page[Dataset]:
        """The current reading of every upload, by name and then from the oldest."""
        current = {f"{r.upload.name}.{r.upload.number:08}.{r.upload.id}": r for r in self._readings()}

        def load(key: str) -> Dataset | None:
            record = self._read(current[key])
            return None if record is None else _shown(record)

        return page((key for key in sorted(current) if key > (cursor or "")), limit, load)

    def delete(self, name_or_id: str, check: Callable[[str], None] | None = None) -> None:
        """Delete all uploads of a name, or the upload that an id is listed for, with all its readings.

        Before anything goes, `check` is called with each id that would be lost, and may refuse by raising.
        """
        named = self._matching(name_or_id)
        if len(names := sorted({reading.upload.name for reading in named})) > 1:
            raise Conflict(f"{name_or_id} is the id of the datasets {', '.join(names)}; delete one by name")
        everything = self._readings()
        current = {reading.upload: reading for reading in everything}
        for reading in named:
            if (newest := current.get(reading.upload, reading)) not in named:
                raise Conflict(
                    f"{name_or_id} is an earlier reading of dataset {reading.upload.name}; "
                    f"to delete that upload with all its readings, delete {newest.id}"
                )
        uploads = {reading.upload for reading in named}
        doomed = [reading for reading in everything if reading.upload in uploads]
        remaining = {reading.id for reading in set(everything) - set(doomed)}
        if check is not None:
            for lost in sorted({reading.id for reading in doomed} - remaining):
                check(lost)
        # Records go last, so a delete that is interrupted can be repeated.
        self._files.delete(*(upload.key("source") for upload in uploads))
        for reading in doomed:
            self._files.delete(reading.key("parquet"), reading.key("json"))

    def delete_unfinished(self, older_than: float) -> None:
        """Remove the files of uploads whose writer died at least `older_than` seconds ago."""
        cutoff = datetime.now(UTC) - timedelta(seconds=older_than)
        for key, written in self._files.keys("datasets").items():
            if written < cutoff and (reading := _Reading.parse(key, "pending")):
                self._finish(reading)

    @contextmanager
    def fetch(self, dataset: Dataset) -> Iterator[Path]:
        """The dataset's Parquet file on this machine, checked against its checksum. It is only to be read."""
        reading = self._find(dataset)
        with self._checked(reading.key("parquet"), self._require(reading).checksum, dataset) as path:
            yield path

    @contextmanager
    def fetch_content(self, dataset_id: str) -> Iterator[tuple[Path, Dataset]]:
        """The table that a job pinned. If that upload is gone or damaged, any with equal content will do."""
        equal = [reading for reading in self._readings() if content_of(reading.id) == content_of(dataset_id)]
        errors: list[YotoError] = []
        with ExitStack() as stack:
            for reading in sorted(equal, key=lambda reading: reading.id != dataset_id):
                try:
                    dataset = _shown(self._require(reading))
                    path = stack.enter_context(self.fetch(dataset))
                except (NotFound, Unreadable) as error:
                    errors.append(error)
                else:
                    yield path, dataset
                    return
        raise errors[0] if errors else NotFound(f"dataset {dataset_id} has been deleted; upload it again")

    @contextmanager
    def fetch_source(self, dataset: Dataset) -> Iterator[SourceFile]:
        """The file that was uploaded, for a dataset that `has_file`."""
        upload = self._find(dataset).upload
        record = self._require(self._current(upload))
        with self._checked(upload.key("source"), record.file_checksum, dataset) as path:
            yield SourceFile(path, record.filename)

    @contextmanager
    def _checked(self, key: str, checksum: str, dataset: Dataset) -> Iterator[Path]:
        with self._files.local(key) as path:
            status = path.stat()
            if not _is_whole(path, checksum, status.st_ino, status.st_size, status.st_ctime_ns):
                raise Unreadable(f"dataset {dataset.name} ({dataset.id}) is damaged; upload it again")
            yield path

    def _write(self, reading: _Reading, record: _Record, parquet: Path, source: SourceFile | None) -> Dataset:
        record = record.model_copy(update={"id": reading.id})
        self._files.put(reading.key("pending"), b"")
        try:
            self._files.put(reading.key("parquet"), parquet)
            if source is not None:
                self._files.put(reading.upload.key("source"), source.path)
            self._files.put(reading.key("json"), record.model_dump_json().encode())
        finally:
            self._finish(reading)
        return _shown(record)

    def _finish(self, reading: _Reading) -> None:
        """End a write. If it did not get as far as the record, its files go."""
        if self._files.get(reading.key("json")) is None:
            self._files.delete(reading.key("parquet"), reading.key("source"))
        self._files.delete(reading.key("pending"))

    def _find(self, dataset: Dataset) -> _Reading:
        for reading in reversed(self._readings(dataset.name)):
            if reading.id == dataset.id:
                return reading
        raise NotFound(f"dataset {dataset.name} has just been deleted; upload it again")

    def _current(self, upload: _Upload) -> _Reading:
        readings = [reading for reading in self._readings(upload.name) if reading.upload == upload]
        return max(readings, default=_Reading(upload, 0, upload.id))

    def _require(self, reading: _Reading) -> _Record:
        if (record := self._read(reading)) is None:
            raise NotFound(f"dataset {reading.upload.name} has just been deleted; upload it again")
        return record

    def _read(self, reading: _Reading) -> _Record | None:
        data = self._files.get(reading.key("json"))
        return None if data is None else _Record.load(data, f"dataset {reading.upload.name} ({reading.id})")

    def _matching(self, name_or_id: str) -> Sequence[_Reading]:
        readings: Sequence[_Reading]
        if DATASET_ID.fullmatch(name_or_id):
            readings = [reading for reading in self._readings() if reading.id == name_or_id]
        else:
            readings = self._readings(check_dataset_name(name_or_id, "dataset"))
        if not readings:
            names = dict.fromkeys(reading.upload.name for reading in self._readings())
            raise NotFound(f"no dataset is called {quote(name_or_id)}; {suggest(name_or_id, names)}")
        return readings

    def _readings(self, name: str = "") -> Sequence[_Reading]:
        """The readings of one name, or of all, from the oldest."""
        if len(folder := _folder(name)) > _LONGEST_FOLDER:
            return []
        keys = self._files.keys(f"datasets/{folder}")
        return sorted(filter(None, (_Reading.parse(key, "json") for key in keys)))


def _describe(name: str, parquet: Path, profile: Profile, options: ReadOptions) -> _Record:
    """The record of a table, with the hash of its content as the id."""
    checksum = checksum_of(parquet)
    # How the file spelt its numbers and dates is part of what a model learns from it.
    content = checksum + profile.model_dump_json(include={"rows", "columns"})
    return _Record(
        **{field: getattr(profile, field) for field in Profile.model_fields},
        format=Dataset.FORMAT,
        id="ds-" + _hash(content)[:24],
        name=name,
        created_at=datetime.now(UTC),
        options=options,
        checksum=checksum,
    )


def _own_id(record: _Record, upload: int, reading: int) -> str:
    return content_of(record.id) + _hash(f"{record.name}/{upload}/{reading}/{record.file_checksum}")[:8]


def _is_repeat(record: _Record, reading: _Reading) -> bool:
    """Whether a reading has the same table and the same kept file. Never so for one in format 1."""
    return reading.id == _own_id(record, reading.upload.number, reading.number)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _folder(name: str) -> str:
    """A name in ASCII, which every file system and bucket keeps unchanged. No name starts with `_`."""
    return name if name.isascii() else "_" + name.encode("punycode").decode()


def _name(folder: str) -> str:
    return folder[1:].encode().decode("punycode") if folder.startswith("_") else folder


@lru_cache(maxsize=64)
def _is_whole(path: Path, checksum: str, *_state: int) -> bool:
    """Worked out again only if the file has changed, so that a few rows cost no pass over a large table."""
    return checksum_of(path) == checksum


def _shown(record: _Record) -> Dataset:
    return Dataset(**{field: getattr(record, field) for field in Dataset.model_fields})

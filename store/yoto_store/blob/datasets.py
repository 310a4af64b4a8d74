"""Uploaded datasets. An id names content, and a name means its newest upload.

datasets/<name>/<n>.<id>.parquet    the table of the name's nth upload
datasets/<name>/<n>.<id>.json       its record, written last and deleted first
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from yoto_spec.datasets import Dataset, Profile
from yoto_spec.errors import InvalidInput, NotFound, Unreadable, quote, suggest
from yoto_spec.names import check_name
from yoto_spec.schema import Page
from yoto_store.blob.files import Files, checksum_of
from yoto_store.blob.needs import UsedBy, check_unused, nobody
from yoto_store.paging import page

_ID = re.compile(r"ds-[0-9a-f]{24}")
_RECORD = re.compile(rf"datasets/([^/]+)/(\d+)\.({_ID.pattern})\.json")


class _Upload(NamedTuple):
    name: str
    number: int
    id: str

    def key(self, suffix: str) -> str:
        return f"datasets/{self.name}/{self.number:08}.{self.id}.{suffix}"


class _Record(Dataset):
    #: The SHA-256 of the table.
    checksum: str


class DatasetStore:
    def __init__(self, files: Files) -> None:
        self._files = files

    def add(self, name: str, parquet: Path, profile: Profile) -> Dataset:
        """Keep a table under a name. Earlier uploads under that name stay, for the jobs that pinned them."""
        if _ID.fullmatch(check_name(name, "name")):
            raise InvalidInput(f"name is {quote(name)}, which reads as a dataset's id; choose another")
        checksum = checksum_of(parquet)
        # How the file spelt its numbers and dates is part of what a model learns from it.
        content = checksum + profile.model_dump_json(include={"rows", "columns"})
        upload = _Upload(name, 1, "ds-" + hashlib.sha256(content.encode()).hexdigest()[:24])
        for newest in self._uploads(name)[-1:]:
            upload = newest if newest.id == upload.id else upload._replace(number=newest.number + 1)
        found = {field: getattr(profile, field) for field in Profile.model_fields}
        record = _Record(**found, id=upload.id, name=name, created_at=datetime.now(UTC), checksum=checksum)
        self._files.put(upload.key("parquet"), parquet)
        self._files.put(upload.key("json"), record.model_dump_json().encode())
        return _shown(record)

    def get(self, name_or_id: str) -> Dataset:
        _, record = self._newest(name_or_id)
        return _shown(record)

    def list(self, cursor: str | None = None, limit: int = 100) -> Page[Dataset]:
        """Every upload, by name and then from the oldest."""
        uploads = {f"{upload.name}.{upload.number:08}.{upload.id}": upload for upload in self._uploads()}
        later = (key for key in sorted(uploads) if key > (cursor or ""))
        return page(
            later, limit, lambda key: _shown(record) if (record := self._read(uploads[key])) else None
        )

    def delete(self, name_or_id: str, used_by: UsedBy = nobody) -> None:
        """Delete every upload with this name or id, unless `used_by` (`JobStore.using`) names a job."""
        uploads = self._matching(name_or_id)
        for upload in uploads:
            check_unused(f"dataset {name_or_id}", used_by(upload.id))
        for upload in uploads:
            self._files.delete(upload.key("json"), upload.key("parquet"))

    @contextmanager
    def fetch(self, dataset: Dataset) -> Iterator[Path]:
        """The dataset's Parquet file on this machine, checked against its checksum. It is only to be read."""
        upload, record = self._newest(dataset.id)
        with self._files.local(upload.key("parquet")) as path:
            status = path.stat()
            if not _is_whole(path, record.checksum, status.st_ino, status.st_size, status.st_ctime_ns):
                raise Unreadable(f"dataset {upload.name} ({upload.id}) is damaged; upload it again")
            yield path

    def _newest(self, name_or_id: str) -> tuple[_Upload, _Record]:
        upload = self._matching(name_or_id)[-1]
        if (record := self._read(upload)) is None:
            raise NotFound(f"dataset {name_or_id} has just been deleted; upload it again")
        return upload, record

    def _read(self, upload: _Upload) -> _Record | None:
        data = self._files.get(upload.key("json"))
        return None if data is None else _Record.load(data, f"dataset {upload.name} ({upload.id})")

    def _matching(self, name_or_id: str) -> Sequence[_Upload]:
        if _ID.fullmatch(name_or_id):
            uploads: Sequence[_Upload] = [upload for upload in self._uploads() if upload.id == name_or_id]
        else:
            uploads = self._uploads(check_name(name_or_id, "dataset"))
        if not uploads:
            names = dict.fromkeys(upload.name for upload in self._uploads())
            raise NotFound(f"no dataset is called {quote(name_or_id)}; {suggest(name_or_id, names)}")
        return uploads

    def _uploads(self, name: str = "") -> Sequence[_Upload]:
        records = filter(None, map(_RECORD.fullmatch, self._files.keys(f"datasets/{name}")))
        return [_Upload(record[1], int(record[2]), record[3]) for record in records]


@lru_cache(maxsize=64)
def _is_whole(path: Path, checksum: str, *_state: int) -> bool:
    """Worked out again only if the file has changed, so that a few rows cost no pass over a large table."""
    return checksum_of(path) == checksum


def _shown(record: _Record) -> Dataset:
    return Dataset(**{field: getattr(record, field) for field in Dataset.model_fields})

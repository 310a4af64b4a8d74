"""Uploaded safetensors files, for jobs to start from.

parameters/<id>.safetensors     the file as it came
parameters/<id>.json            its record, written last and deleted first
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from yoto_spec.api.management import PARAMETERS_ID, Parameters
from yoto_spec.errors import NotFound, Unreadable, quote
from yoto_spec.schema import Page
from yoto_store.blob.files import Files, checksum_of
from yoto_store.paging import page


class ParameterStore:
    def __init__(self, files: Files) -> None:
        self._files = files

    def add(self, path: Path, tensors: int, parameters: int) -> Parameters:
        record = Parameters(
            id=_id(path), tensors=tensors, parameters=parameters, created_at=datetime.now(UTC)
        )
        self._files.put(f"parameters/{record.id}.safetensors", path)
        self._files.put(f"parameters/{record.id}.json", record.model_dump_json().encode())
        return record

    def get(self, upload: str) -> Parameters:
        if not (PARAMETERS_ID.fullmatch(upload) and (record := self._read(upload))):
            self._files.check_mounted()
            raise NotFound(f"no parameters have the id {quote(upload)}; upload the file, and give its id")
        return record

    def list(self, cursor: str | None = None, limit: int = 100) -> Page[Parameters]:
        ids = (Path(key).stem for key in self._files.keys("parameters") if key.endswith(".json"))
        return page((each for each in ids if each > (cursor or "")), limit, self._read)

    def delete(self, upload: str) -> None:
        self.get(upload)
        self._files.delete(f"parameters/{upload}.json", f"parameters/{upload}.safetensors")

    @contextmanager
    def fetch(self, upload: str) -> Iterator[Path]:
        """The file on this machine, checked against its id. It is only to be read."""
        with self._files.local(f"parameters/{self.get(upload).id}.safetensors") as path:
            if _id(path) != upload:
                raise Unreadable(f"the parameters {upload} are damaged; upload them again")
            yield path

    def _read(self, upload: str) -> Parameters | None:
        data = self._files.get(f"parameters/{upload}.json")
        return None if data is None else Parameters.load(data, f"the record of {upload}")


def _id(path: Path) -> str:
    return f"ps-{checksum_of(path)[:24]}"

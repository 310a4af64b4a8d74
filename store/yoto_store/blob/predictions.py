"""Logged predictions, their outcomes and the last report on them, apart from the models' own files.

models/<name>/predictions/<time>-<random>.parquet   what one process logged in a few seconds
models/<name>/outcomes/<time>-<random>.parquet      one posting
models/<name>/monitoring.json                       the last report

The files of each past hour are merged. pyarrow is imported on first use, because the small inference image
does without it.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, Self
from uuid import uuid4

import structlog

from yoto_spec.errors import Unreadable
from yoto_spec.model.monitoring import Monitoring
from yoto_spec.names import check_name
from yoto_store.blob.files import Files
from yoto_store.settings import StoreSettings

if TYPE_CHECKING:
    import pyarrow as pa

Kind = Literal["predictions", "outcomes"]
_KINDS: tuple[Kind, ...] = ("predictions", "outcomes")
_HOUR = "%Y%m%dT%H"
#: Files are merged until they take this much memory together.
_MERGED_BYTES = 64 * 2**20

log = structlog.get_logger()


class PredictionStore:
    """Tables that are only ever added, merged and expired. Any number of processes may write at once."""

    def __init__(self, files: Files) -> None:
        self._files = files

    @classmethod
    def open(cls, settings: StoreSettings) -> Self:
        store_url = settings.store_url or str(settings.home / "store")
        url = settings.predictions_url or f"{store_url.rstrip('/')}/predictions"
        return cls(Files.open(settings.model_copy(update={"store_url": url})))

    def models(self) -> Sequence[str]:
        return self._files.folders("models")

    def add(self, model: str, kind: Kind, table: "pa.Table") -> None:
        self._write(f"{_path(model, kind)}/{datetime.now(UTC):{_HOUR}-%M%S%f}-{uuid4().hex}.parquet", table)

    def newest_first(self, model: str, kind: Kind) -> Iterator["pa.Table"]:
        """The tables, one at a time. A row can come twice if files are merged meanwhile."""
        read: set[str] = set()
        while keys := sorted(self._files.keys(_path(model, kind)).keys() - read, reverse=True):
            were_merged = False
            for key in keys:
                read.add(key)
                if (data := self._files.get(key)) is None:
                    were_merged = True
                elif (table := _parse(key, data)) is not None:
                    yield table
            if not were_merged:
                return

    def tidy(self, model: str, retention: timedelta) -> None:
        """Delete the files that are past the retention, and merge those of each past hour."""
        now = datetime.now(UTC)
        self._files.delete_unfinished(older_than=3600)
        for kind in _KINDS:
            hours = defaultdict(list)
            for key in self._files.keys(_path(model, kind)):
                hours[key.rpartition("/")[2].partition("-")[0]].append(key)
            for hour, keys in hours.items():
                if hour < f"{now - retention:{_HOUR}}":
                    self._files.delete(*keys)
                elif hour < f"{now:{_HOUR}}":
                    self._merge([key for key in keys if not key.endswith(".merged.parquet")])

    def report(self, model: str) -> Monitoring | None:
        data = self._files.get(key := _path(model, "monitoring.json"))
        try:
            return None if data is None else Monitoring.load(data, key)
        except Unreadable as error:  # the next measurement replaces it
            log.warning("ignoring a report", cause=str(error))
            return None

    def save_report(self, report: Monitoring) -> None:
        self._files.put(_path(report.model, "monitoring.json"), report.model_dump_json().encode())

    def _merge(self, keys: Sequence[str]) -> None:
        """Replace each run of files with the same columns by one file, named after the last of them."""
        import pyarrow as pa

        runs: dict[pa.Schema, dict[str, pa.Table]] = defaultdict(dict)

        def replace_runs() -> None:
            for run in runs.values():
                # Another process may be merging some of the same files, so the name is its own.
                name = f"{max(run).rpartition('-')[0]}-{uuid4().hex}.merged.parquet"
                self._write(name, pa.concat_tables(run.values()).combine_chunks())
                self._files.delete(*run)
            runs.clear()

        size = 0
        for key in keys:
            if (data := self._files.get(key)) and (table := _parse(key, data)) is not None:
                runs[table.schema][key] = table
                size += table.nbytes
            if size > _MERGED_BYTES:
                replace_runs()
                size = 0
        replace_runs()

    def _write(self, key: str, table: "pa.Table") -> None:
        self._files.put(key, as_parquet(table))


def as_parquet(table: "pa.Table") -> bytes:
    import pyarrow.parquet as pq

    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def _parse(key: str, data: bytes) -> "pa.Table | None":
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    except (pa.ArrowException, OSError):
        log.warning("skipping a damaged file of the prediction log", key=key)
        return None


def _path(model: str, name: str) -> str:
    return f"models/{check_name(model, 'model')}/{name}"

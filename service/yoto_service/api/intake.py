"""Taking in datasets and jobs, for the API and for `yoto train` alike."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from yoto_engine.data.ingest import ingest
from yoto_engine.data.table import Table
from yoto_engine.submission import check_job
from yoto_spec.datasets import Dataset, ReadOptions
from yoto_spec.errors import InvalidInput, NotFound
from yoto_spec.jobs import JobSpec
from yoto_spec.limits import Limits
from yoto_spec.management import with_datasets
from yoto_spec.names import check_name
from yoto_store.datasets import DatasetStore


class Intake:
    def __init__(self, datasets: DatasetStore, limits: Limits) -> None:
        self._datasets = datasets
        self._limits = limits

    def add(self, source: Path, filename: str, options: ReadOptions, name: str | None = None) -> Dataset:
        name = check_name(name or _name_from(filename), "name")
        with TemporaryDirectory(prefix="yoto-") as folder:
            parquet = Path(folder, "table.parquet")
            profile = ingest(source, parquet, filename=filename, options=options, limits=self._limits)
            return self._datasets.add(name, parquet, profile)

    def pin(self, spec: JobSpec) -> JobSpec:
        """Check a job against its datasets, and name them by id."""
        data = self.find(spec.dataset, "dataset")
        held_out = {part: self.find(name, f"split.{part}") for part, name in spec.split.datasets.items()}
        ids = {"dataset": data.id}
        for part, other in held_out.items():
            if other.id == data.id:
                raise InvalidInput(f"split.{part}: it holds the training rows; give a share, or other rows")
            ids[part] = other.id
        check_job(spec, data, held_out, self._limits)
        return with_datasets(spec, lambda part, _: ids[part])

    def find(self, name_or_id: str, field: str) -> Dataset:
        """The dataset that a field of a request names."""
        try:
            return self._datasets.get(name_or_id)
        except (NotFound, InvalidInput) as error:
            raise InvalidInput(f"{field}: {error}") from None

    @contextmanager
    def table(self, dataset: Dataset) -> Iterator[Table]:
        with self._datasets.fetch(dataset) as path:
            yield Table(path, dataset)

    @contextmanager
    def tables(self, spec: JobSpec) -> Iterator[tuple[Table, dict[str, Table]]]:
        """A job's data, and the other datasets of its split."""
        with ExitStack() as stack:

            def opened(dataset_id: str) -> Table:
                return stack.enter_context(self.table(self._datasets.get(dataset_id)))

            yield opened(spec.dataset), {part: opened(each) for part, each in spec.split.datasets.items()}


def _name_from(filename: str) -> str:
    """`Sales (Zürich).csv.gz` is `Sales-Zurich`. Only a known ending goes, so `adult.test` is not `adult`."""
    base = re.split(r"[/\\]", filename)[-1]
    stem = re.sub(r"(?i)(\.(csv|tsv|txt|parquet|xlsx|jsonl|ndjson|npz|zip|tar|tgz|gz))+$", "", base[:255])
    letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.]+", "-", letters).strip("._-")[:64] or "dataset"

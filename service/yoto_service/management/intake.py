"""Taking in datasets, parameters and jobs, for the API and for `yoto train` alike."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from yoto_engine.ingest.pipeline import ingest
from yoto_engine.jobs.validate import by_part, check_job, datasets_of
from yoto_engine.jobs.warm_start.origins import count_parameters, lineage
from yoto_spec.api.management import PARAMETERS_ID, Parameters, is_path
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Dataset, ReadOptions
from yoto_spec.errors import InvalidInput, NotFound
from yoto_spec.job.spec import JobSpec
from yoto_spec.names import check_name
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore
from yoto_store.job_inputs import JobInputs


class Intake:
    def __init__(self, files: Files, limits: Limits) -> None:
        self._files = files
        self._datasets = DatasetStore(files)
        self._parameters = ParameterStore(files)
        self._limits = limits

    def add(self, source: Path, filename: str, options: ReadOptions, name: str | None = None) -> Dataset:
        name = check_name(name or _name_from(filename), "name")
        with TemporaryDirectory(prefix="yoto-") as folder:
            parquet = Path(folder, "table.parquet")
            profile = ingest(source, parquet, filename=filename, options=options, limits=self._limits)
            return self._datasets.add(name, parquet, profile)

    def add_parameters(self, source: Path) -> Parameters:
        return self._parameters.add(source, *count_parameters(source, self._limits))

    def pin(self, spec: JobSpec) -> JobSpec:
        """Check a job against its datasets. Name those by id, and a version in `init_from` by number."""
        found = {field: self.find(name, field) for field, name in datasets_of(spec).items()}
        data, held_out = by_part(found)
        for part in spec.split.datasets:
            if held_out[part].id == data.id:
                raise InvalidInput(f"split.{part}: it holds the training rows; give a share, or other rows")
        check_job(spec, data, held_out, self._limits)
        pins = {field: dataset.id for field, dataset in found.items()}
        if spec.init_from is not None:
            pins["init_from"] = self._origin(spec.init_from)
        return spec.with_fields(pins)

    def needs(self, spec: JobSpec) -> list[str]:
        """All that a pinned job reads. The jobs behind its `init_from` say which rows must not test it."""
        earlier = self.lineage(spec)
        jobs = [spec, *earlier.values()]
        origins = [*earlier, *filter(None, [spec.init_from])]
        return origins + [dataset for job in jobs for dataset in datasets_of(job).values()]

    def lineage(self, spec: JobSpec) -> dict[str, JobSpec]:
        return dict(lineage(spec, JobInputs(self._files)))

    def find(self, name_or_id: str, field: str) -> Dataset:
        """The dataset that a field of a request names."""
        with _naming(field):
            return self._datasets.get(name_or_id)

    def _origin(self, name: str) -> str:
        with _naming("init_from"):
            if PARAMETERS_ID.fullmatch(name):
                return self._parameters.get(name).id
            if is_path(name):
                raise InvalidInput(
                    "a server reads no paths; upload the file to /v1/parameters, and give its id"
                )
            model, version = ModelStore(self._files).resolve(name)
            return f"{model}@{version}"

    def loans(self) -> JobInputs:
        return JobInputs(self._files)


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except (NotFound, InvalidInput) as error:
        raise InvalidInput(f"{field}: {error}") from None


def _name_from(filename: str) -> str:
    """`Sales (Zürich).csv.gz` is `Sales-Zurich`. Only a known ending goes, so `adult.test` is not `adult`."""
    base = re.split(r"[/\\]", filename)[-1]
    stem = re.sub(
        r"(?i)(\.(csv|tsv|txt|parquet|xlsx|jsonl|ndjson|npz|zip|tar|tgz|gz|png|jpe?g|webp))+$", "", base[:255]
    )
    letters = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.]+", "-", letters).strip("._-")[:64] or "dataset"

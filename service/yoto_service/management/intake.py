"""Taking in datasets, parameters and jobs, for the API and for `yoto train` alike."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from yoto_engine.dataset.table import Table
from yoto_engine.ingest.pipeline import ingest
from yoto_engine.ingest.retype import retype
from yoto_engine.ingest.scratch import Scratch
from yoto_engine.jobs.validate import by_part, check_entities, check_job, datasets_of
from yoto_engine.jobs.warm_start.origins import count_parameters, lineage
from yoto_spec.api.management import PARAMETERS_ID, Parameters, is_path
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Dataset, Profile, ReadOptions, content_of
from yoto_spec.errors import InvalidInput, NotFound
from yoto_spec.job.spec import JobSpec
from yoto_spec.names import check_dataset_name, is_letter
from yoto_store.blob.datasets import DatasetStore, SourceFile
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore
from yoto_store.job_inputs import JobInputs

_FILE_ENDINGS = r"(?i)(\.(csv|tsv|txt|parquet|xlsx|jsonl|ndjson|npz|zip|tar|tgz|gz|png|jpe?g|webp))+$"
_LONGEST_NAME = 64


class Intake:
    """Reads what users send, checks it, and stores it."""

    def __init__(self, files: Files, limits: Limits) -> None:
        self._files = files
        self._datasets = DatasetStore(files)
        self._parameters = ParameterStore(files)
        self._limits = limits

    def add(self, source: Path, filename: str, options: ReadOptions, name: str | None = None) -> Dataset:
        """Read a file or folder into a dataset. A table's file is kept for `settle`."""
        name = check_dataset_name(name or _name_from(filename), "name")
        with Scratch() as scratch:
            parquet = scratch.new_file()
            profile = ingest(source, parquet, filename=filename, options=options, limits=self._limits)
            kept = None if source.is_dir() or _has_pictures(profile) else SourceFile(source, filename)
            return self._datasets.add(name, parquet, profile, options, kept)

    def settle(self, name_or_id: str, changes: ReadOptions) -> Dataset:
        """Read a stored dataset again with some options changed. The earlier reading keeps its id."""
        dataset = self._datasets.get(name_or_id)
        options = dataset.options.updated(changes)
        with Scratch() as scratch:
            parquet = scratch.new_file()
            if dataset.has_file:
                source, filename = scratch.enter_context(self._datasets.fetch_source(dataset))
                profile = ingest(source, parquet, filename=filename, options=options, limits=self._limits)
            else:
                table = scratch.enter_context(self._datasets.fetch(dataset))
                profile = retype(table, dataset, parquet, changes=changes, limits=self._limits)
            return self._datasets.add_reading(dataset, parquet, profile, options)

    def add_parameters(self, source: Path) -> Parameters:
        return self._parameters.add(source, *count_parameters(source, self._limits))

    def pin(self, spec: JobSpec) -> JobSpec:
        """Check a job, and replace its datasets' names by ids and its `init_from` by a version number."""
        found = {field: self.find(name, field) for field, name in datasets_of(spec).items()}
        data, held_out = by_part(found)
        for part in spec.split.datasets:
            if content_of(held_out[part].id) == content_of(data.id):
                raise InvalidInput(f"split.{part}: it holds the training rows; give a share, or other rows")
        check_job(spec, data, held_out, self._limits)
        with JobInputs(self._files) as inputs:
            check_entities(spec, data, lambda: Table(*inputs.table(data.id)))
        pins = {field: dataset.id for field, dataset in found.items()}
        if spec.init_from is not None:
            pins["init_from"] = self._origin(spec.init_from)
        return spec.with_fields(pins)

    def needs(self, spec: JobSpec) -> list[str]:
        """Everything that a pinned job reads, including the datasets of the versions that it starts from."""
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


@contextmanager
def _naming(field: str) -> Iterator[None]:
    try:
        yield
    except (NotFound, InvalidInput) as error:
        raise InvalidInput(f"{field}: {error}") from None


def _has_pictures(profile: Profile) -> bool:
    return any(column.type == "image" for column in profile.columns)


def _name_from(filename: str) -> str:
    """A dataset's name from its file's: `Sales (Zürich).csv.gz` is `Sales-Zürich`.

    Only a known ending goes, so `adult.test` is not `adult`.
    """
    base = re.split(r"[/\\]", filename)[-1]
    stem = unicodedata.normalize("NFC", re.sub(_FILE_ENDINGS, "", base[:255]))
    kept = "".join(each if is_letter(each) or each in "._" else " " for each in stem)
    name = "-".join(kept.split()).strip("._-")
    if stem and not 0 < len(name) <= _LONGEST_NAME:
        # What is left out may be all that tells two files apart.
        digest = sha256(stem.encode(errors="replace")).hexdigest()[:6]
        return f"{name[: _LONGEST_NAME - 7] or 'dataset'}-{digest}"
    return name or "dataset"

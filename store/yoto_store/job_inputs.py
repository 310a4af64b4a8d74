"""What a job reads from the file store, on this machine for as long as a `with` block lasts."""

from contextlib import ExitStack
from pathlib import Path

from yoto_spec.datasets import Dataset
from yoto_spec.model.manifest import Bundle, Manifest
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore


class JobInputs(ExitStack):
    """The engine's `Library`."""

    def __init__(self, files: Files) -> None:
        super().__init__()
        self._files = files
        self._models = ModelStore(files)
        self._tables: dict[str, tuple[Path, Dataset]] = {}

    def table(self, dataset: str) -> tuple[Path, Dataset]:
        if dataset not in self._tables:
            datasets = DatasetStore(self._files)
            found = datasets.get(dataset)
            self._tables[dataset] = self.enter_context(datasets.fetch(found)), found
        return self._tables[dataset]

    def parameters(self, upload: str) -> Path:
        return self.enter_context(ParameterStore(self._files).fetch(upload))

    def manifest(self, ref: str) -> Manifest:
        return self._models.manifest(*self._models.resolve(ref))

    def bundle(self, ref: str) -> Bundle:
        return self._models.load(*self._models.resolve(ref))

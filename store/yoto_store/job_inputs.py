"""What a job reads from the file store, on this machine for as long as a `with` block lasts."""

from contextlib import ExitStack
from pathlib import Path

from yoto_spec.datasets import DATASET_ID, Dataset, content_of
from yoto_spec.model.manifest import Bundle, Manifest
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore


class JobInputs(ExitStack):
    """The file store's implementation of the engine's protocol of this name."""

    def __init__(self, files: Files) -> None:
        super().__init__()
        self._files = files
        self._datasets = DatasetStore(files)
        self._models = ModelStore(files)
        self._tables: dict[str, tuple[Path, Dataset]] = {}

    def table(self, dataset: str) -> tuple[Path, Dataset]:
        """Uploads of equal content give the same path, by which the engine knows them for one table."""
        pinned = dataset if DATASET_ID.fullmatch(dataset) else self._datasets.get(dataset).id
        content = content_of(pinned)
        if content not in self._tables:
            self._tables[content] = self.enter_context(self._datasets.fetch_content(pinned))
        return self._tables[content]

    def parameters(self, upload: str) -> Path:
        return self.enter_context(ParameterStore(self._files).fetch(upload))

    def manifest(self, ref: str) -> Manifest:
        return self._models.manifest(*self._models.resolve(ref))

    def bundle(self, ref: str) -> Bundle:
        return self._models.load(*self._models.resolve(ref))

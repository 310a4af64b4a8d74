"""Which version of a codec made a compressed file."""

import base64
from contextlib import suppress

from yoto_engine.formats.ports import Inputs
from yoto_spec.compressed import Compressed
from yoto_spec.errors import InvalidInput, Unreadable
from yoto_store.blob.models import ModelStore


def named_hash(inputs: Inputs, name: str) -> str | None:
    """The content hash in the files of the input `name`. A malformed file is left for the model to refuse."""
    files: object = None
    if isinstance(inputs, dict):
        files = inputs.get(name)
    elif isinstance(inputs, list):
        files = [row.get(name) for row in inputs if isinstance(row, dict)]
    hashes = set()
    for file in files if isinstance(files, list) else ():
        with suppress(InvalidInput, ValueError, TypeError):
            hashes.add(Compressed.read(file if isinstance(file, bytes) else base64.b64decode(file)).model)
    if len(hashes) > 1:
        raise InvalidInput(
            f"inputs.{name}: the files were made by different versions; send a call for each version"
        )
    return next(iter(hashes), None)


class VersionByHash:
    """Finds a model's version by the content hash of its files."""

    def __init__(self) -> None:
        #: Content hashes, by the checksum of a version's manifest.
        self._hashes: dict[str, str] = {}

    def find(self, models: ModelStore, model: str, content_hash: str) -> str:
        """A reference to the newest version with these files. It reads the store."""
        state = models.state(model)
        damage = None
        for number, version in reversed(state.versions.items()):
            try:
                if (key := version.files.checksum) not in self._hashes:
                    self._hashes[key] = models.manifest(model, number).content_hash
            except Unreadable as error:
                damage = error
            else:
                if self._hashes[key] == content_hash:
                    return f"{model}@{number}"
        raise damage or InvalidInput(
            f"inputs: no version of {model} has the content hash {content_hash}, so another model "
            "made the file, or a version that was deleted; decompress it with that one"
        )

"""The port type `bytes`: files that only the task's own code can read."""

import base64

from yoto_engine.formats.ports.base import Array, PortType, Values, ragged, with_row_context
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote


class FilePort(PortType):
    file_suffix = ".bin"

    def read(self, values: Values, limits: Limits) -> Array:
        files = []
        for row, value in enumerate(values):
            with with_row_context(self.name, row):
                files.append(read_file(value))
        return ragged(files)


def read_file(value: object) -> bytes:
    """The content of a file that was sent as bytes or as base64."""
    if isinstance(value, bytes):
        return value
    try:
        if isinstance(value, str):
            return base64.b64decode(value, validate=True)
    except ValueError:
        pass
    raise InvalidInput(f"{quote(value)} is not a file; send the bytes of one, as base64 in JSON")

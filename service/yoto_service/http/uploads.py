"""A file that comes in a multipart form."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from starlette.datastructures import FormData, UploadFile

from yoto_spec.errors import InvalidInput


def described(fields: Mapping[str, object]) -> dict[str, Any]:
    """How OpenAPI describes a form with a `file` and other fields."""
    properties = {"file": {"type": "string", "format": "binary"}, **fields}
    schema = {"type": "object", "properties": properties, "required": ["file"]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def file_in(form: FormData, like: str) -> UploadFile:
    if not isinstance(file := form.get("file"), UploadFile):
        raise InvalidInput(
            f"file: this is required; send it as a multipart form, like `curl -F file=@{like}`"
        )
    return file


@contextmanager
def on_disk(file: UploadFile) -> Iterator[Path]:
    with TemporaryDirectory(prefix="yoto-") as folder:
        with (path := Path(folder, "upload")).open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
        file.file.close()
        yield path

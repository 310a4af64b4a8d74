"""A file that comes in a multipart form."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from starlette.datastructures import FormData, UploadFile

from yoto_engine.ingest.scratch import path_of
from yoto_spec.errors import InvalidInput


def described(fields: Mapping[str, object]) -> dict[str, Any]:
    """How OpenAPI describes a form with a `file` and other fields."""
    properties = {"file": {"type": "string", "format": "binary"}, **fields}
    schema = {"type": "object", "properties": properties, "required": ["file"]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def file_in(form: FormData, like: str) -> UploadFile:
    """The form's file. `like` is a file name for the example in the error."""
    if not isinstance(file := form.get("file"), UploadFile):
        raise InvalidInput(
            f"file: this is required; send it as a multipart form, like `curl -F file=@{like}`"
        )
    return file


def on_disk(file: UploadFile) -> AbstractContextManager[Path]:
    """The upload as a path, for as long as a `with` block lasts."""
    return path_of(file.file)

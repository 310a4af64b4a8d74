"""A file that comes in a multipart form."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from starlette.datastructures import FormData, UploadFile

from yoto_engine.ingest.scratch import path_of
from yoto_service.base.json_text import load_json
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput, quote

_JSON_FIELDS = {
    "types": '{"zip": "category"}',
    "columns": '["age", "income"]',
    "missing": '["-"]',
    "not_missing": '["NA"]',
    "strip": '{"weight": ["kg"]}',
}
#: The read options as the fields of a form, for OpenAPI.
READ_FIELDS = {
    **ReadOptions.model_json_schema()["properties"],
    **{name: {"type": "string", "description": f"JSON: `{like}`"} for name, like in _JSON_FIELDS.items()},
}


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


def fields_of(form: FormData, *in_json: str) -> dict[str, Any]:
    """The form's other fields. The read options that are lists or objects are JSON, and so are `in_json`."""
    # A browser sends the fields that were left empty too.
    given = {key: value for key, value in form.items() if isinstance(value, str) and value and key != "file"}
    for key in given:
        if len(form.getlist(key)) > 1:
            raise InvalidInput(f"the field {quote(key)} is given twice; keep one")
    in_json += tuple(_JSON_FIELDS)
    return {key: load_json(value.encode(), key) if key in in_json else value for key, value in given.items()}


def on_disk(file: UploadFile) -> AbstractContextManager[Path]:
    """The upload as a path, for as long as a `with` block lasts."""
    return path_of(file.file)

"""JSON in and out, without a Python call for each value."""

from base64 import b64encode
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json

from yoto_spec.errors import InvalidInput


def load_json(text: bytes | str, what: str) -> Any:
    """NaN and Infinity are let through, as Python writes them, so that the error can name their field."""
    try:
        return from_json(text, allow_inf_nan=True)
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON ({error}); correct it") from None


def dump_json(content: object) -> bytes:
    return orjson.dumps(content, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, np.ndarray):  # one that is not contiguous
        return value.tolist()
    raise TypeError(f"{type(value)} has no JSON form")

"""JSON in and out, without a Python call for each value."""

from base64 import b64encode
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json

from yoto_service.base.json_pieces import PIECE_BYTES, load_in_pieces
from yoto_spec.errors import InvalidInput


def load_json(text: bytes, what: str) -> Any:
    """Parse JSON. NaN and Infinity are let through, so that a later error can name their field."""
    if len(text) > 8 * PIECE_BYTES:
        with suppress(ValueError):  # parsing it whole gives the error's true position
            return load_in_pieces(text)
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

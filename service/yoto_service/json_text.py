"""JSON in and out, without a Python call for each value."""

import re
from base64 import b64encode
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json

from yoto_spec.errors import InvalidInput
from yoto_spec.limits import Limits

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def load_json(text: bytes | str, what: str) -> Any:
    """NaN and Infinity are let through, as Python writes them, so that the error can name their field."""
    try:
        return from_json(text, allow_inf_nan=True)
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid JSON ({error}); correct it") from None


def check_nesting(text: bytes, limits: Limits) -> None:
    if text.count(b"[") + text.count(b"{") <= limits.max_nesting:
        return
    marks = np.frombuffer(_ESCAPE.sub(b"", text).translate(None, _NOT_STRUCTURE), np.uint8)
    quoted = np.logical_xor.accumulate(marks == ord('"'))
    depths = _STEPS[marks[~quoted]].cumsum(dtype=np.int32)
    limits.check("max_nesting", int(depths.max(initial=0)), "the depth of nesting in the JSON")


def dump_json(content: object) -> bytes:
    return orjson.dumps(content, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, np.ndarray):  # one that is not contiguous
        return value.tolist()
    raise TypeError(f"{type(value)} has no JSON form")

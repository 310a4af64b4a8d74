"""Parsing long JSON a piece at a time.

A parser holds the GIL until it is done, so one long text would stop every other call, even from a thread.
Here the text is cut at commas. Each piece becomes a document of its own when the lists and objects that are
open around it are opened before it and closed after it. Its members are then added to the real ones.

    the text     {"price": [1, 2   ,   3], "stock": [4   ,   5]}
    the middle   {BEFORE: [0,       3], "stock": [4   , AFTER]}
"""

import re
from secrets import token_hex
from typing import Any

from pydantic_core import from_json

from yoto_service.base.json_limits import without_escapes

#: About half a millisecond of parsing.
PIECE_BYTES = 48 * 1024

Container = list[Any] | dict[str, Any]

#: The member that stands for what came before a piece, and the one for what comes after it.
_BEFORE, _AFTER = token_hex(8), token_hex(8)
_OPENINGS = {list: b"[", dict: f'{{"{_BEFORE}":'.encode()}
_LAST_MEMBERS = {b"[": f',"{_AFTER}"'.encode(), b"{": f',"{_AFTER}":0'.encode()}
_TO_CLOSING = bytes.maketrans(b"[{", b"]}")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STRING = re.compile(rb'"[^"]*"')


def load_in_pieces(text: bytes) -> Any:
    """Parse JSON. Raises `ValueError` if it is not valid, and for some objects that repeat a key."""
    root: list[Any] = []
    path: list[Container] = [root]
    start = 0
    while start <= len(text):
        end, brackets = _next_cut(text, start)
        opened = b"".join(b"[" if isinstance(each, list) else b"{" for each in path)
        if not (still_open := _unmatched(opened + brackets)) or still_open.strip(b"[{"):
            raise ValueError("the brackets do not match")
        before = b"".join(_OPENINGS[type(each)] for each in path) + b"0,"
        after = _LAST_MEMBERS[still_open[-1:]] + still_open[::-1].translate(_TO_CLOSING)
        _add_members(path, from_json(before + text[start:end] + after, allow_inf_nan=True))
        path = _open_containers(root, len(still_open))
        start = end + 1
    if len(path) > 1 or len(root) > 1:
        raise ValueError("the text is not one whole value")
    return root[0]


def _next_cut(text: bytes, start: int) -> tuple[int, bytes]:
    """The first comma outside a string that ends a long enough piece, and that piece's brackets."""
    parts = []
    quotes = 0
    search_from = start + PIECE_BYTES
    while True:
        comma = text.find(b",", search_from)
        end = len(text) if comma < 0 else comma
        parts.append(without_escapes(text[start:end]).translate(None, _NOT_STRUCTURE))
        quotes += parts[-1].count(b'"')
        if comma < 0 or quotes % 2 == 0:
            return end, _STRING.sub(b"", b"".join(parts).replace(b'""', b""))
        start, search_from = end, max(text.find(b'"', end), end + 1)


def _unmatched(brackets: bytes) -> bytes:
    while (fewer := brackets.replace(b"[]", b"").replace(b"{}", b"")) != brackets:
        brackets = fewer
    return brackets


def _add_members(path: list[Container], piece: Any) -> None:
    """At each depth, the piece's first member continues the next container of the path."""
    for container in path:
        if isinstance(container, list):
            first = piece.pop(0)
            container.extend(piece)
        else:
            first = piece.pop(_BEFORE)
            container.update(piece)
        piece = first


def _open_containers(root: list[Any], depth: int) -> list[Container]:
    """Follow each container's last member down to the mark that ends a piece, and remove that mark."""
    path: list[Any] = [root]
    while isinstance(container := path[-1], list | dict) and container:
        last = next(reversed(container))
        if len(path) == depth:
            if last != _AFTER:
                break
            del container[-1 if isinstance(container, list) else last]
            return path
        path.append(last if isinstance(container, list) else container[last])
    raise ValueError("a key is repeated")

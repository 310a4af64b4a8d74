"""Listing a collection, whose members may be deleted meanwhile or be unreadable."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import structlog

from yoto_spec.errors import Unreadable
from yoto_spec.schema import M, Page

T = TypeVar("T")

log = structlog.get_logger()


def members(keys: Iterable[str], load: Callable[[str], T | None]) -> Iterator[tuple[str, T]]:
    """Each key with what `load` finds. A damaged member must not hide the others, so it is only logged."""
    for key in keys:
        try:
            if (member := load(key)) is not None:
                yield key, member
        except Unreadable as error:
            log.warning("skipped in a listing", cause=str(error))


def page(keys: Iterable[str], limit: int, load: Callable[[str], M | None]) -> Page[M]:
    """The first `limit` members. The cursor is the last key that was given out."""
    found = list(islice(members(keys, load), limit + 1))
    cursor = found[limit - 1][0] if len(found) > limit else None
    return Page(items=[member for _, member in found[:limit]], next=cursor)

"""Cursors over an ordered collection. A cursor is the last key that was given out."""

from collections.abc import Callable, Iterable
from itertools import islice

from yoto_spec.schema import M, Page


def page(keys: Iterable[str], limit: int, load: Callable[[str], M | None]) -> Page[M]:
    """The first `limit` members among `keys`, passing over those that `load` finds gone."""
    members = ((key, member) for key in keys if (member := load(key)) is not None)
    found = list(islice(members, limit + 1))
    return Page(
        items=[member for _, member in found[:limit]],
        next=found[limit - 1][0] if len(found) > limit else None,
    )
